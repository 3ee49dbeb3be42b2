//! How a case is timed.
//!
//! `bench/cases.c` in the repository does the same with MPI. Change both together.

use std::time::{Duration, Instant};

use spmd::op::Max;
use spmd::{BoxError, Transport, World};

use super::case::{Case, Operation};
use super::workload::Workload;

/// Timed batches. Their median ignores the one or two that something else interrupted.
const BATCHES: usize = 5;

/// Keeps all ranks busy until the scheduler has spread them over the cores, which takes longer
/// than the shortest cases do.
pub(crate) fn settle<T: Transport>(world: &mut World<T>) -> spmd::Result<()> {
    const BUSY: Duration = Duration::from_millis(50);
    let start = Instant::now();
    while world.all_reduce_scalar(start.elapsed().as_secs_f64(), Max)? < BUSY.as_secs_f64() {}
    Ok(())
}

/// Seconds per operation, the same on every rank: a check, a batch to warm up, the median of the
/// timed batches, and a check from the other end of the world.
pub(crate) fn measure<T: Transport>(
    world: &mut World<T>,
    case: Case,
    iterations: usize,
) -> Result<f64, BoxError> {
    let ranks = world.size();
    let mut workload = Workload::new(case, ranks);
    workload.check(world, 0)?;

    let mut seconds = [0.0; 1 + BATCHES];
    let mut root = 0;
    for batch in &mut seconds {
        world.barrier()?;
        let start = Instant::now();
        for _ in 0..iterations {
            workload.step(world, root)?;
            if case.operation == Operation::Broadcast {
                root = if root + 1 == ranks { 0 } else { root + 1 };
            }
        }
        // Without this, data that is only buffered would count as delivered.
        world.barrier()?;
        *batch = start.elapsed().as_secs_f64();
    }
    world.all_reduce(&mut seconds, Max)?;
    workload.check(world, ranks - 1)?;

    let [_warm_up, timed @ ..] = &mut seconds;
    timed.sort_by(f64::total_cmp);
    let ways = if case.operation == Operation::PingPong { 2 } else { 1 };
    Ok(timed[BATCHES / 2] / (iterations * ways) as f64)
}
