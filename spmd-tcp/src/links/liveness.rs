//! Heartbeats, which tell a slow peer from a frozen or unreachable one. The kernel's keepalive
//! cannot: it answers for a process that is stopped.

use std::time::{Duration, Instant};

/// How often the links are looked over, at least and at most.
pub(super) const LONGEST_TICK: Duration = Duration::from_millis(250);
const SHORTEST_TICK: Duration = Duration::from_millis(1);
/// An idle link carries this many heartbeats within the liveness.
const BEATS: u32 = 8;

/// Says when the links are to be looked over.
pub(super) struct Ticker {
    liveness: Duration,
    period: Duration,
    last: Instant,
}

/// One occasion for looking the links over.
pub(super) struct Tick {
    liveness: Duration,
    period: Duration,
    elapsed: Duration,
}

/// The signs of life on one link. They are flags, so that reading and writing need no clock.
#[derive(Default)]
pub(super) struct Signs {
    heard: bool,
    heard_frames: bool,
    spoke: bool,
    silence: Duration,
    own_silence: Duration,
}

/// What a tick finds of one link.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Finding {
    Fine,
    HeartbeatDue,
    ReceiptDue,
    /// The peer has given no sign of life for longer than the liveness.
    Silent,
}

impl Ticker {
    pub(super) fn new(liveness: Duration, now: Instant) -> Self {
        Self { liveness, period: (liveness / BEATS).clamp(SHORTEST_TICK, LONGEST_TICK), last: now }
    }

    pub(super) fn until_tick(&self, now: Instant) -> Duration {
        (self.last + self.period).saturating_duration_since(now)
    }

    pub(super) fn tick(&mut self, now: Instant) -> Tick {
        // Time in which this process did not run is no evidence against a peer, which may have been
        // stopped with it.
        let elapsed = (now - std::mem::replace(&mut self.last, now)).min(2 * self.period);
        Tick { liveness: self.liveness, period: self.period, elapsed }
    }
}

impl Signs {
    pub(super) fn heard(&mut self) {
        self.heard = true;
    }

    pub(super) fn heard_frames(&mut self) {
        self.heard_frames = true;
    }

    pub(super) fn spoke(&mut self) {
        self.spoke = true;
    }

    pub(super) fn tick(&mut self, tick: &Tick) -> Finding {
        let since = |event: &mut bool, silence: Duration| match std::mem::take(event) {
            true => Duration::ZERO,
            false => silence + tick.elapsed,
        };
        self.silence = since(&mut self.heard, self.silence);
        self.own_silence = since(&mut self.spoke, self.own_silence);
        // The peer may have run for a while after its last heartbeat.
        if self.silence > tick.liveness.saturating_add(2 * tick.period) {
            Finding::Silent
        } else if std::mem::take(&mut self.heard_frames) {
            Finding::ReceiptDue
        } else if self.own_silence + tick.period >= tick.liveness / BEATS {
            Finding::HeartbeatDue
        } else {
            Finding::Fine
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What ticks that are `apart` find of a link that is never heard, with a liveness of 8 s.
    fn findings(apart: Duration) -> impl Iterator<Item = Finding> {
        let (start, mut signs) = (Instant::now(), Signs::default());
        let mut ticker = Ticker::new(Duration::from_secs(8), start);
        (1..).map(move |count| {
            let finding = signs.tick(&ticker.tick(start + apart * count));
            if finding == Finding::HeartbeatDue {
                signs.spoke();
            }
            finding
        })
    }

    #[test]
    fn a_peer_is_silent_soon_after_the_liveness_and_hears_enough_heartbeats_until_then() {
        let before = Vec::from_iter(findings(LONGEST_TICK).take_while(|p| *p != Finding::Silent));
        assert_eq!(LONGEST_TICK * before.len() as u32, Duration::from_millis(8500));
        assert!(before.iter().filter(|&finding| *finding == Finding::HeartbeatDue).count() >= 8);
    }

    #[test]
    fn time_in_which_this_process_was_stopped_counts_for_little() {
        assert!(
            findings(Duration::from_secs(3600)).take(10).all(|finding| finding != Finding::Silent)
        );
    }
}
