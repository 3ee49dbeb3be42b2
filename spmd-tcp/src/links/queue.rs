//! Queues of bytes that hold no memory while they are empty.

use std::collections::VecDeque;

const CHUNK: usize = 64 << 10;
/// Two windows' worth.
const SPARE_CHUNKS: usize = 64;

#[derive(Default)]
pub(super) struct Queue {
    chunks: VecDeque<Vec<u8>>,
    /// How much of the first chunk has gone.
    start: usize,
    len: usize,
}

/// Emptied chunks, which all of a rank's queues share.
#[derive(Default)]
pub(super) struct Spares(Vec<Vec<u8>>);

impl Queue {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub(super) fn push(&mut self, mut bytes: &[u8], spares: &mut Spares) {
        self.len += bytes.len();
        while !bytes.is_empty() {
            match self.chunks.back_mut() {
                Some(chunk) if chunk.len() < CHUNK => {
                    let (piece, rest) = bytes.split_at(bytes.len().min(CHUNK - chunk.len()));
                    chunk.extend_from_slice(piece);
                    bytes = rest;
                }
                _ => self
                    .chunks
                    .push_back(spares.0.pop().unwrap_or_else(|| Vec::with_capacity(CHUNK))),
            }
        }
    }

    /// The contents, oldest first.
    pub(super) fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        let mut start = self.start;
        self.chunks.iter().map(move |chunk| &chunk[std::mem::take(&mut start)..])
    }

    pub(super) fn consume(&mut self, len: usize, spares: &mut Spares) {
        self.len -= len;
        self.start += len;
        while self.chunks.front().is_some_and(|chunk| chunk.len() <= self.start) {
            let mut chunk = self.chunks.pop_front().unwrap_or_default();
            self.start -= chunk.len();
            if spares.0.len() < SPARE_CHUNKS {
                chunk.clear();
                spares.0.push(chunk);
            }
        }
    }
}
