//! All-reduce, by algorithms that all follow the reduction tree.
//!
//! A short buffer goes by recursive doubling: at each level, the two halves of a subtree swap their
//! results, and every rank combines them. A long one goes by Rabenseifner's algorithm: it is halved
//! at each of those levels, so that each rank finishes one block, and the blocks are then gathered
//! back up. That needs a power of two of ranks; at other sizes a long buffer goes by the direct
//! reduce-scatter. Either way a rank sends less than twice the buffer.

use std::ops::Range;

use arrayvec::ArrayVec;

use super::context::{Context, READERS, Scratch};
use super::direct::SHORT;
use super::shares::Shares;
use crate::hosts::Hosts;

/// A long buffer is reduced this much at a time, so that a block is still in the cache when it is
/// gathered.
const CHUNK: usize = 1 << 20;
/// How many ranks one passes a result on to, where the halves of a subtree are unequal.
const FAN_OUT: usize = 4;

impl Context<'_> {
    #[inline]
    pub(crate) async fn all_reduce(&mut self, buffer: &mut [u8], scratch: &mut Scratch) {
        let is_even = self.size.is_power_of_two();
        if buffer.len() <= SHORT || !is_even && self.is_short(buffer.len()) {
            return self.all_reduce_short(buffer, scratch).await;
        }
        // Where each host is one of equal subtrees, halving folds within hosts first by itself.
        if let Some(hosts) =
            self.hosts().await.filter(|hosts| !(is_even && hosts.are_equal_subtrees()))
        {
            return self.all_reduce_by_host(hosts, buffer, scratch).await;
        }
        if self.is_crowded() && self.fits_hub(buffer.len()) {
            return self.through_hub(buffer, scratch).await;
        }
        let unit = self.op().unit();
        if is_even {
            for chunk in buffer.chunks_mut(CHUNK.next_multiple_of(unit)) {
                self.rabenseifner(chunk, unit).await;
            }
            return;
        }
        for chunk in buffer.chunks_mut(self.share_width() * self.size) {
            let shares = Shares::of(chunk.len(), unit, self.size);
            let result = self.reduce_share(|rank| &chunk[shares.range(rank)], scratch).await;
            self.collect_shares(shares, chunk, result, |_| Some(result)).await;
        }
    }

    /// `buffer` has the result of this rank's `subtree` of that many ranks, and `spare` is as long.
    #[inline]
    pub(super) async fn recursive_doubling(
        &mut self,
        subtree: usize,
        buffer: &mut [u8],
        spare: &mut [u8],
    ) {
        for half in self.doublings().filter(|&half| half >= subtree) {
            let (first, middle) = (self.rank & !(2 * half - 1), self.rank & !(2 * half - 1) | half);
            let upper = self.size.saturating_sub(middle).min(half);
            if upper == half {
                let partner = self.rank ^ half;
                spmd_kernels::copy(spare, buffer);
                let send = [self.to(partner, spare).never_lent()];
                self.step(&send, &mut [self.fold_from(partner, buffer)]).await;
            } else if upper > 0 {
                self.unequal_level(first..middle, upper, buffer, spare).await;
            }
        }
    }

    /// A level whose upper half has too few ranks to partner all of the lower. Think of the lower
    /// half as rows of `upper` ranks, under a row 0 that is the upper half. Rows 0 and 1 are
    /// partners, and the upper result spreads down each column through a tree of rows.
    async fn unequal_level(
        &mut self,
        lower: Range<usize>,
        upper: usize,
        buffer: &mut [u8],
        spare: &mut [u8],
    ) {
        let (row, column) = match self.rank.checked_sub(lower.end) {
            Some(column) => (0, column),
            None => ((self.rank - lower.start) / upper + 1, (self.rank - lower.start) % upper),
        };
        let rank_in = |row: usize| match row {
            0 => lower.end + column,
            _ => lower.start + (row - 1) * upper + column,
        };
        let below = || {
            (row * FAN_OUT + 1..=(row + 1) * FAN_OUT)
                .map(rank_in)
                .filter(|rank| lower.contains(rank))
        };
        if row == 0 {
            let sends: ArrayVec<_, FAN_OUT> =
                below().map(|rank| self.to(rank, buffer).never_lent()).collect();
            self.send(&sends).await;
            drop(sends);
            return self.step(&[], &mut [self.fold_from(rank_in(1), buffer)]).await;
        }
        let ours = (row == 1).then(|| self.to(rank_in(0), buffer).never_lent());
        self.step(ours.as_slice(), &mut [self.copy_from(rank_in((row - 1) / FAN_OUT), spare)])
            .await;
        let sends: ArrayVec<_, FAN_OUT> = below().map(|rank| self.to(rank, spare)).collect();
        self.send(&sends).await;
        let side = self.side_of(lower.end);
        self.op().combine(buffer, spare, side);
    }

    async fn rabenseifner(&mut self, chunk: &mut [u8], unit: usize) {
        for distance in self.doublings() {
            let (partner, (ours, theirs)) =
                (self.rank ^ distance, halves(chunk, unit, self.rank, distance));
            self.step(&[self.to(partner, theirs)], &mut [self.fold_from(partner, ours)]).await;
        }
        // In shared memory a block is copied in once for several ranks, so levels are taken together.
        let (most, mut span) = (if self.share_memory() { READERS } else { 2 }, self.size);
        while span > 1 {
            let ranks = most.min(span);
            span /= ranks;
            self.gather_blocks(chunk, unit, span, ranks).await;
        }
    }

    /// Undoes the halvings among that many `ranks`, whose numbers differ by multiples of `distance`.
    async fn gather_blocks(
        &mut self,
        chunk: &mut [u8],
        unit: usize,
        distance: usize,
        ranks: usize,
    ) {
        let whole =
            if distance > 1 { halves(chunk, unit, self.rank, distance / 2).0 } else { chunk };
        let mut blocks = ArrayVec::<_, READERS>::from_iter([whole]);
        while blocks.len() < ranks {
            for place in 0..blocks.len() {
                let (front, back) = halves(std::mem::take(&mut blocks[place]), unit, 0, 1);
                blocks[place] = front;
                blocks.push(back);
            }
        }
        let own = self.rank / distance % ranks;
        let ours = &*std::mem::take(&mut blocks[own]);
        let (mut sends, mut receives) =
            (ArrayVec::<_, READERS>::new(), ArrayVec::<_, READERS>::new());
        for flip in 1..ranks {
            let (partner, theirs) =
                (self.rank ^ (flip * distance), std::mem::take(&mut blocks[own ^ flip]));
            sends.push(self.to(partner, ours));
            receives.push(self.copy_from(partner, theirs));
        }
        self.step(&sends, &mut receives).await;
    }

    /// One rank of each host reduces a share, swaps it with the others, and tells its own host.
    async fn all_reduce_by_host(
        &mut self,
        hosts: &Hosts,
        buffer: &mut [u8],
        scratch: &mut Scratch,
    ) {
        let leaders = hosts.leaders(0);
        for chunk in buffer.chunks_mut(self.share_width() * leaders.len()) {
            let shares = Shares::of(chunk.len(), self.op().unit(), leaders.len());
            let result = self
                .reduce_by_host(hosts, &leaders, |index| &chunk[shares.range(index)], scratch)
                .await;
            if let Some(mut among) = self.among(&leaders) {
                among.collect_shares(shares, chunk, result, |_| Some(result)).await;
            }
            if let Some(mut among) = self.among(hosts.beside(self.rank)) {
                among.broadcast_flat(0, chunk).await;
            }
        }
    }
}

/// The half of a block that a rank keeps at the level whose partners are `distance` apart, and the
/// half that its partner keeps.
fn halves(
    mut block: &mut [u8],
    unit: usize,
    rank: usize,
    distance: usize,
) -> (&mut [u8], &mut [u8]) {
    let mut level = 1;
    loop {
        let (front, back) = block.split_at_mut(block.len() / unit / 2 * unit);
        let (ours, theirs) = if rank & level == 0 { (front, back) } else { (back, front) };
        if level == distance {
            return (ours, theirs);
        }
        (block, level) = (ours, 2 * level);
    }
}
