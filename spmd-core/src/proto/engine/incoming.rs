//! Frames on their way in. Nothing that a peer sends is trusted before it has been admitted.

use std::fmt::Display;

use super::Engine;
use crate::error::{Error, ErrorKind, Result};
use crate::proto::recv::{Fault, Posted};
use crate::proto::send::OpId;
use crate::transport::Payload;
use crate::wire::codec::escape;
use crate::wire::{self, Credit, Goodbye, Header, Hello, Kind, Report};

impl Engine {
    /// Checks a rank that the transport has named.
    #[inline(always)]
    pub(in crate::proto) fn is_peer(&mut self, from: usize) -> bool {
        #[cold]
        fn refuse(engine: &mut Engine, from: usize) -> bool {
            let Engine { rank, size, .. } = *engine;
            let message =
                format!("the transport of rank {rank} of {size} named rank {from} as a peer");
            engine.fail(Error::new(ErrorKind::Protocol, message).with_origin(rank));
            false
        }
        from < self.size && from != self.rank || refuse(self, from)
    }

    #[inline(always)]
    pub(in crate::proto) fn admit(&mut self, from: usize, header: &Header) -> bool {
        self.lifecycle.is_sound()
            && self.check_header(from, header).map_err(|error| self.fail(error)).is_ok()
    }

    /// The short way for a message of one frame. With `None`, the frame has yet to be admitted.
    #[inline(always)]
    pub(in crate::proto) fn take_at_once(
        &mut self,
        from: usize,
        header: &Header,
        bytes: &[u8],
        posted: &mut impl Posted,
    ) -> Option<()> {
        let is_usual = header.is_whole_message()
            && self.lifecycle.is_sound()
            && self.peers.is_present(from)
            && from != self.rank;
        if !is_usual {
            return None;
        }
        let fed = self.matcher.take_at_once(
            (from, header),
            posted,
            &mut self.outbox,
            #[inline(always)]
            |op| op.feed_guarded(bytes),
        )?;
        fed.unwrap_or_else(|panic| self.hold_panic(panic));
        if header.credit != Credit::default()
            && let Err(error) = self.sender.credited(from, header.credit, 0)
        {
            self.fail(error);
        }
        self.mover = from;
        Some(())
    }

    /// The receive that takes a segment, if there is one.
    #[inline(always)]
    pub(in crate::proto) fn route(
        &mut self,
        from: usize,
        header: &Header,
        posted: &mut impl Posted,
    ) -> Option<OpId> {
        if !self.lifecycle.is_sound() {
            return None;
        }
        let routed = self.matcher.route((from, header), posted, &self.sites, &mut self.outbox);
        let id = routed.map_err(|fault| self.fault(fault)).ok()??;
        self.mover = from;
        if header.total > header.len.into() {
            self.arrived_in_part(from);
        }
        Some(id)
    }

    /// The receive that has claimed a segment. After a failure its call may have returned.
    pub(in crate::proto) fn claimant(&self, from: usize, header: &Header) -> Option<OpId> {
        self.matcher
            .claimant(from, header)
            .filter(|_| self.lifecycle.is_sound() && header.is_segment())
    }

    pub(in crate::proto) fn hold(&mut self, from: usize, header: &Header, payload: Payload) {
        if self.is_stray(header) {
            self.fault(Fault::Mismatch(from, Box::new(*header)));
        } else if self.lifecycle.is_sound() {
            self.matcher.hold(from, header, payload);
        }
    }

    #[inline(always)]
    pub(in crate::proto) fn count_arrival(&mut self, from: usize) {
        self.matcher.count_frame(from);
        self.trickling.take_if(|peer| *peer == from);
    }

    /// Bytes have come of a message that takes several frames, or several reads.
    pub(in crate::proto) fn arrived_in_part(&mut self, from: usize) {
        self.trickling = Some(from);
        self.arriving.insert(from);
    }

    pub(crate) fn link_ended(&mut self, from: usize, why: &dyn Display) {
        if !self.peers.has_left(from) {
            let why = escape(&why.to_string());
            let message =
                format!("rank {from} is lost: {why}; look at its log, its host and the network");
            self.fail(Error::blaming(from, ErrorKind::Lost, message));
        }
    }

    /// Any frame but a segment.
    #[inline(never)]
    pub(in crate::proto) fn control(
        &mut self,
        from: usize,
        header: &Header,
        payload: Payload,
        posted: &mut impl Posted,
    ) {
        if header.can_unblock() {
            self.count_arrival(from);
        }
        let outcome = match header.is_offer() {
            _ if !self.lifecycle.is_sound() => return,
            true if self.is_stray(header) => Err(Fault::Mismatch(from, Box::new(*header))),
            true => {
                self.matcher.offered((from, header, payload), posted, &self.sites, &mut self.outbox)
            }
            false => payload.read(|bytes| self.dispatch(from, header, bytes)).map_err(Fault::Other),
        };
        outcome.unwrap_or_else(|fault| self.fault(fault));
    }

    #[inline]
    fn is_stray(&self, header: &Header) -> bool {
        header.signature.is_collective() && self.order.is_stray(&header.signature, &self.groups)
    }

    #[inline(always)]
    fn check_header(&mut self, from: usize, header: &Header) -> Result<()> {
        if !(self.peers.is_present(from) && header.is_segment()) {
            self.peers.expect(from, header)?;
        }
        if header.credit != Credit::default() {
            self.sender.credited(from, header.credit, 0)?;
        }
        if header.is_segment() || header.is_offer() {
            self.matcher.admit(from, header)
        } else if header.len as usize > wire::max_control(self.size) {
            Err(Error::protocol(from, "a control frame of too many bytes"))
        } else {
            Ok(())
        }
    }

    fn dispatch(&mut self, from: usize, header: &Header, bytes: &[u8]) -> Result<()> {
        let Some(kind) = header.kind() else { return Ok(()) };
        let malformed = || Error::protocol(from, format_args!("a malformed {kind:?} frame"));
        let number = || bytes.try_into().map(u64::from_ne_bytes).map_err(|_| malformed());
        match kind {
            Kind::Data | Kind::Granted | Kind::Offer | Kind::ExtraOffer | Kind::Published => {}
            Kind::Awaiting if !header.signature.is_unanimous() => return Err(malformed()),
            Kind::Awaiting => self.awaited_by(from, header)?,
            Kind::Credit if bytes.is_empty() => {}
            Kind::Credit => self.sender.credited(from, Credit::default(), number()?)?,
            Kind::Grant => self.sender.granted(from, header.signature.channel(), number()?),
            Kind::Want => {
                let any_tag = !bytes.is_empty();
                self.sender.wanted(from, header.signature.channel(), any_tag, &mut self.outbox);
            }
            Kind::Drained => self.matcher.drained(from),
            Kind::Hello if !Hello::is_compatible(bytes) => {
                return Err(Error::protocol(from, "a greeting in another version or byte order"));
            }
            Kind::Hello => {
                self.has_news = true;
                let hello = Hello::decode(bytes).ok_or_else(malformed)?;
                self.peers.greeted(from, hello.place);
                self.lines.greeted(from, hello.program);
                self.sender.set_limits(from, hello.limits);
            }
            Kind::Site => self.sites.learn(from, bytes).ok_or_else(malformed)?,
            Kind::Recovery => return Err(malformed()),
            Kind::Ping => self.outbox.signal(from, Kind::Pong),
            Kind::Pong => {
                self.has_news = true;
                self.receipts.confirmed(from);
            }
            Kind::Query => self.stall.asked_by(from),
            Kind::Moving => self.stall.reaching(from),
            Kind::WarningDue => self.stall.warning_from(from, false),
            Kind::WarningGiven => self.stall.warning_from(from, true),
            // `Arrivals` has given it to the recorder, if there is one.
            Kind::Profile => {}
            Kind::Report => {
                let report = Report::decode(bytes, self.size).ok_or_else(malformed)?;
                report
                    .records()
                    .try_for_each(|theirs| self.order.compare(from, theirs, &self.groups))?;
                self.stall.answered_by(from, report);
            }
            Kind::Goodbye => self.peer_left(from, Goodbye::decode(bytes).ok_or_else(malformed)?)?,
            Kind::Failure => {
                return Err(wire::decode_failure(bytes, self.size).ok_or_else(malformed)?);
            }
        }
        Ok(())
    }
}
