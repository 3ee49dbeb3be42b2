//! Training in which every rank has the whole model, so that a new process can take any rank's place.

use spmd::ErrorKind::{Failed, Left, Lost};
use spmd::op::Max;
use spmd::{AnyTransport, Request, Result, Transport, World};

const STEPS: usize = 20;

/// Returns the weights, whose bits do not depend on which ranks were replaced. It calls `midway`
/// with the number of each step, while that step's gradients are under way.
pub fn train(world: &mut World<AnyTransport>, midway: impl Fn(usize)) -> Result<Vec<f32>> {
    let (mut step, mut weights) = (0, vec![0.0; 7]);
    loop {
        match resume(world, &mut step, &mut weights, &midway) {
            Err(error) if matches!(error.kind(), Lost | Failed | Left) => spmd::rejoin(world)?,
            outcome => return outcome.map(|()| weights),
        }
    }
}

/// Any call here may fail, so the state changes only after one has succeeded.
fn resume(
    world: &World<impl Transport>,
    step: &mut usize,
    weights: &mut Vec<f32>,
    midway: impl Fn(usize),
) -> Result<()> {
    let [latest, furthest] = world.all_reduce_scalar([*step, world.rank()], Max)?;
    let mut theirs = weights.clone();
    world.broadcast(furthest, &mut theirs)?;
    (*step, *weights) = (latest, theirs);

    while *step < STEPS {
        let target = ((*step + world.rank()) as f32).sin();
        let gradient = |bucket: &[f32]| Vec::from_iter(bucket.iter().map(|it| it - target));
        let start = |bucket| world.start().all_reduce_mean(gradient(bucket));
        let means: Vec<_> = weights.chunks(4).map(start).collect();
        midway(*step);
        let means = means.into_iter().map(Request::wait).collect::<Result<Vec<_>>>()?;
        weights.iter_mut().zip(means.concat()).for_each(|(weight, slope)| *weight -= 0.1 * slope);
        *step += 1;
    }
    world.barrier()
}
