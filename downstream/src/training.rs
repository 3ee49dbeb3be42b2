//! A linear fit, with gradients that are reduced in buckets and an optimiser that is sharded.

use spmd::op::Sum;
use spmd::{Result, Transport, World};

/// The weights that the samples were made from. There are seven, so that shards differ in length.
pub const TRUTH: [f64; 7] = [3.0, -1.0, 0.5, 2.0, 0.0, -4.0, 1.5];
const SAMPLES: usize = 40;
const BUCKET: usize = 4;

fn feature(sample: usize, weight: usize) -> f64 {
    ((sample * (weight + 1)) as f64 * 0.4).cos()
}

fn residual(sample: usize, weights: &[f64]) -> f64 {
    (0..TRUTH.len()).map(|i| (weights[i] - TRUTH[i]) * feature(sample, i)).sum()
}

/// Descends with momentum until the gradient has vanished, or for 200 steps.
pub fn train<T: Transport>(world: &World<T>) -> Result<Vec<f64>> {
    let mut weights = if world.rank() == 0 { vec![1.0; TRUTH.len()] } else { Vec::new() };
    world.broadcast_vec(0, &mut weights)?;

    // Each bucket is divided among the ranks by itself, and a rank has momentum only for its parts.
    let shards: Vec<_> = weights.chunks(BUCKET).map(|bucket| world.share(bucket.len())).collect();
    let mut momenta: Vec<_> = shards.iter().map(|shard| vec![0.0; shard.len()]).collect();
    let mut gradient = vec![0.0; weights.len()];

    for _ in 0..200 {
        let errors: Vec<_> = world.share(SAMPLES).map(|s| (s, residual(s, &weights))).collect();
        world.overlap(|ops| {
            let mut sums = Vec::new();
            for (index, bucket) in gradient.chunks_mut(BUCKET).enumerate() {
                for (slope, i) in bucket.iter_mut().zip(index * BUCKET..) {
                    *slope = errors.iter().map(|&(s, error)| error * feature(s, i)).sum();
                }
                sums.push(ops.reduce_scatter_in_place(bucket, Sum));
            }
            for (index, (sum, bucket)) in
                sums.into_iter().zip(weights.chunks_mut(BUCKET)).enumerate()
            {
                let sum = sum.wait()?;
                for (momentum, i) in momenta[index].iter_mut().zip(shards[index].clone()) {
                    *momentum = 0.2 * *momentum + sum[i] / SAMPLES as f64;
                    bucket[i] -= *momentum;
                }
                ops.all_gather_in_place(bucket);
            }
            Ok(())
        })?;
        if world.all(momenta.iter().flatten().all(|momentum: &f64| momentum.abs() < 1e-9))? {
            break;
        }
    }
    Ok(weights)
}
