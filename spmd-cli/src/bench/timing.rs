//! How a case is timed.
//!
//! `bench/cases.c` in the repository does the same with MPI. Change both together.

use std::time::{Duration, Instant};

use spmd::op::Max;
use spmd::{BoxError, Transport, World};

use super::case::{Case, Operation};
use super::line::{Line, alike};
use super::workload::Workload;

/// Timed batches in a series. Their median ignores the one or two that something interrupted.
const BATCHES: usize = 5;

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
    case: Case,
    iterations: usize,
    mut line: Option<&mut Line>,
) -> Result<Timing, BoxError> {
    let ranks = world.size();
    let mut runner = Runner { case, iterations, workload: Workload::new(case, ranks), root: 0 };
    runner.workload.check(world, 0)?;

    let mut timing = Timing { batches: runner.series(world, line.as_deref_mut())? };
    let placement = timing.steady().next();
    if let (Some(line), Some((seconds, _))) = (line, placement)
        && line.await_move(world, seconds)?
    {
        timing.batches.extend(runner.series(world, Some(line))?);
    }
    runner.workload.check(world, ranks - 1)?;
    Ok(timing)
}

/// Runs the batches of one case.
struct Runner {
    case: Case,
    iterations: usize,
    workload: Workload,
    root: usize,
}

impl Runner {
    /// A batch to warm up, and then the timed ones.
    fn series<T: Transport>(
        &mut self,
        world: &mut World<T>,
        mut line: Option<&mut Line>,
    ) -> spmd::Result<Vec<Batch>> {
        let (mut seconds, mut lines) = ([0.0; 1 + BATCHES], [None; 1 + BATCHES]);
        for (seconds, after) in seconds.iter_mut().zip(&mut lines) {
            *seconds = self.batch(world)?;
            if let Some(line) = &mut line {
                *after = line.time(world)?;
            }
        }
        world.all_reduce(&mut seconds, Max)?;
        let batch = |n: usize| Batch { seconds: seconds[n], line: [lines[n - 1], lines[n]] };
        Ok((1..=BATCHES).map(batch).collect())
    }

    /// This rank's seconds per operation.
    fn batch<T: Transport>(&mut self, world: &mut World<T>) -> spmd::Result<f64> {
        world.barrier()?;
        let start = Instant::now();
        for _ in 0..self.iterations {
            self.workload.step(world, self.root)?;
            if self.case.operation == Operation::Broadcast {
                self.root = if self.root + 1 == world.size() { 0 } else { self.root + 1 };
            }
        }
        // Without this, data that is only buffered would count as delivered.
        world.barrier()?;
        let ways = if self.case.operation == Operation::PingPong { 2 } else { 1 };
        Ok(start.elapsed().as_secs_f64() / (self.iterations * ways) as f64)
    }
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
