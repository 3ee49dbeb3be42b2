//! A barrier or an all-reduce of no great length, among ranks that take turns on a few cores.
//!
//! Their time goes on switching between ranks, and in recursive doubling each needs a turn at almost
//! every level. Here all send to rank 0, which combines by the reduction tree and answers. So a rank
//! needs one turn, and the messages are `2 × size` in place of `size × log2(size)`.

use std::iter;

use super::context::{Context, Scratch};
use super::direct::TABLE;
use super::shares::Shares;

/// Up to here, the turns that a hub saves were worth more than sharing the work, on every backend.
const LONGEST: usize = 64 << 10;

impl Context<'_> {
    /// Whether every rank's buffer of that length can go to one of them.
    #[inline]
    pub(super) fn fits_hub(&self, len: usize) -> bool {
        len <= LONGEST && len * self.size <= TABLE
    }

    /// With an empty buffer, this is a barrier.
    pub(super) async fn through_hub(&mut self, buffer: &mut [u8], scratch: &mut Scratch) {
        if self.rank != 0 {
            self.send(&[self.to(0, buffer).never_lent()]).await;
            return self.step(&[], &mut [self.copy_from(0, buffer)]).await;
        }
        let width = buffer.len();
        let table = scratch.bytes(width * self.size);
        self.collect_shares(Shares::blocks(width, self.size), table, buffer, |_| None).await;
        if width > 0 {
            self.fold_rows(self.size, table, |rank| Some(rank * width..(rank + 1) * width));
            spmd_kernels::copy(buffer, &table[..width]);
        }
        self.with_all(|_| Some(buffer), iter::empty(), |_, _, ()| None).await
    }
}
