//! The time of a short call that never waits for another rank, in a job that outgrows any timeline.

use std::time::Instant;

use spmd::BoxError;
use spmd::op::Sum;

use crate::{World, median, print_slowest};

/// Pairs of a send and a receive in a batch.
const PAIRS: u32 = 10_000;

pub(crate) fn run(world: &mut World) -> Result<(), BoxError> {
    let (rank, mut samples) = (world.rank(), Vec::new());
    // The ranks take turns, so that each has a core to itself.
    for turn in 0..world.size() {
        for _ in (0..100).filter(|_| turn == rank) {
            let start = Instant::now();
            for _ in 0..PAIRS {
                world.send(rank, 0, &[7_u64])?;
                world.recv_into(rank, 0, &mut [0_u64])?;
            }
            samples.push(start.elapsed().as_secs_f64() / f64::from(2 * PAIRS));
        }
        world.barrier()?;
    }
    // These fill the timeline's waits too.
    (0..80_000).try_for_each(|_| world.all_reduce_scalar(1, Sum).map(drop))?;
    print_slowest(world, "seconds", median(samples))
}
