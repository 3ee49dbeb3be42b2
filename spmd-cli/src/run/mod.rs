//! `spmd run`: starts the ranks of a job on this machine, and sees them out.
//!
//! [`start`] spawns the ranks, with threads that each block on one thing: a pipe ([`output`]), a
//! process or the signals ([`os`]), or the ranks' own reports ([`reports`]). They all send events to
//! the one loop in [`supervise`], so nothing polls. [`verdict`] finds the first cause of a failure,
//! and [`repeats`] keeps it from being shown once for each rank.

mod args;
mod os;
mod output;
mod repeats;
mod reports;
mod start;
mod supervise;
mod verdict;

use std::io::{self, Write};
use std::process::ExitCode;

pub(crate) use args::Args;
use verdict::Ending;

pub(crate) fn main(args: Args) -> ExitCode {
    let ending = run_with_restarts(&args).unwrap_or_else(|refusal| refusal);
    if let Some(line) = &ending.last_line {
        say(line);
    }
    if let Some(signal) = ending.signal {
        signal.pass_to_parent();
    }
    ExitCode::from(ending.code)
}

/// The error says why the job could not be started.
fn run_with_restarts(args: &Args) -> Result<Ending, Ending> {
    let launcher = start::Launcher::new()?;
    let mut restart = 0;
    loop {
        let ending = supervise::supervise(launcher.start(args, restart)?, args);
        if restart == args.restarts || !ending.is_fault_of_ranks {
            return Ok(ending);
        }
        if let Some(signal) = launcher.interrupt() {
            return Ok(Ending::interrupted(signal));
        }
        restart += 1;
        let cause = ending.last_line.as_deref().unwrap_or("the job failed");
        say(&format!("{cause}; restart {restart} of {}", args.restarts));
    }
}

fn say(line: &str) {
    // Standard error may be gone, and the exit code still matters.
    let _ = io::stderr().write_all(format!("spmd: {line}\n").as_bytes());
}
