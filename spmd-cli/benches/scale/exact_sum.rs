//! `exact_sum` against adding the same values in order.

use std::hint::black_box;
use std::time::Instant;

use spmd::BoxError;

use crate::{World, median, print_slowest};

const LEN: usize = 1_000_000;

pub(crate) fn run(world: &mut World) -> Result<(), BoxError> {
    let mut random = fastrand::Rng::with_seed(1);
    // An accumulator's speed depends on how often successive values share a sign and an exponent.
    let unit: Vec<f64> = (0..LEN).map(|_| random.f64()).collect();
    let signed: Vec<f64> = unit.iter().map(|value| 2.0 * value - 1.0).collect();
    let wide = signed.iter().map(|value| value * 2f64.powi(random.i32(-300..300))).collect();

    for (name, values) in [("unit", unit), ("signed", signed), ("wide", wide)] {
        // The classical bound on the error of an ordered sum.
        let tolerance = LEN as f64 * f64::EPSILON * values.iter().map(|v| v.abs()).sum::<f64>();
        let (mut plain_seconds, mut exact_seconds) = (Vec::new(), Vec::new());
        for _ in 0..31 {
            let start = Instant::now();
            let local: f64 = black_box(black_box(&values).iter().sum());
            let plain = world.all_reduce_scalar(local, spmd::op::Sum)?;
            plain_seconds.push(start.elapsed().as_secs_f64());

            let start = Instant::now();
            let exact = world.exact_sum(black_box(&values))?;
            exact_seconds.push(start.elapsed().as_secs_f64());

            if exact.is_nan() || (exact - plain).abs() > tolerance * world.size() as f64 {
                return Err(format!("{name}: {exact} is far from the ordered sum {plain}").into());
            }
        }
        print_slowest(world, &format!("{name}_plain_seconds"), median(plain_seconds))?;
        print_slowest(world, &format!("{name}_exact_seconds"), median(exact_seconds))?;
    }
    Ok(())
}
