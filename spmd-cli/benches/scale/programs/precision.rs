//! An all-reduce of 1 MiB of numbers of one precision.

use std::ops::Add;

use bytemuck::Pod;
use spmd::op::Sum;
use spmd::{AnyTransport, BoxError};

use super::timed;
use crate::World;
use crate::bench::timing::Work;

const BYTES: usize = 1 << 20;

pub(super) struct Precision<E> {
    /// The same on every rank. Each sum starts from these, because repeated sums would reach
    /// infinity, on which the branches of a scalar conversion are unusually quick.
    values: Vec<E>,
    sums: Vec<E>,
}

impl<E: Pod> Precision<E> {
    pub(super) fn new(from_f32: fn(f32) -> E) -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        let values =
            Vec::from_iter((0..BYTES / size_of::<E>()).map(|_| from_f32(random.f32() - 0.5)));
        Self { sums: values.clone(), values }
    }
}

impl<E: Pod + Add<Output = E> + PartialEq> Work<AnyTransport> for Precision<E> {
    fn check(&mut self, world: &mut World, _root: usize) -> Result<(), BoxError> {
        self.batch(world, 1)?;
        let mut expected = self.values.clone();
        world.all_reduce(&mut expected, |a: E, b: E| a + b)?;
        if self.sums != expected {
            return Err("the sums are not those of the type's own operator".into());
        }
        Ok(())
    }

    fn batch(&mut self, world: &mut World, iterations: usize) -> spmd::Result<f64> {
        let mut seconds = 0.0;
        for _ in 0..iterations {
            self.sums.copy_from_slice(&self.values);
            world.barrier()?;
            timed(&mut seconds, || world.all_reduce(&mut self.sums, Sum))?;
        }
        Ok(seconds / iterations as f64)
    }
}
