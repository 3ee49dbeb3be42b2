//! The format of a rank's [shared window](crate::Transport::shared_window), in which it publishes its
//! part of a short all-reduce for the others to read in place.
//!
//! ```text
//! window | lane | lane | ...                      one lane for each of a few groups
//! lane   | sleepers, busy, core | cell | cell |   the group's meetings use the cells by turns
//! cell   | stamp | signature | part ...           a part of two words shares the stamp's cache line
//! ```
//!
//! Two cells are enough. A rank that has finished one meeting knows that all have begun it, and so
//! that none still reads the cell of the meeting before.
//!
//! No wake-up is lost, because each side stores, fences, and then loads what the other stores: the
//! owner its stamp and then the sleepers, and a sleeper its bit and then the stamp.
//!
//! Any word may hold anything. None is used as a length or an address.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use sync::{AtomicU64, fence, words};

use crate::wire::Signature;

/// The most ranks in one meeting: each has a bit among the sleepers, and reads every other's cell.
pub(crate) const MOST_RANKS: usize = 64;
/// The most bytes of one part.
pub(crate) const LONGEST_PART: usize = (CELL - HEAD) * size_of::<Word>();

const SLEEPERS: usize = 0;
const BUSY: usize = 1;
/// On a line that seldom changes.
const CORE: usize = 8;
/// Processors fetch cache lines in pairs, so the cells start two lines in.
const CELLS: usize = 16;
const CELL: usize = 64;
const LANE: usize = CELLS + 2 * CELL;
const SIGNATURE: usize = size_of::<Signature>() / size_of::<Word>();
const HEAD: usize = 1 + SIGNATURE;
/// The top of every stamp, by which it differs from nonsense.
const MARK: u64 = 0x5bd3 << 48;

pub(crate) type Word = [u8; 8];
type Window = [std::sync::atomic::AtomicU64];

/// A step in which some ranks of a group each publish a part, and read all the others.
pub(crate) struct Meeting<'b> {
    /// Ranks of the group.
    pub(crate) ranks: Range<usize>,
    /// A row of `width` words for each of them. This rank's is filled.
    table: &'b mut [Word],
    width: usize,
    /// `None` until this rank has published its part.
    pub(crate) stamp: Option<Stamp>,
    /// The first rank whose part has yet to be taken.
    pub(crate) next: usize,
    /// Whether that rank has published a part of another call, which will never be taken.
    pub(crate) is_refused: bool,
    /// Whether that rank has been told which call waits for it.
    pub(crate) has_told: bool,
}

/// Names one meeting of a group. It is written last.
#[derive(Clone, Copy)]
pub(crate) struct Stamp(u64);

/// One group's words in one rank's window.
#[derive(Clone, Copy)]
pub(crate) struct Lane<'a>(&'a [AtomicU64; LANE]);

pub(crate) enum Part {
    Missing,
    Of(Signature),
    Nonsense,
}

impl<'b> Meeting<'b> {
    #[inline]
    pub(crate) fn new(ranks: Range<usize>, table: &'b mut [Word], width: usize) -> Self {
        let (next, stamp) = (ranks.start, None);
        Self { ranks, table, width, stamp, next, is_refused: false, has_told: false }
    }

    #[inline]
    pub(crate) fn row(&mut self, rank: usize) -> &mut [Word] {
        &mut self.table[(rank - self.ranks.start) * self.width..][..self.width]
    }

    #[inline]
    pub(crate) fn is_over(&self) -> bool {
        self.next == self.ranks.end
    }
}

impl Stamp {
    /// `epoch` counts the world's recoveries, and `number` the group's meetings. Both may wrap.
    #[inline]
    pub(crate) fn new(epoch: u16, number: u32) -> Self {
        Self(MARK | u64::from(epoch) << 32 | u64::from(number))
    }
}

impl<'a> Lane<'a> {
    /// All that a window has room for.
    pub(crate) fn all(window: &'a Window) -> impl ExactSizeIterator<Item = Self> {
        words(window).as_chunks().0.iter().map(Self)
    }

    #[inline]
    pub(crate) fn of(window: &'a Window, index: usize) -> Option<Self> {
        words(window).get(index * LANE..)?.first_chunk().map(Self)
    }

    /// The lane is [busy](Self::is_busy) from now on. [`take_sleepers`](Self::take_sleepers) must follow.
    #[inline]
    pub(crate) fn publish(self, stamp: Stamp, signature: &Signature, part: &[Word]) {
        self.0[BUSY].store(1, Relaxed);
        let (head, rest) = self.cell(stamp).split_at(HEAD);
        // Readers spin on the first line, and would take it away between stores that are far apart.
        for (place, word) in rest.iter().zip(part).rev() {
            place.store(u64::from_ne_bytes(*word), Relaxed);
        }
        for (place, word) in head[1..].iter().zip(bytemuck::cast::<_, [u64; SIGNATURE]>(*signature))
        {
            place.store(word, Relaxed);
        }
        head[0].store(stamp.0, Release);
    }

    /// One bit for each rank of the meeting that has asked to be woken.
    #[inline]
    pub(crate) fn take_sleepers(self) -> u64 {
        fence(SeqCst);
        if self.0[SLEEPERS].load(Relaxed) == 0 { 0 } else { self.0[SLEEPERS].swap(0, Relaxed) }
    }

    /// The owner has read all the parts of its meeting.
    #[inline]
    pub(crate) fn finish(self) {
        self.0[BUSY].store(0, Release);
    }

    /// Whether the owner may still read this lane of other ranks' windows.
    pub(crate) fn is_busy(self) -> bool {
        self.0[BUSY].load(Acquire) != 0
    }

    /// Says which core the owner runs on.
    pub(crate) fn set_core(self, core: u32) {
        if self.0[CORE].load(Relaxed) != u64::from(core) + 1 {
            self.0[CORE].store(u64::from(core) + 1, Relaxed);
        }
    }

    /// Whether the owner has published that part, or was last on another core than that one.
    pub(crate) fn can_do_without(self, core: u32, stamp: Stamp) -> bool {
        ![0, u64::from(core) + 1].contains(&self.0[CORE].load(Relaxed))
            || self.cell(stamp)[0].load(Relaxed) == stamp.0
    }

    /// Makes the lane fit for another group or epoch.
    pub(crate) fn clear(self) {
        for place in [BUSY, CELLS, CELLS + CELL] {
            self.0[place].store(0, Relaxed);
        }
        fence(Release);
    }

    /// Copies the owner's part into `row`, if it is there.
    #[inline(always)]
    pub(crate) fn read<'r>(self, stamp: Stamp, row: impl FnOnce() -> &'r mut [Word]) -> Part {
        let (head, rest) = self.cell(stamp).split_at(HEAD);
        let found = head[0].load(Acquire);
        if found != stamp.0 {
            let is_sound = found == 0 || (found ^ MARK) >> 48 == 0;
            return if is_sound { Part::Missing } else { Part::Nonsense };
        }
        let signature: [u64; SIGNATURE] = std::array::from_fn(|at| head[1 + at].load(Relaxed));
        for (word, place) in row().iter_mut().zip(rest) {
            *word = place.load(Relaxed).to_ne_bytes();
        }
        // The others may have given this rank up meanwhile, and cleared the lane to go on without it.
        fence(Acquire);
        match head[0].load(Relaxed) == stamp.0 {
            true => Part::Of(bytemuck::cast(signature)),
            false => Part::Missing,
        }
    }

    /// Asks the owner to wake the rank at that place of the meeting when it next publishes. Returns
    /// whether the part is still missing.
    pub(crate) fn ask_for_wake_up(self, place: usize, stamp: Stamp) -> bool {
        self.0[SLEEPERS].fetch_or(1 << place, Relaxed);
        fence(SeqCst);
        self.cell(stamp)[0].load(Relaxed) != stamp.0
    }

    #[inline]
    fn cell(self, stamp: Stamp) -> &'a [AtomicU64] {
        &self.0[CELLS + (stamp.0 % 2) as usize * CELL..][..CELL]
    }
}

#[cfg(not(all(test, loom)))]
mod sync {
    pub(super) use std::convert::identity as words;
    pub(super) use std::sync::atomic::{AtomicU64, fence};
}

#[cfg(all(test, loom))]
mod sync {
    pub(super) use loom::sync::atomic::{AtomicU64, fence};

    /// No transport has a window of loom's atomics.
    pub(super) fn words(_: &super::Window) -> &[AtomicU64] {
        &[]
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use bytemuck::Zeroable;

    use super::*;

    #[test]
    fn a_core_is_needed_only_by_an_owner_that_may_be_on_it_and_has_yet_to_publish() {
        let (words, stamp) = ([const { AtomicU64::new(0) }; LANE], Stamp::new(0, 1));
        let lane = Lane(&words);
        let spared = || [0, 1].map(|core| lane.can_do_without(core, stamp));
        assert_eq!(spared(), [false, false]);
        lane.set_core(0);
        assert_eq!(spared(), [false, true]);
        lane.publish(stamp, &Signature::zeroed(), &[]);
        assert_eq!(spared(), [true, true]);
    }
}

#[cfg(all(test, loom))]
mod model {
    use bytemuck::Zeroable;
    use loom::thread;

    use super::*;

    fn lane() -> Lane<'static> {
        Lane(Box::leak(Box::new(std::array::from_fn(|_| AtomicU64::new(0)))))
    }

    #[test]
    fn a_sleeper_sees_the_part_or_is_woken() {
        loom::model(|| {
            let (lane, stamp) = (lane(), Stamp::new(0, 1));
            let sleeper = thread::spawn(move || lane.ask_for_wake_up(3, stamp));
            lane.publish(stamp, &Signature::zeroed(), &[]);
            let woken = lane.take_sleepers();
            assert!(!sleeper.join().unwrap() || woken == 1 << 3);
        });
    }

    #[test]
    fn a_rank_that_was_given_up_never_takes_a_later_epochs_part() {
        loom::model(|| {
            let (lane, [old, new]) = (lane(), [0, 1].map(|epoch| Stamp::new(epoch, 1)));
            let reader = thread::spawn(move || {
                let mut row = [[0; 8]];
                assert!(!matches!(lane.read(old, || &mut row), Part::Of(_)) || row == [[1; 8]]);
            });
            lane.publish(old, &Signature::zeroed(), &[[1; 8]]);
            lane.clear();
            lane.publish(new, &Signature::zeroed(), &[[2; 8]]);
            reader.join().unwrap();
        });
    }
}
