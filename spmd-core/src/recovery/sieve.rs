//! Stands between a transport and the engine of a recoverable world.
//!
//! The engine gets only the frames of its own epoch. Notes go to the [`Membership`], also after the
//! engine has failed. Any other frame of a member is read to its end and discarded, so that the
//! decoder keeps its place in that stream. A rank that is no longer a member is not heard at all.

use std::fmt::Display;

use super::membership::Membership;
use crate::error::Error;
use crate::transport::{Payload, Receiver};
use crate::wire::{Header, Hello, Kind, SEGMENT, max_control};

const GAVE_UP: &str = "it could not go on after an earlier failure";

pub(crate) struct Sieve<'a> {
    membership: &'a mut Membership,
    engine: &'a mut dyn Receiver,
}

impl<'a> Sieve<'a> {
    pub(crate) fn new(membership: &'a mut Membership, engine: &'a mut dyn Receiver) -> Self {
        Self { membership, engine }
    }

    /// The engine, if it is to have the frames of that rank.
    #[inline]
    fn engine_for(&mut self, from: usize) -> Option<&mut (dyn Receiver + 'a)> {
        self.membership.is_heard(from).then_some(&mut *self.engine)
    }

    fn admit_unheard(&mut self, from: usize, header: &Header) -> bool {
        if !self.membership.is_peer(from) {
            return self.engine.admit(from, header);
        }
        // Only a peer that gives up lets its new engine speak before it has this rank's decision.
        if self.membership.is_ahead(from) && !header.is(Kind::Recovery) {
            self.ended(from, &GAVE_UP);
        }
        let is_linked = self.membership.is_linked(from);
        let fits = header.len as usize <= SEGMENT.max(max_control(self.membership.size()));
        if is_linked && !fits {
            self.membership.fail(Error::protocol(from, "a frame of too many bytes"));
        }
        is_linked && fits
    }

    fn control(&mut self, from: usize, header: &Header, bytes: &[u8]) {
        match header.kind() {
            // Not every transport reports the end of a link that was closed.
            Some(Kind::Recovery) if self.membership.receive(from, bytes) => {
                self.ended(from, &GAVE_UP)
            }
            Some(Kind::Goodbye) => self.membership.said_goodbye(from),
            Some(Kind::Hello) if Hello::decode(bytes).is_some_and(|hello| !hello.recoverable) => {
                self.membership.note_unwilling(from);
            }
            _ => {}
        }
    }
}

impl Receiver for Sieve<'_> {
    fn admit(&mut self, from: usize, header: &Header) -> bool {
        if let Some(engine) = self.engine_for(from).filter(|_| !header.is(Kind::Recovery)) {
            if engine.admit(from, header) {
                return true;
            }
            self.membership.engine_failed();
        }
        self.admit_unheard(from, header)
    }

    fn deliver(&mut self, from: usize, header: &Header, payload: Payload) {
        if !header.is_segment() && self.membership.is_linked(from) {
            payload.read(|bytes| self.control(from, header, bytes));
        }
        if let Some(engine) = self.engine_for(from).filter(|_| !header.is(Kind::Recovery)) {
            engine.deliver(from, header, payload);
        }
    }

    fn ended(&mut self, from: usize, why: &dyn Display) {
        if self.membership.is_linked(from) {
            self.membership.link_ended(from, why);
        } else if self.membership.is_peer(from) {
            return;
        }
        self.engine.ended(from, why);
    }

    fn claim(&mut self, from: usize, header: &Header) -> bool {
        header.is_segment() && self.engine_for(from).is_none_or(|engine| engine.claim(from, header))
    }

    fn space(&mut self, from: usize, header: &Header) -> Option<&mut [u8]> {
        self.engine_for(from)?.space(from, header)
    }

    fn filled(&mut self, from: usize, header: &Header, len: usize) {
        self.engine.filled(from, header, len);
    }

    fn feed(&mut self, from: usize, header: &Header, bytes: &[u8]) {
        if let Some(engine) = self.engine_for(from) {
            engine.feed(from, header, bytes);
        }
    }

    fn finish(&mut self, from: usize) {
        if let Some(engine) = self.engine_for(from) {
            engine.finish(from);
        }
    }

    fn trickle(&mut self, from: usize, header: &Header) {
        if let Some(engine) = self.engine_for(from) {
            engine.trickle(from, header);
        }
    }

    fn awaits(&self, from: usize) -> bool {
        self.engine.awaits(from)
    }
}
