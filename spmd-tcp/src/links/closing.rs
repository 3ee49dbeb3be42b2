//! Ends all of a rank's links without losing what was sent.

use std::time::Duration;

use spmd_core::{Error, ErrorKind, Result};
use spmd_host::{Clock, LONGEST_NAP};

use super::Links;
use super::heartbeats::LONGEST_TICK;
use super::receiving::Reading;
use super::ring::ring_to;

/// Once the kernel has taken bytes, the only sign that they move is the receipt that the peer sends
/// at each of its ticks. So a link is not given up before a few ticks have passed.
const SHORTEST_CLOSE: Duration = LONGEST_TICK.saturating_mul(3);

impl Links {
    /// Shuts each link down once it is flushed, then reads it to its end. Closing a socket that has
    /// unread input would reset it, and lose what the peer has not read yet.
    pub(crate) fn close(&mut self, wait: Duration) -> Result<()> {
        self.end_burst();
        self.endings.take_silence();
        // A panic does not wait for a slow link.
        let patient = !std::thread::panicking();
        let mut timer = Clock::start().timer(if patient { wait.max(SHORTEST_CLOSE) } else { wait });
        while let Some(peer) = self.shut_down_flushed_links() {
            if timer.expired() {
                self.abandon_all();
                let message = format!(
                    "rank {peer} took nothing more within {:.1?}, so it may lack the last messages",
                    timer.limit()
                );
                return Err(Error::new(ErrorKind::Timeout, message).with_culprit(peer));
            }
            self.step(None, timer.rest().min(LONGEST_NAP), Reading::All)?;
            self.endings.discard_reports();
            let has_moved = self.sockets.take_progress() | std::mem::take(&mut self.has_progressed);
            if has_moved && patient {
                timer.restart();
            }
        }
        self.endings.take_silence().map_or(Ok(()), Err)
    }

    /// Returns a rank that `close` is still waiting for.
    fn shut_down_flushed_links(&mut self) -> Option<usize> {
        let mut awaited = None;
        for peer in 0..self.routes().size() {
            let held_for = self.held_for_link(peer);
            let Some(link) = self.sockets.get_mut(peer) else { continue };
            if held_for.is_none() {
                link.finish();
            }
            awaited = awaited.or(held_for).or(Some(peer));
        }
        awaited
    }

    /// The destination of some bytes that have yet to be given to the link to `peer`.
    fn held_for_link(&mut self, peer: usize) -> Option<usize> {
        let has_backlog = ring_to(&mut self.rings, peer).is_some_and(|ring| !ring.is_flushed());
        self.routed.first_held().filter(|_| peer == 0).or(has_backlog.then_some(peer))
    }

    fn abandon_all(&mut self) {
        self.rings = None;
        for peer in 0..self.routes().size() {
            self.sockets.abandon(peer);
        }
    }
}
