//! The fixed-size start of every frame.

use bytemuck::{Pod, Zeroable};

use super::signature::Signature;

pub(crate) const HEADER: usize = size_of::<Header>();

static_assertions::const_assert_eq!(HEADER, 64);

/// The payload of every frame of a message but its last. It fits a core's second-level cache, and
/// lets a socket's reader start while the writer is still at work.
pub(crate) const SEGMENT: usize = 256 << 10;

/// How far collectives, and granted messages, may each run ahead of their receiver. It keeps a
/// 10 Gbit/s link full over a round trip of 1.6 ms.
pub(crate) const WINDOW: u64 = 2 << 20;

/// What a frame costs of a window besides its payload, so that empty ones count.
pub(crate) const FRAME_COST: u64 = 512;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Header {
    kind: u8,
    /// Which of the sender's announced sites tells the call's line and element type, or 0.
    pub(crate) site: u8,
    /// Credit rides on other frames, so that ranks that talk both ways need no `Credit` frames.
    pub(crate) credit: Credit,
    /// Bytes of payload in this frame.
    pub(crate) len: u32,
    /// Bytes in the whole message that the frame is a segment or an offer of.
    pub(crate) total: u64,
    pub(crate) signature: Signature,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A segment of a message that was paid for with credit.
    Data = 1,
    /// A segment of a message that a posted receive has asked for.
    Granted,
    /// The header of a message for which the sender has no credit. The receiver holds it. The
    /// payload is the offer's number.
    Offer,
    /// Asks for an offered message, with the offer's signature and payload.
    Grant,
    /// Nothing but returned credit. A payload says how much of the window for granted messages.
    Credit,
    /// The sender's version, limits and host, and whether it is recoverable. The first frame.
    Hello,
    /// A source line and an element type, which later headers name by its number.
    Site,
    /// Asks what the receiver is waiting for.
    Query,
    /// The answer to a `Query`.
    Report,
    /// The receiver's message is arriving, slowly.
    Moving,
    /// The sender has left. Only a `Failure` can follow.
    Goodbye,
    /// The world has failed, and why. Only a `Recovery` can follow.
    Failure,
    /// An offer beyond the number that a receiver holds. It is dropped unless it is wanted at once.
    ExtraOffer,
    /// Asks the receiver to repeat the extra offer on the signature's channel. With a payload, any
    /// tag of that group will do.
    Want,
    /// The sender has no extra offers left, so it needs no more `Want` frames.
    Drained,
    /// Asks for a `Pong`, which proves that all earlier frames have arrived.
    Ping,
    Pong,
    /// The sender is about to warn of a long wait.
    WarningDue,
    /// A step of a recovery, or a failed rank's word that it takes no part. No engine gets one.
    Recovery,
    /// From one recorder of profiles to another. A rank that has none ignores it.
    Profile,
    /// The sender has warned of a long wait.
    WarningGiven,
    /// The signature's call waits for the receiver's part in its shared window.
    Awaiting,
    /// The sender has published a part in its shared window, and was asked to say so.
    Published,
}

/// What a receiver gives back of its limits, for what its program has taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, packed(2))]
pub(crate) struct Credit {
    pub(crate) messages: u16,
    pub(crate) bytes: u32,
    /// Of the window for collectives.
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

    pub(crate) fn with_kind(self, kind: Kind) -> Self {
        Self { kind: kind as u8, ..self }
    }

    #[inline]
    pub(crate) fn kind(&self) -> Option<Kind> {
        use Kind::*;
        const KINDS: [Kind; 23] = [
            Data,
            Granted,
            Offer,
            Grant,
            Credit,
            Hello,
            Site,
            Query,
            Report,
            Moving,
            Goodbye,
            Failure,
            ExtraOffer,
            Want,
            Drained,
            Ping,
            Pong,
            WarningDue,
            Recovery,
            Profile,
            WarningGiven,
            Awaiting,
            Published,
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

    /// Whether it is all of a message that was paid for.
    #[inline]
    pub(crate) fn is_whole_message(&self) -> bool {
        self.is(Kind::Data) && self.total == self.len.into() && self.total <= SEGMENT as u64
    }

    #[inline]
    pub(crate) fn is_offer(&self) -> bool {
        self.is(Kind::Offer) || self.is(Kind::ExtraOffer)
    }

    /// Whether the frame can end a wait, or cause one that can. The proof of a deadlock counts these.
    #[inline]
    pub(crate) fn can_unblock(&self) -> bool {
        use Kind::*;
        let active =
            [Data, Granted, Offer, ExtraOffer, Grant, Want, Drained, Credit, Ping, Pong, Published];
        active.iter().any(|&kind| self.is(kind))
    }
}

impl Limits {
    pub(crate) fn in_flight(&self) -> u64 {
        let frames = self.pending.saturating_add(self.pending_bytes / SEGMENT as u64);
        // One window each for collectives, for granted messages, and for control frames.
        let headers = frames.saturating_mul(HEADER as u64);
        self.pending_bytes.saturating_add(headers).saturating_add(3 * WINDOW)
    }
}
