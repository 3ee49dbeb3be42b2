//! The reading end of a ring, which is in the writer's segment. Nothing there is trusted: each
//! word is loaded once, and checked before it is used.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crate::cell::{Control, Corrupt, HEADER_WORDS};
use crate::layout::{CELL_WORDS, CHUNK, Ring, WORD};
use crate::segment::{Segment, fence};

/// Up to this length, a payload is copied behind its header, so that the frame is delivered whole.
const JOIN_UP_TO: usize = 512;
const HEADER: usize = HEADER_WORDS * WORD;

pub(crate) struct Reader {
    ring: Ring,
    /// How many cells have been read.
    cursor: u64,
    /// The first word of the next cell, and the stamp that it has until it is written again.
    next: usize,
    old_lap: u16,
    /// The last header, and room for a short payload behind it.
    frame: [u64; HEADER_WORDS + JOIN_UP_TO / WORD],
}

impl Reader {
    pub(crate) fn new(ring: Ring) -> Self {
        Self { ring, cursor: 0, next: ring.cell(0), old_lap: 0, frame: [0; _] }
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
        mut deliver: impl FnMut(&[u8]),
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
        deliver: &mut impl FnMut(&[u8]),
    ) -> Option<()> {
        let len = control.len as usize;
        if control.lap != self.old_lap.wrapping_add(1) || len > CHUNK {
            return None;
        }
        let start = HEADER_WORDS.checked_sub(control.header_words.into())? * WORD;
        let mut words = theirs.words()[self.next..][1..CELL_WORDS].iter();
        let mut changed = control.changed;
        while changed != 0 {
            self.frame[changed.trailing_zeros() as usize] = words.next()?.load(Relaxed);
            changed &= changed - 1;
        }
        if !control.elsewhere {
            let payload = words.as_slice().get(..len.div_ceil(WORD))?;
            for (place, word) in self.frame[HEADER_WORDS..].iter_mut().zip(payload) {
                *place = word.load(Relaxed);
            }
        }
        let frame: &mut [u8] = bytemuck::cast_slice_mut(&mut self.frame);
        if control.elsewhere {
            let offset = usize::try_from(words.next()?.load(Relaxed)).ok()?;
            if len > JOIN_UP_TO {
                return theirs.read(offset, len, |payload| {
                    if start < HEADER {
                        deliver(&frame[start..HEADER]);
                    }
                    deliver(payload);
                });
            }
            theirs.read(offset, len, |payload| frame[HEADER..][..len].copy_from_slice(payload))?;
        }
        deliver(&frame[start..HEADER + len]);
        Some(())
    }
}
