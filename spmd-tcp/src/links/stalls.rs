//! How long a sender waits for room, in the hope of writing straight from its own buffer.
//!
//! After that the destination counts as stalled: it is reported as having room, so that the rest is
//! queued. Where a progress thread will write that queue, it is reported as flushed too, and the
//! send returns.

use std::time::{Duration, Instant};

const STALL: Duration = Duration::from_millis(2);

/// The destinations that have no room.
#[derive(Default)]
pub(super) struct Stalls(Vec<Waiting>);

struct Waiting {
    dest: usize,
    /// When the wait ends, or `None` if it has.
    until: Option<Instant>,
}

/// What has become of a destination that had no room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Room {
    Full,
    /// It is still full, but its reader is quick enough to be worth a new wait.
    Draining,
    Free,
}

impl Stalls {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn dests(&self) -> impl Iterator<Item = usize> {
        self.0.iter().map(|waiting| waiting.dest)
    }

    /// Starts the wait for that destination, unless it has begun.
    pub(super) fn begin(&mut self, dest: usize, now: impl FnOnce() -> Instant) {
        if self.dests().all(|other| other != dest) {
            self.0.push(Waiting { dest, until: Some(now() + STALL) });
        }
    }

    /// Whether a sender should still wait for that destination.
    pub(super) fn is_waiting(&self, dest: usize) -> bool {
        self.0.iter().any(|waiting| waiting.dest == dest && waiting.until.is_some())
    }

    /// Asks `room` about each destination, and tells it whether the time of that wait has just run
    /// out. Returns how long the sender may sleep, which is zero if a wait has just ended.
    pub(super) fn update(
        &mut self,
        now: Instant,
        mut room: impl FnMut(usize, bool) -> Room,
    ) -> Duration {
        let mut sleep = Duration::MAX;
        self.0.retain_mut(|waiting| {
            let room = room(waiting.dest, waiting.until.is_some_and(|until| until <= now));
            match room {
                Room::Free => waiting.until = Some(now),
                Room::Draining => waiting.until = Some(now + STALL),
                Room::Full => {}
            }
            if let Some(until) = waiting.until {
                sleep = sleep.min(until.saturating_duration_since(now));
            }
            waiting.until.take_if(|until| *until <= now);
            room != Room::Free
        });
        sleep
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_ends_once_with_room_or_with_time_and_starts_again_while_the_reader_moves() {
        let (start, mut stalls) = (Instant::now(), Stalls::default());
        stalls.begin(3, || start);
        let mut step = |millis, room| {
            let sleep = stalls.update(start + Duration::from_millis(millis), |_, _| room);
            (sleep, stalls.is_waiting(3), stalls.is_empty())
        };
        assert_eq!(step(1, Room::Full), (STALL / 2, true, false));
        assert_eq!(step(2, Room::Full), (Duration::ZERO, false, false));
        assert_eq!(step(3, Room::Full), (Duration::MAX, false, false));
        assert_eq!(step(4, Room::Draining), (STALL, true, false));
        assert_eq!(step(5, Room::Free), (Duration::ZERO, false, true));
    }
}
