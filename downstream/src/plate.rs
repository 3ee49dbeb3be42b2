//! Heat in a plate, with a checkpoint that NumPy and any number of ranks can read.

use std::path::Path;

use spmd::array::ndarray::Zip;
use spmd::array::{Field, Grid, Layout};
use spmd::{Result, Transport, World};

/// A plate that is rolled up along its first axis, with its two rims held at zero.
pub struct Plate {
    heat: Field<f64, 2>,
    next: Field<f64, 2>,
}

impl Plate {
    /// Collective. The heat of a cell starts as the product of its indices.
    pub fn new(world: &World<impl Transport>, shape: [usize; 2]) -> Result<Self> {
        let grid = Grid::new(world, Layout::new(shape).periodic([true, false]))?;
        let heat = Field::from_fn(&grid, 1, |[i, j]| (i * j) as f64);
        Ok(Self { next: heat.clone(), heat })
    }

    /// Collective. Replaces each cell with the mean of its four neighbours.
    pub fn step(&mut self) -> Result<()> {
        self.heat.exchange()?;
        Zip::from(self.next.owned_mut()).and(self.heat.padded().windows((3, 3))).for_each(
            |next, near| *next = (near[[0, 1]] + near[[2, 1]] + near[[1, 0]] + near[[1, 2]]) / 4.0,
        );
        std::mem::swap(&mut self.heat, &mut self.next);
        Ok(())
    }

    /// Collective. Writes the whole plate as one `.npy` file.
    pub fn save(&self, path: &Path) -> Result<()> {
        self.heat.save(path)
    }

    /// Collective. Goes on from such a file.
    pub fn load(&mut self, path: &Path) -> Result<()> {
        self.heat.load(path)
    }
}
