//! A ghost exchange and a transpose of 128³ `f64`. `bench/arrays.h` does both with subarray types.

use std::time::Instant;

use spmd::array::{Field, Grid, Layout};
use spmd::{AnyTransport, BoxError};

use crate::World;
use crate::bench::timing::Work;

const SIDE: usize = 128;

/// One layer of ghosts, with the corners.
pub(super) struct Halo {
    field: Field<f64, 3>,
    is_periodic: bool,
}

pub(super) struct Turn {
    from: Field<f64, 3>,
    to: Field<f64, 3>,
}

fn value([i, j, k]: [usize; 3]) -> f64 {
    (1 + (i * SIDE + j) * SIDE + k) as f64
}

fn time(iterations: usize, mut call: impl FnMut() -> spmd::Result<()>) -> spmd::Result<f64> {
    let start = Instant::now();
    for _ in 0..iterations {
        call()?;
    }
    Ok(start.elapsed().as_secs_f64() / iterations as f64)
}

impl Halo {
    pub(super) fn new(world: &World, is_periodic: bool) -> spmd::Result<Self> {
        let grid = Grid::new(world, Layout::new([SIDE; 3]).periodic([is_periodic; 3]))?;
        Ok(Self { field: Field::new(&grid, 1, 0.0), is_periodic })
    }
}

impl Work<AnyTransport> for Halo {
    fn check(&mut self, _: &mut World, _root: usize) -> Result<(), BoxError> {
        self.field = Field::from_fn(self.field.grid(), 1, value);
        self.field.exchange()?;
        let block = self.field.grid().block();
        for (place, &found) in self.field.padded().indexed_iter() {
            let place = <[usize; 3]>::from(place);
            let index = [0, 1, 2].map(|axis| (block[axis].start + place[axis]).wrapping_sub(1));
            let exists = self.is_periodic || index.iter().all(|&index| index < SIDE);
            if found != if exists { value(index.map(|index| index % SIDE)) } else { 0.0 } {
                return Err("the ghosts are wrong".into());
            }
        }
        Ok(())
    }

    fn batch(&mut self, _: &mut World, iterations: usize) -> spmd::Result<f64> {
        time(iterations, || self.field.exchange())
    }
}

impl Turn {
    pub(super) fn slabs(world: &World) -> spmd::Result<Self> {
        Self::new(world, [0, 1, 1], [1, 0, 1])
    }

    /// From whole lines along the last axis to whole lines along the middle one.
    pub(super) fn pencils(world: &World) -> spmd::Result<Self> {
        let rows = 1 << (world.size().ilog2() / 2);
        Self::new(world, [rows, 0, 1], [rows, 1, 0])
    }

    fn new(world: &World, from: [usize; 3], to: [usize; 3]) -> spmd::Result<Self> {
        let grid = |ranks| Grid::new(world, Layout::new([SIDE; 3]).ranks(ranks));
        Ok(Self {
            from: Field::from_fn(&grid(from)?, 0, value),
            to: Field::new(&grid(to)?, 0, 0.0),
        })
    }
}

impl Work<AnyTransport> for Turn {
    fn check(&mut self, _: &mut World, _root: usize) -> Result<(), BoxError> {
        self.to.owned_mut().fill(0.0);
        self.to.copy_from(&self.from)?;
        if self.to.owned() != Field::from_fn(self.to.grid(), 0, value).owned() {
            return Err("the transpose is wrong".into());
        }
        Ok(())
    }

    fn batch(&mut self, _: &mut World, iterations: usize) -> spmd::Result<f64> {
        time(iterations, || self.to.copy_from(&self.from))
    }
}
