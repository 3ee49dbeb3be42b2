//! The engine and the posted receives, as a transport sees them during one poll.

use std::fmt::Display;

use spmd_profile::SharedRecorder;

use super::engine::Engine;
use super::recv::Posted;
use super::send::OpId;
use crate::error::Error;
use crate::transport::{Payload, Pool, Receiver};
use crate::wire::{Header, Kind};

pub(crate) struct Arrivals<'a, P> {
    engine: &'a mut Engine,
    posted: &'a mut P,
    recorder: Option<&'a SharedRecorder>,
}

impl<'a, P: Posted> Arrivals<'a, P> {
    #[inline]
    pub(crate) fn new(
        engine: &'a mut Engine,
        posted: &'a mut P,
        recorder: Option<&'a SharedRecorder>,
    ) -> Self {
        Self { engine, posted, recorder }
    }

    /// A frame that this rank has sent to itself.
    pub(crate) fn own_packet(&mut self, header: &Header, payload: Payload) {
        let rank = self.engine.rank();
        if self.engine.admit(rank, header) {
            self.deliver(rank, header, payload);
        }
    }

    #[inline(always)]
    fn feed_to(&mut self, id: OpId, bytes: &[u8]) {
        if let Some((_, op)) = self.posted.get(id) {
            op.feed_guarded(bytes).unwrap_or_else(|panic| self.engine.hold_panic(panic));
        }
    }

    fn control(&mut self, from: usize, header: &Header, payload: Payload) {
        if header.is(Kind::Profile)
            && let Some(recorder) = self.recorder
            && payload.read(|bytes| recorder.lock().receive(from, bytes)).is_none()
        {
            self.engine.fail(Error::protocol(from, "a malformed Profile frame"));
        }
        self.engine.control(from, header, payload, self.posted);
    }

    #[inline(never)]
    fn any_packet(&mut self, from: usize, header: &Header, payload: Payload) {
        if self.admit(from, header) {
            self.deliver(from, header, payload);
        }
    }

    #[inline(never)]
    fn any_slice(&mut self, from: usize, header: &Header, bytes: &[u8], pool: &mut Pool) -> bool {
        if !self.admit(from, header) {
            return false;
        }
        if !header.is_segment() {
            self.control(from, header, Payload::copy(bytes, pool));
            return true;
        }
        match self.engine.route(from, header, self.posted) {
            Some(id) => self.feed_to(id, bytes),
            None => self.engine.hold(from, header, Payload::copy(bytes, pool)),
        }
        self.finish(from);
        true
    }
}

impl<P: Posted> Receiver for Arrivals<'_, P> {
    #[inline(always)]
    fn admit(&mut self, from: usize, header: &Header) -> bool {
        self.engine.is_peer(from) && self.engine.admit(from, header)
    }

    #[inline(always)]
    fn deliver(&mut self, from: usize, header: &Header, payload: Payload) {
        if !header.is_segment() {
            return self.control(from, header, payload);
        }
        match self.engine.route(from, header, self.posted) {
            Some(id) => payload.read(|bytes| self.feed_to(id, bytes)),
            None => self.engine.hold(from, header, payload),
        }
        self.finish(from);
    }

    fn slice(&mut self, from: usize, header: &Header, bytes: &[u8], pool: &mut Pool) -> bool {
        self.engine.take_at_once(from, header, bytes, self.posted).is_some()
            || self.any_slice(from, header, bytes, pool)
    }

    fn packet(&mut self, from: usize, header: &Header, payload: Payload) {
        if payload
            .read(
                #[inline(always)]
                |bytes| self.engine.take_at_once(from, header, bytes, self.posted),
            )
            .is_none()
        {
            self.any_packet(from, header, payload);
        }
    }

    fn ended(&mut self, from: usize, why: &dyn Display) {
        if self.engine.is_peer(from) {
            self.engine.link_ended(from, why);
        }
    }

    fn claim(&mut self, from: usize, header: &Header) -> bool {
        header.is_segment() && self.engine.route(from, header, self.posted).is_some()
    }

    fn space(&mut self, from: usize, header: &Header) -> Option<&mut [u8]> {
        let id = self.engine.claimant(from, header)?;
        self.posted.get(id)?.1.space()
    }

    fn filled(&mut self, from: usize, header: &Header, len: usize) {
        if let Some(id) = self.engine.claimant(from, header)
            && let Some((_, op)) = self.posted.get(id)
        {
            op.filled(len);
            self.engine.arrived_in_part(from);
        }
    }

    fn feed(&mut self, from: usize, header: &Header, bytes: &[u8]) {
        if let Some(id) = self.engine.claimant(from, header) {
            self.feed_to(id, bytes);
            self.engine.arrived_in_part(from);
        }
    }

    #[inline(always)]
    fn finish(&mut self, from: usize) {
        self.engine.count_arrival(from);
    }

    /// A probe claims nothing, and nor does a receive that began after the frame did. On a slow
    /// link, they must not time out while their message is coming.
    fn trickle(&mut self, from: usize, header: &Header) {
        if header.is_segment() {
            self.engine.arrived_in_part(from);
            let claimant = self.engine.claimant(from, header);
            if let Some(id) = claimant.or_else(|| self.posted.find(from, &header.signature)) {
                self.posted.get(id);
            } else if self.engine.is_probed(from, header) {
                self.posted.probe_has_moved();
            }
        }
    }

    fn awaits(&self, from: usize) -> bool {
        self.posted.awaits(from)
    }
}
