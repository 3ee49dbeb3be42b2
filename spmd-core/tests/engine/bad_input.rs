//! Collectives that are given nonsense. The other ranks would wait for ever, so the world fails.

use spmd_core::ErrorKind::{InvalidArgument, Mismatch};
use spmd_core::Result;
use spmd_core::op::Sum;

use crate::support::*;

#[test]
fn a_root_out_of_range() {
    let calls: [fn(&mut World, usize) -> Result<()>; 6] = [
        |world, root| world.broadcast(root, &mut [0u8]),
        |world, root| world.reduce(root, &mut [0u8], Sum),
        |world, root| world.gather(root, &[0u8]).map(drop),
        |world, root| world.scatter::<u8>(root, None).map(drop),
        |world, root| world.broadcast_value(root, Some(0)).map(drop),
        |world, root| world.gather_value(root, &0).map(drop),
    ];
    for (call, root) in calls.into_iter().flat_map(|call| [(call, 3), (call, usize::MAX)]) {
        let errors = failures(3, defaults(), |world| call(world, root));
        let says = [&*format!("root {root} is out of range"), "0 to 2", file!()];
        assert_all(&errors, InvalidArgument, None, &says);
    }
}

#[test]
fn the_wrong_number_of_parts() {
    refused("only 2 parts", |world| world.scatter(0, Some(vec![&[0u8][..]; 2])).map(drop));
    refused("at least 4 parts", |world| world.scatter(0, Some(vec![&[0u8][..]; 4])).map(drop));
    refused("the root passed None", |world| world.scatter::<u8>(0, None).map(drop));
    refused("the root passed None", |world| world.broadcast_value::<u8>(0, None).map(drop));
    refused("only 0 parts", |world| world.all_to_all([[0u8]; 0]).map(drop));
    refused("at least 4 parts", |world| world.all_to_all(std::iter::repeat([0u8])).map(drop));
}

#[test]
fn blocks_that_do_not_divide() {
    refused("7 elements", |world| world.reduce_scatter(&[0u8; 7], &mut [0; 2], Sum));
    refused("3 blocks of 0", |world| world.reduce_scatter(&[0u8; 3], &mut [], Sum));
    refused("3 blocks of 2", |world| world.all_gather_into(&[0u8; 2], &mut [0; 5]));
    refused("3 blocks of 2", |world| world.all_gather_into(&[0u8; 2], &mut [0; 7]));
    refused("do not divide", |world| world.all_to_all_into(&[0u8; 4], &mut [0; 4]));
    refused("3 blocks of 1", |world| world.all_to_all_into(&[0u8; 3], &mut [0; 6]));
}

#[test]
fn one_ranks_mistake_frees_the_others_and_is_put_down_to_it() {
    let error = try_run(3, defaults(), |world| {
        let len = if world.rank() == 1 { 2 } else { 3 };
        Ok(world.all_gather_into(&[0u8], &mut vec![0; len])?)
    });
    let error = error.unwrap_err();
    assert_eq!((error.culprit(), error.failures().len()), (Some(1), 3));
    assert!(error.to_string().starts_with("rank 1 called all_gather_into"), "{error}");
}

#[test]
fn what_only_the_root_passes_is_ignored_elsewhere() {
    let got = run(3, |world| {
        let count = if world.rank() == 1 { 3 } else { 7 };
        let part = world.scatter(1, Some(vec![&[count][..]; count]))?;
        Ok((part, world.broadcast_value(1, Some(count))?))
    });
    assert_eq!(got, vec![(vec![3], 3); 3]);
}

#[test]
fn a_value_that_does_not_deserialise() {
    let calls: [fn(&mut World) -> Result<()>; 3] = [
        |world| match world.rank() {
            0 => world.broadcast_value(0, Some(-1)).map(drop),
            _ => world.broadcast_value::<u8>(0, None).map(drop),
        },
        |world| match world.rank() {
            0 => world.gather_value(1, &String::new()).map(drop),
            _ => world.gather_value(1, &0u8).map(drop),
        },
        |world| match world.rank() {
            0 => world.all_gather_value(&1000).map(drop),
            _ => world.all_gather_value(&0u8).map(drop),
        },
    ];
    for call in calls {
        let says = ["the value from rank 0 is no u8", file!()];
        assert_all(&failures(3, defaults(), call), Mismatch, None, &says);
    }
}

#[track_caller]
fn refused(says: &str, call: fn(&mut World) -> Result<()>) {
    assert_all(&failures(3, defaults(), call), InvalidArgument, None, &[says, file!()]);
}
