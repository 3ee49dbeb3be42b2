//! Plans the copy between two divisions of an array.
//!
//! A *patch* is a box that one rank's block has, and another rank's block or its ghosts need. Both
//! divisions are products of their axes, so each axis is matched by itself, and a patch is one match
//! from each. No rank looks at every other rank.

use std::array;

use crate::plan::Plan;
use crate::selection::{Runs, Selection};
use crate::tiling::{Region, Tiling, add, indices};

/// A copy from the blocks of one tiling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Move<const N: usize> {
    from: Tiling<N>,
    to: Tiling<N>,
    /// For a copy to the ghosts and not the blocks, the axes along which they wrap round.
    to_ghosts: Option<[bool; N]>,
}

/// Along one axis, cells that the blocks at one coordinate have and those at another need.
#[derive(Clone, Copy)]
struct Span {
    from: End,
    to: End,
    len: usize,
}

#[derive(Clone, Copy)]
struct End {
    coord: usize,
    /// The first cell, in the padded array.
    start: usize,
}

/// One rank's side of a patch.
#[derive(Clone, Copy)]
struct Patch<const N: usize> {
    peer: usize,
    /// In this rank's padded array.
    region: Region<N>,
}

impl<const N: usize> Move<N> {
    pub(crate) fn to_blocks(from: Tiling<N>, to: Tiling<N>) -> Self {
        Self { from, to, to_ghosts: None }
    }

    pub(crate) fn to_ghosts(tiling: Tiling<N>, periodic: [bool; N]) -> Self {
        Self { from: tiling, to: tiling, to_ghosts: Some(periodic) }
    }

    pub(crate) fn plan(&self, tag: u32, rank: usize) -> Plan {
        self.plan_of(tag, rank, [self.sends(rank), self.receives(rank)])
    }

    /// Plans that follow each other, in each of which at most `limit` cells pass between two ranks.
    /// Every rank has the same number of them.
    pub(crate) fn rounds(&self, tag: u32, rank: usize, limit: usize) -> Vec<Plan> {
        let longest = |axis| self.from.range(axis, 0).len().min(self.to.range(axis, 0).len());
        let count = Region::<N>::whole(array::from_fn(longest)).pieces(limit).count();
        let mut rounds = vec![[Vec::new(), Vec::new()]; count.max(1)];
        for (side, patches) in [self.sends(rank), self.receives(rank)].into_iter().enumerate() {
            for Patch { peer, region } in patches {
                for (round, region) in region.pieces(limit).enumerate() {
                    rounds[round][side].push(Patch { peer, region });
                }
            }
        }
        rounds.into_iter().map(|patches| self.plan_of(tag, rank, patches)).collect()
    }

    fn plan_of(&self, tag: u32, rank: usize, [sends, receives]: [Vec<Patch<N>>; 2]) -> Plan {
        let [from, to] = [self.from, self.to]
            .map(|it| it.coords_of(rank).map_or([0; N], |coords| it.padded_shape(coords)));
        let by_rank = |mut patches: Vec<Patch<N>>, array| {
            // The sort is stable, so both ranks of a pair keep their patches in the target's order.
            patches.sort_by_key(|patch| patch.peer);
            let select = |patches: &[Patch<N>]| {
                let mut selection = Selection::default();
                for &Patch { peer, region } in patches {
                    let axis_in = |array| Runs::longest(region.shape, array);
                    let run_axis =
                        if peer == rank { axis_in(from).max(axis_in(to)) } else { axis_in(array) };
                    selection.push(Runs::of(region, array, run_axis));
                }
                (patches[0].peer, selection)
            };
            patches.chunk_by(|a, b| a.peer == b.peer).map(select).collect()
        };
        Plan::new(tag, rank, by_rank(sends, from), by_rank(receives, to))
    }

    fn sends(&self, rank: usize) -> Vec<Patch<N>> {
        let Some(coords) = self.from.coords_of(rank) else { return Vec::new() };
        let spans = array::from_fn(|axis| {
            let all = (0..self.to.ranks[axis]).flat_map(|coord| self.spans(axis, coord));
            all.filter(|span| span.from.coord == coords[axis]).collect()
        });
        self.patches(spans, &self.to, |span| (span.from, span.to))
    }

    fn receives(&self, rank: usize) -> Vec<Patch<N>> {
        let Some(coords) = self.to.coords_of(rank) else { return Vec::new() };
        let spans = array::from_fn(|axis| self.spans(axis, coords[axis]));
        self.patches(spans, &self.from, |span| (span.to, span.from))
    }

    /// `ends` gives this rank's end of a span, and then the end in the `peers`' tiling.
    fn patches(
        &self,
        spans: [Vec<Span>; N],
        peers: &Tiling<N>,
        ends: fn(Span) -> (End, End),
    ) -> Vec<Patch<N>> {
        let is_in_block = |(axis, span): (usize, &Span)| {
            let start = span.to.start.checked_sub(self.to.ghosts);
            start.is_some_and(|start| start < self.to.range(axis, span.to.coord).len())
        };
        let mut patches = Vec::new();
        for choice in indices(spans.each_ref().map(Vec::len)) {
            let spans: [_; N] = array::from_fn(|axis| spans[axis][choice[axis]]);
            if self.to_ghosts.is_none() || !spans.iter().enumerate().all(is_in_block) {
                let start = spans.map(|span| ends(span).0.start);
                let peer = peers.rank_at(spans.map(|span| ends(span).1.coord));
                patches
                    .push(Patch { peer, region: Region { start, shape: spans.map(|it| it.len) } });
            }
        }
        patches
    }

    /// Where the cells that the targets at `coord` need come from, in their order.
    fn spans(&self, axis: usize, coord: usize) -> Vec<Span> {
        let Region { start, shape } = self.from.region;
        let (first, end) = (start[axis] as i128, add(start, shape)[axis] as i128);
        let (block, ghosts) = (self.to.range(axis, coord), self.to.ghosts as i128);
        let reach = if self.to_ghosts.is_some() { ghosts } else { 0 };
        let mut wanted = block.start as i128 - reach..block.end as i128 + reach;
        if !self.to_ghosts.is_some_and(|periodic| periodic[axis]) || first == end {
            wanted = wanted.start.max(first)..wanted.end.min(end);
        }

        let mut spans = Vec::new();
        while !wanted.is_empty() {
            let index = (first + (wanted.start - first).rem_euclid(end - first)) as usize;
            let owner = self.from.coord_with(axis, index);
            let owned = self.from.range(axis, owner);
            let len = (owned.end - index).min((wanted.end - wanted.start) as usize);
            spans.push(Span {
                from: End { coord: owner, start: index - owned.start + self.from.ghosts },
                to: End { coord, start: (wanted.start - block.start as i128 + ghosts) as usize },
                len,
            });
            wanted.start += len as i128;
        }
        spans
    }
}
