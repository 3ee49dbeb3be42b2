//! The chunks of a process's own segment, which serve all its peers.
//!
//! A payload that goes to several peers is copied in once, and all read the same chunks. So a chunk
//! counts its holders: the cells that point at it, and the pool itself while it keeps that payload.

use std::num::NonZeroU64;

use crate::layout::CHUNK;

pub(crate) struct Pool {
    /// The offset of the first chunk.
    start: usize,
    /// The one freed last is used first.
    free: Vec<Chunk>,
    holders: Vec<u32>,
    /// The last payload that had an id, and its chunks, each with the bytes that are left from it on.
    kept_id: Option<NonZeroU64>,
    kept: Vec<(usize, Chunk)>,
}

#[derive(Clone, Copy)]
pub(crate) struct Chunk(usize);

impl Pool {
    pub(crate) fn new(start: usize, chunks: usize) -> Self {
        let (free, holders) = ((0..chunks).map(Chunk).collect(), vec![0; chunks]);
        Self { start, free, holders, kept_id: None, kept: Vec::new() }
    }

    pub(crate) fn free_chunks(&self) -> usize {
        self.free.len()
    }

    /// The bytes of the chunks that peers may have yet to read.
    pub(crate) fn lent_bytes(&self) -> usize {
        let only_kept = self.kept.iter().filter(|(_, chunk)| self.holders[chunk.0] == 1).count();
        (self.holders.len() - self.free.len() - only_kept) * CHUNK
    }

    #[inline]
    pub(crate) fn offset(&self, chunk: Chunk) -> usize {
        self.start + chunk.0 * CHUNK
    }

    pub(crate) fn take(&mut self) -> Option<Chunk> {
        self.free.pop().inspect(|chunk| self.holders[chunk.0] = 1)
    }

    pub(crate) fn give_back(&mut self, chunk: Chunk) {
        self.holders[chunk.0] -= 1;
        if self.holders[chunk.0] == 0 {
            self.free.push(chunk);
        }
    }

    /// Keeps the payload with that id from now on. Says whether it was kept already.
    pub(crate) fn turn_to(&mut self, id: NonZeroU64) -> bool {
        let is_kept = self.kept_id.replace(id) == Some(id);
        while !is_kept && let Some((_, chunk)) = self.kept.pop() {
            self.give_back(chunk);
        }
        is_kept
    }

    /// A chunk with the piece of the kept payload from which `rest` bytes are left. If there is none
    /// yet, `fill` gets the offset of a new one.
    pub(crate) fn take_kept(&mut self, rest: usize, fill: impl FnOnce(usize)) -> Option<Chunk> {
        let chunk = match self.kept.iter().find(|piece| piece.0 == rest) {
            Some(&(_, chunk)) => chunk,
            None => self.take().inspect(|&chunk| {
                fill(self.offset(chunk));
                self.kept.push((rest, chunk));
            })?,
        };
        self.holders[chunk.0] += 1;
        Some(chunk)
    }
}
