//! `all_reduce_mean`, against the tree's sum on one thread.

use std::ops::{Add, Div};

use bytemuck::cast_slice;
use fastrand::Rng;
use half::{bf16, f16};
use spmd_core::ErrorKind::Mismatch;
use spmd_core::Float;
use spmd_core::op::Sum;

use crate::support::*;

/// A prime, so that no chunk lines up with it.
const PERIOD: usize = 1009;

fn tree<W: Copy + Add<Output = W>>(values: &[W]) -> W {
    match values {
        [value] => *value,
        _ => {
            let (lower, upper) = values.split_at(1 << (values.len() - 1).ilog2());
            tree(lower) + tree(upper)
        }
    }
}

/// The values reach 60,000, so that sums of `f16` would overflow, and they go down to its subnormals.
fn check<E: Float + Send + Sync, W>(widen: fn(E) -> W, narrow: fn(W) -> E)
where
    W: Copy + Add<Output = W> + Div<Output = W> + From<f32>,
{
    let mut rng = Rng::with_seed(1);
    for size in [1, 2, 3, 4, 7] {
        let mut draw = || (rng.f32() * 1.5 - 0.5) * [6e4, 6e4, 1.0, 1e-6][rng.usize(..4)];
        let periods = Vec::from_iter(
            (0..size).map(|_| Vec::from_iter((0..PERIOD).map(|_| narrow(draw().into())))),
        );
        let means = Vec::from_iter((0..PERIOD).map(|place| {
            let values = Vec::from_iter(periods.iter().map(|period| widen(period[place])));
            narrow(tree(&values) / W::from(size as f32))
        }));
        let repeat = |period: &[E], len: usize| period.repeat(len / PERIOD + 1)[..len].to_vec();
        run(size, |world| {
            let longest = if size == 3 { 3 * MIB / size_of::<E>() / 2 } else { 20_011 };
            for len in [0, 1, PERIOD, longest] {
                let mut buffer = repeat(&periods[world.rank()], len);
                match world.rank() % 2 {
                    0 => world.all_reduce_mean(&mut buffer)?,
                    _ => buffer = world.start().all_reduce_mean(buffer).wait()?,
                }
                let expected = repeat(&means, len);
                assert!(cast_slice::<E, u8>(&buffer) == cast_slice(&expected), "{size}, {len}");
            }
            Ok(())
        });
    }
}

#[test]
fn a_mean_is_the_sum_of_the_tree_divided_by_the_size() {
    check::<f32, f32>(|value| value, |value| value);
    check::<f64, f64>(|value| value, |value| value);
}

#[test]
fn halves_are_summed_in_single_precision_and_rounded_once() {
    check(f16::to_f32, f16::from_f32);
    check(bf16::to_f32, bf16::from_f32);
}

#[test]
fn a_mean_is_not_a_sum_even_of_nothing() {
    let errors = failures(3, defaults(), |world| match world.rank() {
        0 => world.all_reduce::<f32>(&mut [], Sum),
        _ => world.all_reduce_mean::<f32>(&mut []),
    });
    assert_all(&errors, Mismatch, None, &["all_reduce_mean on 0 f32", "all_reduce(Sum) on 0 f32"]);
}
