//! Where a transport puts what has arrived.

use std::fmt::{self, Display};
use std::io;

use super::{Decoder, Packet, Payload};
use crate::wire::Header;

/// Takes a transport's arrivals during [`poll`](super::Transport::poll).
///
/// Whatever it is given is safe: nonsense fails the world with a
/// [`Protocol`](crate::ErrorKind::Protocol) error that names the sender.
pub struct Inbox<'a> {
    decoder: &'a mut Decoder,
    receiver: &'a mut dyn Receiver,
}

/// What is behind an [`Inbox`]. Every frame is first admitted. Then it is either delivered whole,
/// or claimed, passed on in pieces and finished.
pub(crate) trait Receiver {
    /// Checks a header before any memory is set aside. After `false`, the sender is ignored.
    fn admit(&mut self, from: usize, header: &Header) -> bool;
    /// Gives the payload back if it was not kept.
    fn deliver(&mut self, from: usize, header: &Header, payload: Payload) -> Option<Payload>;
    fn ended(&mut self, from: usize, why: &dyn Display);

    /// Both steps for a frame that has come whole, in one dynamic call.
    fn whole(&mut self, from: usize, header: &Header, payload: Payload) {
        if self.admit(from, header) {
            self.deliver(from, header, payload);
        }
    }

    /// Whether a receive is waiting for this frame's payload.
    fn claim(&mut self, _from: usize, _header: &Header) -> bool {
        false
    }
    /// The rest of the buffer of the receive that claimed a frame, if bytes go there unchanged.
    fn space(&mut self, _from: usize) -> Option<&mut [u8]> {
        None
    }
    /// That many bytes were written to the start of the space.
    fn filled(&mut self, _from: usize, _len: usize) {}
    fn feed(&mut self, _from: usize, _bytes: &[u8]) {}
    fn finish(&mut self, _from: usize) {}
    /// Some more of a frame that nobody claimed has come, but not all of it.
    fn buffering(&mut self, _from: usize, _header: &Header) {}
}

impl<'a> Inbox<'a> {
    /// A packet that rank `from` sent.
    #[inline]
    pub fn packet(&mut self, from: usize, packet: Packet) {
        self.receiver.whole(from, &packet.header, packet.payload);
    }

    /// The next bytes of the frames that rank `from` sent, cut anywhere.
    pub fn bytes(&mut self, from: usize, bytes: &[u8]) {
        self.decoder.bytes(self.receiver, from, bytes);
    }

    /// As [`bytes`](Self::bytes), but with one `read` from `stream`, straight into the receiver's
    /// buffer where that pays. Returns what the `read` returned, so 0 is the end of the stream.
    ///
    /// More may be waiting. Where readiness is edge-triggered, call it until `WouldBlock`.
    pub fn read(&mut self, from: usize, stream: &mut dyn io::Read) -> io::Result<usize> {
        self.decoder.read(self.receiver, from, stream)
    }

    /// Nothing more will come from rank `from`. Unless it has said goodbye, it is
    /// [`Lost`](crate::ErrorKind::Lost), and `why` is part of the error. Saying so twice is harmless.
    pub fn ended(&mut self, from: usize, why: impl Display) {
        self.receiver.ended(from, &why);
    }

    #[inline]
    pub(crate) fn new(decoder: &'a mut Decoder, receiver: &'a mut dyn Receiver) -> Self {
        Self { decoder, receiver }
    }
}

impl fmt::Debug for Inbox<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inbox").finish_non_exhaustive()
    }
}
