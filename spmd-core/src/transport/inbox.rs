//! Where a transport puts what has arrived.

use std::fmt::{self, Display};
use std::io;

use super::decoder::Decoder;
use super::frame::Packet;
use super::receiver::Receiver;

/// Takes a transport's arrivals during [`poll`](super::Transport::poll).
///
/// Whatever it is given is safe: nonsense fails the world with a
/// [`Protocol`](crate::ErrorKind::Protocol) error that names the sender.
pub struct Inbox<'a> {
    decoder: &'a mut Decoder,
    receiver: &'a mut dyn Receiver,
}

impl<'a> Inbox<'a> {
    /// A packet that rank `from` sent.
    #[inline]
    pub fn packet(&mut self, from: usize, packet: Packet) {
        self.receiver.packet(from, &packet.header, packet.payload);
    }

    /// The next bytes of the frames that rank `from` sent, cut anywhere. A slice that holds whole
    /// frames is the quickest.
    #[inline]
    pub fn bytes(&mut self, from: usize, bytes: &[u8]) {
        self.decoder.bytes(self.receiver, from, bytes);
    }

    /// As [`bytes`](Self::bytes) with one part and then the other. It is quickest for the two parts of
    /// one [frame](super::Frame::bytes).
    #[inline]
    pub fn parts(&mut self, from: usize, parts: [&[u8]; 2]) {
        self.decoder.parts(self.receiver, from, parts);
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

    /// Whether the call that polls is waiting for something from rank `from`. If not, a poll that
    /// may not sleep can leave that rank's frames where they are, which saves copying them aside.
    /// It must not leave them for more than a moment, because one may tell of a failure.
    #[inline]
    pub fn awaits(&self, from: usize) -> bool {
        self.receiver.awaits(from)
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
