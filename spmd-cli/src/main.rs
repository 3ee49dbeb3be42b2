//! The `spmd` command.

mod run;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Starts programs that use the spmd library, and measures the machines that they run on.
#[derive(Parser)]
#[command(name = "spmd", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a program as N processes on this machine
    Run(run::Args),
}

fn main() -> ExitCode {
    match Cli::parse().command {
        Command::Run(args) => run::main(args),
    }
}
