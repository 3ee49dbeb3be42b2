//! Time limits that leave out the time in which this process was stopped.
//!
//! A batch system suspends all ranks together, and none of them is late because of that. A process
//! cannot ask how long it was stopped, but it can look at the clock often and distrust a long gap.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use crate::Stopwatch;

/// The longest that the user of a [`Clock`] may wait without reading it.
pub const LONGEST_NAP: Duration = Duration::from_millis(100);
/// The most that the gap between two readings counts for.
const LONGEST_GAP: Duration = Duration::from_millis(150);

/// Counts the time in which this process has run. Its clones are the same clock.
#[derive(Clone, Debug)]
pub struct Clock(Rc<Cell<Stopwatch>>);

/// A limit on the time without progress.
#[derive(Debug)]
pub struct Timer {
    clock: Clock,
    limit: Duration,
    since: Duration,
}

impl Clock {
    /// Starts at zero.
    pub fn start() -> Self {
        Self(Rc::new(Cell::new(Stopwatch::start(Instant::now()))))
    }

    /// The time counted so far.
    pub fn now(&self) -> Duration {
        self.advance(Instant::now(), LONGEST_GAP)
    }

    /// Runs a call that blocks for as long as it likes, and counts all of that time.
    pub fn count<T>(&self, call: impl FnOnce() -> T) -> T {
        self.now();
        let result = call();
        self.advance(Instant::now(), Duration::MAX);
        result
    }

    /// A timer that starts now.
    pub fn timer(&self, limit: Duration) -> Timer {
        Timer { clock: self.clone(), limit, since: self.now() }
    }

    fn advance(&self, now: Instant, most: Duration) -> Duration {
        let mut stopwatch = self.0.get();
        stopwatch.allow(most);
        let elapsed = stopwatch.read(now);
        self.0.set(stopwatch);
        elapsed
    }
}

impl Timer {
    /// The time that it allows.
    pub fn limit(&self) -> Duration {
        self.limit
    }

    /// Allows the whole limit again.
    pub fn restart(&mut self) {
        self.since = self.clock.now();
    }

    /// The time that is left.
    pub fn rest(&self) -> Duration {
        self.limit.saturating_sub(self.clock.now() - self.since)
    }

    /// Whether no time is left.
    pub fn expired(&self) -> bool {
        self.rest().is_zero()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn naps_count_in_full_and_a_stop_counts_for_little() {
        let start = Instant::now();
        let clock = Clock(Rc::new(Cell::new(Stopwatch::start(start))));
        let read = |millis| clock.advance(start + Duration::from_millis(millis), LONGEST_GAP);
        let times = [100, 200, 5200, 5300].map(|millis| read(millis).as_millis());
        assert_eq!(times, [100, 200, 350, 450]);
    }
}
