//! The direct reduce-scatter, which is the long form of the reductions. A chunk of the buffer is
//! cut into one share for each rank, and rank `j` gets share `j` from everyone. It can then combine
//! them in any order that it likes, so it keeps the tree, which a ring cannot. A rank sends and
//! receives the chunk once.

use std::ops::Range;

use super::context::{Context, Scratch};
use super::shares::Shares;
use crate::proto::Side;
use crate::wire::{SEGMENT, WINDOW};

/// The longest buffer for which saving steps beats moving fewer bytes, among a few ranks.
pub(super) const SHORT: usize = 16 << 10;
/// Scratch memory for all ranks' copies of one share, until shares get too narrow.
pub(super) const TABLE: usize = 2 << 20;
const NARROWEST: usize = 4 << 10;

impl Context<'_> {
    /// Whether a reduction should take few steps. With many ranks, the direct form needs a longer
    /// buffer to be worth its message to every peer.
    #[inline]
    pub(super) fn is_short(&self, len: usize) -> bool {
        len <= (self.size << 10).clamp(SHORT, WINDOW as usize / 4)
    }

    /// The most bytes of one share that are reduced at a time.
    pub(super) fn share_width(&mut self) -> usize {
        (TABLE / self.size).clamp(NARROWEST, SEGMENT).next_multiple_of(self.op().unit())
    }

    /// Sends every rank its `share`, and returns all ranks' copies of this rank's, end to end.
    pub(super) async fn transpose<'a, 's>(
        &mut self,
        share: impl Fn(usize) -> &'a [u8],
        scratch: &'s mut Scratch,
    ) -> &'s mut [u8] {
        let own = share(self.rank);
        let table = scratch.bytes(own.len() * self.size);
        self.collect_shares(Shares::blocks(own.len(), self.size), table, own, |rank| {
            Some(share(rank))
        })
        .await;
        table
    }

    /// Sends every rank its `share`, and returns the reduction of this rank's.
    pub(super) async fn reduce_share<'a, 's>(
        &mut self,
        share: impl Fn(usize) -> &'a [u8],
        scratch: &'s mut Scratch,
    ) -> &'s [u8] {
        let table = self.transpose(share, scratch).await;
        let width = table.len() / self.size;
        self.fold_rows(self.size, table, |rank| Some(rank * width..(rank + 1) * width));
        &table[..width]
    }

    /// Combines the rows of a table into its first, by the reduction tree of that many `ranks`. `row`
    /// gives the place of the row whose subtree starts at a rank, if there is one.
    #[inline]
    pub(super) fn fold_rows(
        &mut self,
        ranks: usize,
        table: &mut [u8],
        row: impl Fn(usize) -> Option<Range<usize>>,
    ) {
        let mut half = 1;
        while half < ranks {
            let mut first = 0;
            while first + half < ranks {
                if let (Some(left), Some(right)) = (row(first), row(first + half)) {
                    let [left, right] = table.get_disjoint_mut([left, right]).expect("two rows");
                    self.op().combine(left, right, Side::Right);
                }
                first += 2 * half;
            }
            half *= 2;
        }
    }

    /// Fills `buffer` with `own` and the other ranks' shares, while it sends each its `reply`.
    pub(super) async fn collect_shares<'s>(
        &mut self,
        shares: Shares,
        buffer: &mut [u8],
        own: &[u8],
        reply: impl Fn(usize) -> Option<&'s [u8]>,
    ) {
        let (place, others) = shares.split(buffer, self.rank);
        spmd_kernels::copy(place, own);
        self.with_all(reply, others, |ranks, rank, place| Some(ranks.copy_from(rank, place))).await
    }
}
