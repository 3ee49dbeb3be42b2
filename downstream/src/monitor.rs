//! A library that owns its communicator, so that its calls never meet those of its caller.

use spmd::op::{Max, Sum};
use spmd::{Request, Result, Transport, World};

/// Any tag will do, even one that the caller uses too.
const TAG: u32 = 0;

/// Watches a value that each rank of a grid has.
pub struct Monitor<T: Transport> {
    all: World<T>,
    row: World<T>,
    mean: Option<Request<'static, f64>>,
}

impl<T: Transport> Monitor<T> {
    /// Collective. The grid has `width` ranks in each row.
    pub fn new(world: &World<T>, width: usize) -> Result<Self> {
        let all = world.duplicate()?;
        let row = all.subworld(&all.split((all.rank() / width) as u64, 0)?)?;
        Ok(Self { all, row, mean: None })
    }

    /// Collective. Starts on the mean of these values, and returns that of the last ones.
    pub fn record(&mut self, value: f64) -> Result<Option<f64>> {
        let size = self.all.size() as f64;
        let mean = self.all.start().all_reduce_scalar(value, Sum).map(move |sum| sum / size);
        self.mean.replace(mean).map(Request::wait).transpose()
    }

    /// Collective in a row. The most by which a value exceeds the one on its left, or else 0.
    pub fn steepest_rise(&self, value: f64) -> Result<f64> {
        let (rank, mut on_left) = (self.row.rank(), [value]);
        let right = Some(rank + 1).filter(|&right| right < self.row.size());
        self.row.send_recv(right, rank.checked_sub(1), TAG, &[value], &mut on_left)?;
        self.row.all_reduce_scalar(value - on_left[0], Max)
    }
}
