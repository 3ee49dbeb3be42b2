//! Tests of the simulator, and of the engine under it. They are inside the crate because they give
//! ranks unequal options, slow the network down and read the clock.

mod blame;
mod conformance;
mod deadlines;
mod exchange;
mod flaw;
mod lasting;
mod losses;
mod profile;
mod program;
mod random;
mod recovery;
mod run;
mod simulator;
mod steps;
mod warnings;

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{panic, thread};

/// Fails a test that is still at work after two minutes of real time.
fn watchdog<R: Send + 'static>(what: &str, work: impl FnOnce() -> R + Send + 'static) -> R {
    let (done, finished) = mpsc::channel::<()>();
    let worker = thread::spawn(move || {
        let _done = done;
        work()
    });
    let hung = finished.recv_timeout(Duration::from_secs(120)) == Err(RecvTimeoutError::Timeout);
    assert!(!hung, "{what} hangs");
    worker.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
}
