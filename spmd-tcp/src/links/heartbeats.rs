//! Heartbeats, which tell a slow peer from a frozen or unreachable one. The kernel's keepalive
//! cannot: it answers for a process that is stopped.

use std::time::{Duration, Instant};

use super::record::{Envelope, Kind};
use super::socket::SocketLinks;

/// How often the links are looked over, at least and at most.
pub(super) const LONGEST_TICK: Duration = Duration::from_millis(250);
const SHORTEST_TICK: Duration = Duration::from_millis(1);
/// An idle link carries this many heartbeats within the liveness.
const BEATS: u32 = 8;
/// A process that wakes finds within this time that its peers have ended their links to it.
const WAKING_TIME: Duration = Duration::from_secs(1);

/// Looks the links over at each tick, to send heartbeats and to find the peers that send none.
pub(super) struct Heartbeats {
    liveness: Duration,
    period: Duration,
    last: Instant,
    /// When this process last woke from a stop that was long enough for its peers to give it up.
    woke: Option<Instant>,
    was_frozen: bool,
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

impl Heartbeats {
    pub(super) fn new(liveness: Duration, now: Instant) -> Self {
        let period = (liveness / BEATS).clamp(SHORTEST_TICK, LONGEST_TICK);
        Self { liveness, period, last: now, woke: None, was_frozen: false }
    }

    pub(super) fn until_due(&self, now: Instant) -> Duration {
        (self.last + self.period).saturating_duration_since(now)
    }

    /// If a tick is due, sends its heartbeats. Returns the peers that have been silent for too long.
    pub(super) fn beat(&mut self, now: Instant, sockets: &mut SocketLinks) -> Vec<usize> {
        let mut silent = Vec::new();
        if !self.until_due(now).is_zero() {
            return silent;
        }
        let tick = self.tick(now);
        for peer in 0..sockets.size() {
            let kind = match sockets.get_mut(peer).map(|link| link.tick(&tick)) {
                Some(Finding::HeartbeatDue) => Kind::Heartbeat,
                Some(Finding::ReceiptDue) => Kind::Receipt,
                Some(Finding::Silent) => {
                    silent.push(peer);
                    continue;
                }
                Some(Finding::Fine) | None => continue,
            };
            if sockets.queued(peer) == 0 {
                sockets.tell(Envelope::bare(kind, sockets.rank(), peer));
            }
        }
        silent
    }

    /// Notes that a link has ended. Just after a long stop, that is the peer's answer to the stop.
    pub(super) fn note_end(&mut self, now: Instant) {
        self.note_waking(now);
        self.was_frozen |= self.woke.is_some_and(|woke| now - woke < WAKING_TIME);
    }

    /// Whether a peer has given this process up because it was stopped.
    pub(super) fn was_frozen(&self) -> bool {
        self.was_frozen
    }

    fn note_waking(&mut self, now: Instant) {
        // The last heartbeat may have gone out one beat before the stop.
        if now - self.last >= self.liveness - self.liveness / BEATS {
            self.woke = Some(now);
        }
    }

    fn tick(&mut self, now: Instant) -> Tick {
        self.note_waking(now);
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
        let mut heartbeats = Heartbeats::new(Duration::from_secs(8), start);
        (1..).map(move |count| {
            let finding = signs.tick(&heartbeats.tick(start + apart * count));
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
    fn only_an_end_that_follows_a_long_stop_means_that_this_process_was_given_up() {
        let start = Instant::now();
        let at = |millis| start + Duration::from_millis(millis);
        let cases =
            [(0, 9000, true), (9000, 9100, true), (9000, 11_000, false), (5000, 5100, false)];
        for (tick, end, expected) in cases {
            let mut heartbeats = Heartbeats::new(Duration::from_secs(8), start);
            heartbeats.tick(at(tick));
            heartbeats.note_end(at(end));
            assert_eq!(heartbeats.was_frozen(), expected, "{tick} {end}");
        }
    }

    #[test]
    fn time_in_which_this_process_was_stopped_counts_for_little() {
        assert!(
            findings(Duration::from_secs(3600)).take(10).all(|finding| finding != Finding::Silent)
        );
    }
}
