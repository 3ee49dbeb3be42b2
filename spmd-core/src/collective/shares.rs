//! A buffer divided among ranks.

use std::ops::Range;

/// Whole elements, divided as evenly as they can be. The first shares are the longer ones.
#[derive(Clone, Copy)]
pub(crate) struct Shares {
    unit: usize,
    short: usize,
    /// How many shares have one element more.
    long: usize,
    size: usize,
}

impl Shares {
    /// `len` and the ranges count in the same measure, in which an element takes `unit`.
    #[inline]
    pub(crate) fn of(len: usize, unit: usize, size: usize) -> Self {
        Self { unit, short: len / unit / size, long: len / unit % size, size }
    }

    /// Equal blocks, with no division.
    #[inline]
    pub(crate) fn blocks(block: usize, size: usize) -> Self {
        Self { unit: 1, short: block, long: 0, size }
    }

    #[inline]
    pub(crate) fn range(&self, rank: usize) -> Range<usize> {
        self.span(rank..rank + 1)
    }

    /// The shares of these ranks together.
    #[inline]
    pub(super) fn span(&self, ranks: Range<usize>) -> Range<usize> {
        let start = |rank: usize| (rank * self.short + rank.min(self.long)) * self.unit;
        start(ranks.start)..start(ranks.end)
    }

    /// The share of `rank`, and those of the others round the ring from it.
    pub(super) fn split(
        self,
        buffer: &mut [u8],
        rank: usize,
    ) -> (&mut [u8], impl Iterator<Item = &mut [u8]>) {
        let own = self.range(rank);
        let (below, rest) = buffer.split_at_mut(own.start);
        let (own, above) = rest.split_at_mut(own.len());
        (own, self.cut(above, rank + 1..self.size).chain(self.cut(below, 0..rank)))
    }

    /// The shares of these ranks, with which `rest` starts.
    pub(super) fn cut(
        self,
        mut rest: &mut [u8],
        ranks: Range<usize>,
    ) -> impl Iterator<Item = &mut [u8]> {
        ranks.filter_map(move |rank| rest.split_off_mut(..self.range(rank).len()))
    }
}
