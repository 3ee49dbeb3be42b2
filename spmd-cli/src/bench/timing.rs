//! How a case is timed.
//!
//! `bench/timing.h` in the repository does the same with MPI. Change both together.

use std::time::{Duration, Instant};

use spmd::op::Max;
use spmd::{BoxError, Transport, World};

use super::line::{Line, alike};

/// Timed batches in a series. Their median ignores the one or two that something interrupted.
const BATCHES: usize = 5;

/// Something that is timed in batches.
pub(crate) trait Work<T: Transport> {
    /// Does the work once, with `root` leading where that matters, and checks the result.
    fn check(&mut self, world: &mut World<T>, root: usize) -> Result<(), BoxError>;

    /// Runs a batch, and gives this rank's seconds for one operation.
    fn batch(&mut self, world: &mut World<T>, iterations: usize) -> spmd::Result<f64>;
}

/// The timed batches of one case, the same on every rank.
pub(crate) struct Timing {
    pub(crate) batches: Vec<Batch>,
}

#[derive(Clone, Copy)]
pub(crate) struct Batch {
    /// The time of one operation.
    pub(crate) seconds: f64,
    /// The time of a cache line between the ranks before the batch and after it, where known.
    pub(crate) line: [Option<f64>; 2],
}

impl Timing {
    /// The median of the first series, which ran wherever the cores happened to be.
    pub(crate) fn seconds(&self) -> f64 {
        median(self.batches.iter().take(BATCHES).map(|batch| batch.seconds).collect())
    }

    /// The medians with the cores near each other and far apart, if both were seen.
    pub(crate) fn near_and_far(&self) -> Option<[f64; 2]> {
        let least = self.steady().map(|(line, _)| line).reduce(f64::min)?;
        let (near, far): (Vec<_>, _) = self.steady().partition(|&(line, _)| alike(line, least));
        let median_of = |group: Vec<(f64, f64)>| median(group.iter().map(|pair| pair.1).collect());
        (!far.is_empty()).then(|| [near, far].map(median_of))
    }

    /// The line's time and the operation's, for each batch during which the cores stayed in place.
    fn steady(&self) -> impl Iterator<Item = (f64, f64)> {
        self.batches.iter().filter_map(|batch| match batch.line {
            [Some(before), Some(after)] if alike(before, after) => Some((before, batch.seconds)),
            _ => None,
        })
    }
}

/// Keeps all ranks busy until the scheduler has spread them over the cores, which takes longer
/// than the shortest cases do.
pub(crate) fn settle<T: Transport>(world: &mut World<T>) -> spmd::Result<()> {
    const BUSY: Duration = Duration::from_millis(50);
    let start = Instant::now();
    while world.all_reduce_scalar(start.elapsed().as_secs_f64(), Max)? < BUSY.as_secs_f64() {}
    Ok(())
}

/// A check, a series of batches, and a check from the other end of the world. With a `line`, a
/// second series follows the first if the cores then move.
pub(crate) fn measure<T: Transport>(
    world: &mut World<T>,
    work: &mut dyn Work<T>,
    iterations: usize,
    mut line: Option<&mut Line>,
) -> Result<Timing, BoxError> {
    work.check(world, 0)?;
    let mut timing = Timing { batches: series(world, work, iterations, line.as_deref_mut())? };
    let placement = timing.steady().next();
    if let (Some(line), Some((seconds, _))) = (line, placement)
        && line.await_move(world, seconds)?
    {
        timing.batches.extend(series(world, work, iterations, Some(line))?);
    }
    work.check(world, world.size() - 1)?;
    Ok(timing)
}

/// A batch to warm up, and then the timed ones.
fn series<T: Transport>(
    world: &mut World<T>,
    work: &mut dyn Work<T>,
    iterations: usize,
    mut line: Option<&mut Line>,
) -> spmd::Result<Vec<Batch>> {
    let (mut seconds, mut lines) = ([0.0; 1 + BATCHES], [None; 1 + BATCHES]);
    for (seconds, after) in seconds.iter_mut().zip(&mut lines) {
        world.barrier()?;
        *seconds = work.batch(world, iterations)?;
        if let Some(line) = &mut line {
            *after = line.time(world)?;
        }
    }
    world.all_reduce(&mut seconds, Max)?;
    let batch = |n: usize| Batch { seconds: seconds[n], line: [lines[n - 1], lines[n]] };
    Ok((1..=BATCHES).map(batch).collect())
}

pub(crate) fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn timing(batches: &[(f64, f64, f64)]) -> Timing {
        let batch =
            |&(before, seconds, after)| Batch { seconds, line: [Some(before), Some(after)] };
        Timing { batches: batches.iter().map(batch).collect() }
    }

    #[test]
    fn a_batch_during_which_the_cores_moved_counts_for_neither_placement() {
        let moved =
            [(160.0, 9.0, 150.0), (150.0, 50.0, 30.0), (30.0, 2.0, 35.0), (35.0, 50.0, 170.0)];
        assert_eq!(timing(&moved).near_and_far(), Some([2.0, 9.0]));
        assert_eq!(timing(&moved[1..]).near_and_far(), None);
    }
}
