//! `spmd run`: starts the ranks of a job, and sees them out.
//!
//! [`placement`] says which ranks each host gets. The [`job`] gives each [`host`] its orders, in the
//! terms of [`protocol`]: directly on this machine, and through ssh on a [`remote`] one. All that
//! happens comes back through the [`inbox`] to the one loop in [`supervise`], so nothing polls.
//! [`verdict`] finds the first cause of a failure, and [`repeats`] keeps it from being shown once
//! for each rank.

mod address;
mod args;
mod host;
mod inbox;
mod job;
mod os;
mod output;
mod placement;
mod protocol;
mod remote;
mod repeats;
mod supervise;
mod verdict;

use std::io::{self, Write};
use std::process::ExitCode;

pub(crate) use args::Args;
use job::Job;
pub(crate) use remote::agent;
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
    let places = placement::read(args).map_err(|mistake| Ending::error(2, mistake))?;
    let mut job = Job::new(args, places)?;
    let mut restart = 0;
    loop {
        job.begin()?;
        let ending = supervise::supervise(&mut job, args);
        if restart == args.restarts || !ending.is_fault_of_ranks {
            return Ok(ending);
        }
        job.check_interrupts()?;
        restart += 1;
        let cause = ending.last_line.as_deref().unwrap_or("the job failed");
        say(&format!("{cause}; restart {restart} of {}", args.restarts));
    }
}

fn say(line: &str) {
    // Standard error may be gone, and the exit code still matters.
    let _ = io::stderr().write_all(format!("spmd: {line}\n").as_bytes());
}

/// 256 random bits.
fn random_hex() -> io::Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(bytes.iter().map(|byte| format!("{byte:02x}")).collect())
}
