//! A frame on its way into a transport.

use std::fmt;
use std::num::NonZeroU64;

use super::lending::{Lendable, Pool};
use super::payload::Payload;
use crate::wire::{HEADER, Header, SEGMENT};

/// A frame to send. It borrows the sender's buffer.
pub struct Frame<'a> {
    header: &'a Header,
    payload: &'a [u8],
    pool: &'a mut Pool,
    lendable: Option<Lendable<'a>>,
    payload_id: Option<NonZeroU64>,
}

/// A frame that can be queued and moved to another thread of this process.
///
/// It may be a view of the sender's buffer, which saves a copy. If the receiver is not quick to
/// take it, the sender turns the view into a copy, so a packet can be kept for any length of time.
pub struct Packet {
    pub(crate) header: Header,
    pub(crate) payload: Payload,
}

impl<'a> Frame<'a> {
    /// The most bytes that the two parts of a frame have together.
    pub const MAX_BYTES: usize = HEADER + SEGMENT;

    /// The frame for a byte stream: write both parts, in order. It carries its own length.
    #[inline]
    pub fn bytes(&self) -> [&[u8]; 2] {
        [bytemuck::bytes_of(self.header), self.payload]
    }

    /// A number for a payload that goes to several ranks, as in a broadcast. Frames of one transport
    /// that have the same number have the same payload, so it may be copied once for all of them.
    #[inline]
    pub fn payload_id(&self) -> Option<NonZeroU64> {
        self.payload_id
    }

    /// The frame for a channel.
    #[inline(always)]
    pub fn detach(self) -> Packet {
        self.pool.has_made_packets = true;
        let payload = match self.lendable {
            Some(lendable) => Payload::Shared(lendable.lend(self.pool)),
            None => Payload::copy(self.payload, self.pool),
        };
        Packet { header: *self.header, payload }
    }

    #[inline]
    pub(crate) fn new(
        header: &'a Header,
        payload: &'a [u8],
        pool: &'a mut Pool,
        lendable: Option<Lendable<'a>>,
    ) -> Self {
        Self { header, payload, pool, lendable, payload_id: None }
    }

    #[inline]
    pub(crate) fn with_payload_id(self, payload_id: Option<NonZeroU64>) -> Self {
        Self { payload_id, ..self }
    }
}

impl fmt::Debug for Frame<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Frame").field(self.header).finish()
    }
}

impl fmt::Debug for Packet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Packet").field(&self.header).finish()
    }
}
