//! Scans. The tree over a prefix is that of its binary blocks, combined from the right: for seven
//! ranks, `op(0..4, op(4..6, 6))`. So at each level of a hypercube, a rank in the upper half puts
//! the total of the lower half on the left of what it has.
//!
//! A short buffer goes round that hypercube. A long one goes by `columns`: each rank works out all
//! the prefixes of one column, and sends them back.

use super::columns::Columns;
use super::{Round, Scratch};
use crate::Result;
use crate::engine::{Combine, Side};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Prefix {
    Inclusive,
    /// Rank 0's buffer is left with any contents.
    Exclusive,
}

impl Round<'_, '_> {
    pub(crate) fn scan(
        &mut self,
        prefix: Prefix,
        buffer: &mut [u8],
        op: &mut dyn Combine,
        scratch: &mut Scratch,
    ) -> Result<()> {
        if self.is_short(buffer.len()) {
            return self.scan_hypercube(prefix, buffer, op, scratch);
        }
        // An exclusive scan is the inclusive one of the rank before.
        let shift = usize::from(prefix == Prefix::Exclusive);
        for chunk in buffer.chunks_mut(self.chunk_for_columns(op.unit())) {
            let columns = Columns::of(chunk.len(), op.unit(), self.size);
            let table = self.transpose(|rank| &chunk[columns.range(rank)], scratch)?;
            let width = table.len() / self.size;
            for half in self.doublings() {
                for rank in (0..self.size - shift).filter(|rank| rank & half != 0) {
                    let last_of_lower = (rank & !(half - 1)) - 1;
                    let (before, row) = table.split_at_mut(rank * width);
                    op.combine(
                        &mut row[..width],
                        &before[last_of_lower * width..][..width],
                        Side::Left,
                    );
                }
            }
            let row = |rank: usize| &table[rank.saturating_sub(shift) * width..][..width];
            self.collect_columns(&columns, chunk, row(self.rank), |rank| Some(row(rank)))?;
        }
        Ok(())
    }

    fn scan_hypercube(
        &mut self,
        prefix: Prefix,
        buffer: &mut [u8],
        op: &mut dyn Combine,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let (total, theirs) = scratch.bytes(2 * buffer.len()).split_at_mut(buffer.len());
        total.copy_from_slice(buffer);
        let mut empty = prefix == Prefix::Exclusive;
        for half in self.doublings() {
            let partner = self.rank ^ half;
            if partner >= self.size {
                continue;
            }
            // A subtree's total is of use only to the ranks after it.
            let total_needed = (self.rank | (2 * half - 1)) + 1 < self.size;
            let upper = partner < self.rank;
            let send = (!upper || total_needed).then(|| self.to(partner, total));
            let recv = (upper || total_needed).then(|| self.copy_from(partner, theirs));
            self.swap(send, recv)?;
            if total_needed {
                op.combine(total, theirs, self.side_of(partner));
            }
            if upper && std::mem::take(&mut empty) {
                buffer.copy_from_slice(theirs);
            } else if upper {
                op.combine(buffer, theirs, Side::Left);
            }
        }
        Ok(())
    }
}
