//! Frames on their way in. Nothing that a peer sends is trusted before it has been admitted.

use std::fmt::Display;

use super::Engine;
use crate::error::{Error, ErrorKind, Result};
use crate::proto::recv::{Fault, Posted};
use crate::proto::send::OpId;
use crate::transport::Payload;
use crate::wire::codec::escape;
use crate::wire::{self, Credit, Header, Hello, Kind, Report};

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
            && self.check(from, header).map_err(|error| self.fail(error)).is_ok()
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
        is_usual.then_some(())?;
        let fed = self.matcher.take_at_once(
            (from, header),
            posted,
            &mut self.outbox,
            #[inline(always)]
            |op, sink| op.feed_guarded(sink, bytes),
        )?;
        fed.unwrap_or_else(|panic| self.hold_panic(panic));
        if header.credit != Credit::default()
            && let Err(error) = self.sender.credited(from, header.credit, 0)
        {
            self.fail(error);
        }
        self.mover = from;
        self.moved();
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
        self.lifecycle.is_sound().then_some(())?;
        let routed = self.matcher.route(from, header, posted, &mut self.outbox);
        routed.map_err(|fault| self.fault(fault)).ok()?.inspect(|_| {
            self.mover = from;
            self.moved();
        })
    }

    /// The receive that has claimed a segment. After a failure its call may have returned.
    pub(in crate::proto) fn claimant(&self, from: usize, header: &Header) -> Option<OpId> {
        self.matcher
            .claimant(from, header)
            .filter(|_| self.lifecycle.is_sound() && header.is_segment())
    }

    pub(in crate::proto) fn hold(&mut self, from: usize, header: &Header, payload: Payload) {
        self.trickling.take_if(|peer| *peer == from);
        if header.signature.is_collective() && self.order.is_stray(&header.signature, &self.groups)
        {
            self.fault(Fault::Mismatch(from, Box::new(*header)));
        } else if self.lifecycle.is_sound() {
            self.matcher.hold(from, header, payload);
        }
    }

    #[inline(always)]
    pub(in crate::proto) fn count_arrival(&mut self, from: usize) {
        self.matcher.count_frame(from);
    }

    /// A probe claims nothing, and nor does a receive that began after the frame did. On a slow
    /// link, they must not time out while their message is coming.
    pub(in crate::proto) fn trickle(&mut self, from: usize, header: &Header, awaited: bool) {
        if header.is_segment() {
            self.trickling = Some(from);
            self.moves += u64::from(awaited || self.matcher.is_probed(from, &header.signature));
        }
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
            true => self.matcher.offered((from, header, payload), posted, &mut self.outbox),
            false => payload.read(|bytes| self.dispatch(from, header, bytes)).map_err(Fault::Other),
        };
        outcome.unwrap_or_else(|fault| self.fault(fault));
    }

    #[inline(always)]
    fn check(&mut self, from: usize, header: &Header) -> Result<()> {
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
        match kind {
            Kind::Data | Kind::Granted | Kind::Offer | Kind::ExtraOffer => {}
            Kind::Credit => self.sender.credited(from, Credit::default(), header.total)?,
            Kind::Grant => self.sender.granted(from, &header.signature),
            Kind::Want => self.sender.wanted(from, &header.signature, &mut self.outbox),
            Kind::Drained => self.matcher.drained(from),
            Kind::Hello => {
                let hello = Hello::decode(bytes).ok_or_else(malformed)?;
                self.peers.greeted(from, hello.place);
                self.sender.set_limits(from, hello.limits);
            }
            Kind::Site => self.sites.learn(from, bytes).ok_or_else(malformed)?,
            Kind::Recovery => return Err(malformed()),
            Kind::Ping => self.outbox.signal(from, Kind::Pong),
            Kind::Pong => self.receipts.confirmed(from),
            Kind::Query => self.stall.asked_by(from),
            Kind::Moving => self.stall.reaching(from),
            Kind::Warning => self.stall.warning_from(from, header.total == 1),
            Kind::Profile => {
                let received = self.recorder_mut().map(|recorder| recorder.receive(from, bytes));
                received.unwrap_or(Some(())).ok_or_else(malformed)?;
            }
            Kind::Report => {
                let report = Report::decode(bytes, self.size).ok_or_else(malformed)?;
                report
                    .records()
                    .try_for_each(|theirs| self.order.compare(from, theirs, &self.groups))?;
                self.stall.answered_by(from, report);
            }
            Kind::Goodbye => {
                let last_calls = wire::decode_goodbye(bytes).ok_or_else(malformed)?;
                self.peer_left(from, header.total, last_calls)?;
            }
            Kind::Failure => {
                return Err(wire::decode_failure(bytes, self.size).ok_or_else(malformed)?);
            }
        }
        Ok(())
    }
}
