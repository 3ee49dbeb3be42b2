//! The built-in operators, and the kinds of element that they and the calls take.

use std::fmt::Debug;

use bytemuck::{Pod, Zeroable};
use half::{bf16, f16};
use num_complex::Complex;
use spmd_core::op::{BitAnd, BitOr, BitXor, Each, Max, Min, Op, Product, Sum};

use crate::support::*;

#[test]
fn each_operator_does_what_it_says() {
    let values = [0b1110i64, 0b0111, -2];
    assert_eq!(reduced(&values, Sum), 19);
    assert_eq!(reduced(&values, Product), -196);
    assert_eq!(reduced(&values, Min), -2);
    assert_eq!(reduced(&values, Max), 14);
    assert_eq!(reduced(&values, BitAnd), 0b0110);
    assert_eq!(reduced(&values, BitOr), -1);
    assert_eq!(reduced(&values, BitXor), 0b1001 ^ -2);
    assert_eq!(reduced(&[u128::MAX - 1, 1], Sum), u128::MAX);
}

#[test]
fn min_and_max_give_nan_if_any_rank_has_it() {
    for place in 0..5 {
        let mut values = [3.0, f32::NEG_INFINITY, 1.0, f32::INFINITY, 2.0];
        values[place] = f32::NAN;
        assert!(reduced(&values, Min).is_nan() && reduced(&values, Max).is_nan());
        assert!(reduced(&values.map(f16::from_f32), Min).is_nan());
        let [value, rank] = reduced(&[0, 1, 2, 3, 4].map(|rank| [values[rank], rank as f32]), Max);
        assert!(value.is_nan() && rank == place as f32);
    }
}

#[test]
fn min_and_max_keep_the_lower_ranks_value_on_a_tie() {
    for zeros in [[0.0f64, -0.0, -0.0], [-0.0, 0.0, 0.0]] {
        assert_eq!(reduced(&zeros, Min).to_bits(), zeros[0].to_bits());
        assert_eq!(reduced(&zeros, Max).to_bits(), zeros[0].to_bits());
    }
}

#[test]
fn arrays_are_ordered_as_a_whole_unless_each_is_asked_for() {
    let pairs = [[4.0, 0.0], [2.0, 1.0], [9.0, 2.0], [2.0, 3.0]];
    assert_eq!(reduced(&pairs, Min), [2.0, 1.0]);
    assert_eq!(reduced(&pairs, Max), [9.0, 2.0]);
    assert_eq!(reduced(&pairs, Each(Min)), [2.0, 0.0]);
    assert_eq!(reduced(&pairs, Each(Sum)), [17.0, 6.0]);
    assert_eq!(reduced(&pairs, Each(|a: f64, b: f64| a - b)), [-5.0, 0.0]);
    assert_eq!(reduced(&[[[1, 8], [3, 4]], [[5, 6], [7, 2]]], Each(Each(Max))), [[5, 8], [7, 4]]);
}

#[test]
fn integers_overflow_as_plus_does_in_this_build() {
    let plus = std::panic::catch_unwind(|| std::hint::black_box(200u8) + 100).ok();
    match try_run(2, defaults(), |w| Ok(w.all_reduce_scalar([200u8, 100][w.rank()], Sum)?)) {
        Ok(sums) => assert_eq!(Some(sums[0]), plus),
        Err(error) => {
            assert_eq!(plus, None);
            assert_says(error, &["panicked", "overflow"]);
        }
    }
}

#[test]
fn complex_and_half_precision_numbers() {
    let numbers = [Complex::new(1.0, 2.0), Complex::new(3.0, -1.0), Complex::new(0.0, 1.0)];
    assert_eq!(reduced(&numbers, Sum), Complex::new(4.0, 2.0));
    assert_eq!(reduced(&numbers, Product), Complex::new(-5.0, 5.0));
    // Added from left to right, every 1 would be rounded away.
    assert_eq!(reduced(&[2048.0, 1.0, 1.0, 1.0].map(f16::from_f32), Sum).to_f32(), 2050.0);
    assert_eq!(reduced(&[1.5, -4.0, 2.0].map(bf16::from_f32), Product).to_f32(), -12.0);
}

/// A closure never takes the loops that the feature `half` adds.
#[test]
fn half_precision_buffers_have_the_bits_of_their_own_operators() {
    fn check<E: Pod + Send + Sync>(op: impl Op<E> + Copy + Sync, own: fn(E, E) -> E, values: &[E]) {
        run(3, |world| {
            let mut random = fastrand::Rng::with_seed(world.rank() as u64);
            for len in [1, 67, 40_001] {
                let mut found = Vec::from_iter((0..len).map(|_| *random.choice(values).unwrap()));
                let mut expected = found.clone();
                world.all_reduce(&mut found, op)?;
                world.all_reduce(&mut expected, own)?;
                assert!(bytemuck::cast_slice::<E, u16>(&found) == bytemuck::cast_slice(&expected));
            }
            Ok(())
        });
    }
    macro_rules! check_each_operator {
        ($type:ident) => {
            let values = [0.0, -0.0, 1e-7, 0.1, -3.0, 20.5].map($type::from_f32);
            check(Sum, |a, b| a + b, &values);
            check(Product, |a, b| a * b, &values);
            check(Min, |a, b| if b < a { b } else { a }, &values);
            check(Max, |a, b| if b > a { b } else { a }, &values);
        };
    }
    check_each_operator!(f16);
    check_each_operator!(bf16);
}

#[test]
fn a_struct_of_ones_own_with_a_large_alignment() {
    #[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
    #[repr(C, align(64))]
    struct Particle {
        position: [f64; 7],
        id: u32,
        mass: f32,
    }
    let of =
        |id: usize| Particle { position: [id as f64; 7], id: id as u32, mass: (id % 3) as f32 };
    let heavier = |a: Particle, b: Particle| if b.mass > a.mass { b } else { a };
    assert_eq!(reduced(&[0, 1, 2, 3, 4, 5].map(of), heavier), of(2));
    run(5, |world| {
        let rank = world.rank();
        for len in [1, 100, 5000] {
            let part = |rank: usize| (rank..rank + len).map(of).collect::<Vec<_>>();
            world.send((rank + 1) % 5, 0, &part(rank))?;
            assert!(world.recv::<Particle>((rank + 4) % 5, 0)? == part((rank + 4) % 5));
            assert!(world.all_gather(&part(rank))? == (0..5).map(part).collect::<Vec<_>>());
            assert!(world.all_to_all((0..5).map(part))? == vec![part(rank); 5]);
        }
        Ok(())
    });
}

#[test]
fn elements_that_are_longer_than_a_frame() {
    const LEN: usize = 256 * KIB + 3;
    type Huge = [u8; LEN];
    for size in [2, 3, 4] {
        run(size, |world| {
            let rank = world.rank();
            let input = |rank: usize| pattern(rank, size * LEN);
            let xor = |ranks: std::ops::Range<usize>| {
                let zip = |a: Vec<u8>, b: Vec<u8>| a.iter().zip(b).map(|(a, b)| a ^ b).collect();
                ranks.map(input).reduce(zip).unwrap()
            };
            let (total, ours) = (xor(0..size), input(rank));
            let huge: &[Huge] = bytemuck::cast_slice(&ours);
            let mut buffer = huge.to_vec();

            world.all_reduce(&mut buffer, Each(BitXor))?;
            assert!(buffer.as_flattened() == total);
            world.reduce_scatter(huge, &mut buffer[..1], Each(BitXor))?;
            assert!(buffer[0] == total[rank * LEN..][..LEN]);
            buffer.copy_from_slice(huge);
            world.reduce(1, &mut buffer, Each(BitXor))?;
            assert!(buffer.as_flattened() == if rank == 1 { &total } else { &ours });
            buffer.copy_from_slice(huge);
            world.scan(&mut buffer, Each(BitXor))?;
            assert!(buffer.as_flattened() == xor(0..rank + 1));
            assert!(world.all_gather(huge)?[1].as_flattened() == input(1));
            world.send((rank + 1) % size, 0, huge)?;
            let previous = (rank + size - 1) % size;
            assert!(world.recv::<Huge>(previous, 0)?.as_flattened() == input(previous));
            Ok(())
        });
    }
}

/// The reduction of one value from each rank, which a short and a long buffer must agree on.
fn reduced<E: Pod + Debug + Send + Sync>(values: &[E], op: impl Op<E> + Copy + Sync) -> E {
    let results = run(values.len(), |world| {
        let mut long = vec![values[world.rank()]; 17 * KIB / size_of::<E>()];
        world.all_reduce(&mut long, op)?;
        long.push(world.all_reduce_scalar(values[world.rank()], op)?);
        Ok(long)
    });
    let results = results.concat();
    assert!(
        results.iter().all(|result| bytemuck::bytes_of(result) == bytemuck::bytes_of(&results[0]))
    );
    results[0]
}
