//! How a rank passes the time while it waits: it spins, then yields, then sleeps.
//!
//! Waking a sleeper costs over 20 µs, a hundred times a short message between two running threads.
//! But spinning is waste when the peer needs this core, and yielding is waste when another program
//! takes the core for a whole time slice. How long a yield takes tells these cases apart.

use std::time::{Duration, Instant};
use std::{hint, thread};

use crate::proto::SendOp;
use crate::transport::Transport;

/// Several round trips between running threads.
const SPIN: Duration = Duration::from_micros(2);
/// A rank that [keeps](Spin::keep_core) a shared core waits for a few turns on other cores.
const SPIN_CROWDED: Duration = Duration::from_micros(8);
/// Reading the clock costs as much as a few empty polls.
const POLLS_PER_CLOCK: u32 = 16;
/// Long enough for a peer to wake from its own sleep and answer, so that two ranks do not keep
/// each other asleep, and to bridge the gaps between the segments of a long message.
const YIELD: Duration = Duration::from_micros(300);
/// Where ranks share cores, a sleep costs more than its wake-up: Linux wakes them on the waker's core,
/// and takes tens of milliseconds to spread them out again.
const YIELD_CROWDED: Duration = Duration::from_millis(2);
/// Among hundreds of threads one yield outlasts that, yet is still far cheaper than a sleep.
const TURNS: u32 = 4;
/// A yield that lets no other thread run takes a time in this range at best, by the machine.
const BARE_YIELD: [Duration; 2] = [Duration::from_nanos(480), Duration::from_nanos(1200)];
/// On a shared core, too, the scheduler sends a yield straight back now and then.
const BARE_IN_A_ROW: u8 = 3;
/// A yield that takes this long has lost the core to a thread that does not yield.
const TIME_SLICE: Duration = Duration::from_micros(1500);
/// Unless it is only this much for each rank that may have had a turn.
const TURN: Duration = Duration::from_micros(20);
/// Ranks at work on long messages take that long now and then too, and beside a busy program Linux
/// still sends two yields in three straight back. So a lost slice adds this much to a debt, and any
/// other yield pays off one.
const SLICE_DEBT: u8 = 4;
/// At this debt, yielding is given up for a while.
const MAX_DEBT: u8 = 6 * SLICE_DEBT;
const RESPITE: Duration = Duration::from_millis(20);
/// Where lending began to beat copying, with a core for each rank and with four ranks to a core.
const LEND_FROM: usize = 2 << 10;
const LEND_FROM_CROWDED: usize = 8 << 10;

/// What this rank has learned about its core.
#[derive(Default)]
pub(super) struct Backoff {
    /// In a simulation time passes only in a poll, so the rank goes straight to sleep.
    simulated: bool,
    /// How many more yields must come straight back before the core counts as this rank's alone.
    crowding: u8,
    quickest_yield: Option<Duration>,
    debt: u8,
    no_yield_until: Option<Instant>,
}

/// How far one wait has got on its way from spinning to sleeping.
#[derive(Default)]
pub(super) struct Spin {
    /// When the call last moved.
    since: Option<Instant>,
    polls: u32,
    spun: bool,
}

/// How long a step that is done waits for the readers of its buffers.
pub(super) struct Patience {
    limit: Duration,
    /// When the last loan came back, how many were left then, and how many polls have followed.
    since: Instant,
    outstanding: usize,
    polls: u32,
}

pub(super) enum Pace {
    /// The call has just begun to wait, or has just moved.
    Fresh(Instant),
    Busy,
    /// It is time to sleep. The call last moved at the first of these times.
    Idle(Instant, Instant),
}

impl Spin {
    /// Whether the wait has outlasted its first few polls, which read no clock.
    #[inline]
    pub(super) fn is_timed(&self) -> bool {
        self.since.is_some()
    }

    /// Has a wait that has just become [`Fresh`](Pace::Fresh) spin first, though its core is shared.
    pub(super) fn keep_core(&mut self) {
        self.spun = false;
    }

    #[inline]
    fn spin(&mut self) -> Pace {
        // What the call waits for may be there already.
        if self.polls > 0 {
            hint::spin_loop();
        }
        self.polls += 1;
        Pace::Busy
    }
}

impl Patience {
    /// Receivers get about as long to take what was lent as copying it would cost. This never
    /// changes what a program sees, so it goes by the real clock.
    pub(super) fn new(outstanding: usize, bytes: usize) -> Self {
        let limit = YIELD.min(SPIN + Duration::from_nanos(bytes as u64 / 4));
        Self { limit, since: Instant::now(), outstanding, polls: 0 }
    }
}

impl Backoff {
    pub(super) fn new(link: &dyn Transport) -> Self {
        Self { simulated: link.is_simulated(), ..Self::default() }
    }

    /// Below this length, two copies are cheaper than waiting for the receiver to make one.
    #[inline]
    pub(super) fn lend_from(&self) -> usize {
        if self.is_crowded() { LEND_FROM_CROWDED } else { LEND_FROM }
    }

    /// Whether `rank` had better lend that message to its receiver than copy it.
    #[inline]
    pub(super) fn lends(&self, op: &SendOp<'_>, rank: usize) -> bool {
        op.total() >= self.lend_from() && op.may_lend() && op.dest() != rank
    }

    /// Passes a little time. `moved` says whether the call has moved since it was last `Fresh`.
    #[inline]
    pub(super) fn pace(&mut self, wait: &mut Spin, moved: bool, link: &dyn Transport) -> Pace {
        if wait.since.is_none() && self.may_spin() && wait.polls < POLLS_PER_CLOCK {
            return wait.spin();
        }
        self.pace_by_clock(wait, moved, link)
    }

    fn pace_by_clock(&mut self, wait: &mut Spin, moved: bool, link: &dyn Transport) -> Pace {
        let Some(since) = wait.since.filter(|_| !moved) else {
            let now = link.now();
            (wait.since, wait.polls, wait.spun) = (Some(now), 0, !self.may_spin());
            return Pace::Fresh(now);
        };
        if !wait.spun {
            wait.spun = (wait.polls + 1).is_multiple_of(POLLS_PER_CLOCK)
                && link.now() - since >= self.spin_limit();
            return wait.spin();
        }
        let now = link.now();
        let yielded_enough = match self.is_crowded() {
            true => now - since >= YIELD_CROWDED && wait.polls >= TURNS,
            false => now - since >= YIELD,
        };
        if yielded_enough || self.simulated || self.no_yield_until.is_some_and(|until| now < until)
        {
            return Pace::Idle(since, now);
        }
        wait.polls += 1;
        thread::yield_now();
        let after = link.now();
        self.note_yield(after - now);
        let lost = after - now >= TIME_SLICE.max(TURN * link.size() as u32);
        self.no_yield_until = self.yields_too_dearly(lost).then(|| after + RESPITE);
        Pace::Busy
    }

    /// Whether to go on waiting, after a poll, for the loans that are still `outstanding`.
    pub(super) fn awaits_loans(&self, patience: &mut Patience, outstanding: usize) -> bool {
        if outstanding == 0 || self.simulated {
            return false;
        }
        let now = Instant::now();
        if outstanding < patience.outstanding {
            (patience.since, patience.outstanding, patience.polls) = (now, outstanding, 0);
        }
        patience.polls += 1;
        // On a crowded core the receiver can only come if it gets a turn or two.
        let may_yield = self.no_yield_until.is_none_or(|until| until <= now);
        now - patience.since < patience.limit
            || self.is_crowded() && may_yield && patience.polls < TURNS
    }

    #[inline]
    pub(super) fn may_spin(&self) -> bool {
        !self.is_crowded() && !self.simulated
    }

    fn spin_limit(&self) -> Duration {
        if self.is_crowded() { SPIN_CROWDED } else { SPIN }
    }

    #[inline]
    pub(super) fn is_crowded(&self) -> bool {
        self.crowding > 0
    }

    /// A yield that lets another thread run takes over three times as long as the quickest one,
    /// and a yield that does not under twice as long.
    fn note_yield(&mut self, took: Duration) {
        let [least, most] = BARE_YIELD;
        let quickest = took.clamp(least, self.quickest_yield.unwrap_or(most));
        self.quickest_yield = Some(quickest);
        let switched = took >= quickest * 5 / 2;
        self.crowding = if switched { BARE_IN_A_ROW } else { self.crowding.saturating_sub(1) };
    }

    fn yields_too_dearly(&mut self, lost_slice: bool) -> bool {
        self.debt = match lost_slice {
            true => MAX_DEBT.min(self.debt + SLICE_DEBT),
            false => self.debt.saturating_sub(1),
        };
        self.debt == MAX_DEBT
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn crowded_after(yields_in_nanos: &[u64]) -> bool {
        let mut backoff = Backoff::default();
        yields_in_nanos.iter().for_each(|&nanos| backoff.note_yield(Duration::from_nanos(nanos)));
        backoff.is_crowded()
    }

    #[test]
    fn slow_yields_are_not_taken_for_a_shared_core() {
        assert!(!crowded_after(&[1460]));
        assert!(!crowded_after(&[1460, 900, 1760]));
        assert!(crowded_after(&[1460, 900, 3730]));
        assert!(crowded_after(&[3730]));
    }

    #[test]
    fn a_quick_switch_is_seen_where_yields_are_quick() {
        assert!(!crowded_after(&[300, 0, 700]));
        assert!(crowded_after(&[300, 1400]));
    }

    #[test]
    fn a_core_counts_as_shared_until_several_yields_say_otherwise() {
        assert!(crowded_after(&[5400, 1000, 1000]));
        assert!(!crowded_after(&[5400, 1000, 1000, 1000]));
    }

    #[test]
    fn yielding_is_given_up_beside_a_busy_program_but_not_for_a_rare_lost_slice() {
        let gives_up = |one_in: usize| {
            let mut backoff = Backoff::default();
            (0..100).any(|turn| backoff.yields_too_dearly(turn % one_in == 0))
        };
        assert_eq!([1, 2, 3, 6, 20].map(gives_up), [true, true, true, false, false]);
    }
}
