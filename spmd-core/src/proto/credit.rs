//! Flow control: how much of a receiver's limits one sender has used. Both keep this account.
//!
//! A point-to-point message uses one of the receiver's `max_pending`, and its length of
//! `max_pending_bytes`. A collective's message uses a window of its own, so collectives and messages
//! never hold each other up. The receiver returns credit for what its program has taken.
//!
//! A message is paid for whole, before its first segment goes. One that has begun can therefore
//! always finish, whatever else fills the receiver's limits.

use crate::wire::{Cap, Credit, FRAME_COST, Limits, SEGMENT, WINDOW};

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
    #[inline(always)]
    pub(super) fn charge(
        &mut self,
        is_collective: bool,
        total: u64,
        limits: &Limits,
    ) -> Result<(), Cap> {
        if is_collective {
            let cost = total.saturating_add(total.div_ceil(SEGMENT as u64).max(1) * FRAME_COST);
            if cost > WINDOW - self.window {
                return Err(Cap::Bytes(WINDOW));
            }
            self.window += cost;
            return Ok(());
        }
        if self.messages >= limits.pending {
            return Err(Cap::Messages(limits.pending));
        }
        if total > limits.pending_bytes - self.bytes {
            return Err(Cap::Bytes(limits.pending_bytes));
        }
        self.add_segment(total, true);
        Ok(())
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
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMITS: Limits = Limits { message: u64::MAX, pending: 2, pending_bytes: 100 };

    #[test]
    fn a_message_is_charged_up_to_each_limit_and_not_past_it() {
        let mut account = Account::default();
        assert_eq!(account.charge(false, 101, &LIMITS), Err(Cap::Bytes(100)));
        assert_eq!(account.charge(false, 100, &LIMITS), Ok(()));
        assert_eq!(account.charge(false, 0, &LIMITS), Ok(()));
        assert_eq!(account.charge(false, 0, &LIMITS), Err(Cap::Messages(2)));
        assert_eq!(account.charge(true, 0, &LIMITS), Ok(()), "collectives have their own window");
    }

    #[test]
    fn empty_frames_fill_the_window() {
        let mut account = Account::default();
        let frames = std::iter::from_fn(|| account.charge(true, 0, &LIMITS).ok()).count();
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
