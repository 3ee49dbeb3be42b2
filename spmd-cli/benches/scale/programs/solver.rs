//! A program bound by latency: conjugate gradients for Poisson's equation on a small square grid.
//! Each iteration exchanges two halo rows and makes two all-reduces of one number.

use spmd::op::Sum;
use spmd::{AnyTransport, BoxError};

use super::timed;
use crate::World;
use crate::bench::timing::Work;

const SIDE: usize = 64;
const STEPS: usize = 150;

/// One rank's rows of the vectors. `direction` has a halo row before and after them.
pub(super) struct Solver {
    solution: Vec<f64>,
    residual: Vec<f64>,
    direction: Vec<f64>,
    product: Vec<f64>,
    /// The time in communication.
    seconds: f64,
}

impl Solver {
    pub(super) fn new(world: &World) -> Result<Self, BoxError> {
        if !SIDE.is_multiple_of(world.size()) {
            return Err(format!("the solver's ranks must divide {SIDE}").into());
        }
        let len = SIDE * SIDE / world.size();
        let [solution, residual, product] = [(); 3].map(|()| vec![0.0; len]);
        Ok(Self { solution, residual, direction: vec![0.0; len + 2 * SIDE], product, seconds: 0.0 })
    }

    /// Solves the system whose solution is all ones.
    fn solve(&mut self, world: &mut World) -> spmd::Result<()> {
        let len = self.solution.len();
        self.direction[SIDE..][..len].fill(1.0);
        self.multiply(world)?;
        self.solution.fill(0.0);
        self.residual.copy_from_slice(&self.product);
        self.direction[SIDE..][..len].copy_from_slice(&self.product);
        let mut norm = dot(world, &self.residual, &self.residual, &mut self.seconds)?;

        for _ in 0..STEPS {
            self.multiply(world)?;
            let Self { solution, residual, direction, product, seconds } = self;
            let direction = &mut direction[SIDE..][..len];
            let step = norm / dot(world, direction, product, seconds)?;
            solution.iter_mut().zip(&*direction).for_each(|(x, p)| *x += step * p);
            residual.iter_mut().zip(&*product).for_each(|(r, q)| *r -= step * q);
            let earlier = std::mem::replace(&mut norm, dot(world, residual, residual, seconds)?);
            let kept = norm / earlier;
            direction.iter_mut().zip(&*residual).for_each(|(p, r)| *p = r + kept * *p);
        }
        Ok(())
    }

    /// Applies the five-point Laplacian to `direction`.
    fn multiply(&mut self, world: &mut World) -> spmd::Result<()> {
        let len = self.product.len();
        let above = world.rank().checked_sub(1);
        let below = Some(world.rank() + 1).filter(|&rank| rank < world.size());
        let (top, rest) = self.direction.split_at_mut(SIDE);
        let (own, bottom) = rest.split_at_mut(len);
        timed(&mut self.seconds, || {
            world.send_recv(above, below, 0, &own[..SIDE], bottom)?;
            world.send_recv(below, above, 0, &own[len - SIDE..], top)
        })?;
        for (row, out) in self.product.chunks_exact_mut(SIDE).enumerate() {
            let rows = &self.direction[row * SIDE..][..3 * SIDE];
            for (column, out) in out.iter_mut().enumerate() {
                let left = if column > 0 { rows[SIDE + column - 1] } else { 0.0 };
                let right = if column + 1 < SIDE { rows[SIDE + column + 1] } else { 0.0 };
                *out = 4.0 * rows[SIDE + column]
                    - rows[column]
                    - rows[2 * SIDE + column]
                    - left
                    - right;
            }
        }
        Ok(())
    }
}

impl Work<AnyTransport> for Solver {
    fn check(&mut self, world: &mut World, _root: usize) -> Result<(), BoxError> {
        self.solve(world)?;
        match self.solution.iter().all(|x| (x - 1.0).abs() < 1e-6) {
            true => Ok(()),
            false => Err("the solver did not find the solution".into()),
        }
    }

    fn batch(&mut self, world: &mut World, iterations: usize) -> spmd::Result<f64> {
        self.seconds = 0.0;
        (0..iterations).try_for_each(|_| self.solve(world))?;
        Ok(self.seconds / iterations as f64)
    }
}

fn dot(world: &mut World, a: &[f64], b: &[f64], seconds: &mut f64) -> spmd::Result<f64> {
    let own: f64 = a.iter().zip(b).map(|(a, b)| a * b).sum();
    // The sum would otherwise be free to move into the timed call.
    let own = std::hint::black_box(own);
    timed(seconds, || world.all_reduce_scalar(own, Sum))
}
