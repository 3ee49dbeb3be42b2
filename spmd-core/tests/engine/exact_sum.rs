//! `exact_sum` against arithmetic on big integers.

use fastrand::Rng;
use num_bigint::{BigInt, Sign};

use crate::support::*;

const LEAST: f64 = 5e-324;

#[test]
fn random_values_sum_to_the_nearest_float_however_they_are_divided() {
    let mut rng = Rng::with_seed(1);
    let mut cases = Vec::new();
    for len in [1, 2, 3, 10, 50].repeat(30).into_iter().chain([511, 512, 513, 514, 3000, 9000]) {
        // A narrow range of exponents makes ties and cancellation likely, and a wide one does not.
        let width = [0, 3, 60, 2046][rng.usize(..4)];
        let lowest = [0, 2046 - width, rng.u64(..=2046 - width)][rng.usize(..3)];
        let sparse = if rng.bool() { u64::MAX } else { u64::MAX << rng.u32(40..52) | 1 };
        let mut value = || {
            let exponent = rng.u64(lowest..=lowest + width);
            f64::from_bits(rng.u64(..) & sparse & !(0x7ff << 52) | exponent << 52)
        };
        cases.push((0..len).map(|_| value()).collect());
    }
    check(&cases);
}

#[test]
fn ties_cancellation_and_the_ends_of_the_range() {
    let (max, half_ulp) = (f64::MAX, f64::EPSILON / 2.0);
    let cases = [
        vec![1.0, half_ulp],
        vec![1.0, half_ulp, LEAST],
        vec![1.0 + f64::EPSILON, half_ulp],
        vec![1.0 + f64::EPSILON, half_ulp, -LEAST],
        vec![1.0, -half_ulp / 2.0, -LEAST],
        vec![2.0 - f64::EPSILON, half_ulp],
        vec![f64::MIN_POSITIVE, -LEAST],
        vec![f64::MIN_POSITIVE, f64::MIN_POSITIVE, LEAST],
        vec![max, max, -max],
        vec![max, max, -max, -max, LEAST],
        vec![max, 2f64.powi(970)],
        vec![max, 2f64.powi(970), -LEAST],
        [vec![max; 5000], vec![0.1], vec![-max; 5000]].concat(),
        vec![max; 5000],
        // Enough of one exponent to overflow the integer in which they are added up.
        vec![2.0 - f64::EPSILON; 20_000],
        vec![LEAST; 2000],
    ];
    let negated = cases.clone().map(|values| values.iter().map(|value| -value).collect());
    check(&[cases, negated].concat());
}

#[test]
fn infinities_nan_and_zeros_behave_as_in_ieee_754() {
    let (infinity, max) = (f64::INFINITY, f64::MAX);
    let cases = [
        (vec![], 0.0),
        (vec![-0.0, -0.0], -0.0),
        (vec![-0.0, 0.0], 0.0),
        (vec![-1.0, 1.0], 0.0),
        (vec![infinity, -max, -max], infinity),
        (vec![-infinity, 1.0, -infinity], -infinity),
        (vec![infinity, 1.0, -infinity], f64::NAN),
        (vec![infinity, f64::NAN], f64::NAN),
        (vec![1.0, -f64::NAN], f64::NAN),
    ];
    // Long inputs take another path, which the negative zeros in front push the values on to.
    let padded = |(values, sum): &(Vec<f64>, f64)| ([&[-0.0; 3000], &values[..]].concat(), *sum);
    for (values, wanted) in cases.iter().cloned().chain(cases[1..].iter().map(padded)) {
        for size in [1, 3] {
            let sum = sums(size, std::slice::from_ref(&values))[0];
            assert!(
                sum.to_bits() == f64::to_bits(wanted) || sum.is_nan() && wanted.is_nan(),
                "{sum}"
            );
        }
    }
}

fn check(cases: &[Vec<f64>]) {
    let alone = sums(1, cases);
    for (index, (values, &sum)) in cases.iter().zip(&alone).enumerate() {
        assert!(is_nearest(sum, &values.iter().map(|&value| exactly(value)).sum()), "case {index}");
    }
    for size in [2, 3, 8, 13] {
        assert_eq!(
            bytemuck::cast_slice::<_, u64>(&sums(size, cases)),
            bytemuck::cast_slice(&alone)
        );
    }
}

/// Deals each case's values to the ranks at random.
fn sums(size: usize, cases: &[Vec<f64>]) -> Vec<f64> {
    let mut sums = run(size, |world| {
        let (rank, mut rng) = (world.rank(), Rng::with_seed(size as u64));
        let sum = |values: &Vec<f64>| {
            world.exact_sum(values.iter().filter(|_| rng.usize(..size) == rank))
        };
        Ok(cases.iter().map(sum).collect::<Result<Vec<_>, _>>()?)
    });
    sums.dedup_by(|a, b| bytemuck::cast_slice::<_, u64>(a) == bytemuck::cast_slice(b));
    assert_eq!(sums.len(), 1, "ranks disagree");
    sums.remove(0)
}

/// Whether no neighbour of `sum` is closer to `exact`, and `sum` is even if one is as close.
fn is_nearest(sum: f64, exact: &BigInt) -> bool {
    let distance = |value: f64| (exactly(value) - exact).into_parts().1;
    let mut neighbours = [sum.next_down(), sum.next_up()].into_iter().filter(|&other| other != sum);
    let even = sum.to_bits().is_multiple_of(2);
    !sum.is_nan()
        && neighbours.all(|other| {
            distance(sum) < distance(other) || even && distance(sum) == distance(other)
        })
}

/// In units of the least subnormal. Infinity counts as 2^1024, as it does in rounding.
fn exactly(value: f64) -> BigInt {
    let (exponent, fraction) = (value.to_bits() >> 52 & 0x7ff, value.to_bits() & ((1 << 52) - 1));
    let magnitude = match exponent {
        0 => fraction.into(),
        _ => num_bigint::BigUint::from(fraction | 1 << 52) << (exponent - 1),
    };
    BigInt::from_biguint(if value < 0.0 { Sign::Minus } else { Sign::Plus }, magnitude)
}
