//! One receive that has been started: what it accepts, and how far it has got.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

use super::sink::Sink;
use crate::error::{Error, ErrorKind, Result};
use crate::proto::call::Call;
use crate::wire::{Header, Signature};

/// The state of a receive. Whoever started it keeps its [`Sink`].
pub(crate) struct RecvOp {
    call: Call,
    /// `None` takes any rank of the call's group, until a message has matched.
    source: Option<usize>,
    length: Length,
    /// The size of an element. Only `Sink::Copy` is given parts of one.
    unit: usize,
    state: State,
    received: u64,
    total: u64,
    refusal: Option<Error>,
    /// The start of an element whose rest has not come.
    carry: Vec<u8>,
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

impl RecvOp {
    #[inline]
    pub(crate) fn new(call: Call, source: Option<usize>, length: Length, unit: usize) -> Self {
        Self {
            call,
            source,
            length,
            unit,
            state: State::New,
            received: 0,
            total: 0,
            refusal: None,
            carry: Vec::new(),
        }
    }

    #[inline]
    pub(crate) fn call(&self) -> &Call {
        &self.call
    }

    #[inline]
    pub(crate) fn source(&self) -> Option<usize> {
        self.source
    }

    /// The source and the bytes received, or why the message was refused.
    #[inline]
    pub(crate) fn outcome(&self) -> Result<(usize, usize)> {
        match &self.refusal {
            Some(error) => Err(error.clone()),
            _ => Ok((self.source.unwrap_or_default(), self.received as usize)),
        }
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

    /// A collective's receive matches every frame of its group's collectives, so that one from
    /// another call shows as a mismatch.
    #[inline]
    pub(crate) fn matches(&self, source: usize, theirs: &Signature) -> bool {
        let ours = &self.call.signature;
        self.is_posted()
            && self.source.is_none_or(|wanted| wanted == source)
            && ours.group == theirs.group
            && ours.is_collective() == theirs.is_collective()
            && (ours.is_collective() || ours.tag == theirs.tag)
    }

    /// Ends a receive that no message has matched.
    pub(crate) fn refuse(&mut self, error: Error) {
        (self.state, self.refusal) = (State::Refused, Some(error));
    }

    #[inline]
    pub(super) fn post(&mut self) {
        self.state = State::Posted;
    }

    /// Meets an offer, or the first segment of a message. `rank` is this rank.
    #[inline(always)]
    pub(super) fn meet(&mut self, rank: usize, source: usize, header: &Header) -> Fit {
        if !self.fits(header) {
            return self.turn_down(rank, source, header);
        }
        self.take(source, header);
        Fit::Taken
    }

    #[inline(always)]
    pub(super) fn fits(&self, header: &Header) -> bool {
        self.is_same_call(&header.signature)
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
        self.total = header.total;
    }

    #[inline(always)]
    fn is_same_call(&self, theirs: &Signature) -> bool {
        let ours = &self.call.signature;
        if ours.is_collective() { ours.agrees_with(theirs) } else { ours.has_element_of(theirs) }
    }

    /// Where the next bytes go, if they go there unchanged.
    #[inline]
    pub(crate) fn space<'a>(&self, sink: Sink<'a>) -> Option<&'a mut [u8]> {
        let Sink::Copy(buffer) = sink else { return None };
        buffer.get_mut(self.received as usize..)
    }

    #[inline]
    pub(crate) fn filled(&mut self, len: usize) {
        self.received += len as u64;
    }

    /// Takes the next bytes of the message.
    #[inline(always)]
    pub(crate) fn feed(&mut self, sink: Sink<'_>, bytes: &[u8]) {
        let Sink::Copy(buffer) = sink else { return self.feed_elements(sink, bytes) };
        buffer[self.received as usize..][..bytes.len()].copy_from_slice(bytes);
        self.filled(bytes.len());
    }

    /// As `feed`, inside a transport's poll. An operator's panic must not unwind through the
    /// transport, which still has to carry the failure to the other ranks.
    #[inline(always)]
    pub(crate) fn feed_guarded(&mut self, sink: Sink<'_>, bytes: &[u8]) -> thread::Result<()> {
        if let Sink::Copy(buffer) = sink {
            self.feed(Sink::Copy(buffer), bytes);
            return Ok(());
        }
        catch_unwind(AssertUnwindSafe(|| self.feed_elements(sink, bytes)))
    }

    fn feed_elements(&mut self, mut sink: Sink<'_>, mut bytes: &[u8]) {
        if !self.carry.is_empty() {
            let (start, rest) = bytes.split_at(bytes.len().min(self.unit - self.carry.len()));
            self.carry.extend_from_slice(start);
            if self.carry.len() < self.unit {
                return;
            }
            let mut element = std::mem::take(&mut self.carry);
            self.consume(&mut sink, &element);
            element.clear();
            (self.carry, bytes) = (element, rest);
        }
        let (whole, start) =
            bytes.split_at(bytes.len() - remainder(bytes.len() as u64, self.unit) as usize);
        self.consume(&mut sink, whole);
        if !start.is_empty() {
            self.carry.extend_from_slice(start);
        }
    }

    #[inline]
    fn consume(&mut self, sink: &mut Sink<'_>, elements: &[u8]) {
        let start = self.received as usize;
        self.filled(elements.len());
        match sink {
            Sink::Fold(ours, op, side) => {
                op.combine(&mut ours[start..][..elements.len()], elements, *side);
            }
            Sink::Append(vector) => {
                vector.append(elements, self.total - self.received);
            }
            Sink::Copy(_) => {}
        }
    }

    #[cold]
    fn turn_down(&mut self, rank: usize, source: usize, header: &Header) -> Fit {
        let (call, total, unit) = (self.call, header.total, self.unit as u64);
        let refusal = match (
            self.length,
            self.is_same_call(&header.signature),
            call.signature.is_collective(),
        ) {
            (_, false, true) => return Fit::Mismatch,
            (_, false, false) => {
                let (wanted, sent) = match (call.signature.element, header.signature.element) {
                    (wanted, sent) if wanted.agrees_with(sent) => {
                        ((call.element_name)().into(), "another type of that size".into())
                    }
                    (wanted, sent) => (wanted.to_string(), sent.to_string()),
                };
                let message = format!(
                    "rank {rank} called {call} for {wanted}, but rank {source} sent {sent}; \
                     receive it as the type that was sent"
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
            _ => {
                let what = format_args!("a message of {total} bytes, which fits no such call");
                return Fit::Broken(Error::protocol(source, what));
            }
        };
        self.refuse(refusal);
        Fit::Refused
    }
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

    fn meet(length: Length, unit: usize, total: u64) -> (RecvOp, Fit) {
        let mut op = RecvOp::new(Call::tagged(0), None, length, unit);
        let fit = op.meet(0, 1, &Header::of_message(Kind::Data, op.call.signature, total));
        (op, fit)
    }

    #[test]
    fn elements_that_are_cut_anywhere_arrive_whole() {
        for cut in 1..12 {
            let (mut op, mut vector) = (meet(Length::AtMost(99), 3, 12).0, Vec::<[u8; 3]>::new());
            b"abcdefghijkl".chunks(cut).for_each(|piece| op.feed(Sink::Append(&mut vector), piece));
            assert!(op.is_done() && vector.as_flattened() == b"abcdefghijkl");
        }
    }

    #[test]
    fn a_long_message_is_refused_and_a_broken_element_is_not() {
        let (op, fit) = meet(Length::AtMost(4), 4, 8);
        assert!(matches!(fit, Fit::Refused) && op.is_done() && op.outcome().is_err());
        assert!(matches!(meet(Length::AtMost(8), 4, 7).1, Fit::Broken(_)));
    }
}
