//! How to wait for MPI. Its own waits have no timeout and spin, so a rank tests, and sleeps between.

use std::thread;
use std::time::{Duration, Instant};

use spmd_core::Result;
use spmd_host::Stopwatch;

/// The system adds about 50 µs to every sleep.
const SHORTEST_NAP: Duration = Duration::from_micros(10);
/// Waking and testing takes up to 70 µs, which is under one percent of this.
const LONGEST_NAP: Duration = Duration::from_millis(10);
/// Starting or ending links takes several steps of each rank, mostly within this time.
const YIELDING: Duration = Duration::from_micros(500);

/// How long to sleep when nothing has moved for that long. It lengthens a wait by at most an eighth.
pub(crate) fn nap_after(quiet: Duration) -> Duration {
    (quiet / 8).clamp(SHORTEST_NAP, LONGEST_NAP)
}

/// Tests until there is an answer, or until `limit` has passed.
pub(crate) fn wait_for<R>(
    limit: Duration,
    mut test: impl FnMut() -> Result<Option<R>>,
) -> Result<Option<R>> {
    // It leaves out the time for which the whole job was stopped.
    let mut stopwatch = Stopwatch::start(Instant::now());
    loop {
        let (answer, waited) = (test()?, stopwatch.read(Instant::now()));
        if answer.is_some() || waited >= limit {
            return Ok(answer);
        } else if waited < YIELDING {
            thread::yield_now();
        } else {
            thread::sleep(stopwatch.nap(nap_after(waited), limit));
        }
    }
}
