//! The writing end of a ring, which is in the writer's own segment.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::cell::{Control, HEADER_WORDS};
use crate::layout::{CELL_WORDS, CHUNK, Ring, WORD};
use crate::segment::Segment;
use crate::space::{Pool, Space};

pub(crate) struct Writer {
    ring: Ring,
    /// How many cells have been published, and how many the reader is known to have finished with.
    written: u64,
    released: u64,
    /// The reader's copy of the header, once it has read every published cell.
    header: [u64; HEADER_WORDS],
    space: Space,
    /// The reader's cursor has had an impossible value.
    corrupt: bool,
}

/// A cell that is being put together. The reader spins on the real one, and would take the line
/// away between any two stores that were not made back to back.
#[derive(Default)]
struct Draft {
    control: Control,
    /// The words after the control, with room for a whole header.
    words: [u64; HEADER_WORDS],
    used: usize,
}

impl Writer {
    pub(crate) fn new(ring: Ring, space: Space) -> Self {
        Self { ring, written: 0, released: 0, header: [0; HEADER_WORDS], space, corrupt: false }
    }

    /// Writes the header whole or not at all, then as much of the payload as there is room for.
    /// Returns how many bytes that was. `published` runs after each cell that the reader can use.
    #[inline]
    pub(crate) fn write(
        &mut self,
        (own, pool): (&mut Segment, &mut Pool),
        header: &[[u8; WORD]],
        payload: &[u8],
        mut published: impl FnMut(),
    ) -> usize {
        // A header that has changed throughout takes two cells.
        if !self.has_cells(2, own, pool) {
            return 0;
        }
        let mut draft = Draft::default();
        self.draft_header(&mut draft, header, own);
        let mut rest = payload;
        loop {
            rest = &rest[self.place(&mut draft, rest, own, pool)..];
            if draft.control.len == 0 && draft.control.header_words == 0 {
                break;
            }
            draft.control.continued = !rest.is_empty();
            self.publish(&draft, own);
            published();
            // The reader will spin on the next cell, but has no use yet for the one after it.
            own.prefetch(self.ring.cell(self.written + 1));
            if rest.is_empty() || !self.has_cells(1, own, pool) {
                break;
            }
            draft = Draft::default();
        }
        size_of_val(header) + payload.len() - rest.len()
    }

    /// Whether a frame with a payload of `len` bytes would fit, as far as the writer knows.
    pub(crate) fn has_room(&self, len: usize, pool: &Pool) -> bool {
        let chunks = len.div_ceil(CHUNK);
        self.free_cells() >= chunks + 2 && self.space.chunks_available(pool) >= chunks
    }

    /// Reads the cursor, which takes its line from the reader, and frees what has been read.
    #[inline(never)]
    pub(crate) fn reclaim(&mut self, own: &Segment, pool: &mut Pool) {
        let cursor = own.words()[self.ring.cursor()].load(Acquire);
        if (self.released..=self.written).contains(&cursor) {
            self.released = cursor;
            self.space.release(cursor, pool);
        } else {
            self.corrupt = true;
        }
    }

    /// Frees everything, for a reader that is known never to read again.
    pub(crate) fn abandon(mut self, pool: &mut Pool) {
        self.space.release(self.written, pool);
    }

    /// Asks the reader for a wake-up when it next moves the cursor.
    pub(crate) fn request_room(&self, own: &Segment) {
        own.words()[self.ring.room_request()].swap(1, Relaxed);
    }

    pub(crate) fn released(&self) -> u64 {
        self.released
    }

    pub(crate) fn is_drained(&self) -> bool {
        self.released == self.written
    }

    pub(crate) fn chunks(&self) -> usize {
        self.space.chunks()
    }

    #[inline]
    pub(crate) fn is_corrupt(&self) -> bool {
        self.corrupt
    }

    #[inline]
    fn free_cells(&self) -> usize {
        self.ring.cells - (self.written - self.released) as usize
    }

    #[inline]
    fn has_cells(&mut self, cells: usize, own: &Segment, pool: &mut Pool) -> bool {
        if self.free_cells() < cells {
            self.reclaim(own, pool);
        }
        self.free_cells() >= cells
    }

    /// Leaves at least one word of the draft free, for the payload or its offset.
    #[inline]
    fn draft_header(&mut self, draft: &mut Draft, header: &[[u8; WORD]], own: &Segment) {
        let first = HEADER_WORDS - header.len();
        for (place, bytes) in (first..HEADER_WORDS).zip(header) {
            let word = u64::from_ne_bytes(*bytes);
            if word != self.header[place] {
                self.header[place] = word;
                draft.control.changed |= 1 << place;
                draft.words[draft.used % HEADER_WORDS] = word;
                draft.used += 1;
            }
        }
        if draft.used >= CELL_WORDS - 1 {
            self.send_half_ahead(draft, own);
        }
        draft.control.header_words = header.len() as u8;
    }

    /// Moves the changes to the first half of the header into a cell of their own.
    #[cold]
    fn send_half_ahead(&mut self, draft: &mut Draft, own: &Segment) {
        let changed = draft.control.changed & 0x0f;
        let used = changed.count_ones() as usize;
        let control = Control { changed, continued: true, ..Control::default() };
        self.publish(&Draft { control, words: draft.words, used }, own);
        draft.control.changed ^= changed;
        draft.words.copy_within(used.., 0);
        draft.used -= used;
    }

    /// Puts the start of `payload` into the draft or into a block. Returns how many bytes.
    #[inline]
    fn place(
        &mut self,
        draft: &mut Draft,
        payload: &[u8],
        own: &mut Segment,
        pool: &mut Pool,
    ) -> usize {
        let free = &mut draft.words[draft.used..CELL_WORDS - 1];
        let mut len = payload.len();
        if let Ok(word) = payload.try_into() {
            free[0] = u64::from_ne_bytes(word);
        } else if let Some(inline) = bytemuck::cast_slice_mut(free).get_mut(..len) {
            inline.copy_from_slice(payload);
        } else {
            let Some((offset, taken)) = self.take_block(len, own, pool) else { return 0 };
            own.write(offset, &payload[..taken]);
            (free[0], draft.control.elsewhere, len) = (offset as u64, true, taken);
        }
        draft.control.len = len as u32;
        len
    }

    /// The offset and length of a block for the start of a payload of `len` bytes.
    fn take_block(&mut self, len: usize, own: &Segment, pool: &mut Pool) -> Option<(usize, usize)> {
        let (cell, medium) = (self.written, self.space.medium());
        let preferred = |space: &mut Space, pool: &mut Pool| match len <= medium {
            true => Some((space.take_from_buffer(cell, len)?, len)),
            false => Some((space.take_chunk(cell, pool)?, len.min(CHUNK))),
        };
        preferred(&mut self.space, pool).or_else(|| {
            self.reclaim(own, pool);
            preferred(&mut self.space, pool).or_else(|| match len <= medium {
                true => Some((self.space.take_chunk(cell, pool)?, len)),
                false => Some((self.space.take_from_buffer(cell, medium)?, medium)),
            })
        })
    }

    #[inline]
    fn publish(&mut self, draft: &Draft, own: &Segment) {
        let cell = &own.words()[self.ring.cell(self.written)..][..CELL_WORDS];
        let control = Control { lap: self.ring.lap(self.written), ..draft.control }.encode();
        for (place, &word) in cell[1..].iter().zip(&draft.words) {
            place.store(word, Relaxed);
        }
        cell[0].store(control, Release);
        self.written += 1;
    }
}
