//! Boxes of cells, and their division among ranks.

use std::array;
use std::ops::Range;

/// A box of cells.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Region<const N: usize> {
    pub(crate) start: [usize; N],
    pub(crate) shape: [usize; N],
}

/// A box of the whole array that is divided into blocks, one for each of some consecutive ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Tiling<const N: usize> {
    pub(crate) region: Region<N>,
    /// The blocks along each axis.
    pub(crate) ranks: [usize; N],
    pub(crate) first_rank: usize,
    /// The cells that a rank stores on every side of its block.
    pub(crate) ghosts: usize,
}

impl<const N: usize> Region<N> {
    pub(crate) fn whole(shape: [usize; N]) -> Self {
        Self { start: [0; N], shape }
    }

    pub(crate) fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// With its axes in the opposite order.
    pub(crate) fn transposed(mut self) -> Self {
        self.start.reverse();
        self.shape.reverse();
        self
    }

    /// Cuts it into boxes of at most `limit` cells, which follow each other in row-major order. A
    /// box that fits into this one has no more pieces than this one.
    pub(crate) fn pieces(self, limit: usize) -> impl Iterator<Item = Self> {
        let (mut piece, mut room) = ([1; N], limit.max(1));
        for axis in (0..N).rev() {
            piece[axis] = self.shape[axis].clamp(1, room);
            room /= piece[axis];
        }
        let counts = array::from_fn(|axis| self.shape[axis].div_ceil(piece[axis]));
        indices::<N>(counts).map(move |place| {
            let offset: [_; N] = array::from_fn(|axis| place[axis] * piece[axis]);
            Self {
                start: add(self.start, offset),
                shape: array::from_fn(|axis| piece[axis].min(self.shape[axis] - offset[axis])),
            }
        })
    }
}

impl<const N: usize> Tiling<N> {
    /// One rank has all of the region.
    pub(crate) fn on_rank(rank: usize, region: Region<N>) -> Self {
        Self { region, ranks: [1; N], first_rank: rank, ghosts: 0 }
    }

    /// The place of a rank's block, if it has one.
    pub(crate) fn coords_of(&self, rank: usize) -> Option<[usize; N]> {
        let (mut coords, mut rest) = ([0; N], rank.checked_sub(self.first_rank)?);
        for axis in (0..N).rev() {
            (rest, coords[axis]) = (rest / self.ranks[axis], rest % self.ranks[axis]);
        }
        (rest == 0).then_some(coords)
    }

    pub(crate) fn rank_at(&self, coords: [usize; N]) -> usize {
        self.first_rank + offset(self.ranks, coords)
    }

    /// The indices along an axis that the blocks at `coord` have. It divides as `World::share` does.
    pub(crate) fn range(&self, axis: usize, coord: usize) -> Range<usize> {
        let (len, parts) = (self.region.shape[axis], self.ranks[axis]);
        let start =
            |coord: usize| self.region.start[axis] + len / parts * coord + coord.min(len % parts);
        start(coord)..start(coord + 1)
    }

    /// The coordinate of the blocks that have an index, which must be inside the region.
    pub(crate) fn coord_with(&self, axis: usize, index: usize) -> usize {
        let (len, parts) = (self.region.shape[axis], self.ranks[axis]);
        let (index, short, longer) = (index - self.region.start[axis], len / parts, len % parts);
        match index.checked_sub(longer * (short + 1)) {
            None => index / (short + 1),
            Some(rest) => longer + rest / short,
        }
    }

    /// The shape of the array that the rank at `coords` stores.
    pub(crate) fn padded_shape(&self, coords: [usize; N]) -> [usize; N] {
        let both_sides = self.ghosts.saturating_mul(2);
        array::from_fn(|axis| self.range(axis, coords[axis]).len().saturating_add(both_sides))
    }
}

/// Every index of an array of that shape, in row-major order.
pub(crate) fn indices<const N: usize>(shape: [usize; N]) -> impl Iterator<Item = [usize; N]> {
    let first = (!shape.contains(&0)).then_some([0; N]);
    std::iter::successors(first, move |index| {
        let mut next = *index;
        for axis in (0..N).rev() {
            next[axis] += 1;
            if next[axis] < shape[axis] {
                return Some(next);
            }
            next[axis] = 0;
        }
        None
    })
}

/// Where an index lies in a row-major array of that shape.
pub(crate) fn offset<const N: usize>(shape: [usize; N], index: [usize; N]) -> usize {
    shape.iter().zip(index).fold(0, |offset, (len, index)| offset * len + index)
}

pub(crate) fn add<const N: usize>(a: [usize; N], b: [usize; N]) -> [usize; N] {
    array::from_fn(|axis| a[axis] + b[axis])
}

/// The cells of an array of that shape, if ndarray can index it.
pub(crate) fn checked_len<const N: usize>(shape: [usize; N]) -> Option<usize> {
    let bound = shape.iter().try_fold(1_usize, |product, &len| product.checked_mul(len.max(1)))?;
    isize::try_from(bound).is_ok().then(|| shape.iter().product())
}
