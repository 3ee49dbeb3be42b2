//! Diffusion along a rod, by a solver that owns its world and computes while its halos move.

use bytemuck::Pod;
use spmd::{Parts, Result, Transport, World};

const RIGHTWARDS: u32 = 0;
const LEFTWARDS: u32 = 1;

/// This rank's part of a rod whose two ends are held at zero.
pub struct Rod<T: Transport, E> {
    world: World<T>,
    /// With a halo cell at each end.
    cells: Vec<E>,
    next: Vec<E>,
}

impl<T: Transport, E: Pod + Send + Sync> Rod<T, E> {
    /// A rod of `len` cells, which must be at least one for each rank.
    pub fn new(world: World<T>, len: usize, initial: impl Fn(usize) -> E) -> Result<Self> {
        if len < world.size() {
            return Err(world.abort(format!("{len} cells are too few")));
        }
        let mut cells = vec![E::zeroed()];
        cells.extend(world.share(len).map(initial));
        cells.push(E::zeroed());
        Ok(Self { world, next: cells.clone(), cells })
    }

    /// Replaces each cell with the `stencil` of itself and its two neighbours.
    pub fn step(&mut self, stencil: impl Fn(&[E]) -> E) -> Result<()> {
        let len = self.cells.len() - 2;
        let (left_halo, rest) = self.cells.split_at_mut(1);
        let (ours, right_halo) = rest.split_at_mut(len);
        let left = self.world.rank().checked_sub(1);
        let right = Some(self.world.rank() + 1).filter(|&right| right < self.world.size());
        self.world.overlap(|ops| {
            ops.recv_into(left, RIGHTWARDS, left_halo);
            ops.recv_into(right, LEFTWARDS, right_halo);
            ops.send(left, LEFTWARDS, &ours[..1]);
            ops.send(right, RIGHTWARDS, &ours[len - 1..]);
            for (next, window) in self.next[2..].iter_mut().zip(ours.windows(3)) {
                *next = stencil(window);
            }
            Ok(())
        })?;
        for edge in [1, len] {
            self.next[edge] = stencil(&self.cells[edge - 1..=edge + 1]);
        }
        std::mem::swap(&mut self.cells, &mut self.next);
        Ok(())
    }

    /// Closes the world. Rank 0 gets the whole rod, and the others get nothing.
    pub fn finish(self) -> Result<Vec<E>> {
        let mut parts = Parts::default();
        self.world.gather_parts(0, &self.cells[1..self.cells.len() - 1], &mut parts)?;
        self.world.close()?;
        Ok(parts.into_flat())
    }
}
