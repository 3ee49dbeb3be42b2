//! Heartbeats, which tell a slow peer from a frozen or unreachable one. The kernel's keepalive
//! cannot: it answers for a process that is stopped.

use std::time::{Duration, Instant};

use super::Links;
use super::record::{Ending, Envelope, Kind};

/// How often the links are looked over, at least and at most.
const LONGEST_TICK: Duration = Duration::from_millis(250);
const SHORTEST_TICK: Duration = Duration::from_millis(1);
/// An idle link carries this many heartbeats within the liveness.
const BEATS: u32 = 8;

pub(super) struct Clock {
    liveness: Option<Duration>,
    tick: Duration,
    last_tick: Instant,
}

/// The signs of life on one link. They are flags, so that the fast path reads no clock for them.
#[derive(Default)]
pub(super) struct Vitals {
    heard: bool,
    heard_frames: bool,
    spoke: bool,
    silence: Duration,
    own_silence: Duration,
}

impl Clock {
    pub(super) fn new(liveness: Option<Duration>) -> Self {
        let tick = liveness
            .map_or(LONGEST_TICK, |liveness| (liveness / BEATS).clamp(SHORTEST_TICK, LONGEST_TICK));
        Self { liveness, tick, last_tick: Instant::now() }
    }

    pub(super) fn liveness(&self) -> Duration {
        self.liveness.unwrap_or(Duration::MAX)
    }

    pub(super) fn until_tick(&self, now: Instant) -> Duration {
        (self.last_tick + self.tick).saturating_duration_since(now)
    }
}

impl Vitals {
    pub(super) fn heard(&mut self) {
        self.heard = true;
    }

    pub(super) fn heard_frames(&mut self) {
        self.heard_frames = true;
    }

    pub(super) fn spoke(&mut self) {
        self.spoke = true;
    }
}

impl Links {
    /// The links that rank 0 has stopped reading for this peer's sake are moving too, and a rank
    /// that is closing one of them needs to hear so.
    pub(super) fn take_receipt(&mut self, peer: usize) {
        self.progressed = true;
        for &source in &self.readable {
            if let Some(link) = self.links[source].as_mut().filter(|link| link.cursor.feeds(peer)) {
                link.vitals.heard_frames();
            }
        }
    }

    /// Sends the heartbeats that are due, and ends the links that have been silent for too long.
    pub(super) fn tick(&mut self, now: Instant) {
        // Time in which this process did not run is no evidence against a peer, which may have been
        // stopped with it.
        let elapsed = (now - self.clock.last_tick).min(2 * self.clock.tick);
        let (liveness, tick) = (self.clock.liveness(), self.clock.tick);
        self.clock.last_tick = now;
        for peer in 0..self.links.len() {
            let Some(link) = &mut self.links[peer] else { continue };
            let (unread, idle) = (link.cursor.may_have_input(), link.queued() == 0);
            let vitals = &mut link.vitals;
            let since = |event: bool, silence: Duration| {
                if event { Duration::ZERO } else { silence + elapsed }
            };
            vitals.silence = since(std::mem::take(&mut vitals.heard) || unread, vitals.silence);
            vitals.own_silence = since(std::mem::take(&mut vitals.spoke), vitals.own_silence);
            // The peer may have run for a while after its last heartbeat.
            if vitals.silence > liveness.saturating_add(2 * tick) {
                self.end(peer, Ending::Silent, None);
                continue;
            }
            let kind = match std::mem::take(&mut vitals.heard_frames) {
                true => Kind::Receipt,
                false if vitals.own_silence + tick >= liveness / BEATS => Kind::Heartbeat,
                false => continue,
            };
            if idle {
                self.put(
                    peer,
                    Envelope { kind, len: 0, source: self.routes.rank, dest: peer },
                    [&[], &[]],
                );
            }
        }
    }
}
