//! The long form of the reductions: a chunk of the buffer is cut into one column per rank, and rank
//! `j` gets column `j` from everyone. It can then combine them in any order that it likes, so it
//! keeps the tree, which a ring cannot. A rank sends and receives the chunk once.

use std::ops::Range;

use super::{Round, Scratch};
use crate::Result;
use crate::engine::{Combine, Side};
use crate::wire::SEGMENT;

/// Scratch memory for all ranks' copies of one column, until columns get too narrow.
const TABLE: usize = 2 << 20;
const NARROWEST: usize = 4 << 10;

/// Whole elements, divided as evenly as they can be.
pub(super) struct Columns {
    unit: usize,
    narrow: usize,
    /// How many columns have one element more.
    wide: usize,
    size: usize,
}

impl Columns {
    pub(super) fn of(len: usize, unit: usize, size: usize) -> Self {
        Self { unit, narrow: len / unit / size, wide: len / unit % size, size }
    }

    pub(super) fn range(&self, rank: usize) -> Range<usize> {
        let start = |rank: usize| (rank * self.narrow + rank.min(self.wide)) * self.unit;
        start(rank)..start(rank + 1)
    }

    /// The columns of `chunk` below that of `rank` and those above it, and its own.
    pub(super) fn split<'a>(
        &self,
        chunk: &'a mut [u8],
        rank: usize,
    ) -> ((impl Iterator<Item = &'a mut [u8]>, impl Iterator<Item = &'a mut [u8]>), &'a mut [u8])
    {
        let own = self.range(rank);
        let (below, rest) = chunk.split_at_mut(own.start);
        let (own, above) = rest.split_at_mut(own.len());
        ((self.cut(below, 0..rank), self.cut(above, rank + 1..self.size)), own)
    }

    fn cut<'a>(
        &self,
        mut rest: &'a mut [u8],
        ranks: Range<usize>,
    ) -> impl Iterator<Item = &'a mut [u8]> {
        ranks.filter_map(move |rank| rest.split_off_mut(..self.range(rank).len()))
    }
}

impl Round<'_, '_> {
    /// The width of a full column, in bytes.
    pub(super) fn column_width(&self, unit: usize) -> usize {
        (TABLE / self.size).clamp(NARROWEST, SEGMENT).next_multiple_of(unit)
    }

    pub(super) fn chunk_for_columns(&self, unit: usize) -> usize {
        self.column_width(unit) * self.size
    }

    /// Sends every rank its `column`, and returns all ranks' copies of this rank's, end to end.
    pub(super) fn transpose<'a, 's>(
        &mut self,
        column: impl Fn(usize) -> &'a [u8],
        scratch: &'s mut Scratch,
    ) -> Result<&'s mut [u8]> {
        let own = column(self.rank);
        let table = scratch.bytes(own.len() * self.size);
        let rows = Columns::of(table.len(), 1, self.size);
        let (others, own_row) = rows.split(table, self.rank);
        own_row.copy_from_slice(own);
        self.with_all(
            |rank| Some(column(rank)),
            others,
            |round, rank, row| Some(round.copy_from(rank, row)),
        )?;
        Ok(table)
    }

    /// Sends every rank its `column`, and returns the reduction of this rank's.
    pub(super) fn reduce_column<'a, 's>(
        &mut self,
        column: impl Fn(usize) -> &'a [u8],
        op: &mut dyn Combine,
        scratch: &'s mut Scratch,
    ) -> Result<&'s [u8]> {
        let table = self.transpose(column, scratch)?;
        let width = table.len() / self.size;
        for half in self.doublings() {
            for first in (0..self.size - half).step_by(2 * half) {
                let (left, right) = table[first * width..].split_at_mut(half * width);
                op.combine(&mut left[..width], &right[..width], Side::Right);
            }
        }
        Ok(&table[..width])
    }

    /// Fills `chunk` with `own` and the other ranks' columns, while it sends each its `reply`.
    pub(super) fn collect_columns<'s>(
        &mut self,
        columns: &Columns,
        chunk: &mut [u8],
        own: &[u8],
        reply: impl Fn(usize) -> Option<&'s [u8]>,
    ) -> Result<()> {
        let (others, place) = columns.split(chunk, self.rank);
        place.copy_from_slice(own);
        self.with_all(reply, others, |round, rank, place| Some(round.copy_from(rank, place)))
    }
}
