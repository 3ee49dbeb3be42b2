//! Hands out the data of a process's own segment. What is in use is known only to that process.

use std::collections::VecDeque;

use crate::layout::{CHUNKS_PER_PEER, LINE};
use crate::pool::{Chunk, Pool};

/// The longest payload that a peer's own buffer is preferred for.
const MEDIUM: usize = 8 << 10;

/// The blocks that are on their way to one peer, from its own buffer and from the pool.
///
/// The buffer is enough to carry anything, a piece at a time. So peers that have stopped reading
/// can use up the pool, and still block nobody else.
pub(crate) struct Space {
    start: usize,
    capacity: usize,
    /// Where in the buffer the next block goes, and how many bytes before that are in use.
    head: usize,
    used: usize,
    chunks: usize,
    /// Oldest first, each with the number of the cell that points at it.
    blocks: VecDeque<(u64, Block)>,
}

enum Block {
    /// So many bytes of the buffer, with any that were skipped at its end.
    Buffer(usize),
    Chunk(Chunk),
}

impl Space {
    pub(crate) fn new(start: usize, capacity: usize) -> Self {
        Self { start, capacity, head: 0, used: 0, chunks: 0, blocks: VecDeque::new() }
    }

    /// The longest block that the buffer gives.
    #[inline]
    pub(crate) fn medium(&self) -> usize {
        MEDIUM.min(self.capacity / 2)
    }

    /// How many more chunks this peer can have now.
    pub(crate) fn chunks_available(&self, pool: &Pool) -> usize {
        pool.free_chunks().min(CHUNKS_PER_PEER - self.chunks)
    }

    /// The offset of a block of `len` bytes in the buffer, which is lent until `cell` is read.
    #[inline]
    pub(crate) fn take_from_buffer(&mut self, cell: u64, len: usize) -> Option<usize> {
        let len = len.next_multiple_of(LINE);
        let (at, skipped) = match self.capacity - self.head {
            rest if rest < len => (0, rest),
            _ => (self.head, 0),
        };
        if self.used + skipped + len > self.capacity {
            return None;
        }
        (self.head, self.used) = (at + len, self.used + skipped + len);
        self.blocks.push_back((cell, Block::Buffer(skipped + len)));
        Some(self.start + at)
    }

    /// The chunk that `take` gives, if this peer may have another. It is lent until `cell` is read.
    pub(crate) fn take_chunk(
        &mut self,
        cell: u64,
        take: impl FnOnce() -> Option<Chunk>,
    ) -> Option<Chunk> {
        let chunk = (self.chunks < CHUNKS_PER_PEER).then(take)??;
        self.chunks += 1;
        self.blocks.push_back((cell, Block::Chunk(chunk)));
        Some(chunk)
    }

    pub(crate) fn chunks(&self) -> usize {
        self.chunks
    }

    /// Frees the blocks of the cells before `cursor`.
    pub(crate) fn release(&mut self, cursor: u64, pool: &mut Pool) {
        while self.blocks.front().is_some_and(|&(cell, _)| cell < cursor) {
            match self.blocks.pop_front() {
                Some((_, Block::Buffer(len))) => self.used -= len,
                Some((_, Block::Chunk(chunk))) => {
                    self.chunks -= 1;
                    pool.give_back(chunk);
                }
                None => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_of_the_buffer_never_overlap_and_an_empty_buffer_always_gives_one() {
        let (mut random, mut space) = (fastrand::Rng::with_seed(1), Space::new(640, 2048));
        let mut lent = VecDeque::new();
        for cell in 0..10_000 {
            let len = random.usize(1..=space.medium());
            let Some(at) = space.take_from_buffer(cell, len) else {
                let (oldest, _, _) = lent.pop_front().expect("the buffer is empty");
                space.release(oldest + 1, &mut Pool::new(0, 0));
                continue;
            };
            assert!(at % LINE == 0 && 640 <= at && at + len <= 640 + 2048);
            assert!(lent.iter().all(|&(_, start, end)| end <= at || at + len <= start));
            lent.push_back((cell, at, at + len));
        }
    }

    #[test]
    fn one_peer_cannot_take_the_whole_pool() {
        let (mut pool, mut space) = (Pool::new(0, 100), Space::new(0, 64));
        let taken = (0..).map_while(|cell| space.take_chunk(cell, || pool.take())).count();
        assert_eq!((taken, space.chunks_available(&pool)), (CHUNKS_PER_PEER, 0));
        space.release(10, &mut pool);
        assert_eq!(
            (space.chunks_available(&pool), pool.free_chunks()),
            (10, 110 - CHUNKS_PER_PEER)
        );
    }
}
