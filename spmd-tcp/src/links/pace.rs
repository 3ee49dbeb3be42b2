//! How often the links need the progress thread, and when a poll must sweep them.
//!
//! A poll that may not sleep takes short cuts: it may skip the sockets, and leaves long frames that
//! nothing awaits. A *sweep* is a poll without them. It comes every few milliseconds, so that
//! heartbeats go out and a peer's failure is heard while the rank is busy with others.

use std::time::{Duration, Instant};

use spmd_core::transport::Upkeep;

use super::socket::HOLD;

/// How long the program may be away before the progress thread polls. Taking the links back costs
/// a call about 50 µs. Other ranks wait this long for a rank 0 that routes, so it is quicker.
const AWAY: Duration = Duration::from_millis(10);
const AWAY_ROUTING: Duration = Duration::from_millis(1);
/// The shortest time between sweeps. It is below [`AWAY`], so that a poll at that interval is one.
const BETWEEN_SWEEPS: Duration = Duration::from_millis(5);

pub(super) struct Pace {
    /// `None` under a wrapper that does not forward `attach`, and with no world at all.
    upkeep: Option<Upkeep>,
    /// The progress thread's interval while no burst is held.
    away: Duration,
    is_holding_burst: bool,
    last_sweep: Instant,
}

impl Pace {
    pub(super) fn new(now: Instant) -> Self {
        Self { upkeep: None, away: AWAY, is_holding_burst: false, last_sweep: now }
    }

    pub(super) fn attach(&mut self, upkeep: Upkeep, is_relaying: bool) {
        self.away = if is_relaying { AWAY_ROUTING } else { AWAY };
        upkeep.set_interval(Some(self.away));
        self.upkeep = Some(upkeep);
    }

    /// Whether a progress thread is known to see out whatever is left in a queue.
    pub(super) fn is_attached(&self) -> bool {
        self.upkeep.is_some()
    }

    /// Whether this poll is the progress thread's, with no request that waits for a frame.
    pub(super) fn is_idle(&self) -> bool {
        self.upkeep.as_ref().is_some_and(Upkeep::is_idle)
    }

    /// Whether this poll is to be a sweep. The progress thread's ticks spare most polls the clock.
    #[inline]
    pub(super) fn take_sweep(&mut self) -> bool {
        self.upkeep.as_ref().is_none_or(Upkeep::take_tick) && self.take_sweep_by_clock()
    }

    /// Has the progress thread come soon while frames are held for a burst.
    #[inline]
    pub(super) fn note_burst(&mut self, is_holding: bool) {
        if std::mem::replace(&mut self.is_holding_burst, is_holding) != is_holding
            && let Some(upkeep) = &self.upkeep
        {
            upkeep.set_interval(Some(if is_holding { HOLD } else { self.away }));
        }
    }

    #[inline(never)]
    fn take_sweep_by_clock(&mut self) -> bool {
        let now = Instant::now();
        let is_due = now - self.last_sweep >= BETWEEN_SWEEPS;
        if is_due {
            self.last_sweep = now;
        }
        is_due
    }
}
