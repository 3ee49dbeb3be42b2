//! Where things are in a segment, the shared memory that one process owns.
//!
//! ```text
//! words | doorbell | cursor, cells | cursor, cells | ... | window     one ring for each peer
//! data  | buffer | buffer | ... | chunk | chunk | ...        one buffer for each peer, and the pool
//! ```
//!
//! The layout follows from the number of processes alone, so no process reads it from another.

use std::ops::Range;

pub(crate) const WORD: usize = 8;
pub(crate) const LINE: usize = 64;
pub(crate) const CELL_WORDS: usize = LINE / WORD;
/// Processors fetch lines in pairs, so words that different processes write are this far apart.
pub(crate) const APART: usize = 2 * CELL_WORDS;
/// The longest piece of a payload. The reader works on one while the writer fills the next.
pub(crate) const CHUNK: usize = 32 << 10;
/// How many chunks may be on their way to one peer.
pub(crate) const CHUNKS_PER_PEER: usize = 32;

const WINDOW: usize = (16 << 10) / WORD;
const PAGE: usize = 4096;
/// The pool is large enough for this many peers to have their most.
const FULL_PEERS: usize = 3;
/// The memory that the rings and their buffers share, and the limits of each peer's part.
const PRIVATE: usize = 896 << 10;
const SHARE: Range<usize> = 12 << 10..144 << 10;

/// How much one chunk takes of a payload of which `rest` bytes are left. The last pieces are shorter,
/// because the reader can start on the very last only when the writer has finished.
#[inline]
pub(crate) fn piece_len(rest: usize) -> usize {
    rest.min(if rest > 2 * CHUNK { CHUNK } else { CHUNK / 2 })
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    pub(crate) slots: usize,
    /// The cells of one ring, a power of two.
    pub(crate) cells: usize,
    /// The bytes of one peer's buffer.
    pub(crate) buffer: usize,
    pub(crate) chunks: usize,
    /// The words of the window.
    pub(crate) window: usize,
}

/// Where one ring is in its writer's segment, counted in words.
#[derive(Clone, Copy)]
pub(crate) struct Ring {
    start: usize,
    pub(crate) cells: usize,
}

impl Layout {
    pub(crate) fn new(slots: usize) -> Self {
        let peers = slots.max(2) - 1;
        let share = (PRIVATE / peers).clamp(SHARE.start, SHARE.end);
        let cells = if share >= 48 << 10 { 256 } else { 64 };
        let buffer = (share / LINE - cells) * LINE;
        let chunks = peers.min(FULL_PEERS) * CHUNKS_PER_PEER;
        Self { slots, cells, buffer, chunks, window: WINDOW }
    }

    pub(crate) fn ring(&self, writer: usize, reader: usize) -> Ring {
        Ring { start: self.ring_start(index(writer, reader)), cells: self.cells }
    }

    /// The offset in the data of the buffer that goes with that ring.
    pub(crate) fn buffer_start(&self, writer: usize, reader: usize) -> usize {
        index(writer, reader) * self.buffer
    }

    pub(crate) fn window_start(&self) -> usize {
        self.ring_start(self.slots - 1)
    }

    pub(crate) fn word_count(&self) -> usize {
        self.window_start() + self.window
    }

    /// The offset of the data in the segment.
    pub(crate) fn data_start(&self) -> usize {
        (self.word_count() * WORD).next_multiple_of(PAGE)
    }

    pub(crate) fn data_len(&self) -> usize {
        self.pool_start() + self.chunks * CHUNK
    }

    /// The bytes of a whole segment.
    pub(crate) fn len(&self) -> usize {
        self.data_start() + self.data_len()
    }

    /// The offset of the first chunk in the data. Long buffers mostly start early in a page, and a
    /// copy is quickest if its two sides lie well apart within theirs.
    pub(crate) fn pool_start(&self) -> usize {
        ((self.slots - 1) * self.buffer).next_multiple_of(PAGE) + PAGE / 2
    }

    fn ring_start(&self, index: usize) -> usize {
        let doorbell = (1 + self.slots.div_ceil(64)).next_multiple_of(APART);
        doorbell + index * (APART + self.cells * CELL_WORDS)
    }
}

impl Ring {
    /// The word in which the reader counts the cells that it has finished with.
    pub(crate) fn cursor(self) -> usize {
        self.start
    }

    /// The word by which the writer asks to be woken when the cursor moves.
    pub(crate) fn room_request(self) -> usize {
        self.start + 1
    }

    /// The first word of the cell with that number.
    #[inline]
    pub(crate) fn cell(self, number: u64) -> usize {
        self.start + APART + (number as usize & (self.cells - 1)) * CELL_WORDS
    }

    /// The stamp of the cell with that number. New memory is zero, so the first lap is 1.
    #[inline]
    pub(crate) fn lap(self, number: u64) -> u16 {
        ((number >> self.cells.trailing_zeros()) as u16).wrapping_add(1)
    }
}

/// A segment has no ring for its owner.
fn index(writer: usize, reader: usize) -> usize {
    reader - usize::from(reader > writer)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_segment_has_at_most_4_mib_and_16_kib_for_each_peer() {
        for slots in (2..2000).chain([1 << 16]) {
            let len = Layout::new(slots).len();
            assert!(len <= (4 << 20) + (slots - 1) * (16 << 10), "{slots} slots take {len}");
        }
    }

    #[test]
    fn no_two_parts_overlap() {
        for slots in [2, 3, 20, 65, 1100] {
            let (layout, owner) = (Layout::new(slots), slots / 2);
            let (mut word, mut byte) = (1 + slots.div_ceil(64), 0);
            for peer in (0..slots).filter(|&peer| peer != owner) {
                let ring = layout.ring(owner, peer);
                assert!(word <= ring.cursor() && ring.room_request() < ring.cell(0));
                assert!(byte <= layout.buffer_start(owner, peer));
                word = ring.cell(ring.cells as u64 - 1) + CELL_WORDS;
                byte = layout.buffer_start(owner, peer) + layout.buffer;
            }
            assert!(word <= layout.window_start() && byte <= layout.pool_start());
            assert_eq!(layout.data_len() - layout.pool_start(), layout.chunks * CHUNK);
        }
    }
}
