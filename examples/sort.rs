//! A sample sort of 10 million keys, after which each rank holds one run of the sorted whole.
//!
//! ```text
//! cargo run --release --example sort --features sort
//! ```

use std::time::Instant;

use spmd::op::{Max, Sum};
use spmd::{Parts, Transport, World};

const KEYS: usize = 10_000_000;
/// From each rank. More samples make the ranks' shares more even.
const SAMPLES: usize = 256;

fn main() -> Result<(), spmd::LaunchError> {
    spmd::run(|world| {
        let (rank, size) = (world.rank(), world.size());
        let mut random = fastrand::Rng::with_seed(rank as u64);
        // Products crowd towards zero, so equal ranges of keys would not be equal shares.
        let mut key = || u64::from(random.u32(..)) * u64::from(random.u32(..));
        let keys: Vec<u64> = world.share(KEYS).map(|_| key()).collect();
        let before = fingerprint(world, &keys)?;

        let start = Instant::now();
        let keys = sample_sort(world, keys)?;
        let largest_share = world.all_reduce_scalar(keys.len(), Max)?;
        let elapsed = start.elapsed();

        let mut highest_before = [keys.last().copied().unwrap_or(0)];
        world.exclusive_scan(&mut highest_before, 0, Max)?;
        if !highest_before.iter().chain(&keys).is_sorted() {
            return Err("the keys are out of order".into());
        }
        if fingerprint(world, &keys)? != before {
            return Err("keys were lost or changed".into());
        }
        if rank == 0 {
            println!("sorted {KEYS} keys in {elapsed:.2?}");
            println!("ranks: {size}, of which the fullest holds {largest_share} keys");
        }
        Ok(())
    })
}

fn sample_sort<T: Transport>(world: &mut World<T>, mut keys: Vec<u64>) -> spmd::Result<Vec<u64>> {
    keys.sort_unstable();
    let stride = keys.len().div_ceil(SAMPLES).max(1);
    let samples: Vec<u64> = keys.iter().copied().step_by(stride).collect();
    let mut gathered = Parts::default();
    world.all_gather_parts(&samples, &mut gathered)?;
    let mut samples = gathered.into_flat();
    samples.sort_unstable();

    // All ranks hold the same samples, so they cut their keys at the same values.
    let mut parts = Vec::new();
    let mut rest = keys.as_slice();
    for rank in 1..world.size() {
        let splitter = samples[rank * samples.len() / world.size()];
        let (part, higher) = rest.split_at(rest.partition_point(|&key| key < splitter));
        parts.push(part);
        rest = higher;
    }
    parts.push(rest);

    let mut arrived = Parts::default();
    world.all_to_all_parts(parts, &mut arrived)?;
    let mut mine = arrived.into_flat();
    // The stable sort finds the sorted runs, and only merges them.
    mine.sort();
    Ok(mine)
}

/// The number and the sum of all ranks' keys, which no reordering changes.
fn fingerprint<T: Transport>(world: &mut World<T>, keys: &[u64]) -> spmd::Result<[u128; 2]> {
    let mut totals = [keys.len() as u128, keys.iter().copied().map(u128::from).sum()];
    world.all_reduce(&mut totals, Sum)?;
    Ok(totals)
}
