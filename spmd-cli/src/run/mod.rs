//! `spmd run`: starts the ranks of a job on this machine, and sees them out.
//!
//! [`start`] spawns the ranks, with threads that each block on one thing: a pipe ([`output`]), a
//! process or the signals ([`os`]), or the ranks' own reports ([`reports`]). They all send
//! [`Event`]s to the one loop in [`supervise`], so nothing polls. [`verdict`] finds the first cause.

mod os;
mod output;
mod reports;
mod start;
mod supervise;
mod verdict;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;
use std::thread;

/// Each rank costs the launcher three threads and two descriptors. A larger count is a typing
/// mistake, which had better not fill the process table.
const MAX_RANKS: usize = 4096;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How many ranks to start
    #[arg(short = 'n', value_name = "N", value_parser = rank_count, allow_negative_numbers = true)]
    ranks: usize,

    /// Start each line of output with its rank, as in "[3] "
    #[arg(long)]
    prefix: bool,

    /// The program, then its arguments, which reach every rank untouched
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub(crate) fn main(args: Args) -> ExitCode {
    let ending = start::start(&args).map_or_else(|refusal| refusal, supervise::supervise);
    if let Some(line) = &ending.last_line {
        // Standard error may be gone, and the exit code still matters.
        let _ = io::stderr().write_all(format!("spmd: {line}\n").as_bytes());
    }
    if let Some(signal) = ending.signal {
        signal.pass_to_parent();
    }
    ExitCode::from(ending.code)
}

/// What the helper threads tell the supervisor.
enum Event {
    Exited(usize, verdict::Exit),
    Reported(usize, reports::Report),
    /// The launcher was asked to end.
    #[cfg_attr(not(unix), expect(dead_code, reason = "only Unix has signals"))]
    Interrupted(os::Signal),
    /// A reader of output or of reports has passed on all that there was, or says why it could not.
    Drained(io::Result<()>),
}

/// How the launcher ends.
#[derive(Debug, PartialEq)]
struct Ending {
    code: u8,
    last_line: Option<String>,
    /// The signal that interrupted the job.
    signal: Option<os::Signal>,
}

impl Ending {
    const SUCCESS: Self = Self { code: 0, last_line: None, signal: None };

    fn failure(code: u8, line: String) -> Self {
        Self { code, last_line: Some(line), signal: None }
    }
}

fn rank_count(text: &str) -> Result<usize, String> {
    let count = text.trim().parse().ok().filter(|count| (1..=MAX_RANKS).contains(count));
    count.ok_or_else(|| format!("expected a number of ranks from 1 to {MAX_RANKS}"))
}

/// Starts a helper thread, which ends with the process at the latest.
fn background(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    // Thousands of default stacks would pass the address space limits that clusters set.
    thread::Builder::new().stack_size(128 << 10).spawn(work).map(drop)
}
