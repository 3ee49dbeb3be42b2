//! Checks every frame that arrives, and sends it on to a waiting receive, to the mailbox, or to the
//! module whose notice it is. Nothing that a peer sends is trusted before it has passed here.

use std::fmt::Display;

use super::call::too_large;
use super::mailbox::Key;
use super::peer::{Arriving, Offer, Standing};
use super::{Engine, Incoming, Request};
use crate::transport::{Payload, Receiver};
use crate::wire::{self, Header, Kind, Limits, Refund, Report, SEGMENT, printable};
use crate::{Error, ErrorKind, Result};

/// The engine as a transport sees it during one poll.
pub(super) struct Arrivals<'a, 'b> {
    pub(super) engine: &'a mut Engine,
    pub(super) request: &'a Request,
    pub(super) recvs: &'a mut [Incoming<'b>],
}

impl Receiver for Arrivals<'_, '_> {
    #[inline(always)]
    fn admit(&mut self, from: usize, header: &Header) -> bool {
        let admitted = self.engine.health.check().and_then(|()| self.engine.admit(from, header));
        admitted.map_err(|error| self.engine.health.fail(error)).is_ok()
    }

    #[inline(always)]
    fn deliver(&mut self, from: usize, header: &Header, payload: Payload) -> Option<Payload> {
        if header.can_unblock() {
            self.finish(from);
        }
        if !header.is_segment() && !header.is(Kind::Offer) {
            if let Err(error) = payload.read(|bytes| self.notice(from, header, bytes)) {
                self.engine.health.fail(error);
            }
            return Some(payload);
        }
        match self.accept(from, header) {
            Some(receive) if header.len > 0 => payload.read(|bytes| receive.feed(bytes)),
            Some(_) => {}
            None => {
                self.engine.mailbox.push(from, header, payload);
                return None;
            }
        }
        Some(payload)
    }

    fn ended(&mut self, from: usize, why: &dyn Display) {
        let engine = &mut *self.engine;
        if let Err(error) = engine.check_source(from) {
            engine.health.fail(error);
        } else if !engine.peers.has_left(from) {
            let why = printable(why.to_string().as_bytes(), false);
            let message =
                format!("rank {from} is lost: {why}; look at its log, its host and the network");
            engine.health.fail(Error::blaming(from, ErrorKind::Lost, message));
        }
    }

    fn claim(&mut self, from: usize, header: &Header) -> bool {
        header.is_segment() && self.accept(from, header).is_some()
    }

    fn space(&mut self, from: usize) -> Option<&mut [u8]> {
        self.under_way(from)?.space()
    }

    fn filled(&mut self, from: usize, len: usize) {
        if let Some(receive) = self.under_way(from) {
            receive.filled(len);
            self.engine.patience.moved();
        }
    }

    fn feed(&mut self, from: usize, bytes: &[u8]) {
        if let Some(receive) = self.under_way(from) {
            receive.feed(bytes);
            self.engine.patience.moved();
        }
    }

    #[inline(always)]
    fn finish(&mut self, from: usize) {
        self.engine.peers.at(from).tally.taken += 1;
    }

    /// A probe claims nothing, and nor does a receive that began after the frame did. On a slow
    /// link, they must not time out while their message is coming.
    fn buffering(&mut self, from: usize, header: &Header) {
        let wanted = Key::new(from, &header.signature) == Key::new(from, &self.request.signature);
        let awaited = self.recvs.is_empty() || self.recvs.iter().any(|r| r.source == from);
        if header.is_segment() && wanted && awaited {
            self.engine.patience.moved();
            self.engine.diagnosis.moving_from(from);
        }
    }
}

impl<'b> Arrivals<'_, 'b> {
    /// A receive has taken all that the mailbox had for it, so a frame under its key is the oldest.
    #[inline(always)]
    fn accept(&mut self, from: usize, header: &Header) -> Option<&mut Incoming<'b>> {
        let receive = self.recvs.iter_mut().find(|r| r.source == from && !r.is_done())?;
        let wanted = Key::new(from, &header.signature) == Key::new(from, &self.request.signature);
        let sound = self.engine.health.is_sound();
        (wanted && sound && self.engine.accept(self.request, receive, header)).then_some(receive)
    }

    fn under_way(&mut self, from: usize) -> Option<&mut Incoming<'b>> {
        self.recvs.iter_mut().find(|receive| receive.source == from && receive.is_under_way())
    }

    #[inline(never)]
    fn notice(&mut self, from: usize, header: &Header, bytes: &[u8]) -> Result<()> {
        let engine = &mut *self.engine;
        let Some(kind) = header.kind() else { return Ok(()) };
        let malformed = || Error::protocol(from, format_args!("a malformed {kind:?} frame"));
        match kind {
            Kind::Data | Kind::Granted | Kind::Offer | Kind::Credit => {}
            Kind::Grant => {
                engine.peers.at(from).outbound.grant(header.signature.sequence, header.total)
            }
            Kind::Hello => {
                let limits: Limits =
                    bytemuck::try_pod_read_unaligned(bytes).map_err(|_| malformed())?;
                engine.peers.greeted(from, limits);
            }
            Kind::Site => {
                let sites = &mut engine.peers.at(from).sites;
                if bytes.len() > wire::MAX_SITE || sites.len() >= u8::MAX.into() {
                    return Err(malformed());
                }
                sites.push(wire::start_of(&printable(bytes, false), wire::MAX_SITE).into());
            }
            Kind::Query => engine.diagnosis.asked_by(from),
            Kind::Moving => engine.diagnosis.moving_to(from),
            Kind::Report => {
                let report = Report::decode(bytes, engine.size).ok_or_else(malformed)?;
                engine.compare_records(self.request, from, report.records())?;
                engine.diagnosis.answered_by(from, report);
            }
            Kind::Goodbye => {
                let records = wire::decode_goodbye(bytes).ok_or_else(malformed)?;
                engine.peer_left(self.request, from, records)?;
            }
            Kind::Failure => {
                return Err(wire::decode_failure(bytes, engine.size).ok_or_else(malformed)?);
            }
        }
        Ok(())
    }
}

impl Engine {
    fn check_source(&self, from: usize) -> Result<()> {
        if from < self.size && from != self.rank {
            return Ok(());
        }
        let (rank, size) = (self.rank, self.size);
        let message = format!("the transport of rank {rank} of {size} named rank {from} as a peer");
        Err(Error::new(ErrorKind::Protocol, message).with_origin(rank))
    }

    #[inline(always)]
    fn admit(&mut self, from: usize, header: &Header) -> Result<()> {
        let broken = |what: &str| Err(Error::protocol(from, what));
        let usual =
            from < self.size && from != self.rank && self.peers.standing(from) == Standing::Present;
        if !(usual && header.is_segment()) {
            self.check_order(from, header)?;
        }
        let refund = header.refund;
        if refund != Refund::default() && !self.peers.at(from).outbound.refunded(refund) {
            return broken("back more credit than was spent");
        }
        if header.is_segment() {
            self.admit_segment(from, header)
        } else if header.is(Kind::Offer) {
            self.admit_offer(from, header)
        } else if header.len as usize > wire::max_notice(self.size) {
            broken("a notice of too many bytes")
        } else {
            Ok(())
        }
    }

    /// Whether a frame of this kind can come from there now.
    #[inline(never)]
    fn check_order(&self, from: usize, header: &Header) -> Result<()> {
        self.check_source(from)?;
        let what = match (self.peers.standing(from), header.kind()) {
            (_, None) => "a frame of no known kind",
            (Standing::Starting, Some(Kind::Hello)) if header.total != wire::VERSION.into() => {
                "a greeting in another version or byte order"
            }
            (Standing::Starting, Some(Kind::Hello)) | (_, Some(Kind::Failure)) => return Ok(()),
            (Standing::Starting, _) => "a frame before its greeting",
            (Standing::Present, Some(Kind::Hello)) => "a second greeting",
            (Standing::Present, _) => return Ok(()),
            (Standing::Left, _) => "a frame after its goodbye",
        };
        Err(Error::protocol(from, what))
    }

    #[inline(always)]
    fn admit_segment(&mut self, from: usize, header: &Header) -> Result<()> {
        let (signature, total, granted) =
            (header.signature, header.total, header.is(Kind::Granted));
        let missing = match self.peers.at(from).arriving {
            Some(m) if (m.signature, m.total, m.granted) == (signature, total, granted) => {
                m.missing
            }
            Some(_) => return Err(Error::protocol(from, "a message in the middle of another")),
            None => self.admit_message(from, header).map(|()| total)?,
        };
        let len = u64::from(header.len);
        if len != missing.min(SEGMENT as u64) {
            return Err(Error::protocol(from, "a segment of the wrong length"));
        }
        let peer = self.peers.at(from);
        if signature.is_collective() && !peer.inbound.charge_window(len) {
            return Err(self.overrun(from, "window for collectives"));
        }
        let missing = missing - len;
        peer.arriving = (missing > 0).then_some(Arriving { signature, total, missing, granted });
        Ok(())
    }

    /// The first segment of a message. After an offer, it must be the message that was offered.
    #[inline(always)]
    fn admit_message(&mut self, from: usize, header: &Header) -> Result<()> {
        self.check_announced(from, header)?;
        let key = Key::new(from, &header.signature);
        let peer = self.peers.at(from);
        let offer = peer.offer.take();
        let sent = (key, header.signature.element, header.total);
        if offer.is_some_and(|offer| (offer.key, offer.element, offer.total) != sent) {
            return Err(Error::protocol(from, "another message than it offered"));
        }
        let asked_for = offer.is_some_and(|offer| offer.granted);
        if header.is(Kind::Granted) {
            return if asked_for { Ok(()) } else { Err(self.overrun(from, "limits")) };
        }
        if offer.is_some() && !asked_for {
            self.mailbox.pop_last(key);
        }
        if header.signature.is_collective() {
            return Ok(());
        }
        let charged = peer.inbound.charge_message(header.total, &self.limits);
        charged.map_err(|cap| self.overrun(from, cap))
    }

    #[inline(never)]
    fn admit_offer(&mut self, from: usize, header: &Header) -> Result<()> {
        self.check_announced(from, header)?;
        let peer = self.peers.at(from);
        let busy = peer.offer.is_some() || peer.arriving.is_some();
        if busy || header.len != 0 || header.signature.is_collective() {
            return Err(Error::protocol(from, "an offer out of place"));
        }
        let key = Key::new(from, &header.signature);
        let element = header.signature.element;
        peer.offer = Some(Offer { key, element, total: header.total, granted: false });
        // The sender is out of credit, so it gets all that it is owed.
        self.peers.owe_reply(from);
        Ok(())
    }

    #[inline(always)]
    fn check_announced(&self, from: usize, header: &Header) -> Result<()> {
        if header.total > self.limits.message && !header.signature.is_collective() {
            return Err(too_large(from, header.total, self.rank, self.limits.message));
        }
        Ok(())
    }

    #[cold]
    fn overrun(&self, from: usize, limit: impl Display) -> Error {
        let message = format!(
            "rank {from} ignored the {limit} of rank {}; check that every rank runs the same program",
            self.rank
        );
        Error::blaming(from, ErrorKind::PendingCap, message)
    }
}
