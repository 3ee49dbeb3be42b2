//! A frame on its way into a transport.

use std::fmt;

use super::lending::{Lendable, Pool};
use super::payload::Payload;
use crate::wire::Header;

/// A frame to send. It borrows the sender's buffer.
pub struct Frame<'a> {
    header: &'a Header,
    payload: &'a [u8],
    pool: &'a mut Pool,
    lendable: Option<Lendable<'a>>,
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
    /// The frame for a byte stream: write both parts, in order. It carries its own length.
    #[inline]
    pub fn bytes(&self) -> [&[u8]; 2] {
        [bytemuck::bytes_of(self.header), self.payload]
    }

    /// The frame for a channel.
    #[inline(always)]
    pub fn detach(self) -> Packet {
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
        Self { header, payload, pool, lendable }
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
