//! Flow control: how much of a receiver's limits one sender has used. Both keep this account.
//!
//! A point-to-point message uses one of the receiver's `max_pending`, and its length of
//! `max_pending_bytes`. A collective's frame uses a window of its own, so collectives and messages
//! never hold each other up. The receiver returns credit for what its program has taken.

use crate::wire::{Cap, Credit, FRAME_COST, Limits, WINDOW};

/// Credit is worth a frame of its own at this fraction of a limit. Less than that rides on other
/// frames, or goes when the sender runs out and makes an offer.
const BATCH: u64 = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Account {
    messages: u64,
    bytes: u64,
    window: u64,
}

impl Account {
    /// Adds a whole message, unless that would pass a limit.
    #[inline]
    pub(super) fn charge_message(&mut self, total: u64, limits: &Limits) -> Result<(), Cap> {
        if self.messages >= limits.pending {
            return Err(Cap::Messages(limits.pending));
        }
        if total > limits.pending_bytes - self.bytes {
            return Err(Cap::Bytes(limits.pending_bytes));
        }
        self.add_segment(total, true);
        Ok(())
    }

    /// Adds a frame of a collective, unless the window is full.
    #[inline]
    pub(super) fn charge_frame(&mut self, len: u64) -> Option<()> {
        (self.window + len + FRAME_COST <= WINDOW).then(|| self.add_frame(len))
    }

    #[inline]
    pub(super) fn add_segment(&mut self, len: u64, first: bool) {
        self.messages += u64::from(first);
        self.bytes += len;
    }

    #[inline]
    pub(super) fn add_frame(&mut self, len: u64) {
        self.window += len + FRAME_COST;
    }

    /// `None` if that is more than the account holds.
    #[inline]
    pub(super) fn subtract(&mut self, credit: Credit) -> Option<()> {
        *self = Self {
            messages: self.messages.checked_sub(credit.messages.into())?,
            bytes: self.bytes.checked_sub(credit.bytes.into())?,
            window: self.window.checked_sub(credit.window.into())?,
        };
        Some(())
    }

    /// Takes out as much as one header can carry.
    #[inline]
    pub(super) fn withdraw(&mut self) -> Credit {
        let credit = Credit {
            messages: self.messages.try_into().unwrap_or(u16::MAX),
            bytes: self.bytes.try_into().unwrap_or(u32::MAX),
            window: self.window as u32,
        };
        self.subtract(credit);
        credit
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    #[inline]
    pub(super) fn is_a_batch(&self, limits: &Limits) -> bool {
        self.messages > limits.pending / BATCH
            || self.bytes > limits.pending_bytes / BATCH
            || self.window >= WINDOW / 4
    }

    #[inline]
    pub(super) fn window(&self) -> u64 {
        self.window
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMITS: Limits = Limits { message: u64::MAX, pending: 2, pending_bytes: 100 };

    #[test]
    fn a_message_is_charged_up_to_each_limit_and_not_past_it() {
        let mut account = Account::default();
        assert_eq!(account.charge_message(101, &LIMITS), Err(Cap::Bytes(100)));
        assert_eq!(account.charge_message(100, &LIMITS), Ok(()));
        assert_eq!(account.charge_message(0, &LIMITS), Ok(()));
        assert_eq!(account.charge_message(0, &LIMITS), Err(Cap::Messages(2)));
        assert_eq!(account.charge_frame(0), Some(()), "collectives have their own window");
    }

    #[test]
    fn empty_frames_fill_the_window() {
        let mut account = Account::default();
        let frames = std::iter::from_fn(|| account.charge_frame(0)).count();
        assert_eq!(frames as u64, WINDOW / FRAME_COST);
    }

    #[test]
    fn more_than_a_header_carries_takes_several_and_no_more_can_come_back() {
        let mut owed = Account { messages: 70_000, bytes: 5 << 30, window: 9 };
        let mut spent = owed;
        assert!(
            std::iter::repeat_with(|| owed.withdraw()).take(2).all(|c| spent.subtract(c).is_some())
        );
        assert!(owed.is_empty() && spent.is_empty());
        assert_eq!(spent.subtract(Credit { messages: 1, ..Credit::default() }), None);
    }
}
