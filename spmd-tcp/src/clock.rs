//! Time limits that leave out the time in which this process was stopped.
//!
//! A batch system suspends all ranks together, and none of them is late because of that. A process
//! cannot ask how long it was stopped, but it can look at the clock often and distrust a long gap.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

/// The longest that the user of a [`Clock`] may wait without reading it.
pub(crate) const LONGEST_NAP: Duration = Duration::from_millis(100);
/// The most that the gap between two readings counts for.
const LONGEST_GAP: Duration = Duration::from_millis(150);

/// Counts the time in which this process has run. Its clones are the same clock.
#[derive(Clone)]
pub(crate) struct Clock(Rc<Cell<(Instant, Duration)>>);

/// A limit on the time without progress.
pub(crate) struct Timer {
    clock: Clock,
    limit: Duration,
    since: Duration,
}

impl Clock {
    pub(crate) fn new() -> Self {
        Self(Rc::new(Cell::new((Instant::now(), Duration::ZERO))))
    }

    pub(crate) fn now(&self) -> Duration {
        self.advance(Instant::now(), LONGEST_GAP)
    }

    /// Runs a call that blocks for as long as it likes, and counts all of that time.
    pub(crate) fn count<T>(&self, call: impl FnOnce() -> T) -> T {
        self.now();
        let result = call();
        self.advance(Instant::now(), Duration::MAX);
        result
    }

    pub(crate) fn timer(&self, limit: Duration) -> Timer {
        Timer { clock: self.clone(), limit, since: self.now() }
    }

    fn advance(&self, now: Instant, most: Duration) -> Duration {
        let (last, elapsed) = self.0.get();
        let elapsed = elapsed + now.saturating_duration_since(last).min(most);
        self.0.set((now, elapsed));
        elapsed
    }
}

impl Timer {
    pub(crate) fn limit(&self) -> Duration {
        self.limit
    }

    pub(crate) fn restart(&mut self) {
        self.since = self.clock.now();
    }

    pub(crate) fn rest(&self) -> Duration {
        self.limit.saturating_sub(self.clock.now() - self.since)
    }

    pub(crate) fn expired(&self) -> bool {
        self.rest().is_zero()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn naps_count_in_full_and_a_stop_counts_for_little() {
        let clock = Clock::new();
        let start = clock.0.get().0;
        let read = |millis| clock.advance(start + Duration::from_millis(millis), LONGEST_GAP);
        let times = [100, 200, 5200, 5300].map(|millis| read(millis).as_millis());
        assert_eq!(times, [100, 200, 350, 450]);
    }
}
