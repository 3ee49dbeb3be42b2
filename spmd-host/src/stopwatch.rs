//! The time that a rank has waited, without the time in which its process was stopped.
//!
//! No clock of the system leaves that out. But a rank knows how long it meant to sleep, so it
//! counts no more than that, and keeps each sleep short beside its timeout.

use std::time::{Duration, Instant};

/// How much longer than its sleep a lap may take and still count in full.
const SLACK: Duration = Duration::from_millis(20);
const LONGEST_NAP: Duration = Duration::from_secs(1);
/// A timeout is slept in at least this many naps, so a stop uses up no more than one of them.
const NAPS: u32 = 8;

/// Counts the time in which this process has run. The caller supplies the readings of the clock.
#[derive(Clone, Copy, Debug)]
pub struct Stopwatch {
    last: Instant,
    nap: Duration,
    waited: Duration,
}

impl Stopwatch {
    /// Starts at zero.
    pub fn start(now: Instant) -> Self {
        Self { last: now, nap: Duration::ZERO, waited: Duration::ZERO }
    }

    /// The time waited so far.
    pub fn read(&mut self, now: Instant) -> Duration {
        self.waited += self.lap(now).min(std::mem::take(&mut self.nap) + SLACK);
        self.last = now;
        self.waited
    }

    /// The time since it was last read.
    pub fn lap(&self, now: Instant) -> Duration {
        now.saturating_duration_since(self.last)
    }

    /// Leaves out the time since it was last read.
    pub fn skip(&mut self, now: Instant) {
        self.last = now;
    }

    /// The rank is about to sleep. Returns for how long it may.
    pub fn nap(&mut self, wanted: Duration, timeout: Duration) -> Duration {
        self.nap = wanted.min(LONGEST_NAP).min(timeout / NAPS);
        self.nap
    }

    /// Lets up to `gap` count at the next reading, however long that is.
    pub(crate) fn allow(&mut self, gap: Duration) {
        self.nap = gap.saturating_sub(SLACK);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stop_counts_only_as_the_nap_that_it_interrupted() {
        let (start, timeout) = (Instant::now(), Duration::from_secs(4));
        let mut stopwatch = Stopwatch::start(start);
        let nap = stopwatch.nap(timeout, timeout);
        assert_eq!(stopwatch.read(start + nap), timeout / NAPS);
        stopwatch.nap(timeout, timeout);
        assert_eq!(stopwatch.read(start + 10 * timeout), 2 * nap + SLACK);
    }
}
