//! Queues of bytes that hold no memory while they are empty.

use std::collections::VecDeque;

const CHUNK: usize = 64 << 10;
/// Twice what the engine lets a collective run ahead of its receiver.
const SPARE_CHUNKS: usize = 64;

#[derive(Default)]
pub(super) struct Queue {
    chunks: VecDeque<Vec<u8>>,
    /// How much of the first chunk has gone.
    start: usize,
    len: usize,
}

/// Emptied chunks, which the queues of one kind of link share.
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
                    spmd_kernels::append(chunk, piece);
                    bytes = rest;
                }
                _ => self
                    .chunks
                    .push_back(spares.0.pop().unwrap_or_else(|| Vec::with_capacity(CHUNK))),
            }
        }
    }

    /// Appends all but the first `skip` bytes of the parts.
    #[inline(never)]
    pub(super) fn push_after(&mut self, mut skip: usize, parts: &[&[u8]], spares: &mut Spares) {
        for part in parts {
            self.push(part.get(skip..).unwrap_or_default(), spares);
            skip = skip.saturating_sub(part.len());
        }
    }

    /// Offers the contents to `take` piece by piece, until it takes less than it was offered.
    pub(super) fn drain_with(&mut self, spares: &mut Spares, mut take: impl FnMut(&[u8]) -> usize) {
        while let Some(piece) = self.chunks.front().map(|chunk| &chunk[self.start..]) {
            let (offered, taken) = (piece.len(), take(piece));
            self.consume(taken, spares);
            if taken < offered {
                return;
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_come_out_as_they_went_in_and_an_empty_queue_holds_no_memory() {
        let (mut queue, spares) = (Queue::default(), &mut Spares::default());
        let (bytes, mut out) = (Vec::from_iter((0..5 * CHUNK).map(|i| (i % 251) as u8)), vec![]);
        queue.push_after(70, &[&bytes[..64], &bytes[64..]], spares);
        while !queue.is_empty() {
            queue.drain_with(spares, |piece| {
                out.extend_from_slice(&piece[..piece.len().min(50_000)]);
                piece.len().min(50_000)
            });
        }
        assert!(out == bytes[70..] && queue.chunks.is_empty());
    }
}
