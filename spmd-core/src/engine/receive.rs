//! A waiting receive: what it accepts, and where the bytes go.

use bytemuck::Pod;

use super::call::too_large;
use super::mailbox::Key;
use super::peer::Allowance;
use super::{Call, Engine, Request};
use crate::wire::{Header, Kind, WINDOW};
use crate::{Error, ErrorKind, Result};

/// A message that a call is receiving.
pub(crate) struct Incoming<'a> {
    pub(super) source: usize,
    sink: Sink<'a>,
    length: Length,
    /// The size of an element. `Fold` and `Append` get whole ones only.
    unit: usize,
    state: State,
    received: u64,
    /// The start of an element whose rest has not come.
    carry: Vec<u8>,
}

pub(crate) enum Sink<'a> {
    Copy(&'a mut [u8]),
    /// Combines the message, which is on that side of the operator, into the buffer.
    Fold(&'a mut [u8], &'a mut dyn Combine, Side),
    Append(&'a mut dyn Grow),
}

/// An operator over the bytes of whole elements, at any alignment.
pub(crate) trait Combine {
    fn unit(&self) -> usize;
    fn combine(&mut self, ours: &mut [u8], theirs: &[u8], side: Side);
}

#[derive(Clone, Copy)]
pub(crate) enum Side {
    Left,
    Right,
}

/// A vector of any element type.
pub(crate) trait Grow {
    fn unit(&self) -> usize;
    /// `expected` more bytes are said to follow these.
    fn append(&mut self, elements: &[u8], expected: u64);
}

#[derive(Clone, Copy)]
enum Length {
    Exactly(u64),
    AtMost(u64),
}

enum State {
    Waiting,
    Receiving {
        total: u64,
    },
    /// The message stays in the mailbox.
    Refused(Error),
}

impl<'a> Incoming<'a> {
    #[inline]
    pub(crate) fn exactly(source: usize, sink: Sink<'a>, bytes: u64) -> Self {
        Self::new(source, sink, Length::Exactly(bytes))
    }

    #[inline]
    pub(crate) fn at_most(source: usize, sink: Sink<'a>, bytes: u64) -> Self {
        Self::new(source, sink, Length::AtMost(bytes))
    }

    pub(crate) fn into_slice<E: Pod>(source: usize, buffer: &'a mut [E]) -> Self {
        let bytes = size_of_val(buffer) as u64;
        let sink = Sink::Copy(bytemuck::cast_slice_mut(buffer));
        Self { unit: size_of::<E>(), ..Self::at_most(source, sink, bytes) }
    }

    /// The bytes received, or why the message was refused.
    #[inline]
    pub(crate) fn outcome(&self) -> Result<usize> {
        match &self.state {
            State::Refused(error) => Err(error.clone()),
            _ => Ok(self.received as usize),
        }
    }

    #[inline]
    pub(super) fn is_done(&self) -> bool {
        match self.state {
            State::Waiting => false,
            State::Receiving { total } => self.received == total,
            State::Refused(_) => true,
        }
    }

    #[inline]
    pub(super) fn is_under_way(&self) -> bool {
        matches!(self.state, State::Receiving { total } if self.received < total)
    }

    #[inline]
    pub(super) fn space(&mut self) -> Option<&mut [u8]> {
        let Sink::Copy(buffer) = &mut self.sink else { return None };
        Some(&mut buffer[self.received as usize..])
    }

    #[inline]
    pub(super) fn filled(&mut self, len: usize) {
        self.received += len as u64;
    }

    #[inline]
    pub(super) fn feed(&mut self, bytes: &[u8]) {
        let Some(space) = self.space() else { return self.feed_elements(bytes) };
        space[..bytes.len()].copy_from_slice(bytes);
        self.filled(bytes.len());
    }

    fn feed_elements(&mut self, mut bytes: &[u8]) {
        if !self.carry.is_empty() {
            let (start, rest) = bytes.split_at(bytes.len().min(self.unit - self.carry.len()));
            self.carry.extend_from_slice(start);
            if self.carry.len() < self.unit {
                return;
            }
            let mut element = std::mem::take(&mut self.carry);
            self.consume(&element);
            element.clear();
            (self.carry, bytes) = (element, rest);
        }
        let (whole, start) =
            bytes.split_at(bytes.len() - remainder(bytes.len() as u64, self.unit) as usize);
        self.consume(whole);
        self.carry.extend_from_slice(start);
    }

    #[inline]
    fn new(source: usize, sink: Sink<'a>, length: Length) -> Self {
        let unit = match &sink {
            Sink::Copy(_) => 1,
            Sink::Fold(_, op, _) => op.unit(),
            Sink::Append(vector) => vector.unit(),
        };
        Self { source, sink, length, unit, state: State::Waiting, received: 0, carry: Vec::new() }
    }

    fn consume(&mut self, elements: &[u8]) {
        let start = self.received as usize;
        self.filled(elements.len());
        match (&mut self.sink, &self.state) {
            (Sink::Fold(ours, op, side), _) => {
                op.combine(&mut ours[start..][..elements.len()], elements, *side);
            }
            (Sink::Append(vector), State::Receiving { total }) => {
                vector.append(elements, total - self.received);
            }
            _ => {}
        }
    }
}

impl<E: Pod> Grow for Vec<E> {
    fn unit(&self) -> usize {
        size_of::<E>()
    }

    fn append(&mut self, elements: &[u8], expected: u64) {
        let count = elements.len() / size_of::<E>();
        if self.capacity() - self.len() < count {
            // Memory follows the bytes that have come, not the length that the peer announced.
            let expected = usize::try_from(expected).unwrap_or(usize::MAX) / size_of::<E>();
            self.reserve_exact(count + expected.min(3 * (self.len() + count)));
        }
        match bytemuck::try_cast_slice(elements) {
            Ok(aligned) => self.extend_from_slice(aligned),
            Err(_) => {
                self.extend(
                    elements.chunks_exact(size_of::<E>()).map(bytemuck::pod_read_unaligned::<E>),
                );
            }
        }
    }
}

impl Call<'_> {
    /// Gives a new receive whatever has arrived for it.
    #[inline(always)]
    pub(super) fn take_held(&mut self, receive: &mut Incoming<'_>) {
        if !self.engine.mailbox.is_empty() {
            self.take_from_mailbox(receive);
        }
    }

    fn take_from_mailbox(&mut self, receive: &mut Incoming<'_>) {
        let key = Key::new(receive.source, &self.request.signature);
        while !receive.is_done() {
            let Some(&header) = self.engine.mailbox.first(key) else { return };
            if !self.engine.accept(&self.request, receive, &header) {
                return;
            }
            let Some(held) = self.engine.mailbox.pop_first(key) else { return };
            if header.is_segment() {
                held.payload.read(|bytes| receive.feed(bytes));
            }
            self.decoder.recycle(held.payload);
        }
    }

    /// Makes a message that was received whole the next one from its source again.
    #[cfg(feature = "serde")]
    pub(crate) fn restore(&mut self, source: usize, bytes: Vec<u8>) {
        // Its credit has been refunded, as a granted message's needs not be.
        let header = Header::of_message(Kind::Granted, self.request.signature, bytes.len() as u64);
        self.engine.mailbox.restore(source, &header, crate::transport::Payload::Owned(bytes));
    }
}

impl Engine {
    /// Lets a receive take the oldest frame under its key, or refuses or fails if they do not fit.
    #[inline(always)]
    pub(super) fn accept(
        &mut self,
        request: &Request,
        receive: &mut Incoming<'_>,
        header: &Header,
    ) -> bool {
        let (source, first) = (receive.source, matches!(receive.state, State::Waiting));
        if first && !self.fits(request, receive, header) {
            return false;
        }
        self.patience.moved();
        let peer = self.peers.at(source);
        if header.is(Kind::Offer) {
            peer.offer.iter_mut().for_each(|offer| offer.granted = true);
            peer.allowance =
                Allowance { offer: header.signature.sequence, bytes: WINDOW, unsent: true };
            self.peers.owe_reply(source);
            return true;
        }
        receive.state = State::Receiving { total: header.total };
        // A message to oneself is one frame, however long.
        let len = if source == self.rank { header.total } else { header.len.into() };
        if header.signature.is_collective() {
            peer.inbound.took_collective(len);
        } else if header.is(Kind::Data) {
            peer.inbound.took_segment(len, first);
        } else if peer.arriving.is_some_and(|m| m.granted) && peer.allowance.bytes < header.total {
            peer.allowance.bytes += len;
            peer.allowance.unsent = true;
        }
        let sender_waits = peer.offer.is_some() || peer.allowance.unsent;
        if sender_waits || peer.inbound.owes_a_batch(&self.limits) {
            self.peers.owe_reply(source);
        }
        true
    }

    #[inline(always)]
    fn fits(&mut self, request: &Request, receive: &mut Incoming<'_>, header: &Header) -> bool {
        let (ours, theirs, total) = (&request.signature, &header.signature, header.total);
        let same_call = match ours.is_collective() {
            true => ours.agrees_with(theirs),
            false => ours.element.agrees_with(theirs.element),
        };
        let right_length = match receive.length {
            Length::Exactly(bytes) => total == bytes,
            Length::AtMost(bytes) => total <= bytes && remainder(total, receive.unit) == 0,
        };
        if !(same_call && right_length) {
            self.turn_down(request, receive, header, same_call);
        }
        same_call && right_length
    }

    #[cold]
    fn turn_down(
        &mut self,
        request: &Request,
        receive: &mut Incoming<'_>,
        header: &Header,
        same_call: bool,
    ) {
        let (rank, source, total) = (self.rank, receive.source, header.total);
        let (collective, unit) = (request.signature.is_collective(), receive.unit as u64);
        let failure = match receive.length {
            _ if !same_call && collective => self.mismatch_with(request, source, header),
            _ if !same_call => {
                let (wanted, sent) = (request.signature.element, header.signature.element);
                let message = format!(
                    "rank {rank} called {request} for {wanted}, but rank {source} sent {sent}; \
                     receive it as the type that was sent"
                );
                receive.state = State::Refused(Error::new(ErrorKind::Mismatch, message));
                return;
            }
            Length::AtMost(room) if total % unit == 0 && collective => {
                too_large(source, total, rank, room)
            }
            Length::AtMost(room) if total % unit == 0 => {
                let (sent, room) = (total / unit, room / unit);
                let problem = format!(
                    "rank {source} sent {sent} elements and the buffer holds {room}; \
                     pass a longer buffer, or use recv"
                );
                receive.state = State::Refused(request.invalid(rank, problem));
                return;
            }
            _ => Error::protocol(
                source,
                format_args!("a message of {total} bytes, which fits no such call"),
            ),
        };
        self.health.fail(failure);
    }
}

/// A division takes as long as the rest of a short receive, and most elements need none.
#[inline]
fn remainder(bytes: u64, unit: usize) -> u64 {
    if unit.is_power_of_two() { bytes & (unit as u64 - 1) } else { bytes % unit as u64 }
}
