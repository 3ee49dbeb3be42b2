//! Moves frames between the engine and the transport, in both directions. Nothing else sends or
//! polls.

use std::collections::VecDeque;
use std::num::NonZeroU64;
use std::time::{Duration, Instant};

use spmd_profile::SharedRecorder;

use super::profiler::Event;
use super::recovering::Recovery;
use crate::error::{Error, Result};
use crate::proto::{Arrivals, Call, Engine, Posted, SendOp};
use crate::recovery::{Note, Ranks, Sieve, Step};
use crate::transport::{Decoder, Frame, Inbox, Loans, Packet, Pieces, Transport};
use crate::wire::{Header, Kind};

/// From this length, the first frame of a collective's message waits for room in the transport, which
/// saves that a copy. Later frames always do.
const WORTH_WAITING: usize = 128 << 10;

pub(super) struct Pump {
    pub(super) engine: Engine,
    pub(super) recovery: Option<Box<Recovery>>,
    pub(super) recorder: Option<Box<SharedRecorder>>,
    /// How often the world has recovered.
    pub(super) epoch: u16,
    transport: Box<dyn Transport>,
    decoder: Decoder,
    /// Frames from this rank to itself, which obey the same limits as any others.
    loopback: VecDeque<Packet>,
    has_transport_failed: bool,
    /// The last payload that the transport would not take in pieces.
    joined: Vec<u8>,
    /// How many payloads have had an id, and the last of those that the transport was given.
    payload_ids: u64,
    last_payload: Option<NonZeroU64>,
}

/// Takes the place of a transport that has been closed and dropped.
struct Closed {
    rank: usize,
    size: usize,
    at: Instant,
}

impl Pump {
    pub(super) fn new(
        transport: Box<dyn Transport>,
        engine: Engine,
        recovery: Option<Box<Recovery>>,
    ) -> Self {
        let (recorder, epoch, decoder, loopback, has_transport_failed) = Default::default();
        let mut pump = Self {
            engine,
            recovery,
            recorder,
            epoch,
            transport,
            decoder,
            loopback,
            has_transport_failed,
            joined: Vec::new(),
            payload_ids: 0,
            last_payload: None,
        };
        pump.flush();
        pump
    }

    /// For its clock and its other facts.
    #[inline]
    pub(super) fn transport(&self) -> &dyn Transport {
        &*self.transport
    }

    #[inline]
    pub(super) fn engine_and_transport(&mut self) -> (&mut Engine, &dyn Transport) {
        (&mut self.engine, &*self.transport)
    }

    #[inline]
    pub(super) fn now(&self) -> Instant {
        self.transport.now()
    }

    /// Whether the transport has any use for a loan.
    #[inline]
    pub(super) fn takes_loans(&mut self) -> bool {
        self.decoder.pool().has_made_packets
    }

    /// Whether the transport can still be polled to any purpose.
    pub(super) fn is_working(&self) -> bool {
        !self.has_transport_failed && !self.engine.lifecycle().is_closed()
    }

    /// Gives what has arrived to the posted receives and the engine. If nothing has, it sleeps for
    /// up to `nap`.
    #[inline(always)]
    pub(super) fn poll(&mut self, posted: &mut impl Posted, mut nap: Duration) {
        if !self.loopback.is_empty() {
            self.loop_back(posted);
            nap = Duration::ZERO;
        }
        let mut arrivals = Arrivals::new(&mut self.engine, posted, self.recorder.as_deref());
        let polled = match &mut self.recovery {
            None => self.transport.poll(&mut Inbox::new(&mut self.decoder, &mut arrivals), nap),
            Some(recovery) => {
                let mut sieve = Sieve::new(&mut recovery.membership, &mut arrivals);
                let polled =
                    self.transport.poll(&mut Inbox::new(&mut self.decoder, &mut sieve), nap);
                if let Some(fault) = recovery.membership.fault() {
                    self.engine.fail(fault.clone());
                }
                polled
            }
        };
        if let Err(error) = polled {
            self.transport_failed(error);
        }
        self.engine.resume_panic();
        self.flush();
    }

    /// Sends the control frames that have fallen due.
    #[inline(always)]
    pub(super) fn flush(&mut self) {
        if self.engine.has_control() {
            self.send_control();
        }
    }

    pub(super) fn new_payload_id(&mut self) -> Option<NonZeroU64> {
        self.payload_ids += 1;
        NonZeroU64::new(self.payload_ids)
    }

    /// Sends a whole message as one frame, unless it needs a place in the backlog.
    #[inline(always)]
    pub(super) fn send_at_once<'b>(
        &mut self,
        call: &Call,
        op: &SendOp<'b>,
        loans: Option<&mut Loans<'b>>,
    ) -> bool {
        if self.waits_for_room(call, op) {
            return false;
        }
        let (dest, total) = (op.dest(), op.total());
        let Some(header) = self.engine.only_segment(call, dest, total) else { return false };
        self.flush();
        self.note(Event::Sending { call, dest, total: Some(total) });
        self.emit_segment(header, op, loans);
        true
    }

    /// Sends the next segment of the send whose turn it is, if that can go now.
    pub(super) fn send_segment<'b>(
        &mut self,
        call: &Call,
        op: &mut SendOp<'b>,
        loans: Option<&mut Loans<'b>>,
    ) -> bool {
        let dest = op.dest();
        if self.waits_for_room(call, op) {
            return false;
        }
        let Some(header) = self.engine.next_segment(call, op) else { return false };
        self.flush();
        self.note(Event::Sending { call, dest, total: (!op.has_begun()).then_some(op.total()) });
        self.emit_segment(header, op, loans);
        self.engine.segment_sent(call, op);
        self.flush();
        true
    }

    /// Whether all that was sent to `dest` will arrive without further calls.
    #[inline]
    pub(super) fn is_flushed(&self, dest: usize) -> bool {
        if dest == self.engine.rank() {
            self.loopback.is_empty()
        } else {
            self.transport.flushed(dest)
        }
    }

    #[inline]
    pub(super) fn has_room(&self, dest: usize) -> bool {
        if dest == self.engine.rank() {
            self.loopback.is_empty()
        } else {
            self.transport.has_room(dest)
        }
    }

    /// Whether a recovery has left that rank out of the world.
    pub(super) fn has_dropped(&self, peer: usize) -> bool {
        self.recovery.as_ref().is_some_and(|it| !it.membership.members().contains(&peer))
    }

    /// Sends the world's failure to every peer, unless that has been done.
    pub(super) fn announce_failure(&mut self) {
        self.engine.announce_failure();
        self.flush();
    }

    /// It goes even to a rank that has left, because rank 0 stays for the others' records.
    pub(super) fn send_profile(&mut self, dest: usize, payload: &[u8]) {
        if !self.has_dropped(dest) {
            self.emit(dest, Header::new(Kind::Profile), (payload, None), None);
        }
    }

    /// Takes a recovery's agreement as far as it can go. Returns how it stands, and the notes to send.
    pub(super) fn advance_recovery(&mut self) -> (Step, Vec<(usize, Note)>) {
        let suspect = self.engine.check().err().and_then(|failure| failure.culprit());
        let recovery = self.recovery.as_deref_mut().expect("the world is recoverable");
        recovery.membership.advance(suspect, |ranks| self.transport.are_dead(ranks))
    }

    /// A step of a recovery, which no engine sees.
    pub(super) fn send_note(&mut self, dest: usize, note: &[u8]) {
        let mut header = Header::new(Kind::Recovery);
        header.len = note.len() as u32;
        self.transport.send(dest, Frame::new(&header, note, self.decoder.pool(), None));
    }

    /// Makes a message that was received whole the next one from its source again.
    #[cfg(feature = "serde")]
    pub(super) fn restore(&mut self, call: &Call, source: usize, bytes: &[u8]) {
        self.engine.restore(call, source, bytes, self.decoder.pool());
    }

    /// Replaces all that the last epoch has left behind.
    pub(super) fn renew(&mut self, survivors: &Ranks) {
        let Some(Recovery { membership, hello, start, .. }) = self.recovery.as_deref() else {
            return;
        };
        self.engine.renew(survivors.iter().copied().collect(), *hello, *start);
        for (peer, why) in membership.endings() {
            self.engine.link_ended(peer, &why);
        }
        for peer in (0..self.engine.size()).filter(|peer| !survivors.contains(peer)) {
            self.decoder.forget(peer);
        }
        self.loopback.clear();
        self.renew_window();
    }

    pub(super) fn close_transport(&mut self, limit: Duration) {
        if let Err(error) = self.transport.close(limit)
            && !error.culprit().is_some_and(|peer| self.has_dropped(peer))
        {
            self.transport_failed(error);
        }
    }

    /// For a rank that has left, since its other handles may last much longer.
    pub(super) fn drop_transport(&mut self) {
        let (rank, size) = (self.engine.rank(), self.engine.size());
        self.transport = Box::new(Closed { rank, size, at: self.now() });
        (self.decoder, self.loopback) = Default::default();
    }

    /// A payload that the transport has just had for another rank may need no more room.
    #[inline(always)]
    fn waits_for_room(&self, call: &Call, op: &SendOp<'_>) -> bool {
        let is_long = op.total() >= WORTH_WAITING && call.signature.is_collective();
        (op.has_begun() || is_long)
            && op.payload_id().is_none_or(|id| Some(id) != self.last_payload)
            && !self.has_room(op.dest())
    }

    #[inline(always)]
    fn emit_segment<'b>(&mut self, header: Header, op: &SendOp<'b>, loans: Option<&mut Loans<'b>>) {
        match op.segment().contiguous() {
            Some(payload) => self.emit(op.dest(), header, (payload, op.payload_id()), loans),
            None => self.emit_pieces(op.dest(), header, op.segment()),
        }
    }

    /// `dest` is another rank.
    #[inline(never)]
    fn emit_pieces(&mut self, dest: usize, mut header: Header, payload: Pieces<'_>) {
        self.engine.stamp(dest, &mut header, payload.bytes_left());
        if !self.transport.send_pieces(dest, bytemuck::bytes_of(&header), payload.clone()) {
            self.joined.clear();
            payload.for_each(|piece| spmd_kernels::append(&mut self.joined, piece));
            self.transport.send(dest, Frame::new(&header, &self.joined, self.decoder.pool(), None));
        }
    }

    #[inline(always)]
    fn emit<'b>(
        &mut self,
        dest: usize,
        mut header: Header,
        (payload, id): (&'b [u8], Option<NonZeroU64>),
        loans: Option<&mut Loans<'b>>,
    ) {
        #[inline(never)]
        fn queue(loopback: &mut VecDeque<Packet>, frame: Frame<'_>) {
            loopback.push_back(frame.detach());
        }
        self.engine.stamp(dest, &mut header, payload.len());
        let lendable = loans.map(|loans| loans.permit(payload));
        let frame = Frame::new(&header, payload, self.decoder.pool(), lendable).with_payload_id(id);
        self.last_payload = id.or(self.last_payload);
        if dest == self.engine.rank() {
            queue(&mut self.loopback, frame);
        } else {
            self.transport.send(dest, frame);
        }
    }

    #[inline(never)]
    fn send_control(&mut self) {
        if self.recovery.as_ref().is_some_and(|recovery| recovery.is_between_epochs) {
            return;
        }
        let (rank, size) = (self.engine.rank(), self.engine.size());
        while let Some(control) = self.engine.next_control() {
            let dests = control.dest.map_or(rank + 1..rank + size, |dest| dest..dest + 1);
            for dest in dests.map(|dest| dest % size) {
                if self.has_dropped(dest) {
                    continue;
                }
                if control.header.can_unblock() {
                    self.note(Event::Unblocking(dest));
                }
                self.emit(dest, control.header, (&control.payload, None), None);
            }
        }
    }

    #[inline(never)]
    fn loop_back(&mut self, posted: &mut impl Posted) {
        while let Some(Packet { header, payload }) = self.loopback.pop_front() {
            Arrivals::new(&mut self.engine, posted, None).own_packet(&header, payload);
            self.engine.resume_panic();
            self.flush();
        }
    }

    #[cold]
    fn transport_failed(&mut self, error: Error) {
        let (rank, size) = (self.engine.rank(), self.engine.size());
        let error = match error.culprit() {
            Some(culprit) if culprit < size => error,
            _ => {
                let message = format!("the transport of rank {rank} failed: {error}");
                Error::new(error.kind(), message).with_origin(rank)
            }
        };
        if let Some(recovery) = &mut self.recovery {
            recovery.membership.fail(error.clone());
        }
        self.has_transport_failed = true;
        self.engine.fail(error);
    }
}

impl Transport for Closed {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn send(&mut self, _: usize, _: Frame<'_>) {}

    fn poll(&mut self, _: &mut Inbox<'_>, _: Duration) -> Result<()> {
        Ok(())
    }

    fn now(&self) -> Instant {
        self.at
    }
}
