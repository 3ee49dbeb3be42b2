//! Flow control: the two ends of one pair's accounts.
//!
//! A point-to-point message spends one of the receiver's `max_pending` and its length of
//! `max_pending_bytes`. A collective's frame spends from a window of its own, so collectives and
//! messages never hold each other up. The receiver refunds what its program has taken.

use crate::wire::{FRAME_COST, Limits, Refund, WINDOW};

/// A refund is worth a frame of its own at this fraction of a limit. Smaller ones ride on other
/// frames, or go when the sender runs out and makes an offer.
const BATCH: u64 = 64;

/// What this rank has spent of a peer's limits.
pub(super) struct Outbound {
    limits: Limits,
    spent: Amount,
    /// The number of the latest offer.
    offer: u64,
    /// How many bytes of that offer's message the peer has asked for.
    granted: Option<u64>,
}

/// What a peer has spent of this rank's limits.
#[derive(Default)]
pub(super) struct Inbound {
    spent: Amount,
    /// The part of `spent` that has been taken, and not yet refunded.
    owed: Amount,
}

/// The limit that a message would overrun, and its value.
#[derive(Clone, Copy)]
pub(super) enum Cap {
    Messages(u64),
    Bytes(u64),
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Amount {
    messages: u64,
    bytes: u64,
    window: u64,
}

impl Outbound {
    pub(super) fn new(limits: Limits) -> Self {
        Self { limits, spent: Amount::default(), offer: 0, granted: None }
    }

    /// Collectives do not wait for a peer's greeting, so some of the window may be spent by then.
    pub(super) fn set_limits(&mut self, limits: Limits) {
        self.limits = limits;
    }

    #[inline]
    pub(super) fn max_message(&self) -> u64 {
        self.limits.message
    }

    #[inline]
    pub(super) fn spend_message(&mut self, total: u64) -> Result<(), Cap> {
        self.spent.add_message(total, &self.limits)
    }

    #[inline]
    pub(super) fn spend_window(&mut self, len: u64) -> bool {
        self.spent.add_frame(len)
    }

    /// False if the peer gives back more than was spent.
    #[inline]
    pub(super) fn refunded(&mut self, refund: Refund) -> bool {
        self.spent.subtract(refund)
    }

    pub(super) fn new_offer(&mut self) -> u64 {
        self.offer = self.offer.wrapping_add(1);
        self.granted = None;
        self.offer
    }

    /// A grant may cross the message that it asks for, if credit came first. It is then stale.
    pub(super) fn grant(&mut self, offer: u64, bytes: u64) {
        if offer == self.offer {
            self.granted = Some(bytes);
        }
    }

    pub(super) fn granted(&self) -> Option<u64> {
        self.granted
    }
}

impl Inbound {
    #[inline]
    pub(super) fn charge_message(&mut self, total: u64, limits: &Limits) -> Result<(), Cap> {
        self.spent.add_message(total, limits)
    }

    #[inline]
    pub(super) fn charge_window(&mut self, len: u64) -> bool {
        self.spent.add_frame(len)
    }

    #[inline]
    pub(super) fn took_segment(&mut self, len: u64, first: bool) {
        self.owed.messages += u64::from(first);
        self.owed.bytes += len;
    }

    #[inline]
    pub(super) fn took_collective(&mut self, len: u64) {
        self.owed.window += len + FRAME_COST;
    }

    pub(super) fn owes(&self) -> bool {
        self.owed != Amount::default()
    }

    #[inline]
    pub(super) fn owes_a_batch(&self, limits: &Limits) -> bool {
        self.owed.messages > limits.pending / BATCH
            || self.owed.bytes > limits.pending_bytes / BATCH
            || self.owed.window >= WINDOW / 4
    }

    /// As much of what is owed as one header can carry.
    #[inline]
    pub(super) fn refund(&mut self) -> Refund {
        let refund = Refund {
            messages: self.owed.messages.try_into().unwrap_or(u16::MAX),
            bytes: self.owed.bytes.try_into().unwrap_or(u32::MAX),
            window: self.owed.window as u32,
        };
        self.owed.subtract(refund);
        self.spent.subtract(refund);
        refund
    }
}

impl std::fmt::Display for Cap {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Messages(limit) => write!(f, "max_pending ({limit} messages)"),
            Self::Bytes(limit) => write!(f, "max_pending_bytes ({limit} bytes)"),
        }
    }
}

impl Amount {
    #[inline]
    fn add_message(&mut self, total: u64, limits: &Limits) -> Result<(), Cap> {
        if self.messages >= limits.pending {
            return Err(Cap::Messages(limits.pending));
        }
        if total > limits.pending_bytes - self.bytes {
            return Err(Cap::Bytes(limits.pending_bytes));
        }
        self.messages += 1;
        self.bytes += total;
        Ok(())
    }

    #[inline]
    fn add_frame(&mut self, len: u64) -> bool {
        let window = self.window + len + FRAME_COST;
        if window <= WINDOW {
            self.window = window;
        }
        window <= WINDOW
    }

    #[inline]
    fn subtract(&mut self, refund: Refund) -> bool {
        let rest = (
            self.messages.checked_sub(refund.messages.into()),
            self.bytes.checked_sub(refund.bytes.into()),
            self.window.checked_sub(refund.window.into()),
        );
        let (Some(messages), Some(bytes), Some(window)) = rest else { return false };
        *self = Self { messages, bytes, window };
        true
    }
}
