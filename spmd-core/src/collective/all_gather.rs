//! All-gather, by Bruck's algorithm: a rank that has the parts of the next `d` ranks sends them `d`
//! ranks back, and gets as many from `d` ahead. After `⌈log2(size)⌉` steps it has them all, and has
//! received each once.
//!
//! That suits equal blocks of any length. But the owner of a part that is much longer than the rest
//! would send it in every step, so long parts of unequal length go round a ring, in pieces.

use bytemuck::{Pod, cast_slice};

use super::Round;
use super::bundle::{Bundle, SHORT_PART};
use crate::Result;
use crate::wire::WINDOW;

impl Round<'_, '_> {
    pub(crate) fn all_gather_blocks(&mut self, own: &[u8], output: &mut [u8]) -> Result<()> {
        let (rank, size, block) = (self.rank, self.size, own.len());
        output[rank * block..][..block].copy_from_slice(own);
        for distance in self.doublings() {
            let (dest, source) = (self.behind(distance), self.ahead(distance));
            // A run of blocks that passes the end of the buffer goes as two messages.
            let count = distance.min(size - distance);
            let runs = |first: usize| {
                let end = first + count;
                [first..end.min(size), 0..end.saturating_sub(size)]
            };
            for (ours, theirs) in runs(rank).into_iter().zip(runs(source)) {
                let bytes = [&ours, &theirs].map(|run| run.start * block..run.end * block);
                let [sent, received] =
                    output.get_disjoint_mut(bytes).expect("we lack their blocks");
                let send = (!ours.is_empty()).then(|| self.to(dest, sent));
                self.swap(send, (!theirs.is_empty()).then(|| self.copy_from(source, received)))?;
            }
        }
        Ok(())
    }

    pub(crate) fn all_gather<E: Pod>(&mut self, part: &[E]) -> Result<Vec<Vec<E>>> {
        let (own, size) = (self.rank, self.size);
        self.check_part(own, size_of_val(part) as u64)?;
        let mut bundle = Bundle::new(SHORT_PART);
        bundle.push(cast_slice(part));
        for distance in self.doublings() {
            let count = distance.min(size - distance);
            let send = self.to(self.behind(distance), bundle.entries(0..count));
            let theirs =
                self.swap_bundles::<E>(Some(send), self.ahead(distance), count, SHORT_PART)?;
            bundle.append(&theirs);
        }
        let part_of = |rank: usize| bundle.part((rank + size - own) % size);
        let mut parts =
            (0..size).map(|rank| self.unpack(rank, part_of(rank))).collect::<Result<Vec<_>>>()?;
        parts[own] = part.to_vec();
        self.ring(&mut parts, |rank| part_of(rank).long().unwrap_or(0))?;
        Ok(parts)
    }

    /// Each lap takes one more piece of every long part all the way round.
    fn ring<E: Pod>(&mut self, parts: &mut [Vec<E>], long: impl Fn(usize) -> u64) -> Result<()> {
        let piece = (WINDOW as usize / 2).next_multiple_of(size_of::<E>());
        let longest = (0..self.size).map(&long).max().unwrap_or(0);
        for start in (0..longest).step_by(piece) {
            let len = |rank: usize| {
                Some(long(rank).saturating_sub(start).min(piece as u64)).filter(|&len| len > 0)
            };
            for step in 1..self.size {
                let (passed, coming) = (self.behind(step - 1), self.behind(step));
                let [ours, theirs] =
                    parts.get_disjoint_mut([passed, coming]).expect("two different ranks");
                let ours: &[u8] = cast_slice(ours);
                let send = len(passed)
                    .map(|len| self.to(self.ahead(1), &ours[start as usize..][..len as usize]));
                self.swap(
                    send,
                    len(coming).map(|len| self.append_from(self.behind(1), theirs, len)),
                )?;
            }
        }
        Ok(())
    }
}
