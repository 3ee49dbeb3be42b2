//! A program bound by bandwidth: it transposes a matrix of 8 MiB whose rows are dealt out to the
//! ranks, with one all-to-all between packing and unpacking.

use spmd::{AnyTransport, BoxError};

use super::timed;
use crate::World;
use crate::bench::timing::Work;

const ORDER: usize = 1024;
/// The rows that are packed together, so that each cache line of the blocks is written once.
const TILE: usize = 8;

/// One rank's rows, and the square blocks of them that travel.
pub(super) struct Transpose {
    rows: usize,
    matrix: Vec<f64>,
    outgoing: Vec<f64>,
    incoming: Vec<f64>,
    /// The time in communication.
    seconds: f64,
}

impl Transpose {
    pub(super) fn new(world: &World) -> Result<Self, BoxError> {
        if !(ORDER / TILE).is_multiple_of(world.size()) {
            return Err(format!("the transpose's ranks must divide {}", ORDER / TILE).into());
        }
        let rows = ORDER / world.size();
        let [matrix, outgoing, incoming] = [(); 3].map(|()| vec![0.0; rows * ORDER]);
        Ok(Self { rows, matrix, outgoing, incoming, seconds: 0.0 })
    }

    fn transpose(&mut self, world: &mut World) -> spmd::Result<()> {
        let Self { rows, matrix, outgoing, incoming, seconds } = self;
        let rows = *rows;
        for first in (0..rows).step_by(TILE) {
            for column in 0..ORDER {
                for row in first..first + TILE {
                    outgoing[column * rows + row] = matrix[row * ORDER + column];
                }
            }
        }
        timed(seconds, || world.all_to_all_into(outgoing, incoming))?;
        for (index, piece) in incoming.chunks_exact(rows).enumerate() {
            matrix[index % rows * ORDER + index / rows * rows..][..rows].copy_from_slice(piece);
        }
        Ok(())
    }
}

impl Work<AnyTransport> for Transpose {
    fn check(&mut self, world: &mut World, _root: usize) -> Result<(), BoxError> {
        let first = world.rank() * self.rows * ORDER;
        self.matrix.iter_mut().zip(first..).for_each(|(element, place)| *element = place as f64);
        self.transpose(world)?;
        let mirrored = |place: usize| (place % ORDER * ORDER + place / ORDER) as f64;
        match self.matrix.iter().zip(first..).all(|(&element, place)| element == mirrored(place)) {
            true => Ok(()),
            false => Err("the transpose is wrong".into()),
        }
    }

    fn batch(&mut self, world: &mut World, iterations: usize) -> spmd::Result<f64> {
        self.seconds = 0.0;
        (0..iterations).try_for_each(|_| self.transpose(world))?;
        Ok(self.seconds / iterations as f64)
    }
}
