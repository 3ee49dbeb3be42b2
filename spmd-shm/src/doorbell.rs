//! How a process learns which of its rings to look at, and how its peers learn that it sleeps.
//!
//! A doorbell is the first words of its owner's segment: a state, then one bit for each peer. The
//! owner looks only at the rings whose bits are set, and leaves the bit of a busy ring set. So the
//! usual write only reads the doorbell, from its own cache.
//!
//! No wake-up is lost, because each side stores, fences and then loads what the other stores. A
//! writer publishes a cell and then reads the bit; the owner clears the bit and then reads the
//! cell. A writer sets the bit and then reads the state; the owner sets the state and then reads
//! the bit. In both pairs at least one side sees the other's store.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::segment::{AtomicU64, Segment, fence};

const AWAKE: u64 = 0;

/// What a process that goes to sleep wants to be woken for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sleep {
    /// Anything that is written to it, and room that it waits for.
    Light = 1,
    /// Only a writer that has run out of room, and room that it waits for itself. This suits a
    /// process whose program is busy, because frames wait best where they are.
    Deep = 2,
}

#[derive(Clone, Copy)]
pub(crate) struct Doorbell<'a>(&'a [AtomicU64]);

impl<'a> Doorbell<'a> {
    #[inline]
    pub(crate) fn of(segment: &'a Segment) -> Self {
        Self(segment.words())
    }

    /// Says that `writer` has published a cell. Returns whether it must wake the owner.
    #[inline]
    pub(crate) fn announce(self, writer: usize) -> bool {
        fence(SeqCst);
        if self.bits(writer / 64) & bit(writer) != 0 {
            return false;
        }
        self.set(writer / 64, bit(writer));
        fence(SeqCst);
        self.0[0].load(Relaxed) == Sleep::Light as u64 && self.claim_wake_up()
    }

    /// Asks for the owner, however deeply it sleeps. Returns whether the caller must wake it.
    pub(crate) fn summon(self) -> bool {
        fence(SeqCst);
        self.0[0].load(Relaxed) != AWAKE && self.claim_wake_up()
    }

    pub(crate) fn sleeps_deeply(self) -> bool {
        self.0[0].load(Relaxed) == Sleep::Deep as u64
    }

    /// The bits of the 64 slots of that group.
    #[inline]
    pub(crate) fn bits(self, group: usize) -> u64 {
        self.0[1 + group].load(Relaxed)
    }

    pub(crate) fn set(self, group: usize, bits: u64) {
        self.0[1 + group].fetch_or(bits, Relaxed);
    }

    /// Clears those bits. The owner must then look at their rings once more.
    pub(crate) fn clear(self, group: usize, bits: u64) {
        self.0[1 + group].fetch_and(!bits, Relaxed);
        fence(SeqCst);
    }

    /// The owner must then look once more at everything that it would be woken for.
    pub(crate) fn fall_asleep(self, sleep: Sleep) {
        self.0[0].swap(sleep as u64, Relaxed);
        fence(SeqCst);
    }

    pub(crate) fn wake_up(self) {
        self.0[0].swap(AWAKE, Relaxed);
    }

    /// Of several peers that find the owner asleep, only one makes the system call.
    fn claim_wake_up(self) -> bool {
        self.0[0].swap(AWAKE, Relaxed) != AWAKE
    }
}

/// A slot's bit in its group.
#[inline]
pub(crate) fn bit(slot: usize) -> u64 {
    1 << (slot % 64)
}

/// The slots whose bits these are.
#[inline]
pub(crate) fn slots(group: usize, mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (bits != 0).then(|| bits.trailing_zeros() as usize)?;
        bits &= bits - 1;
        Some(group * 64 + lowest)
    })
}
