//! Conjugate gradients for a tridiagonal system, written once for every transport.

use spmd::op::Sum;
use spmd::{Transport, World};

const DIAGONAL: f64 = 2.25;
const MAX_STEPS: usize = 200;

/// What every rank gets from [`solve`].
#[derive(Debug)]
pub struct Solution {
    /// The unknowns. Their bits do not depend on the number of ranks.
    pub x: Vec<f64>,
    /// Their sum. Its bits depend on the number of ranks, but not on the transport.
    pub total: f64,
}

/// The value that unknown `i` should come out as.
pub fn expected(i: usize) -> f64 {
    1.0 / (1 + i % 7) as f64
}

/// Solves `A x = A expected` for `n` unknowns, where `A` has rows of `-1, 2.25, -1`.
///
/// It fails the world if there are more ranks than unknowns, or if it does not converge.
pub fn solve<T: Transport>(world: &World<T>, n: usize) -> spmd::Result<Solution> {
    let (rank, size) = (world.rank(), world.size());
    if n < size {
        return Err(world.abort(format!("{n} unknowns are too few for {size} ranks")));
    }
    let wanted: Vec<_> = (n * rank / size..n * (rank + 1) / size).map(expected).collect();
    let mut x = vec![0.0; wanted.len()];
    let mut residual = multiply(world, &wanted)?;
    let mut direction = residual.clone();
    let mut norm = dot(world, &residual, &residual)?;

    for _ in 0..MAX_STEPS {
        let image = multiply(world, &direction)?;
        let step = norm / dot(world, &direction, &image)?;
        for i in 0..x.len() {
            x[i] += step * direction[i];
            residual[i] -= step * image[i];
        }
        let previous = std::mem::replace(&mut norm, dot(world, &residual, &residual)?);
        if norm < 1e-24 {
            let total = world.all_reduce_scalar(x.iter().sum(), Sum)?;
            return Ok(Solution { x: world.all_gather(&x)?.concat(), total });
        }
        for (direction, residual) in direction.iter_mut().zip(&residual) {
            *direction = residual + norm / previous * *direction;
        }
    }
    Err(world.abort(format!("no convergence in {MAX_STEPS} steps")))
}

/// This rank's rows of `A v`, from its rows of `v`.
fn multiply<T: Transport>(world: &World<T>, v: &[f64]) -> spmd::Result<Vec<f64>> {
    let left = world.rank().checked_sub(1);
    let right = Some(world.rank() + 1).filter(|&right| right < world.size());
    let (mut before, mut after) = ([0.0], [0.0]);
    world.send_recv(right, left, 0, &v[v.len() - 1..], &mut before)?;
    world.send_recv(left, right, 1, &v[..1], &mut after)?;
    let padded = [&before[..], v, &after[..]].concat();
    Ok(padded.windows(3).map(|near| DIAGONAL * near[1] - near[0] - near[2]).collect())
}

fn dot<T: Transport>(world: &World<T>, a: &[f64], b: &[f64]) -> spmd::Result<f64> {
    world.exact_sum(a.iter().zip(b).map(|(a, b)| a * b))
}
