//! One receive that has been started: what it accepts, and how far it has got.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

use bytemuck::{Pod, cast_slice_mut};

use super::sink::Sink;
use crate::error::{Error, ErrorKind, Result};
use crate::proto::call::Call;
use crate::proto::sites::Sites;
use crate::wire::{Flow, Header, Signature};

/// A receive, and where its bytes go. Whoever started it keeps its [`Call`].
pub(crate) struct RecvOp<'b> {
    sink: Sink<'b>,
    /// `None` takes any rank of the call's group, until a message has matched.
    source: Option<usize>,
    length: Length,
    /// The size of an element. Only `Sink::Copy` is given parts of one.
    unit: usize,
    state: State,
    received: u64,
    total: u64,
    /// From the message's header: the hash of its sender's line, and the number of its site.
    line: u32,
    site: u8,
    /// Apart from the rest, so that a receive is quick to make and to drop.
    rarities: Option<Box<Rarities>>,
}

#[derive(Default)]
struct Rarities {
    refusal: Option<Error>,
    /// The start of an element whose rest has not come.
    carry: Vec<u8>,
    /// Whether the sink could not grow. The rest of the message is then dropped.
    lacks_memory: bool,
}

/// The bytes that a message may have.
#[derive(Clone, Copy)]
pub(crate) enum Length {
    Exactly(u64),
    AtMost(u64),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    New,
    Posted,
    /// It has asked for an offered message, which has not begun to arrive.
    Granted,
    Receiving,
    /// The message did not fit, and stays receivable.
    Refused,
}

/// What a receive makes of the oldest message that matches it.
pub(super) enum Fit {
    Taken,
    Refused,
    /// The message belongs to a collective that is unlike the receive's.
    Mismatch,
    /// The world must fail.
    Broken(Error),
}

impl<'b> RecvOp<'b> {
    #[inline]
    pub(crate) fn new(source: Option<usize>, sink: Sink<'b>, length: Length, unit: usize) -> Self {
        Self {
            sink,
            source,
            length,
            unit,
            state: State::New,
            received: 0,
            total: 0,
            line: 0,
            site: 0,
            rarities: None,
        }
    }

    /// A point-to-point receive into the start of a buffer.
    #[inline]
    pub(crate) fn for_slice<E: Pod>(source: usize, buffer: &'b mut [E]) -> Self {
        let length = Length::AtMost(size_of_val(buffer) as u64);
        Self::new(Some(source), Sink::Copy(cast_slice_mut(buffer)), length, size_of::<E>())
    }

    /// A point-to-point receive of any length.
    #[inline]
    pub(crate) fn for_vector<E: Pod>(source: Option<usize>, vector: &'b mut Vec<E>) -> Self {
        Self::new(source, Sink::Append(vector), Length::AtMost(u64::MAX), size_of::<E>())
    }

    #[inline]
    pub(crate) fn source(&self) -> Option<usize> {
        self.source
    }

    /// The source and the bytes received, or why the message was refused.
    #[inline]
    pub(crate) fn outcome(&self) -> Result<(usize, usize)> {
        match self.rarities.as_deref() {
            Some(Rarities { refusal: Some(error), .. }) => Err(error.clone()),
            _ => Ok((self.source.unwrap_or_default(), self.received as usize)),
        }
    }

    #[inline]
    pub(in crate::proto) fn lacks_memory(&self) -> bool {
        self.rarities.as_deref().is_some_and(|rarities| rarities.lacks_memory)
    }

    /// Whether nothing rare has happened, and the sender was at the line of this `call`.
    #[inline]
    pub(in crate::proto) fn is_usual(&self, call: &Call) -> bool {
        self.line == call.signature.line && self.rarities.is_none()
    }

    /// The hash of the sender's line, and the number of its site.
    pub(in crate::proto) fn origin(&self) -> (u32, u8) {
        (self.line, self.site)
    }

    /// Whether it still waits for a message to match.
    #[inline]
    pub(crate) fn is_posted(&self) -> bool {
        matches!(self.state, State::Posted)
    }

    #[inline]
    pub(crate) fn is_done(&self) -> bool {
        match self.state {
            State::Receiving => self.received == self.total,
            State::Refused => true,
            State::New | State::Posted | State::Granted => false,
        }
    }

    /// Whether it waits for a message, and takes one from that rank.
    #[inline]
    pub(crate) fn is_posted_for(&self, source: usize) -> bool {
        self.is_posted() && self.source.is_none_or(|wanted| wanted == source)
    }

    /// Drops it, with no call in the usual case.
    #[inline(always)]
    pub(crate) fn discard(self) {
        #[cold]
        fn free(_: Box<Rarities>) {}
        if let Some(rarities) = self.rarities {
            free(rarities);
        }
    }

    /// Ends a receive that no message has matched.
    pub(crate) fn refuse(&mut self, error: Error) {
        self.state = State::Refused;
        self.rarities.get_or_insert_default().refusal = Some(error);
    }

    #[inline]
    pub(super) fn post(&mut self) {
        self.state = State::Posted;
    }

    /// Meets an offer, or the first segment of a message. `rank` is this rank.
    #[inline(always)]
    pub(super) fn meet(
        &mut self,
        call: &Call,
        rank: usize,
        (source, header): (usize, &Header),
        sites: &Sites,
    ) -> Fit {
        if !self.fits(call, header) {
            return self.turn_down(call, rank, (source, header), sites);
        }
        self.take(source, header);
        Fit::Taken
    }

    #[inline(always)]
    pub(super) fn fits(&self, call: &Call, header: &Header) -> bool {
        is_same_call(&call.signature, &header.signature)
            && match self.length {
                Length::Exactly(bytes) => header.total == bytes,
                Length::AtMost(bytes) => {
                    header.total <= bytes && remainder(header.total, self.unit) == 0
                }
            }
    }

    /// For a message that [fits](Self::fits).
    #[inline(always)]
    pub(super) fn take(&mut self, source: usize, header: &Header) {
        self.source = Some(source);
        self.state = if header.is_segment() { State::Receiving } else { State::Granted };
        (self.total, self.line, self.site) = (header.total, header.signature.line, header.site);
    }

    /// Where the next bytes go, if they go there unchanged.
    #[inline]
    pub(crate) fn space(&mut self) -> Option<&mut [u8]> {
        let Sink::Copy(buffer) = &mut self.sink else { return None };
        buffer.get_mut(self.received as usize..)
    }

    #[inline]
    pub(crate) fn filled(&mut self, len: usize) {
        self.received += len as u64;
    }

    /// Takes the next bytes of the message.
    #[inline(always)]
    pub(crate) fn feed(&mut self, bytes: &[u8]) {
        let Sink::Copy(buffer) = &mut self.sink else { return self.feed_elements(bytes) };
        spmd_kernels::copy(&mut buffer[self.received as usize..][..bytes.len()], bytes);
        self.filled(bytes.len());
    }

    /// As `feed`, inside a transport's poll. An operator's panic must not unwind through the
    /// transport, which still has to carry the failure to the other ranks.
    #[inline(always)]
    pub(crate) fn feed_guarded(&mut self, bytes: &[u8]) -> thread::Result<()> {
        if let Sink::Copy(_) = self.sink {
            self.feed(bytes);
            return Ok(());
        }
        catch_unwind(AssertUnwindSafe(|| self.feed_elements(bytes)))
    }

    fn feed_elements(&mut self, mut bytes: &[u8]) {
        if let Some(Rarities { carry, .. }) = self.rarities.as_deref_mut()
            && !carry.is_empty()
        {
            let (start, rest) = bytes.split_at(bytes.len().min(self.unit - carry.len()));
            spmd_kernels::append(carry, start);
            if carry.len() < self.unit {
                return;
            }
            let element = std::mem::take(carry);
            self.consume(&element);
            bytes = rest;
        }
        let (whole, start) =
            bytes.split_at(bytes.len() - remainder(bytes.len() as u64, self.unit) as usize);
        self.consume(whole);
        if !start.is_empty() {
            spmd_kernels::append(&mut self.rarities.get_or_insert_default().carry, start);
        }
    }

    #[inline]
    fn consume(&mut self, elements: &[u8]) {
        let start = self.received as usize;
        self.filled(elements.len());
        match &mut self.sink {
            Sink::Fold(ours, op, side) => {
                op.combine(&mut ours[start..][..elements.len()], elements, *side);
            }
            Sink::Append(vector) => {
                let has_failed = self.rarities.as_deref().is_some_and(|it| it.lacks_memory);
                if !has_failed && vector.append(elements, self.total - self.received).is_err() {
                    self.rarities.get_or_insert_default().lacks_memory = true;
                }
            }
            Sink::Copy(_) => {}
        }
    }

    #[cold]
    fn turn_down(
        &mut self,
        call: &Call,
        rank: usize,
        (source, header): (usize, &Header),
        sites: &Sites,
    ) -> Fit {
        let (total, unit) = (header.total, self.unit as u64);
        let refusal = match (
            self.length,
            is_same_call(&call.signature, &header.signature),
            call.signature.is_collective(),
        ) {
            (_, false, true) => return Fit::Mismatch,
            (_, false, false) => {
                let wanted = call.element_name();
                let sent =
                    header.signature.element.name(|| sites.record(source, header).site.element);
                let message = format!(
                    "rank {rank} called {call} for {wanted}, but rank {source} sent {sent}; \
                     receive it as the type that was sent, and convert it with bytemuck::cast_slice"
                );
                Error::new(ErrorKind::Mismatch, message)
            }
            (Length::AtMost(room), _, true) if total % unit == 0 => {
                return Fit::Broken(Error::too_large(source, total, rank, room));
            }
            (Length::AtMost(room), _, false) if total % unit == 0 => {
                let (sent, room) = (total / unit, room / unit);
                let problem = format!(
                    "rank {source} sent {sent} elements and the buffer holds {room}; \
                     pass a longer buffer, or use recv"
                );
                call.invalid(rank, problem)
            }
            (Length::Exactly(wanted), _, true)
                if call.signature.flow() == Some(Flow::Neighbors) =>
            {
                let message = format!(
                    "rank {rank} called {call} for {wanted} bytes from rank {source}, which sent {total}; \
                     the parts and their buffers must have the same length"
                );
                return Fit::Broken(Error::new(ErrorKind::Mismatch, message).with_origin(rank));
            }
            _ => {
                let what = format_args!("a message of {total} bytes, which fits no such call");
                return Fit::Broken(Error::protocol(source, what));
            }
        };
        self.refuse(refusal);
        Fit::Refused
    }
}

#[inline(always)]
fn is_same_call(ours: &Signature, theirs: &Signature) -> bool {
    if ours.is_collective() { ours.agrees_with(theirs) } else { ours.element == theirs.element }
}

/// A division takes as long as the rest of a short receive, and most elements need none.
#[inline]
fn remainder(bytes: u64, unit: usize) -> u64 {
    if unit & (unit - 1) == 0 { bytes & (unit as u64 - 1) } else { bytes % unit as u64 }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::Kind;

    fn meet(sink: Sink<'_>, length: Length, unit: usize, total: u64) -> (RecvOp<'_>, Fit) {
        let (call, mut op) = (Call::tagged(0), RecvOp::new(None, sink, length, unit));
        let fit = op.meet(
            &call,
            0,
            (1, &Header::of_message(Kind::Data, call.signature, total)),
            &Sites::new(2),
        );
        (op, fit)
    }

    #[test]
    fn elements_that_are_cut_anywhere_arrive_whole() {
        for cut in 1..12 {
            let mut vector = Vec::<[u8; 3]>::new();
            let mut op = meet(Sink::Append(&mut vector), Length::AtMost(99), 3, 12).0;
            b"abcdefghijkl".chunks(cut).for_each(|piece| op.feed(piece));
            assert!(op.is_done() && vector.as_flattened() == b"abcdefghijkl");
        }
    }

    #[test]
    fn a_long_message_is_refused_and_a_broken_element_is_not() {
        let mut buffer = [0; 8];
        let (op, fit) = meet(Sink::Copy(&mut buffer[..4]), Length::AtMost(4), 4, 8);
        assert!(matches!(fit, Fit::Refused) && op.is_done() && op.outcome().is_err());
        assert!(matches!(meet(Sink::Copy(&mut buffer), Length::AtMost(8), 4, 7).1, Fit::Broken(_)));
    }
}
