//! Ends a test that hangs.

use std::io::Write;
use std::panic::Location;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{io, process, thread};

const LIMIT: Duration = Duration::from_secs(300);

/// Runs `work`, and ends the process if that takes far too long. Ranks may borrow from their test,
/// so they cannot be left behind.
#[track_caller]
pub(crate) fn watched<R>(work: impl FnOnce() -> R) -> R {
    let _alive = start(Location::caller());
    work()
}

fn start(at: &'static Location<'static>) -> mpsc::Sender<()> {
    let (test, (alive, ended)) = (thread::current(), mpsc::channel());
    thread::spawn(move || {
        if ended.recv_timeout(LIMIT) == Err(RecvTimeoutError::Timeout) {
            // The harness would swallow `eprintln!`.
            let _ = writeln!(io::stderr(), "{} hangs at {at}", test.name().unwrap_or("a test"));
            process::exit(101);
        }
    });
    alive
}
