//! Groups of ranks.

use std::panic::{AssertUnwindSafe, catch_unwind};

use spmd_core::ErrorKind::{Failed, InvalidArgument, Left};
use spmd_core::op::Sum;

use crate::support::*;

#[test]
fn members_are_ordered_by_key_and_then_by_rank() {
    let choices =
        [(u64::MAX, 5), (0, 0), (u64::MAX, i64::MIN), (0, 0), (u64::MAX, 5), (1 << 32, 0)];
    let groups = run(6, |world| {
        let (color, key) = choices[world.rank()];
        let group = world.split(color, key)?.clone();
        assert_eq!(
            (group.members()[group.rank()], group.size()),
            (world.rank(), group.members().len())
        );
        Ok(group.members().to_vec())
    });
    assert_eq!(groups, [&[2, 0, 4][..], &[1, 3], &[2, 0, 4], &[1, 3], &[2, 0, 4], &[5]]);
}

#[test]
fn a_split_of_a_group_breaks_ties_by_the_rank_in_that_group() {
    run(4, |world| {
        let reversed = world.split(0, -(world.rank() as i64))?;
        assert_eq!(world.within(&reversed, |group| group.split(0, 0))?.members(), [3, 2, 1, 0]);
        Ok(())
    });
}

#[test]
fn rows_and_columns_nest_in_each_other() {
    run(6, |world| {
        let rank = world.rank();
        let (row, column) = (world.split(rank as u64 / 3, 0)?, world.split(rank as u64 % 3, 0)?);
        let total = world.within(&row, |row| {
            let down = row.within(&column, |column| column.all_reduce_scalar(rank, Sum))?;
            assert_eq!((row.rank(), row.size()), (rank % 3, 3));
            row.all_reduce_scalar(down, Sum)
        })?;
        assert_eq!(total, 15);
        Ok(())
    });
}

#[test]
fn groups_make_different_numbers_of_calls_and_splits() {
    run(5, |world| {
        let side = world.split(world.rank() as u64 % 2, 0)?;
        let mut groups = vec![side.clone()];
        for _ in 0..3 * (world.rank() % 2) {
            groups.push(world.within(&side, |side| side.barrier().and(side.split(0, 0)))?);
        }
        groups.extend([world.split(0, 0)?, world.split(0, -(world.rank() as i64))?]);
        // Were any two to share a message space, the messages would come back in the wrong order.
        for (index, group) in groups.iter().enumerate() {
            world.within(group, |group| group.send(group.rank(), 0, &[index]))?;
        }
        for (index, group) in groups.iter().enumerate().rev() {
            assert_eq!(world.within(group, |group| group.recv::<usize>(group.rank(), 0))?, [index]);
            assert_eq!(world.within(group, |group| group.all_reduce_scalar(1, Sum))?, group.size());
        }
        Ok(())
    });
}

#[test]
fn sources_are_the_groups_ranks_and_culprits_the_worlds() {
    let errors = failures(4, defaults(), |world| {
        let rank = world.rank();
        let half = world.split(rank as u64 / 2, -(rank as i64))?;
        world.within(&half, |half| {
            let other = 1 - half.rank();
            assert_error(
                half.send(2, 0, &[0u8]),
                InvalidArgument,
                None,
                &["group has ranks 0 to 1"],
            );
            half.send(other, 0, &[rank])?;
            assert_eq!(half.probe(None, None)?.source(), other);
            assert_eq!(half.recv_any(0)?, (other, vec![rank ^ 1]));
            Ok(())
        })?;
        world.barrier()?;
        world.within(&half, |half| if rank == 3 { Err(half.abort("stop")) } else { Ok(()) })
    });
    assert_all(&errors, Failed, Some(3), &["rank 3 aborted"]);
}

#[test]
fn recv_any_in_a_group_is_left_when_its_members_are() {
    run(3, |world| {
        let group = world.split(u64::from(world.rank() == 0), 0)?;
        match world.rank() {
            0 => drop(world.recv::<u8>(1, 0)?),
            1 => {
                assert_error(world.within(&group, |g| g.recv_any::<u8>(0)), Left, Some(2), &[]);
                world.send(0, 0, &[0u8])?;
            }
            _ => {}
        }
        Ok(())
    });
}

#[test]
fn the_outer_scope_returns_after_an_error_or_a_panic() {
    run(2, |world| {
        let alone = world.split(world.rank() as u64, 0)?;
        assert!(world.within(&alone, |alone| alone.send(1, 0, &[0u8])).is_err());
        let inside = || world.within::<()>(&alone, |_| panic!("in the group"));
        assert!(catch_unwind(AssertUnwindSafe(inside)).is_err());
        assert_eq!(world.all_reduce_scalar(1, Sum)?, 2);
        Ok(())
    });
}

#[test]
fn another_worlds_group_is_refused() {
    let foreign = run(2, |world| Ok(world.split(0, 0)?));
    let errors = failures(2, defaults(), |world| {
        world.split(0, 0)?;
        world.within(&foreign[world.rank()], |_| panic!("it ran"))
    });
    assert_all(&errors, InvalidArgument, None, &["another world", &site(-2)]);
}
