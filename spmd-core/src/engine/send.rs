//! Turns messages into frames, as credit allows.

use super::arrival::Arrivals;
use super::call::site;
use super::credit::Cap;
use super::exchange::Blocked;
use super::peer::Standing;
use super::{Call, Incoming};
use crate::transport::{Frame, Loans, Payload, Receiver};
use crate::wire::{Header, Kind, Obstacle, SEGMENT};
use crate::{Error, ErrorKind, Result, Transport};

/// A message that a call is sending.
pub(crate) struct Outgoing<'a> {
    pub(super) dest: usize,
    pub(super) bytes: &'a [u8],
    sent: usize,
    stage: Stage,
    lend: bool,
}

#[derive(Clone, Copy)]
enum Stage {
    New,
    /// It waits for credit or a grant, whichever comes first.
    Offered(Cap),
    Paid,
    Granted,
    /// The transport has all of it.
    Sent,
    Flushed,
}

impl<'a> Outgoing<'a> {
    #[inline]
    pub(crate) fn new(dest: usize, bytes: &'a [u8]) -> Self {
        Self { dest, bytes, sent: 0, stage: Stage::New, lend: true }
    }

    /// For a message whose receiver is known not to be waiting for it yet.
    #[inline]
    pub(crate) fn never_lent(self) -> Self {
        Self { lend: false, ..self }
    }

    #[inline]
    pub(super) fn is_done(&self) -> bool {
        matches!(self.stage, Stage::Flushed)
    }

    pub(super) fn add_to(&self, blocked: &mut Blocked, link: &dyn Transport) {
        let dest = self.dest as u32;
        blocked.waits_for.push(dest);
        blocked.obstacle = match (blocked.obstacle, self.stage) {
            (Obstacle::Transport, _) | (_, Stage::Sent) => Obstacle::Transport,
            _ if !link.flushed(self.dest) => Obstacle::Transport,
            (_, Stage::Offered(Cap::Messages(limit))) => Obstacle::MaxPending { dest, limit },
            (_, Stage::Offered(Cap::Bytes(limit))) => Obstacle::MaxPendingBytes { dest, limit },
            (obstacle, _) => obstacle,
        };
    }
}

impl Call<'_> {
    /// Refuses a point-to-point message that either end finds too large.
    #[inline]
    pub(crate) fn check_length(&mut self, dest: usize, bytes: usize) -> Result<()> {
        if self.engine.peers.standing(dest) == Standing::Starting {
            self.await_hello(dest)?;
        }
        let (rank, ours) = (self.engine.rank, self.max_message());
        let theirs = self.engine.peers.at(dest).outbound.max_message();
        let (limit, owner) = if ours <= theirs { (ours, rank) } else { (theirs, dest) };
        if bytes as u64 > limit {
            return Err(self.too_large(rank, bytes as u64, owner, limit));
        }
        Ok(())
    }

    /// Sends as much of the message as can go now.
    #[inline(always)]
    pub(super) fn push<'buf>(
        &mut self,
        message: &mut Outgoing<'buf>,
        recvs: &mut [Incoming<'_>],
        loans: &mut Loans<'buf>,
    ) {
        let dest = message.dest;
        if dest == self.engine.rank {
            message.stage = Stage::Flushed;
            return self.send_to_self(message.bytes, recvs);
        }
        while !matches!(message.stage, Stage::Sent) {
            if self.engine.peers.has_left(dest) {
                return self.fail_for_leaver(dest);
            }
            if message.sent > 0 && !self.link.has_room(dest) {
                return;
            }
            let Some(kind) = self.pay(message) else { return };
            self.send_segment(message, kind, loans);
        }
        if self.link.flushed(dest) || self.engine.peers.has_left(dest) {
            message.stage = Stage::Flushed;
        }
    }

    /// Finds the right to send the message's next segment, and says as which kind of frame.
    #[inline(always)]
    fn pay(&mut self, message: &mut Outgoing<'_>) -> Option<Kind> {
        let total = message.bytes.len() as u64;
        let end = total.min((message.sent + SEGMENT) as u64);
        let outbound = &mut self.engine.peers.at(message.dest).outbound;
        if self.request.signature.is_collective() {
            return outbound.spend_window(end - message.sent as u64).then_some(Kind::Data);
        }
        match message.stage {
            Stage::Paid => return Some(Kind::Data),
            Stage::Offered(_) | Stage::Granted if outbound.granted().is_some() => {
                message.stage = Stage::Granted;
                return (outbound.granted() >= Some(end)).then_some(Kind::Granted);
            }
            _ => {}
        }
        let Err(cap) = outbound.spend_message(total) else {
            message.stage = Stage::Paid;
            return Some(Kind::Data);
        };
        if let Stage::New = std::mem::replace(&mut message.stage, Stage::Offered(cap)) {
            let mut offer = Header::of_message(Kind::Offer, self.request.signature, total);
            offer.signature.sequence = outbound.new_offer();
            self.engine.emit(self.link, message.dest, offer, &[]);
        }
        None
    }

    #[inline(always)]
    fn send_segment<'buf>(
        &mut self,
        message: &mut Outgoing<'buf>,
        kind: Kind,
        loans: &mut Loans<'buf>,
    ) {
        let (dest, total) = (message.dest, message.bytes.len());
        let segment = &message.bytes[message.sent..total.min(message.sent + SEGMENT)];
        let mut header = Header::of_message(kind, self.request.signature, total as u64);
        if header.signature.is_collective() {
            header.site = self.site_number(dest);
        }
        self.engine.stamp(dest, &mut header, segment);
        let lendable = (message.lend && total >= self.engine.patience.lend_from())
            .then(|| loans.permit(segment));
        self.link.send(dest, Frame::new(&header, segment, &mut self.engine.pool, lendable));
        self.engine.patience.moved();
        message.sent += segment.len();
        if message.sent == total {
            message.stage = Stage::Sent;
        }
    }

    /// Tells `dest` of this call's source location once, so that it can show both sides of a
    /// mismatch without asking.
    #[inline]
    fn site_number(&mut self, dest: usize) -> u8 {
        let location = self.request.location;
        let sent = &mut self.engine.peers.at(dest).sites_sent;
        if let Some(index) = sent.iter().position(|known| std::ptr::eq(*known, location)) {
            return index as u8 + 1;
        }
        let Ok(number) = u8::try_from(sent.len() + 1) else { return 0 };
        sent.push(location);
        self.engine.emit(self.link, dest, Header::new(Kind::Site), site(location).as_bytes());
        number
    }

    #[inline(never)]
    fn send_to_self(&mut self, bytes: &[u8], recvs: &mut [Incoming<'_>]) {
        let (rank, total) = (self.engine.rank, bytes.len() as u64);
        let mut arrivals = Arrivals { engine: self.engine, request: &self.request, recvs };
        let direct = Header::of_message(Kind::Granted, self.request.signature, total);
        if arrivals.claim(rank, &direct) {
            return arrivals.feed(rank, bytes);
        }
        let inbound = &mut self.engine.peers.at(rank).inbound;
        while inbound.owes() {
            inbound.refund();
        }
        if let Err(cap) = inbound.charge_message(total, &self.engine.limits) {
            let message = format!(
                "rank {rank} called {} to itself, past its {cap}; \
                 receive first, use send_recv, or raise the limit",
                self.request
            );
            self.fail(Error::blaming(rank, ErrorKind::PendingCap, message));
            return;
        }
        let payload = Payload::inline(bytes).unwrap_or_else(|| {
            let mut copy = self.decoder.buffer(bytes.len());
            copy.copy_from_slice(bytes);
            Payload::Owned(copy)
        });
        let header = Header::of_message(Kind::Data, self.request.signature, total);
        self.engine.mailbox.push(rank, &header, payload);
    }
}
