//! The `spmd` command.

mod bench;
mod run;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{Parser, Subcommand};

/// Starts programs that use the spmd library, and measures the machines that they run on.
#[derive(Parser)]
#[command(name = "spmd", version, after_help = "Set RUST_LOG=debug to see how a job starts.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a program as N processes on this host or on several
    Run(run::Args),
    Bench(bench::Args),
    /// What `spmd run` starts on other hosts
    #[command(hide = true)]
    Agent,
}

fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return refuse(&error),
    };
    env_logger::init_from_env(env_logger::Env::new().default_filter_or("warn"));
    match cli.command {
        Command::Run(args) => run::main(args),
        Command::Bench(args) => bench::main(args),
        Command::Agent => run::agent(),
    }
}

/// Reports a bad or missing value in one line, which is what survives in a batch job's log.
fn refuse(error: &clap::Error) -> ExitCode {
    use ErrorKind::{ArgumentConflict, InvalidValue, MissingRequiredArgument, ValueValidation};
    if !matches!(
        error.kind(),
        ArgumentConflict | InvalidValue | MissingRequiredArgument | ValueValidation
    ) {
        error.exit();
    }
    let text = error.to_string();
    let summary: Vec<_> = text.lines().map(str::trim).take_while(|line| !line.is_empty()).collect();
    let _ = writeln!(io::stderr(), "spmd: {}", summary.join(" ").trim_start_matches("error: "));
    ExitCode::from(2)
}
