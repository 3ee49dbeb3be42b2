//! All-reduce, by three algorithms that all follow the reduction tree.
//!
//! A short buffer goes round a hypercube: at each level, the two halves of a subtree swap their
//! results, and every rank combines them. A long one is halved at each of those levels instead, so
//! that each rank finishes one block, and the blocks are then gathered back up. That needs a power
//! of two of ranks; at other sizes a long buffer goes by `columns`. Either way a rank sends less
//! than twice the buffer.

use std::ops::Range;

use arrayvec::ArrayVec;

use super::columns::Columns;
use super::{Round, Scratch};
use crate::Result;
use crate::engine::{Combine, Outgoing};
use crate::wire::WINDOW;

/// The longest buffer for which saving steps beats moving fewer bytes.
const SHORT: usize = 16 << 10;
/// A long buffer is reduced this much at a time, so that a block is still in the cache when it is
/// gathered.
const CHUNK: usize = 1 << 20;
/// How many ranks one passes a result on to, where the halves of a subtree are unequal.
const FAN_OUT: usize = 4;

impl Round<'_, '_> {
    pub(crate) fn all_reduce(
        &mut self,
        buffer: &mut [u8],
        op: &mut dyn Combine,
        scratch: &mut Scratch,
    ) -> Result<()> {
        if self.size.is_power_of_two() && buffer.len() > SHORT {
            let chunk = CHUNK.next_multiple_of(op.unit());
            return buffer.chunks_mut(chunk).try_for_each(|chunk| self.halve(1, chunk, op));
        }
        if self.is_short(buffer.len()) {
            let spare = if self.size.is_power_of_two() { 0 } else { buffer.len() };
            return self.hypercube(buffer, op, scratch.bytes(spare));
        }
        for chunk in buffer.chunks_mut(self.chunk_for_columns(op.unit())) {
            let columns = Columns::of(chunk.len(), op.unit(), self.size);
            let result = self.reduce_column(|rank| &chunk[columns.range(rank)], op, scratch)?;
            self.collect_columns(&columns, chunk, result, |_| Some(result))?;
        }
        Ok(())
    }

    /// Whether a reduction should take few steps. With many ranks, `columns` needs a longer buffer
    /// to be worth its message to every peer.
    pub(super) fn is_short(&self, len: usize) -> bool {
        len <= (self.size << 10).clamp(SHORT, WINDOW as usize / 4)
    }

    /// Both partners send before they receive. That cannot block, because a short buffer fits in
    /// the window. `spare` is as long as `buffer`, unless the size is a power of two.
    pub(super) fn hypercube(
        &mut self,
        buffer: &mut [u8],
        op: &mut dyn Combine,
        spare: &mut [u8],
    ) -> Result<()> {
        for half in self.doublings() {
            let (first, middle) = (self.rank & !(2 * half - 1), self.rank & !(2 * half - 1) | half);
            let upper = self.size.saturating_sub(middle).min(half);
            if upper == half {
                let partner = self.rank ^ half;
                self.send(self.to(partner, buffer).never_lent())?;
                self.recv(self.fold_from(partner, buffer, op))?;
            } else if upper > 0 {
                self.unequal_level(first..middle, upper, buffer, op, spare)?;
            }
        }
        Ok(())
    }

    /// A level whose upper half has too few ranks to partner all of the lower. Think of the lower
    /// half as rows of `upper` ranks, under a row 0 that is the upper half. Rows 0 and 1 are
    /// partners, and the upper result spreads down each column through a tree of rows.
    fn unequal_level(
        &mut self,
        lower: Range<usize>,
        upper: usize,
        buffer: &mut [u8],
        op: &mut dyn Combine,
        spare: &mut [u8],
    ) -> Result<()> {
        let (row, column) = match self.rank.checked_sub(lower.end) {
            Some(column) => (0, column),
            None => ((self.rank - lower.start) / upper + 1, (self.rank - lower.start) % upper),
        };
        let rank_in = |row: usize| match row {
            0 => lower.end + column,
            _ => lower.start + (row - 1) * upper + column,
        };
        let below = (row * FAN_OUT + 1..=(row + 1) * FAN_OUT)
            .map(rank_in)
            .filter(|rank| lower.contains(rank));
        if row == 0 {
            let mut sends: ArrayVec<Outgoing<'_>, FAN_OUT> =
                below.map(|rank| self.to(rank, buffer).never_lent()).collect();
            self.call.exchange(&mut sends, &mut [])?;
            drop(sends);
            return self.recv(self.fold_from(rank_in(1), buffer, op));
        }
        let ours = (row == 1).then(|| self.to(rank_in(0), buffer).never_lent());
        self.swap(ours, Some(self.copy_from(rank_in((row - 1) / FAN_OUT), spare)))?;
        let mut sends: ArrayVec<_, FAN_OUT> = below.map(|rank| self.to(rank, spare)).collect();
        self.call.exchange(&mut sends, &mut [])?;
        op.combine(buffer, spare, self.side_of(lower.end));
        Ok(())
    }

    /// Reduces `block` from the level whose partners are `distance` apart upwards.
    fn halve(&mut self, distance: usize, block: &mut [u8], op: &mut dyn Combine) -> Result<()> {
        if distance == self.size {
            return Ok(());
        }
        let partner = self.rank ^ distance;
        let (front, back) = block.split_at_mut(block.len() / op.unit() / 2 * op.unit());
        let (ours, theirs) = if self.rank < partner { (front, back) } else { (back, front) };
        self.swap(Some(self.to(partner, theirs)), Some(self.fold_from(partner, ours, op)))?;
        self.halve(2 * distance, ours, op)?;
        self.swap(Some(self.to(partner, ours)), Some(self.copy_from(partner, theirs)))
    }
}
