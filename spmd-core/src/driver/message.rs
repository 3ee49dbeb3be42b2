//! The messages of a step, with the buffers that they borrow.

use std::slice;

use super::pump::Driver;
use crate::proto::{Append, Call, Combine, Length, RecvOp, SendOp, Side, Sink};

/// A message to send. Ranks are those of the whole world.
#[derive(Clone, Copy)]
pub(crate) struct Outgoing<'b> {
    dest: usize,
    bytes: &'b [u8],
    may_lend: bool,
}

/// A message that a collective is to receive.
pub(crate) struct Incoming<'b, A: ?Sized = Vec<u8>> {
    source: usize,
    target: Target<'b, A>,
    length: Length,
}

pub(crate) enum Target<'b, A: ?Sized> {
    Copy(&'b mut [u8]),
    /// Combined into the buffer by the step's operator, with the message on that side.
    Fold(&'b mut [u8], Side),
    Append(&'b mut A),
}

/// The source of a message, and its length in bytes.
pub(crate) type Received = (usize, usize);

/// How far a send has got without waiting.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sent {
    No,
    Unflushed,
    Flushed,
}

/// The receives of a step. Their number is part of the type, so that loops over one fall away.
pub(crate) trait Receives {
    fn ops(&self) -> &[RecvOp];
    fn ops_mut(&mut self) -> &mut [RecvOp];
    fn get(&mut self, place: usize) -> Option<(&mut RecvOp, Sink<'_>)>;
}

pub(crate) struct One<'a>(pub(crate) &'a mut RecvOp, pub(crate) Sink<'a>);

pub(crate) struct Many<'a, 'b, A: ?Sized> {
    ops: &'a mut [RecvOp],
    messages: &'a mut [Incoming<'b, A>],
    operator: &'a mut dyn Combine,
}

impl<'b> Outgoing<'b> {
    #[inline]
    pub(crate) fn new(dest: usize, bytes: &'b [u8]) -> Self {
        Self { dest, bytes, may_lend: true }
    }

    /// For a message whose receiver is known not to be waiting for it yet.
    #[inline]
    pub(crate) fn never_lent(self) -> Self {
        Self { may_lend: false, ..self }
    }

    #[inline]
    pub(crate) fn op(&self, call: &Call) -> SendOp {
        SendOp::new(*call, self.dest, self.bytes.len())
    }

    pub(super) fn dest(&self) -> usize {
        self.dest
    }

    #[inline]
    pub(super) fn bytes(&self) -> &'b [u8] {
        self.bytes
    }

    #[inline]
    pub(super) fn is_lent(&self, driver: &Driver<'_>) -> bool {
        driver.should_lend(self.dest, self.bytes.len()) && self.may_lend
    }

    /// The short way, for a message of one frame.
    #[inline(always)]
    pub(super) fn send_at_once(&self, driver: &mut Driver<'_>, call: &Call) -> Sent {
        if self.is_lent(driver) || driver.push_at_once(call, self.dest, self.bytes).is_none() {
            return Sent::No;
        }
        if driver.is_flushed(self.dest) { Sent::Flushed } else { Sent::Unflushed }
    }
}

impl<'b, A: Append + ?Sized> Incoming<'b, A> {
    #[inline]
    pub(crate) fn new(source: usize, target: Target<'b, A>, length: Length) -> Self {
        Self { source, target, length }
    }

    #[inline(always)]
    pub(crate) fn op(&self, call: &Call, operator: &dyn Combine) -> RecvOp {
        let unit = match &self.target {
            Target::Copy(_) => 1,
            Target::Fold(..) => operator.unit(),
            Target::Append(vector) => vector.unit(),
        };
        RecvOp::new(*call, Some(self.source), self.length, unit)
    }

    #[inline(always)]
    pub(crate) fn sink<'a>(&'a mut self, operator: &'a mut dyn Combine) -> Sink<'a> {
        match &mut self.target {
            Target::Copy(buffer) => Sink::Copy(buffer),
            Target::Fold(buffer, side) => Sink::Fold(buffer, operator, *side),
            Target::Append(vector) => Sink::Append(vector),
        }
    }

    /// The same for code that is compiled once.
    #[inline]
    pub(crate) fn erase(&mut self) -> Incoming<'_, dyn Append + '_>
    where
        A: Sized,
    {
        let target = match &mut self.target {
            Target::Copy(buffer) => Target::Copy(buffer),
            Target::Fold(buffer, side) => Target::Fold(buffer, *side),
            Target::Append(vector) => Target::Append(&mut **vector as &mut dyn Append),
        };
        Incoming { source: self.source, target, length: self.length }
    }
}

impl<'a, 'b, A: ?Sized> Many<'a, 'b, A> {
    pub(crate) fn new(
        ops: &'a mut [RecvOp],
        messages: &'a mut [Incoming<'b, A>],
        operator: &'a mut dyn Combine,
    ) -> Self {
        Self { ops, messages, operator }
    }
}

impl Receives for () {
    fn ops(&self) -> &[RecvOp] {
        &[]
    }

    fn ops_mut(&mut self) -> &mut [RecvOp] {
        &mut []
    }

    fn get(&mut self, _: usize) -> Option<(&mut RecvOp, Sink<'_>)> {
        None
    }
}

impl Receives for One<'_> {
    #[inline(always)]
    fn ops(&self) -> &[RecvOp] {
        slice::from_ref(self.0)
    }

    #[inline(always)]
    fn ops_mut(&mut self) -> &mut [RecvOp] {
        slice::from_mut(self.0)
    }

    #[inline(always)]
    fn get(&mut self, _: usize) -> Option<(&mut RecvOp, Sink<'_>)> {
        Some((self.0, self.1.reborrow()))
    }
}

impl<A: Append + ?Sized> Receives for Many<'_, '_, A> {
    fn ops(&self) -> &[RecvOp] {
        self.ops
    }

    fn ops_mut(&mut self) -> &mut [RecvOp] {
        self.ops
    }

    fn get(&mut self, place: usize) -> Option<(&mut RecvOp, Sink<'_>)> {
        Some((self.ops.get_mut(place)?, self.messages.get_mut(place)?.sink(self.operator)))
    }
}
