//! A whole time step of a simulation. A rank posts a receive from every other rank, sends each a
//! halo, computes a little, waits for all, and joins an all-reduce of one number.

use std::time::Instant;

use spmd::op::Sum;
use spmd::{AnyTransport, BoxError};

use crate::World;
use crate::bench::timing::Work;

/// The computation goes once over this many cells.
const CELLS: usize = 256;

pub(super) struct Step {
    /// The most numbers in a halo. Their count varies with the step and the two ranks.
    most: usize,
    /// A place of `most` numbers for each rank, in each direction.
    outgoing: Vec<f64>,
    incoming: Vec<f64>,
    cells: [f64; CELLS],
}

impl Step {
    pub(super) fn new(world: &World, halo_bytes: usize) -> Self {
        let most = halo_bytes / size_of::<f64>();
        let places = || vec![0.0; most * world.size()];
        Self { most, outgoing: places(), incoming: places(), cells: [0.0; CELLS] }
    }

    /// Returns the sum of the first numbers of all halos. Each is the step's number plus one.
    fn run(&mut self, world: &mut World, step: usize) -> spmd::Result<f64> {
        let Self { most, outgoing, incoming, cells } = self;
        let (rank, most) = (world.rank(), *most);
        for halo in outgoing.chunks_mut(most) {
            halo[0] = (step + 1) as f64;
        }
        world.overlap(|ops| {
            for (peer, halo) in incoming.chunks_mut(most).enumerate() {
                if peer != rank {
                    ops.recv_into(peer, 0, halo);
                }
            }
            for (peer, halo) in outgoing.chunks(most).enumerate() {
                if peer != rank {
                    ops.send(peer, 0, &halo[..halo_len(most, step, rank, peer)]);
                }
            }
            for cell in cells {
                *cell = 0.5 * *cell + 1.0;
            }
            Ok(())
        })?;
        world.all_reduce_scalar(incoming.iter().step_by(most).sum(), Sum)
    }
}

impl Work<AnyTransport> for Step {
    fn check(&mut self, world: &mut World, step: usize) -> Result<(), BoxError> {
        let (rank, ranks, most) = (world.rank(), world.size(), self.most);
        let value = |from: usize, index: usize| (from * ranks * most + index) as f64;
        for (index, number) in self.outgoing.iter_mut().enumerate() {
            *number = value(rank, index);
        }
        self.incoming.fill(0.0);
        let total = self.run(world, step)?;

        let arrived = |peer: usize| {
            let is_right = |i| self.incoming[peer * most + i] == value(peer, rank * most + i);
            peer == rank || (1..halo_len(most, step, peer, rank)).all(is_right)
        };
        let summed = total == (ranks * (ranks - 1) * (step + 1)) as f64;
        if !(summed && (0..ranks).all(arrived) && self.cells.iter().all(|&cell| cell >= 1.0)) {
            return Err("the time step is wrong".into());
        }
        Ok(())
    }

    fn batch(&mut self, world: &mut World, iterations: usize) -> spmd::Result<f64> {
        let start = Instant::now();
        for step in 0..iterations {
            self.run(world, step)?;
        }
        Ok(start.elapsed().as_secs_f64() / iterations as f64)
    }
}

fn halo_len(most: usize, step: usize, from: usize, to: usize) -> usize {
    1 + (37 * step + 101 * from + 211 * to) % most
}
