//! The reading end of a ring, which is in the writer's segment. Nothing there is trusted: each
//! word is loaded once, and checked before it is used.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crate::cell::{Control, Corrupt, HEADER_WORDS};
use crate::layout::{CELL_WORDS, CHUNK, Ring, WORD};
use crate::segment::{Segment, fence};

pub(crate) struct Reader {
    ring: Ring,
    /// How many cells have been read.
    cursor: u64,
    /// The first word of the next cell, and the stamp that it has until it is written again.
    next: usize,
    old_lap: u16,
    /// The last header.
    header: [u64; HEADER_WORDS],
}

impl Reader {
    pub(crate) fn new(ring: Ring) -> Self {
        Self { ring, cursor: 0, next: ring.cell(0), old_lap: 0, header: [0; _] }
    }

    /// Whether [`read`](Self::read) has anything to deliver or to refuse.
    #[inline]
    pub(crate) fn has_input(&self, theirs: &Segment) -> bool {
        Control::decode(theirs.words()[self.next].load(Relaxed)).lap != self.old_lap
    }

    /// The payload of the next cell, once [`has_input`](Self::has_input) has seen one.
    #[inline]
    pub(crate) fn next_len(&self, theirs: &Segment) -> usize {
        Control::decode(theirs.words()[self.next].load(Relaxed)).len as usize
    }

    /// Delivers what has come of the next frame, but at most one lap of the ring.
    #[inline]
    pub(crate) fn read(
        &mut self,
        theirs: &Segment,
        mut deliver: impl FnMut([&[u8]; 2]),
    ) -> Result<(), Corrupt> {
        for _ in 0..self.ring.cells {
            let control = Control::decode(theirs.words()[self.next].load(Acquire));
            if control.lap == self.old_lap {
                break;
            }
            self.read_cell(control, theirs, &mut deliver).ok_or(Corrupt)?;
            self.cursor += 1;
            self.next = self.ring.cell(self.cursor);
            self.old_lap = self.ring.lap(self.cursor).wrapping_sub(1);
            theirs.words()[self.ring.cursor()].store(self.cursor, Release);
            if !control.continued {
                break;
            }
        }
        Ok(())
    }

    /// After a read, says whether the writer has asked to hear that there is room.
    #[inline]
    pub(crate) fn take_room_request(&self, theirs: &Segment) -> bool {
        // The writer stores its request, fences, and then loads the cursor.
        fence(SeqCst);
        let request = &theirs.words()[self.ring.room_request()];
        request.load(Relaxed) != 0 && request.swap(0, Relaxed) != 0
    }

    /// Returns `None` for nonsense.
    #[inline]
    fn read_cell(
        &mut self,
        control: Control,
        theirs: &Segment,
        deliver: &mut impl FnMut([&[u8]; 2]),
    ) -> Option<()> {
        let len = control.len as usize;
        if control.lap != self.old_lap.wrapping_add(1) || len > CHUNK {
            return None;
        }
        let start = HEADER_WORDS.checked_sub(control.header_words.into())?;
        let mut words = theirs.words()[self.next..][1..CELL_WORDS].iter();
        let mut changed = control.changed;
        while changed != 0 {
            self.header[changed.trailing_zeros() as usize] = words.next()?.load(Relaxed);
            changed &= changed - 1;
        }
        let header = bytemuck::cast_slice(&self.header[start..]);
        if control.elsewhere {
            let offset = usize::try_from(words.next()?.load(Relaxed)).ok()?;
            return theirs.read(offset, len, |payload| deliver([header, payload]));
        }
        let mut payload = [0; CELL_WORDS];
        for (place, word) in payload.iter_mut().zip(words.as_slice().get(..len.div_ceil(WORD))?) {
            *place = word.load(Relaxed);
        }
        deliver([header, &bytemuck::bytes_of(&payload)[..len]]);
        Some(())
    }
}
