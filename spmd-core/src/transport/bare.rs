//! Drives a transport with no engine on top, to test it.

use std::fmt::{self, Display};
use std::time::Duration;

use super::decoder::Decoder;
use super::frame::Frame;
use super::inbox::Inbox;
use super::lending::Loans;
use super::link::Transport;
use super::payload::Payload;
use super::receiver::Receiver;
use crate::error::{Error, ErrorKind, Result};
use crate::wire::{Header, Kind, SEGMENT, Signature};

/// Sends and receives single frames on a [`Transport`], so that a test sees exactly what the
/// transport delivers. Both ends of a link must be bare.
pub struct Bare<T> {
    transport: T,
    decoder: Decoder,
}

/// Something that a transport gave its [`Inbox`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A frame's payload, and the rank that it is said to come from.
    Frame(usize, Vec<u8>),
    /// The link from this rank ended.
    Ended(usize),
}

impl<T: Transport> Bare<T> {
    /// The longest payload of one frame.
    pub const MAX_PAYLOAD: usize = SEGMENT;

    /// Wraps a transport that has not been used yet.
    pub fn new(transport: T) -> Self {
        Self { transport, decoder: Decoder::default() }
    }

    /// The transport, for its other methods.
    pub fn transport(&mut self) -> &mut T {
        &mut self.transport
    }

    /// Sends one frame to another rank.
    pub fn send(&mut self, dest: usize, payload: &[u8]) -> Result<()> {
        if payload.len() > SEGMENT || dest >= self.transport.size() || dest == self.transport.rank()
        {
            let message = format!("a frame goes to another rank, with at most {SEGMENT} bytes");
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        let header = header_for(payload.len() as u32);
        Loans::scope(|loans| {
            // As in the engine, the shortest payloads are never lent.
            let lendable = (payload.len() > 24).then(|| loans.permit(payload));
            let frame = Frame::new(&header, payload, self.decoder.pool(), lendable);
            self.transport.send(dest, frame);
        });
        Ok(())
    }

    /// Polls once. A header that was changed on its way is a [`Protocol`](ErrorKind::Protocol) error.
    pub fn poll(&mut self, wait: Duration) -> Result<Vec<Event>> {
        let mut log = Log(Ok(Vec::new()));
        self.transport.poll(&mut Inbox::new(&mut self.decoder, &mut log), wait)?;
        log.0
    }
}

impl<T> fmt::Debug for Bare<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bare").finish_non_exhaustive()
    }
}

/// Every field follows from the length, so that a change to any of them shows.
fn header_for(len: u32) -> Header {
    let signature: Signature = bytemuck::cast([!len; 10]);
    let mut header = Header::of_message(Kind::Data, signature, len.into());
    header.len = len;
    header
}

struct Log(Result<Vec<Event>>);

impl Log {
    fn push(&mut self, event: Event) {
        if let Ok(events) = &mut self.0 {
            events.push(event);
        }
    }
}

impl Receiver for Log {
    fn admit(&mut self, from: usize, header: &Header) -> bool {
        let intact = header.len as usize <= SEGMENT
            && bytemuck::bytes_of(header) == bytemuck::bytes_of(&header_for(header.len));
        if !intact {
            self.0 = Err(Error::protocol(from, "a header that arrived changed"));
        }
        intact
    }

    fn deliver(&mut self, from: usize, _: &Header, payload: Payload) {
        self.push(Event::Frame(from, payload.read(<[u8]>::to_vec)));
    }

    fn ended(&mut self, from: usize, _: &dyn Display) {
        self.push(Event::Ended(from));
    }
}
