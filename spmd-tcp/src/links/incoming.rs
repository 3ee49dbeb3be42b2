//! The way in: reads rings and sockets, acts on each record, and ends the links that are over.

use std::io;
use std::time::Duration;

use log::debug;
use spmd_core::transport::Inbox;
use spmd_core::{Error, Result};

use super::carriers::Carriers;
use super::ending::Endings;
use super::link::{Input, Link};
use super::outgoing::Outgoing;
use super::queue::Spares;
use super::record::{Ending, Envelope, Item, Kind};
use super::relay::Relay;
use super::stash::Stash;

const LONGEST_READ: usize = 256 << 10;

pub(super) struct Incoming {
    relay: Relay,
    stash: Stash,
    endings: Endings,
    /// For reads that do not go straight to the engine.
    buffer: Vec<u8>,
    /// Whether a receipt has come or a link has ended since the last [`Incoming::take_progress`].
    progressed: bool,
}

/// Where the frames for this rank go.
pub(super) enum Sink<'a, 'b> {
    Engine(&'a mut Inbox<'b>),
    /// The rank is away.
    Stash,
    /// The world is closing.
    Nowhere,
}

/// What one step of the event loop reads from, and all that its input can act on.
pub(super) struct Context<'a, 'b> {
    pub(super) carriers: &'a mut Carriers,
    pub(super) outgoing: &'a mut Outgoing,
    pub(super) sink: Sink<'a, 'b>,
}

impl Incoming {
    /// Envelopes are not stashed, so the engine's bound on what is `in_flight` is the stash's.
    pub(super) fn new(size: usize, liveness: Duration, in_flight: u64) -> Self {
        Self {
            relay: Relay::new(size),
            stash: Stash::new(in_flight),
            endings: Endings::new(liveness),
            buffer: vec![0; LONGEST_READ],
            progressed: false,
        }
    }

    /// Whether the engine has yet to be told of something.
    #[inline]
    pub(super) fn has_news(&self) -> bool {
        !self.stash.is_empty()
    }

    pub(super) fn hand_over(&mut self, inbox: &mut Inbox<'_>, spares: &mut Spares) -> Result<()> {
        self.stash.hand_over(inbox, spares)
    }

    /// Keeps an error for the engine's next poll.
    pub(super) fn fail(&mut self, error: Error) {
        self.stash.fail(error);
    }

    /// Whether another rank has reported the end of its link to `peer`.
    pub(super) fn has_heard_end_of(&self, peer: usize) -> bool {
        self.endings.has_heard_of(peer)
    }

    /// The error for the first peer that has gone silent since the last call.
    pub(super) fn take_silence(&mut self) -> Option<Error> {
        self.endings.take_silence()
    }

    pub(super) fn take_progress(&mut self) -> bool {
        std::mem::take(&mut self.progressed)
    }

    /// Whether more frames from `source` would overfill the stash.
    pub(super) fn refuses(&self, source: usize, sink: &Sink<'_, '_>) -> bool {
        matches!(sink, Sink::Stash) && self.stash.is_full(source)
    }

    pub(super) fn refuses_link(&self, link: Option<&Link>, sink: &Sink<'_, '_>) -> bool {
        link.and_then(Link::last_source).is_some_and(|source| self.refuses(source, sink))
    }

    /// Reads one frame from each ring that has announced one, and says whether there was any. A
    /// long frame stays in its ring until it is awaited, or the engine would copy it aside.
    #[inline]
    pub(super) fn read_next_frames(
        &mut self,
        carriers: &mut Carriers,
        outgoing: &mut Outgoing,
        inbox: &mut Inbox<'_>,
    ) -> bool {
        let mut first = 0;
        while let Carriers { local: Some(local), sockets, .. } = carriers
            && let Some(slot) = local.next_with_input(first)
        {
            let peer = local.rank(slot);
            first = slot + 1;
            if local.is_long_next(slot) && !inbox.awaits(peer) {
                continue;
            }
            let deliver = |bytes: &[u8]| inbox.bytes(peer, bytes);
            if local.read_frame(slot, deliver, || sockets.wake(peer)).is_err() {
                let context = &mut Context { carriers, outgoing, sink: Sink::Nowhere };
                self.end(context, peer, Ending::Corrupt, None);
                break;
            }
        }
        first > 0
    }

    /// Empties the rings that have announced input. Looking at `every` ring as well makes up for a
    /// doorbell that has been overwritten.
    pub(super) fn empty_rings(&mut self, context: &mut Context<'_, '_>, every: bool) {
        let mut first = 0;
        while let Some(local) = &mut context.carriers.local {
            let next = if every { Some(first) } else { local.next_with_input(first) };
            let Some(slot) = next.filter(|&slot| slot < local.slot_count()) else {
                return local.forget_idle();
            };
            let peer = local.rank(slot);
            if !self.refuses(peer, &context.sink) && self.empty_ring(context, slot).is_none() {
                self.end(context, peer, Ending::Corrupt, None);
            }
            first = slot + 1;
        }
    }

    /// Reads each socket that has input once, which lets the engine post its next receive before
    /// that message. Unless it is `thorough`, it leaves long frames that are not awaited. Says
    /// whether any frames came.
    pub(super) fn read_sockets(&mut self, context: &mut Context<'_, '_>, thorough: bool) -> bool {
        // The frames of one link can have several sources where rank 0 passes some on.
        let may_leave = !thorough && !context.carriers.routes.has_routed_pairs();
        let (turns, mut any_frames) = (context.carriers.sockets.readable().len(), false);
        for _ in 0..turns {
            let Some(peer) = context.carriers.sockets.next_turn() else { break };
            let link = context.carriers.sockets.get(peer);
            let is_early = may_leave
                && link.is_some_and(Link::carries_long_frames)
                && matches!(&context.sink, Sink::Engine(inbox) if !inbox.awaits(peer));
            if !is_early && !self.refuses_link(link, &context.sink) {
                any_frames |= self.read_socket(context, peer);
            }
            // TLS has alerted the peer already, so the link must end before any other is read.
            while context.carriers.sockets.get(peer).is_some_and(Link::is_forged) {
                self.read_socket(context, peer);
            }
            context.carriers.sockets.end_turn(peer);
        }
        self.give_credit(context.carriers);
        any_frames
    }

    /// Ends the link to `peer`, after its last frames, and tells those who need to know.
    #[cold]
    pub(super) fn end(
        &mut self,
        context: &mut Context<'_, '_>,
        peer: usize,
        mut ending: Ending,
        error: Option<io::Error>,
    ) {
        if let Some((_, slot, _)) = context.carriers.ring(peer)
            && ending != Ending::Corrupt
            && self.empty_ring(context, slot).is_none()
        {
            ending = Ending::Corrupt;
        }
        let Some(place) = context.carriers.disconnect(peer, ending != Ending::Closed) else {
            return;
        };
        self.progressed = true;
        let Carriers { routes, sockets, spares, .. } = context.carriers;
        let rank = routes.rank();
        // Only the engine knows whether a peer that has closed its link had said goodbye.
        match ending {
            Ending::Closed => debug!("the link between ranks {rank} and {peer} has closed"),
            _ => debug!(
                "rank {rank} has ended its link to rank {peer}: {}",
                self.endings.describe(ending)
            ),
        }
        if rank == 0 {
            for dest in routes.partners(peer) {
                sockets.tell(Envelope::bare(Kind::Ended(ending), peer, dest), spares);
            }
        } else if peer == 0 {
            routes.partners(rank).for_each(|dest| context.outgoing.discard(dest));
        }
        let detail = error.map_or(place.clone(), |error| format!("{place}, {error}"));
        self.endings.of_own_link(peer, ending, &detail, routes, &mut self.stash);
    }

    /// Returns `None` if the ring holds nonsense.
    fn empty_ring(&mut self, context: &mut Context<'_, '_>, slot: usize) -> Option<()> {
        let Carriers { local, sockets, spares, .. } = context.carriers;
        let local = local.as_mut()?;
        let peer = local.rank(slot);
        let deliver = |bytes: &[u8]| self.deliver(&mut context.sink, peer, bytes, spares);
        local.read_all(slot, deliver, || sockets.wake(peer)).ok()
    }

    /// Says whether any frames came.
    fn read_socket(&mut self, context: &mut Context<'_, '_>, peer: usize) -> bool {
        let rank = context.carriers.routes.rank();
        let Some(link) = context.carriers.sockets.get_mut(peer) else { return false };
        let inbox = match &mut context.sink {
            Sink::Engine(inbox) if !self.stash.is_sealed() => Some(&mut **inbox),
            _ => None,
        };
        let mut any_frames = false;
        match link.read(&mut self.buffer, rank, inbox) {
            Input::Nothing => return false,
            Input::Delivered => any_frames = true,
            Input::Ended(ending, error) => self.end(context, peer, ending, error),
            Input::Buffered(len) => {
                let buffer = std::mem::take(&mut self.buffer);
                let mut bytes = &buffer[..len];
                while let Some(link) = context.carriers.sockets.get_mut(peer)
                    && let Some(item) = link.parse(&mut bytes, rank)
                {
                    any_frames |= matches!(item, Item::Frames(..));
                    if self.dispatch(context, peer, item).is_none() {
                        self.end(context, peer, Ending::Malformed, None);
                    }
                }
                self.buffer = buffer;
            }
        }
        context.outgoing.end_burst(context.carriers);
        any_frames
    }

    /// Acts on one item from the socket of `peer`. Returns `None` if it breaks the format.
    fn dispatch(
        &mut self,
        context: &mut Context<'_, '_>,
        peer: usize,
        item: Item<'_>,
    ) -> Option<()> {
        let Carriers { routes, sockets, spares, .. } = context.carriers;
        match item {
            Item::Frames(Envelope { source, dest, .. }, bytes) if dest == routes.rank() => {
                self.deliver(&mut context.sink, source, bytes, spares);
            }
            Item::Frames(envelope @ Envelope { source, dest, .. }, bytes) => {
                self.relay.charge(source, dest, bytes.len()).ok()?;
                sockets.put(dest, [&envelope.encode(), bytes, &[]], spares);
            }
            Item::Envelope(envelope) if routes.allows(peer, envelope) => match envelope.kind {
                Kind::Frames | Kind::Heartbeat => {}
                Kind::Receipt => {
                    self.progressed = true;
                    // A rank that is closing while it waits for credit needs to hear of this too.
                    for source in self.relay.held_up_by(peer) {
                        sockets.get_mut(source).map(Link::owe_receipt);
                    }
                }
                Kind::Credit => {
                    let (dest, credit) = (envelope.source, envelope.len);
                    context.outgoing.take_credit(context.carriers, dest, credit).ok()?;
                }
                Kind::Ended(ending) => {
                    // A cause that is still in a ring must be heard before the end.
                    self.empty_rings(context, true);
                    context.outgoing.discard(envelope.source);
                    self.endings.heard_of(peer, envelope.source, ending, &mut self.stash);
                }
            },
            Item::Envelope(_) | Item::Nonsense => return None,
        }
        Some(())
    }

    fn deliver(
        &mut self,
        sink: &mut Sink<'_, '_>,
        source: usize,
        bytes: &[u8],
        spares: &mut Spares,
    ) {
        match sink {
            Sink::Engine(inbox) if !self.stash.is_sealed() => inbox.bytes(source, bytes),
            Sink::Engine(_) | Sink::Stash => self.stash.keep(source, bytes, spares),
            Sink::Nowhere => {}
        }
    }

    fn give_credit(&mut self, Carriers { sockets, spares, .. }: &mut Carriers) {
        while let Some((dest, source, len)) = self.relay.next_credit(|dest| sockets.queued(dest)) {
            sockets.tell(Envelope { kind: Kind::Credit, len, source, dest }, spares);
        }
    }
}
