//! Cells of a flat array, in the order in which they travel, and the loops that copy them.

use std::ops::Range;

use bytemuck::Pod;

use crate::tiling::{Region, add, indices, offset};

/// In cells.
const LONG_RUN: usize = 16;

#[derive(Default)]
pub(crate) struct Selection(Vec<Runs>);

/// Runs of neighbouring cells, all of one length, which is not zero.
pub(crate) struct Runs {
    len: usize,
    starts: Vec<usize>,
}

impl Selection {
    pub(crate) fn of_places(places: Vec<usize>) -> Self {
        Self(vec![Runs { len: 1, starts: places }])
    }

    pub(crate) fn push(&mut self, runs: Runs) {
        self.0.push(runs);
    }

    pub(crate) fn len(&self) -> usize {
        self.0.iter().map(Runs::cells).sum()
    }

    /// Whether its runs are so short that packing them is quicker than moving each by itself.
    pub(crate) fn needs_packing(&self) -> bool {
        self.0.iter().any(|runs| runs.len < LONG_RUN)
    }

    pub(crate) fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        self.0.iter().flat_map(|runs| runs.starts.iter().map(|&start| start..start + runs.len))
    }

    pub(crate) fn pack<E: Pod>(&self, array: &[E], mut packed: &mut [E]) {
        for runs @ Runs { len, starts } in &self.0 {
            let here;
            (here, packed) = packed.split_at_mut(runs.cells());
            copy_runs(*len, (array, starts.iter().copied()), (here, runs.packed_starts()));
        }
    }

    pub(crate) fn unpack<E: Pod>(&self, mut packed: &[E], array: &mut [E]) {
        for runs @ Runs { len, starts } in &self.0 {
            let here;
            (here, packed) = packed.split_at(runs.cells());
            copy_runs(*len, (here, runs.packed_starts()), (array, starts.iter().copied()));
        }
    }

    /// Replaces each cell with `op` of it and its packed value.
    pub(crate) fn fold<E: Pod>(
        &self,
        packed: &[E],
        array: &mut [E],
        mut op: impl FnMut(E, E) -> E,
    ) {
        let mut values = packed.iter();
        for Runs { len, starts } in &self.0 {
            for &start in starts {
                for (cell, &value) in array[start..][..*len].iter_mut().zip(&mut values) {
                    *cell = op(*cell, value);
                }
            }
        }
    }

    /// Copies its cells to those of a selection whose runs are like its own.
    pub(crate) fn copy<E: Pod>(&self, from: &[E], target: &Self, to: &mut [E]) {
        for (source, target) in self.0.iter().zip(&target.0) {
            let [sources, targets] = [source, target].map(|runs| runs.starts.iter().copied());
            copy_runs(source.len, (from, sources), (to, targets));
        }
    }

    /// As [`copy`](Self::copy), for selections in one array that have no cell in common.
    pub(crate) fn copy_within<E: Pod>(&self, target: &Self, array: &mut [E]) {
        for (Runs { len, starts }, target) in self.0.iter().zip(&target.0) {
            let pairs = starts.iter().zip(&target.starts);
            if *len == 1 {
                for (&source, &target) in pairs {
                    array[target] = array[source];
                }
            } else {
                for (&source, &target) in pairs {
                    let runs = array.get_disjoint_mut([source..source + len, target..target + len]);
                    let [from, to] = runs.expect("the selections have no cell in common");
                    spmd_kernels::copy(to, from);
                }
            }
        }
    }
}

impl Runs {
    /// The cells of a box in a row-major array of that shape. A run spans the axes from `run_axis`.
    pub(crate) fn of<const N: usize>(
        region: Region<N>,
        array: [usize; N],
        run_axis: usize,
    ) -> Self {
        let mut outer = region.shape;
        outer[run_axis..].fill(1);
        let starts = indices(outer).map(|index| offset(array, add(region.start, index)));
        Self { len: region.shape[run_axis..].iter().product(), starts: starts.collect() }
    }

    /// The `run_axis` that gives the longest runs.
    pub(crate) fn longest<const N: usize>(shape: [usize; N], array: [usize; N]) -> usize {
        (0..N).rfind(|&axis| shape[axis] < array[axis]).unwrap_or(0)
    }

    fn cells(&self) -> usize {
        self.len * self.starts.len()
    }

    fn packed_starts(&self) -> impl Iterator<Item = usize> {
        (0..self.starts.len()).map(|run| run * self.len)
    }
}

/// Each side is an array, and where the runs start in it.
#[inline(always)]
fn copy_runs<E: Pod>(
    len: usize,
    (from, sources): (&[E], impl Iterator<Item = usize>),
    (to, targets): (&mut [E], impl Iterator<Item = usize>),
) {
    // A call of `memcpy` for each cell of a column would take several times as long.
    if len == 1 {
        for (source, target) in sources.zip(targets) {
            to[target] = from[source];
        }
    } else {
        for (source, target) in sources.zip(targets) {
            spmd_kernels::copy(&mut to[target..][..len], &from[source..][..len]);
        }
    }
}
