//! Scans. The tree over a prefix is that of its binary blocks, combined from the right: for seven
//! ranks, `op(0..4, op(4..6, 6))`. So at each level of recursive doubling, a rank in the upper half
//! puts the total of the lower half on the left of what it has.
//!
//! That is how a short buffer goes. A long one is cut into shares: each rank works out all the
//! prefixes of one share, and sends them back.

use super::context::{Context, Scratch};
use super::shares::Shares;
use crate::proto::Side;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Prefix {
    Inclusive,
    /// Rank 0's buffer is left with any contents.
    Exclusive,
}

impl Context<'_> {
    pub(crate) async fn scan(&mut self, prefix: Prefix, buffer: &mut [u8], scratch: &mut Scratch) {
        if self.is_short(buffer.len()) {
            return self.scan_by_doubling(prefix, buffer, scratch).await;
        }
        // An exclusive scan is the inclusive one of the rank before.
        let shift = usize::from(prefix == Prefix::Exclusive);
        for chunk in buffer.chunks_mut(self.share_width() * self.size) {
            let shares = Shares::of(chunk.len(), self.op().unit(), self.size);
            let table = self.transpose(|rank| &chunk[shares.range(rank)], scratch).await;
            let width = table.len() / self.size;
            for half in self.doublings() {
                for rank in (0..self.size - shift).filter(|rank| rank & half != 0) {
                    let last_of_lower = (rank & !(half - 1)) - 1;
                    let (before, row) = table.split_at_mut(rank * width);
                    self.op().combine(
                        &mut row[..width],
                        &before[last_of_lower * width..][..width],
                        Side::Left,
                    );
                }
            }
            let row = |rank: usize| &table[rank.saturating_sub(shift) * width..][..width];
            self.collect_shares(shares, chunk, row(self.rank), |rank| Some(row(rank))).await;
        }
    }

    async fn scan_by_doubling(&mut self, prefix: Prefix, buffer: &mut [u8], scratch: &mut Scratch) {
        let (total, theirs) = scratch.bytes(2 * buffer.len()).split_at_mut(buffer.len());
        spmd_kernels::copy(total, buffer);
        let mut empty = prefix == Prefix::Exclusive;
        for half in self.doublings() {
            let partner = self.rank ^ half;
            if partner >= self.size {
                continue;
            }
            // A subtree's total is of use only to the ranks after it.
            let total_needed = (self.rank | (2 * half - 1)) + 1 < self.size;
            let (upper, side) = (partner < self.rank, self.side_of(partner));
            let send = (!upper || total_needed).then(|| self.to(partner, total));
            let mut recv = (upper || total_needed).then(|| self.copy_from(partner, theirs));
            self.step(send.as_slice(), recv.as_mut_slice()).await;
            if total_needed {
                self.op().combine(total, theirs, side);
            }
            if upper && std::mem::take(&mut empty) {
                spmd_kernels::copy(buffer, theirs);
            } else if upper {
                self.op().combine(buffer, theirs, Side::Left);
            }
        }
    }
}
