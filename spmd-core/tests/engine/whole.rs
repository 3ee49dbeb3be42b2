//! The calls that whole programs need. The random simulations check their answers at all sizes.

use spmd_core::ErrorKind::{InvalidArgument, Mismatch, TooLarge};
use spmd_core::op::Sum;
use spmd_core::{BoxError, Parts};

use crate::support::*;

#[test]
fn shares_are_in_rank_order_and_the_first_are_longer() {
    let shares = run(3, |world| Ok([0, 2, 7, usize::MAX].map(|len| world.share(len))));
    let third = usize::MAX / 3;
    assert_eq!(
        shares,
        [
            [0..0, 0..1, 0..3, 0..third],
            [0..0, 1..2, 3..5, third..2 * third],
            [0..0, 2..2, 5..7, 2 * third..usize::MAX]
        ]
    );
}

#[test]
fn a_group_keeps_the_world_rank_and_passes_on_any_error() {
    run(4, |world| {
        let (rank, group) = (world.rank(), world.split(0, -(world.rank() as i64))?);
        let error = world.try_within(&group, |group| -> Result<(), BoxError> {
            assert_eq!((group.rank(), group.world_rank()), (3 - rank, rank));
            assert_eq!(
                [group.any(rank == 2)?, group.any(false)?, group.all(rank != 2)?, group.all(true)?],
                [true, false, false, true]
            );
            Err("the body's own".into())
        });
        assert_eq!((error.unwrap_err().to_string(), world.rank()), ("the body's own".into(), rank));
        Ok(())
    });
}

#[test]
fn parts_keep_their_buffer_and_are_empty_off_a_gathers_root() {
    run(3, |world| {
        let (rank, mut parts) = (world.rank(), Parts::default());
        world.all_gather_parts(&vec![rank as u32; 5000 * rank], &mut parts)?;
        let buffer = parts.flat().as_ptr();
        world.all_to_all_parts((0..3).map(|dest| vec![rank as u32; 1000 * dest]), &mut parts)?;
        assert_eq!((parts.len(), &parts[2]), (3, &vec![2; 1000 * rank][..]));
        world.gather_parts(1, &[rank as u32], &mut parts)?;
        assert_eq!((parts.flat().as_ptr(), parts.is_empty()), (buffer, rank != 1));
        assert_eq!(parts.into_flat(), if rank == 1 { vec![0, 1, 2] } else { vec![] });
        Ok(())
    });
}

#[test]
fn ranks_that_disagree_get_a_mismatch() {
    type Call = fn(&mut World, usize) -> spmd_core::Result<()>;
    let calls: [(Call, &str); 5] = [
        (
            |world, rank| world.reduce_scatter_in_place(&mut vec![0; 7 + rank / 2], Sum),
            "reduce_scatter_in_place(Sum) on 8 i32",
        ),
        (
            |world, rank| world.all_gather_in_place(&mut vec![0; rank / 2]),
            "all_gather_in_place on 0 i32",
        ),
        (|world, rank| world.broadcast_vec(rank / 2, &mut vec![0]), "broadcast_vec(root 1)"),
        (
            |world, rank| if rank == 0 { world.any(true) } else { world.all(true) }.map(drop),
            "called any at",
        ),
        (
            |world, rank| match rank {
                0 => world.all_gather_parts(&[0f32], &mut Parts::default()),
                _ => world.all_gather_parts(&[0u32], &mut Parts::default()),
            },
            "all_gather_parts on f32",
        ),
    ];
    for (call, text) in calls {
        assert_all(
            &failures(3, defaults(), |world| call(world, world.rank())),
            Mismatch,
            None,
            &[text],
        );
    }
}

#[test]
fn bad_arguments_are_named() {
    let errors =
        failures(2, defaults(), |world| world.gather_parts(2, &[0], &mut Parts::default()));
    assert_all(&errors, InvalidArgument, None, &["gather_parts", "root 2 is out of range"]);
    let errors =
        failures(2, defaults(), |world| world.all_to_all_parts([[0]], &mut Parts::default()));
    assert_all(&errors, InvalidArgument, None, &["all_to_all_parts", "only 1 parts"]);
    let errors = failures(2, defaults().max_message(99), |world| {
        world.broadcast_vec(1, &mut vec![0u8; 100])
    });
    assert_all(&errors, TooLarge, Some(1), &["broadcast_vec", "max_message"]);
}
