//! The way out for this rank's frames: into a ring, to a socket, or by way of rank 0.

use std::time::{Duration, Instant};

use spmd_core::transport::{Frame, Pieces};

use super::Links;
use super::ring::ring_to;
use super::stalls::Room;

impl Links {
    #[inline]
    pub(crate) fn send(&mut self, dest: usize, frame: &Frame<'_>) {
        let Some(mut ring) = ring_to(&mut self.rings, dest) else {
            return self.send_through_socket(dest, frame.bytes());
        };
        self.looks.frame_through_ring();
        if !ring.send(frame.bytes(), frame.payload_id(), &mut self.sockets) {
            self.stalls.begin(dest, Instant::now);
        }
    }

    /// Only a ring takes pieces.
    pub(crate) fn send_pieces(&mut self, dest: usize, header: &[u8], payload: Pieces<'_>) -> bool {
        let Some(mut ring) = ring_to(&mut self.rings, dest) else { return false };
        self.looks.frame_through_ring();
        if !ring.send_pieces(header, payload, &mut self.sockets) {
            self.stalls.begin(dest, Instant::now);
        }
        true
    }

    /// Whether some destination has no room.
    #[inline]
    pub(crate) fn has_stalls(&self) -> bool {
        !self.stalls.is_empty()
    }

    /// After a short wait, a backlog is left to the progress thread, if there is known to be one.
    pub(crate) fn flushed(&mut self, dest: usize) -> bool {
        let is_waiting = match self.pace.is_attached() {
            true => self.stalls.is_waiting(dest),
            false => self.stalls.dests().any(|stalled| stalled == dest),
        };
        !is_waiting || ring_to(&mut self.rings, dest).is_some_and(|ring| ring.is_flushed())
    }

    pub(crate) fn has_room(&mut self, dest: usize) -> bool {
        if let Some(mut ring) = ring_to(&mut self.rings, dest) {
            if ring.has_room(&mut self.sockets) {
                return true;
            }
            self.stalls.begin(dest, Instant::now);
        }
        !self.stalls.is_waiting(dest)
    }

    /// Writes the frames that are held for a burst.
    pub(crate) fn end_burst(&mut self) {
        self.sockets.end_burst();
    }

    /// Moves the backlogs of the rings on, and ends the waits for room that are over. Returns how
    /// long the rank may sleep without missing the end of one.
    pub(super) fn move_backlogs(&mut self, now: Instant) -> Duration {
        self.stalls.update(now, |dest, has_timed_out| match ring_to(&mut self.rings, dest) {
            Some(mut ring) => {
                let room = ring.flush(has_timed_out, &mut self.sockets);
                self.has_progressed |= room != Room::Full;
                room
            }
            None if self.routed.has_backlog(dest, &self.sockets) => Room::Full,
            None if self.sockets.queued(dest) > 0 => Room::Full,
            None => Room::Free,
        })
    }

    #[inline(never)]
    fn send_through_socket(&mut self, dest: usize, frame: [&[u8]; 2]) {
        self.looks.frame_through_socket();
        let has_backlog = if !self.routed.leads_to(dest) {
            self.sockets.send(dest, dest, frame);
            self.sockets.queued(dest) > 0
        } else if self.endings.has_heard_of(dest) {
            false
        } else {
            self.routed.send(dest, frame, &mut self.sockets);
            self.routed.has_backlog(dest, &self.sockets)
        };
        if has_backlog {
            self.stalls.begin(dest, Instant::now);
        }
        self.pace.note_burst(self.sockets.is_holding());
    }
}
