//! The way in: reads rings and sockets, acts on each record, and ends the links that are over.

use std::io;

use log::debug;
use spmd_core::transport::Inbox;

use super::Links;
use super::record::{Ending, Envelope, Item, Kind};
use super::ring::{CorruptRing, ring_to};
use super::socket::{Input, SocketLink};

pub(super) const LONGEST_READ: usize = 256 << 10;

/// How much a step reads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reading {
    /// One frame from each ring. A long frame stays in its ring or socket until a receive awaits
    /// it, or the engine would copy it aside.
    Awaited,
    All,
}

/// Where the frames for this rank go. There is none while the world closes.
type Sink<'a, 'b> = Option<&'a mut Inbox<'b>>;

impl Links {
    /// Looking at `every` ring, and not only at those that have announced input, makes up for a
    /// doorbell that has been overwritten.
    pub(super) fn read_rings(&mut self, inbox: Sink<'_, '_>, reading: Reading, every: bool) {
        match inbox {
            Some(inbox) if reading == Reading::Awaited => self.read_awaited_from_rings(inbox),
            inbox => self.empty_rings(inbox, every),
        }
    }

    #[inline]
    pub(super) fn read_awaited_from_rings(&mut self, inbox: &mut Inbox<'_>) {
        let Some(rings) = &mut self.rings else { return };
        match rings.read_awaited(inbox, &mut self.sockets) {
            Ok(true) => self.looks.frame_through_ring(),
            Ok(false) => {}
            Err(CorruptRing(peer)) => self.end(None, peer, Ending::Corrupt, None),
        }
    }

    /// Reads each socket that has input once, which lets the engine post its next receive before
    /// that message comes.
    pub(super) fn read_sockets(&mut self, mut inbox: Sink<'_, '_>, reading: Reading) {
        // The frames of one socket can have several sources where rank 0 passes some on.
        let may_leave = reading == Reading::Awaited && !self.routes().has_routed_pairs();
        for _ in 0..self.sockets.readable() {
            if self.endings.has_given_up() {
                break;
            }
            let Some(peer) = self.sockets.next_turn() else { break };
            let is_early = may_leave
                && self.sockets.get(peer).is_some_and(SocketLink::carries_long_frames)
                && inbox.as_ref().is_some_and(|inbox| !inbox.awaits(peer));
            if !is_early {
                self.read_socket(inbox.as_deref_mut(), peer);
            }
            // TLS has alerted the peer already, so the link must end before any other is read.
            while self.sockets.get(peer).is_some_and(SocketLink::is_forged) {
                self.read_socket(inbox.as_deref_mut(), peer);
            }
            self.sockets.end_turn(peer);
        }
        self.routed.give_credit(&mut self.sockets);
    }

    /// Ends the link to `peer`, after its last frames, and tells those who need to know.
    #[cold]
    pub(super) fn end(
        &mut self,
        inbox: Sink<'_, '_>,
        peer: usize,
        mut ending: Ending,
        error: Option<io::Error>,
    ) {
        // A peer on standby answers a rank that closes without having read its ring.
        let is_closing = inbox.is_none();
        if let Some(mut ring) = ring_to(&mut self.rings, peer) {
            if ending != Ending::Corrupt && ring.read_all(inbox, &mut self.sockets).is_err() {
                ending = Ending::Corrupt;
            }
            ring.detach(ending != Ending::Closed || is_closing);
        }
        let Some(place) = self.sockets.abandon(peer) else { return };
        self.has_progressed = true;
        if !is_closing {
            self.heartbeats.note_end(std::time::Instant::now());
        }
        let rank = self.routes().rank();
        // Only the engine knows whether a peer that has closed its link had said goodbye.
        match ending {
            Ending::Closed => debug!("the link between ranks {rank} and {peer} has closed"),
            _ => debug!(
                "rank {rank} has ended its link to rank {peer}: {}",
                self.endings.describe(ending)
            ),
        }
        self.routed.note_end(peer, ending, &mut self.sockets);
        let detail = error.map_or(place.clone(), |error| format!("{place}, {error}"));
        self.endings.of_own_link(peer, ending, &detail, self.routed.routes());
    }

    fn empty_rings(&mut self, inbox: Sink<'_, '_>, every: bool) {
        if let Some(rings) = &mut self.rings
            && let Err(CorruptRing(peer)) = rings.read_all(inbox, every, &mut self.sockets)
        {
            self.end(None, peer, Ending::Corrupt, None);
        }
    }

    fn read_socket(&mut self, mut inbox: Sink<'_, '_>, peer: usize) {
        let rank = self.routes().rank();
        let Some(link) = self.sockets.get_mut(peer) else { return };
        match link.read(&mut self.buffer, rank, inbox.as_deref_mut()) {
            Input::Nothing => return,
            Input::Delivered => self.looks.frame_through_socket(),
            Input::Ended(ending, error) => self.end(inbox, peer, ending, error),
            Input::Buffered(len) => {
                let buffer = std::mem::take(&mut self.buffer);
                let mut bytes = &buffer[..len];
                while let Some(link) = self.sockets.get_mut(peer)
                    && let Some(item) = link.parse(&mut bytes)
                {
                    if self.dispatch(inbox.as_deref_mut(), peer, item).is_none() {
                        self.end(inbox.as_deref_mut(), peer, Ending::Malformed, None);
                    }
                }
                self.buffer = buffer;
            }
        }
        self.sockets.end_burst();
    }

    /// Acts on one item from the socket of `peer`. Returns `None` if it breaks the format.
    fn dispatch(&mut self, inbox: Sink<'_, '_>, peer: usize, item: Item<'_>) -> Option<()> {
        match item {
            Item::Frames(envelope, bytes) => {
                self.looks.frame_through_socket();
                if envelope.dest != self.routes().rank() {
                    self.routed.pass_on(envelope, bytes, &mut self.sockets).ok()?;
                } else if let Some(inbox) = inbox {
                    inbox.bytes(envelope.source, bytes);
                }
            }
            Item::Envelope(envelope @ Envelope { kind, source, len, .. })
                if self.routes().allows(peer, envelope) =>
            {
                match kind {
                    Kind::Frames | Kind::Heartbeat => {}
                    Kind::Receipt => {
                        self.has_progressed = true;
                        self.routed.pass_on_receipt(peer, &mut self.sockets);
                    }
                    Kind::Credit => {
                        self.has_progressed = true;
                        self.routed.take_credit(source, len, &mut self.sockets).ok()?;
                    }
                    Kind::Ended(ending) => {
                        // A cause that is still in a ring must be heard before the end.
                        self.empty_rings(inbox, true);
                        self.routed.discard(source);
                        self.endings.heard_of(peer, source, ending);
                    }
                }
            }
            Item::Envelope(_) | Item::Nonsense => return None,
        }
        Some(())
    }
}
