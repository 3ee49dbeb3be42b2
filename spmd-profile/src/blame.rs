//! Decides which rank a wait is due to.
//!
//! A rank that has waited sends a *delay* for each recent wait ahead of its next frame to a peer.
//! If that frame ends a wait of the peer, the peer puts as much of its wait down to the ranks that
//! the delays name, and only the rest down to the sender. So blame travels along any chain of
//! collectives and messages. Delays are timed from the moment of sending, and need no common clock.

use std::collections::VecDeque;

use bytemuck::{Pod, Zeroable};

use crate::Nanos;

/// Shorter waits are not passed on. A frame more on TCP takes about a tenth of this.
const NOTABLE: Nanos = 50_000;
/// The most delays that go ahead of one frame.
pub(crate) const MAX_DELAYS: usize = 8;
/// The most waits that a rank remembers of its own, and of its peers during one wait.
const REMEMBERED: usize = 64;

/// A stretch of waiting, and the rank of the whole world that it is put down to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Wait {
    pub(crate) start: Nanos,
    pub(crate) end: Nanos,
    pub(crate) late: u64,
}

#[derive(Debug)]
pub(crate) struct Blame {
    rank: usize,
    /// This rank's notable waits, the latest last.
    recent: VecDeque<Wait>,
    /// For each peer, the end of the latest wait that it has been told of.
    told: Vec<Nanos>,
    /// The start of the wait that this rank is in.
    since: Option<Nanos>,
    /// The delays that have come during that wait, the latest last.
    heard: VecDeque<Heard>,
}

#[derive(Debug)]
struct Heard {
    from: usize,
    at: Nanos,
    /// By this rank's clock.
    wait: Wait,
}

impl Wait {
    pub(crate) fn duration(&self) -> Nanos {
        self.end.saturating_sub(self.start)
    }

    /// Turns times into how long before `now` they were, and back.
    fn mirrored(self, now: Nanos) -> Self {
        Self { start: now.saturating_sub(self.start), end: now.saturating_sub(self.end), ..self }
    }
}

impl Blame {
    pub(crate) fn new(rank: usize, size: usize) -> Self {
        let (recent, since, heard) = Default::default();
        Self { rank, recent, told: vec![0; size], since, heard }
    }

    #[inline]
    pub(crate) fn is_waiting(&self) -> bool {
        self.since.is_some()
    }

    #[inline]
    pub(crate) fn begin_wait(&mut self, now: Nanos) {
        self.since.get_or_insert(now);
    }

    /// Ends the wait with nobody to blame, and gives its length.
    pub(crate) fn abandon_wait(&mut self, now: Nanos) -> Nanos {
        self.heard.clear();
        self.since.take().map_or(0, |since| now.saturating_sub(since))
    }

    /// Ends the wait, which was for `peer`, and gives its parts to `charge` in order.
    #[inline]
    pub(crate) fn end_wait(&mut self, peer: usize, now: Nanos, mut charge: impl FnMut(Wait)) {
        let Some(mut start) = self.since.take() else { return };
        let inherited = if self.heard.is_empty() { Vec::new() } else { self.inherit(peer, start) };
        for (late, length) in inherited.into_iter().rev().chain([(peer as u64, Nanos::MAX)]) {
            let wait = Wait { start, end: start.saturating_add(length).min(now), late };
            start = wait.end;
            if wait.duration() >= NOTABLE {
                push_bounded(&mut self.recent, wait);
            }
            if wait.duration() > 0 {
                charge(wait);
            }
        }
    }

    /// Every rank has just been in one call, so no earlier wait can make anybody late.
    #[inline]
    pub(crate) fn forget(&mut self) {
        self.recent.clear();
    }

    #[inline]
    pub(crate) fn has_news_for(&self, dest: usize) -> bool {
        self.recent.back().is_some_and(|wait| wait.end > self.told[dest])
    }

    /// The delays to send ahead of the next frame to `dest`, the latest last.
    pub(crate) fn tell(&mut self, dest: usize, now: Nanos) -> Vec<Wait> {
        let told = std::mem::replace(&mut self.told[dest], now);
        // A wait for `dest` itself made up for whatever had delayed this rank before it.
        let is_news = |wait: &&Wait| wait.end > told && wait.late != dest as u64;
        let news = self.recent.iter().rev().take_while(is_news).take(MAX_DELAYS);
        let mut delays = Vec::from_iter(news.map(|wait| wait.mirrored(now)));
        delays.reverse();
        delays
    }

    /// Takes a peer's delays. They explain nothing unless this rank is waiting.
    pub(crate) fn hear(&mut self, from: usize, delays: &[Wait], now: Nanos) {
        for delay in delays.iter().filter(|_| self.since.is_some()) {
            push_bounded(&mut self.heard, Heard { from, at: now, wait: delay.mirrored(now) });
        }
    }

    /// The late ranks and lengths that explain a wait for `peer` since `start`, the latest first.
    fn inherit(&mut self, peer: usize, start: Nanos) -> Vec<(u64, Nanos)> {
        let (mut parts, mut explained) = (Vec::new(), 0);
        for Heard { at, wait, .. } in self.heard.drain(..).rev().filter(|heard| heard.from == peer)
        {
            if wait.late == self.rank as u64 {
                break;
            }
            // Up to the moment at which both ranks waited for the same rank, they were level.
            let shared = |ours: &&Wait| {
                ours.late == wait.late && ours.start < wait.end && wait.start < ours.end
            };
            let level = self.recent.iter().rfind(shared).map(|ours| ours.end);
            let delay = wait.end.saturating_sub(level.unwrap_or(wait.start));
            let length = delay.min(at.saturating_sub(start + explained));
            parts.push((wait.late, length));
            explained += length;
            if level.is_some() {
                break;
            }
        }
        parts
    }
}

fn push_bounded<T>(queue: &mut VecDeque<T>, item: T) {
    if queue.len() == REMEMBERED {
        queue.pop_front();
    }
    queue.push_back(item);
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Nanos = 1_000_000;

    /// Ranks whose clocks are far apart.
    struct Ranks([Blame; 4]);

    impl Ranks {
        fn new() -> Self {
            Self([0, 1, 2, 3].map(|rank| Blame::new(rank, 4)))
        }

        /// `rank` waits for `peer` between those times, and gives who is late by how much.
        fn wait(&mut self, rank: usize, peer: usize, from: Nanos, to: Nanos) -> Vec<(u64, Nanos)> {
            let clock = |rank: usize, time: Nanos| (time + 1000 * (rank as Nanos + 1)) * MS;
            let delays = self.0[peer].tell(rank, clock(peer, to));
            let (waiter, mut parts) = (&mut self.0[rank], Vec::new());
            waiter.begin_wait(clock(rank, from));
            waiter.hear(peer, &delays, clock(rank, to));
            waiter.end_wait(peer, clock(rank, to), |w| parts.push((w.late, w.duration() / MS)));
            parts
        }
    }

    #[test]
    fn a_delay_passes_down_a_chain_even_if_each_rank_computes_in_between() {
        let mut ranks = Ranks::new();
        assert_eq!(ranks.wait(1, 0, 10, 15), [(0, 5)]);
        assert_eq!(ranks.wait(2, 1, 20, 25), [(0, 5)]);
        assert_eq!(ranks.wait(3, 2, 30, 42), [(0, 5), (2, 7)]);
    }

    #[test]
    fn a_delay_excuses_only_the_next_frame() {
        let mut ranks = Ranks::new();
        ranks.wait(1, 0, 0, 100);
        assert_eq!(ranks.wait(2, 1, 90, 100), [(0, 10)]);
        assert_eq!(ranks.wait(2, 1, 100, 110), [(1, 10)]);
    }

    #[test]
    fn a_wait_that_both_ranks_shared_excuses_neither() {
        let mut ranks = Ranks::new();
        ranks.wait(1, 0, 0, 100);
        ranks.wait(2, 0, 80, 100);
        assert_eq!(ranks.wait(2, 1, 100, 130), [(1, 30)]);
    }

    #[test]
    fn a_token_in_a_ring_blames_each_other_rank_for_its_own_turn() {
        let mut ranks = Ranks::new();
        ranks.wait(1, 0, 0, 10);
        ranks.wait(2, 1, 0, 20);
        assert_eq!(ranks.wait(0, 2, 10, 30), [(1, 10), (2, 10)]);
        assert_eq!(ranks.wait(1, 0, 20, 40), [(2, 10), (0, 10)]);
    }

    #[test]
    fn delays_that_come_before_a_wait_do_not_explain_it() {
        let mut waiter = Blame::new(0, 3);
        waiter.hear(1, &[Wait { start: 9 * MS, end: 0, late: 2 }], 10 * MS);
        waiter.begin_wait(10 * MS);
        waiter.end_wait(1, 15 * MS, |wait| assert_eq!(wait.late, 1));
    }
}
