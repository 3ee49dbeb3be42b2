//! The fixed-size start of every frame.

use bytemuck::{Pod, Zeroable};

use super::{SEGMENT, Signature, WINDOW};

pub(crate) const HEADER: usize = size_of::<Header>();

static_assertions::const_assert_eq!(HEADER, 64);

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Header {
    kind: u8,
    /// Which of the sender's announced source locations made a collective call, or 0.
    pub(crate) site: u8,
    /// Rides on every frame, so that ranks that talk both ways need no `Credit` frames.
    pub(crate) refund: Refund,
    /// Bytes of payload in this frame.
    pub(crate) len: u32,
    /// Bytes in the whole message. In a `Grant`, how many of them the sender may have sent.
    pub(crate) total: u64,
    pub(crate) signature: Signature,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A segment of a message, paid for with credit.
    Data = 1,
    /// A segment of a message that a waiting receive has asked for.
    Granted,
    /// The header of a message for which the sender has no credit.
    Offer,
    /// Asks for an offered message.
    Grant,
    /// Nothing but the refund.
    Credit,
    /// The sender's [`Limits`]. The first frame.
    Hello,
    /// A source location, which later headers name by its number.
    Site,
    /// Asks what the receiver is waiting for.
    Query,
    /// The answer to a `Query`.
    Report,
    /// The receiver's message is arriving, slowly.
    Moving,
    /// The sender has left. Only a `Failure` can follow.
    Goodbye,
    /// The world has failed, and why. The last frame.
    Failure,
}

/// Credit that a receiver gives back for what it has taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, packed(2))]
pub(crate) struct Refund {
    pub(crate) messages: u16,
    pub(crate) bytes: u32,
    pub(crate) window: u32,
}

/// What a rank accepts from each peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Limits {
    pub(crate) message: u64,
    pub(crate) pending: u64,
    pub(crate) pending_bytes: u64,
}

impl Header {
    #[inline]
    pub(crate) fn new(kind: Kind) -> Self {
        Self { kind: kind as u8, ..Self::zeroed() }
    }

    #[inline]
    pub(crate) fn of_message(kind: Kind, signature: Signature, total: u64) -> Self {
        Self { signature, total, ..Self::new(kind) }
    }

    #[inline]
    pub(crate) fn kind(&self) -> Option<Kind> {
        use Kind::*;
        const KINDS: [Kind; 12] = [
            Data, Granted, Offer, Grant, Credit, Hello, Site, Query, Report, Moving, Goodbye,
            Failure,
        ];
        KINDS.get(usize::from(self.kind.wrapping_sub(1))).copied()
    }

    #[inline]
    pub(crate) fn is(&self, kind: Kind) -> bool {
        self.kind == kind as u8
    }

    #[inline]
    pub(crate) fn is_segment(&self) -> bool {
        self.is(Kind::Data) || self.is(Kind::Granted)
    }

    /// Whether the frame can end a wait. Deadlock detection counts these, and no others.
    #[inline]
    pub(crate) fn can_unblock(&self) -> bool {
        self.kind <= Kind::Credit as u8
    }
}

impl Limits {
    pub(crate) fn in_flight(&self) -> u64 {
        let frames = self.pending.saturating_add(self.pending_bytes / SEGMENT as u64);
        // One window each for collectives, for a granted message, and for notices.
        let headers = frames.saturating_mul(HEADER as u64);
        self.pending_bytes.saturating_add(headers).saturating_add(3 * WINDOW)
    }
}
