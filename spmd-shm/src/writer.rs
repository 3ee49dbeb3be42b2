//! The writing end of a ring, which is in the writer's own segment.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::cell::{Control, HEADER_WORDS};
use crate::layout::{CELL_WORDS, CHUNK, Ring, WORD, piece_len};
use crate::pool::Pool;
use crate::segment::Segment;
use crate::space::Space;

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

/// A payload that is being written.
pub(crate) struct Payload<F> {
    len: usize,
    done: usize,
    /// Fills a buffer with the bytes from an offset on.
    source: F,
    /// Whether it is the one that the pool keeps.
    is_kept: bool,
}

impl<F: FnMut(usize, &mut [u8])> Payload<F> {
    #[inline]
    pub(crate) fn new(len: usize, source: F, is_kept: bool) -> Self {
        Self { len, done: 0, source, is_kept }
    }

    #[inline]
    fn rest(&self) -> usize {
        self.len - self.done
    }

    #[inline(always)]
    fn fill(&mut self, buffer: &mut [u8]) {
        (self.source)(self.done, buffer);
    }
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
        mut payload: Payload<impl FnMut(usize, &mut [u8])>,
        mut published: impl FnMut(),
    ) -> usize {
        // A header that has changed throughout takes two cells.
        if !self.has_cells(2, own, pool) {
            return 0;
        }
        let mut draft = Draft::default();
        self.draft_header(&mut draft, header, own);
        loop {
            payload.done += self.place(&mut draft, &mut payload, own, pool);
            if draft.control.len == 0 && draft.control.header_words == 0 {
                break;
            }
            draft.control.continued = payload.rest() > 0;
            self.publish(&draft, own);
            published();
            // The reader will spin on the next cell, but has no use yet for the one after it.
            own.prefetch(self.ring.cell(self.written + 1));
            if payload.rest() == 0 || !self.has_cells(1, own, pool) {
                break;
            }
            draft = Draft::default();
        }
        size_of_val(header) + payload.done
    }

    /// Whether a frame with a payload of `len` bytes would fit, as far as the writer knows.
    pub(crate) fn has_room(&self, len: usize, pool: &Pool) -> bool {
        let chunks = len.div_ceil(CHUNK) + 2;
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
        payload: &mut Payload<impl FnMut(usize, &mut [u8])>,
        own: &mut Segment,
        pool: &mut Pool,
    ) -> usize {
        let free = &mut draft.words[draft.used..CELL_WORDS - 1];
        let mut len = payload.rest();
        // The commonest length needs no call to copy.
        if len == WORD {
            payload.fill(bytemuck::bytes_of_mut(&mut free[0]));
        } else if let Some(inline) = bytemuck::cast_slice_mut(free).get_mut(..len) {
            payload.fill(inline);
        } else {
            let Some((offset, taken)) = self.fill_block(payload, own, pool) else { return 0 };
            (free[0], draft.control.elsewhere, len) = (offset as u64, true, taken);
        }
        draft.control.len = len as u32;
        len
    }

    /// The offset and length of a block that has the start of `payload`.
    fn fill_block(
        &mut self,
        payload: &mut Payload<impl FnMut(usize, &mut [u8])>,
        own: &mut Segment,
        pool: &mut Pool,
    ) -> Option<(usize, usize)> {
        let (cell, rest, is_kept) = (self.written, payload.rest(), payload.is_kept);
        let mut fill = |space: &mut Space, own: &mut Segment, pool: &mut Pool, in_chunk: bool| {
            let len = if in_chunk { piece_len(rest) } else { rest.min(space.medium()) };
            let mut write = |offset| own.write(offset, len, |block| payload.fill(block));
            if !in_chunk {
                return Some((space.take_from_buffer(cell, len).inspect(|&at| write(at))?, len));
            }
            let chunk = space.take_chunk(cell, || match is_kept {
                true => pool.take_kept(rest, write),
                false => pool.take().inspect(|&chunk| write(pool.offset(chunk))),
            })?;
            Some((pool.offset(chunk), len))
        };
        let in_chunk = is_kept || rest > self.space.medium();
        fill(&mut self.space, own, pool, in_chunk).or_else(|| {
            self.reclaim(own, pool);
            fill(&mut self.space, own, pool, in_chunk)
                .or_else(|| fill(&mut self.space, own, pool, !in_chunk))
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
