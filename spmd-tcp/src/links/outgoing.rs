//! The way out for this rank's frames: into a ring, to a socket, or to rank 0 within a window.

use std::time::{Duration, Instant};

use super::batch::Batch;
use super::carriers::Carriers;
use super::record::{Envelope, Kind};
use super::relay::{Overrun, Windows};
use super::stalls::{Room, Stalls};

/// How far a frame has got when its send returns.
#[derive(PartialEq, Eq)]
pub(crate) enum Sent {
    /// All of it is in shared memory, so nothing is left to do for it.
    InRing,
    /// It has gone to a socket, or some of it waits in a queue.
    Otherwise,
}

pub(super) struct Outgoing {
    batch: Batch,
    windows: Windows,
    stalls: Stalls,
    /// Whether queued bytes have moved on since the last [`Outgoing::take_progress`].
    progressed: bool,
}

impl Outgoing {
    pub(super) fn new(size: usize) -> Self {
        let (batch, stalls, progressed) = Default::default();
        Self { batch, windows: Windows::new(size), stalls, progressed }
    }

    #[inline]
    pub(super) fn send_to_ring(
        &mut self,
        Carriers { sockets, local, spares, .. }: &mut Carriers,
        dest: usize,
        frame: [&[u8]; 2],
    ) -> Option<Sent> {
        let local = local.as_mut()?;
        if local.send(local.slot(dest)?, frame, spares, || sockets.wake(dest)) {
            return Some(Sent::InRing);
        }
        self.stalls.begin(dest, Instant::now);
        Some(Sent::Otherwise)
    }

    #[inline(never)]
    pub(super) fn send_to_socket(
        &mut self,
        carriers: &mut Carriers,
        dest: usize,
        frame: [&[u8]; 2],
    ) {
        let Carriers { routes, sockets, spares, .. } = carriers;
        let via = routes.via(dest);
        let [head, rest] = match via == dest {
            true => frame,
            false if sockets.get(via).is_none() => return,
            false => self.windows.admit(dest, frame, spares),
        };
        let (len, source) = (head.len() + rest.len(), routes.rank());
        if len > 0 {
            let envelope = Envelope { kind: Kind::Frames, len, source, dest }.encode();
            let write = |via, parts: [&[u8]; 3]| sockets.put(via, parts, spares);
            self.batch.put(via, [&envelope, head, rest], Instant::now, write);
        }
        if sockets.queued(via) > 0 || self.windows.holds(dest) {
            self.stalls.begin(dest, Instant::now);
        }
    }

    /// Takes credit from rank 0, and sends what it pays for.
    pub(super) fn take_credit(
        &mut self,
        carriers: &mut Carriers,
        dest: usize,
        credit: usize,
    ) -> Result<(), Overrun> {
        self.end_burst(carriers);
        self.progressed = true;
        let source = carriers.routes.rank();
        self.windows.refund(dest, credit, &mut carriers.spares, |piece, spares| {
            let envelope = Envelope { kind: Kind::Frames, len: piece.len(), source, dest };
            carriers.sockets.put(0, [&envelope.encode(), piece, &[]], spares);
        })
    }

    /// Discards what waits for credit, for a routed destination that can no longer be reached.
    pub(super) fn discard(&mut self, dest: usize) {
        self.windows.discard(dest);
    }

    /// Moves the backlogs of the rings on, and ends the waits for room that are over. Returns how
    /// long the rank may sleep without missing the end of one.
    pub(super) fn advance(&mut self, carriers: &mut Carriers, now: Instant) -> Duration {
        let Carriers { routes, sockets, local, spares } = carriers;
        self.stalls.update(now, |dest, is_due| {
            if let Some((slot, local)) = local.as_mut().and_then(|l| Some((l.slot(dest)?, l))) {
                if is_due {
                    local.give_up_waiting();
                }
                let room = local.flush(slot, spares, || sockets.wake(dest));
                self.progressed |= room != Room::Full;
                room
            } else if sockets.queued(routes.via(dest)) > 0 || self.windows.holds(dest) {
                Room::Full
            } else {
                Room::Free
            }
        })
    }

    /// The destinations that have no room.
    pub(super) fn full(&self) -> impl Iterator<Item = usize> {
        self.stalls.dests()
    }

    #[inline]
    pub(super) fn is_waiting_for_room(&self) -> bool {
        !self.stalls.is_empty()
    }

    pub(super) fn flushed(&self, carriers: &mut Carriers, dest: usize) -> bool {
        carriers.ring(dest).is_some_and(|(local, slot, _)| local.is_flushed(slot))
            || !self.stalls.is_waiting(dest)
    }

    pub(super) fn has_room(&mut self, carriers: &mut Carriers, dest: usize) -> bool {
        if let Some((local, slot, sockets)) = carriers.ring(dest) {
            if local.has_room(slot, || sockets.wake(dest)) {
                return true;
            }
            self.stalls.begin(dest, Instant::now);
        }
        !self.stalls.is_waiting(dest)
    }

    /// The destination of some bytes that wait to be given to the link to `peer`.
    pub(super) fn held_for_link(&self, carriers: &mut Carriers, peer: usize) -> Option<usize> {
        let backlog = carriers.ring(peer).is_some_and(|(local, slot, _)| !local.is_flushed(slot));
        self.windows.first_held().filter(|_| peer == 0).or(backlog.then_some(peer))
    }

    pub(super) fn take_progress(&mut self) -> bool {
        std::mem::take(&mut self.progressed)
    }

    pub(super) fn is_batching(&self) -> bool {
        self.batch.is_holding()
    }

    /// Ends a burst if this poll means that the rank is waiting.
    pub(super) fn note_poll(&mut self, carriers: &mut Carriers, wait: Duration) {
        if self.batch.is_ended_by_poll() || !wait.is_zero() {
            self.end_burst(carriers);
        }
    }

    pub(super) fn end_burst(&mut self, Carriers { sockets, spares, .. }: &mut Carriers) {
        self.batch.end(|via, parts| sockets.put(via, parts, spares));
    }
}
