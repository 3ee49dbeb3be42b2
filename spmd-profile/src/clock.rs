//! Aligns a peer's clock with that of rank 0, by a few round trips at the start.

use crate::Nanos;

/// Round trips to each peer. The quickest of them decides.
const ROUNDS: u32 = 8;

/// What rank 0 knows of the time at which one peer's recorder started, by its own clock.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Offset {
    earliest: f64,
    latest: f64,
    /// When the latest ping went.
    pinged: Nanos,
    rounds_left: u32,
}

impl Offset {
    /// The first ping goes at `now`.
    pub(crate) fn new(now: Nanos) -> Self {
        Self { earliest: f64::MIN, latest: f64::MAX, pinged: now, rounds_left: ROUNDS }
    }

    pub(crate) fn is_measured(&self) -> bool {
        self.rounds_left == 0
    }

    /// Takes the time that the peer read between the latest ping and `now`. The next ping goes now.
    pub(crate) fn pong(&mut self, theirs: Nanos, now: Nanos) {
        self.earliest = self.earliest.max(self.pinged as f64 - theirs as f64);
        self.latest = self.latest.min(now as f64 - theirs as f64);
        self.pinged = now;
        self.rounds_left = self.rounds_left.saturating_sub(1);
    }

    /// Trusts the offset that the system clocks give, which is exact on one host, unless the round
    /// trips refute it.
    pub(crate) fn estimate(&self, by_system_clocks: f64) -> f64 {
        match (self.earliest..=self.latest).contains(&by_system_clocks) {
            true => by_system_clocks,
            false => self.earliest.midpoint(self.latest),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_system_clock_yields_to_the_quickest_round_trip() {
        let mut offset = Offset::new(1000);
        assert_eq!(offset.estimate(5e9), 5e9);
        // The peer started at 700.
        offset.pong(5000 - 700, 5010);
        offset.pong(5020 - 700, 9000);
        assert_eq!(offset.estimate(703.0), 703.0);
        assert_eq!(offset.estimate(5e9), 700.0);
    }
}
