//! Ranks that disagree on a collective.

use spmd_core::ErrorKind::Mismatch;
use spmd_core::op::{Each, Max, Min, Sum};
use spmd_core::{Error, Result};

use crate::support::*;

type Call = fn(&mut World) -> Result<()>;
type Body<'a> = dyn Fn(&mut World) -> Result<()> + Sync + 'a;

/// No two agree, and each is sound if all ranks make it.
const CALLS: [Call; 22] = [
    |world| world.barrier(),
    |world| world.broadcast(0, &mut [0u8; 4]),
    |world| world.broadcast(1, &mut [0u8; 4]),
    |world| world.broadcast(0, &mut [0u8; 0]),
    |world| world.broadcast(0, &mut vec![0u8; 3 * MIB]),
    |world| world.reduce(0, &mut [0u8; 4], Sum),
    |world| world.reduce(1, &mut [0u8; 4], Sum),
    |world| world.all_reduce(&mut [0u8; 4], Sum),
    |world| world.reduce_scatter(&vec![0u8; world.size()], &mut [0], Sum),
    |world| world.scan(&mut [0u8; 4], Sum),
    |world| world.exclusive_scan(&mut [0u8; 4], 0, Sum),
    |world| world.gather(0, &[0u8; 4]).map(drop),
    |world| world.all_gather(&[0u8; 4]).map(drop),
    |world| world.scatter(0, Some(vec![&[0u8; 4][..]; world.size()])).map(drop),
    |world| world.all_to_all(vec![[0u8; 4]; world.size()]).map(drop),
    |world| world.all_gather_into(&[0u8], &mut vec![0; world.size()]),
    |world| world.all_to_all_into(&vec![0u8; world.size()], &mut vec![0; world.size()]),
    |world| world.exact_sum([0.0]).map(drop),
    |world| world.split(0, 0).map(drop),
    |world| world.broadcast_value(0, Some(0)).map(drop),
    |world| world.gather_value(0, &0).map(drop),
    |world| world.all_gather_value(&0).map(drop),
];

#[test]
fn any_two_collectives_differ() {
    every_pair(|size, body| failures(size, defaults(), body));
}

#[test]
fn they_differ_also_when_ranks_leave_straight_after() {
    every_pair(|size, body| {
        let error = try_run(size, defaults(), |world| Ok(body(world)?)).err();
        let failures = error.iter().flat_map(|error| error.failures());
        failures.map(|failure| failure.error().downcast_ref::<Error>().unwrap().clone()).collect()
    });
}

#[test]
fn unequal_lengths_give_no_rank_an_answer() {
    let pairs = [(1000, 998), (0, 8), (8, 0), (4096, 4097), (4097, 4096), (1 << 18, (1 << 18) + 1)];
    for (size, (first, rest)) in (2..=6).flat_map(|size| pairs.map(|pair| (size, pair))) {
        let errors = run(size, |world| {
            let mut buffer = vec![1f32; if world.rank() == 0 { first } else { rest }];
            Ok(world.all_reduce(&mut buffer, Sum).unwrap_err())
        });
        let rank_0 = format!("rank 0 called all_reduce(Sum) on {first} f32 at {}", site(-2));
        assert_all(&errors, Mismatch, None, &[&rank_0, &format!("on {rest} f32")]);
    }
}

#[test]
fn types_and_operators_must_agree() {
    let pairs: [(Call, Call, [&str; 2]); 7] = [
        (|w| w.all_reduce(&mut [0u32], Sum), |w| w.all_reduce(&mut [0i32], Sum), ["u32", "i32"]),
        (
            |w| w.all_reduce(&mut [0u8; 2], Sum),
            |w| w.all_reduce(&mut [0u16], Sum),
            ["2 u8", "1 u16"],
        ),
        (|w| w.broadcast(0, &mut [0f32; 0]), |w| w.broadcast(0, &mut [0f64; 0]), ["f32", "f64"]),
        (
            |w| w.all_gather::<u8>(&[]).map(drop),
            |w| w.all_gather::<i8>(&[]).map(drop),
            ["u8", "i8"],
        ),
        (|w| w.scan(&mut [0u8], Min), |w| w.scan(&mut [0u8], Max), ["Min", "Max"]),
        (
            |w| w.reduce(0, &mut [0u8], Sum),
            |w| w.reduce(0, &mut [0u8], |a, _| a),
            ["Sum", "closure"],
        ),
        (
            |w| w.all_reduce(&mut [[0u8; 2]], Min),
            |w| w.all_reduce(&mut [[0u8; 2]], Each(Min)),
            ["all_reduce(Min)", "Each(Min)"],
        ),
    ];
    for (usual, odd, says) in pairs {
        let errors = failures(3, defaults(), |w| if w.rank() == 2 { odd(w) } else { usual(w) });
        assert_all(&errors, Mismatch, None, &says);
    }
}

#[test]
fn different_orders_show_both_calls_and_their_lines() {
    let steps: [(Call, String); 2] = [
        (|world| world.all_reduce(&mut [0f64; 3], Sum), site(0)),
        (|world| world.broadcast(0, &mut [0u32; 5]), site(0)),
    ];
    let errors = failures(4, defaults(), |world| {
        world.barrier()?;
        (0..2).try_for_each(|step| steps[(step + world.rank()) % 2].0(world))
    });
    let reduce = format!("all_reduce(Sum) on 3 f64 at {}", steps[0].1);
    let broadcast = format!("broadcast(root 0) on 5 u32 at {}", steps[1].1);
    assert_all(&errors, Mismatch, None, &["collective 2 differs", &reduce, &broadcast]);
}

#[test]
fn two_ranks_that_name_each_other_as_root() {
    // In the first both only wait, and in the second both only send.
    let calls: [(Call, String); 2] = [
        (|world| world.broadcast(1 - world.rank(), &mut [0u8]), site(0)),
        (|world| world.reduce(1 - world.rank(), &mut [0u8], Sum), site(0)),
    ];
    for (call, at) in calls {
        assert_all(&failures(2, defaults(), call), Mismatch, None, &["root 0", "root 1", &at]);
    }
}

#[test]
fn no_rank_takes_in_data_from_a_call_unlike_its_own() {
    for len in [4, MIB] {
        let errors = failures(2, defaults(), |world| {
            if world.rank() == 0 {
                return world.broadcast(0, &mut vec![7u32; len]);
            }
            let mut buffer = vec![0i32; len];
            let result = world.broadcast(0, &mut buffer);
            assert!(result.is_err() && buffer == vec![0; len]);
            result
        });
        assert_all(&errors, Mismatch, None, &["u32", "i32"]);
    }
}

#[test]
fn a_mismatch_in_a_group_reaches_the_whole_world() {
    let errors = failures(4, defaults(), |world| {
        let (rank, half) = (world.rank(), world.split(world.rank() as u64 / 2, 0)?);
        world.within(&half, |half| half.all_reduce(&mut vec![0u8; rank / 3], Sum))
    });
    assert_all(
        &errors,
        Mismatch,
        None,
        &["of group 1 (ranks 2, 3; split at", "rank 2 called", "rank 3 called"],
    );
}

/// One rank makes one call and the rest another. The size and that rank vary from pair to pair.
fn every_pair(errors_of: fn(usize, &Body<'_>) -> Vec<Error>) {
    side_by_side(0..CALLS.len(), |usual| {
        let mut rng = fastrand::Rng::with_seed(usual as u64);
        for odd in (0..CALLS.len()).filter(|&odd| odd != usual) {
            let size = rng.usize(2..=6);
            let rank = rng.usize(..size);
            let errors = errors_of(size, &|w| CALLS[if w.rank() == rank { odd } else { usual }](w));
            assert!(
                !errors.is_empty() && errors.iter().all(|error| error.kind() == Mismatch),
                "rank {rank} of {size} made call {odd} and the rest {usual}: {errors:#?}"
            );
        }
    });
}
