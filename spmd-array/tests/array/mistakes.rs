//! A program's mistakes are errors on every rank, which name its own line.

use spmd::ErrorKind::{Failed, InvalidArgument, Mismatch};
use spmd::array::{Field, Ghosts, Grid, Layout};
use spmd::op::Sum;

use crate::support::*;

const HERE: &str = "mistakes.rs:";

fn ring(world: &World, ghosts: usize) -> spmd::Result<Field<f64, 1>> {
    Ok(Field::new(&Grid::new(world, Layout::new([12]).periodic([true]))?, ghosts, 0.0))
}

#[test]
fn layouts_that_differ_or_do_not_fit() {
    let says = ["layouts differ", "[8, 8]", "[8, 9]", HERE];
    assert_fails(3, Mismatch, &says, &|w| {
        Grid::new(w, Layout::new([8, 8 + w.rank() / 2])).map(drop)
    });
    assert_fails(2, Mismatch, &["periodic: [true]"], &|world| {
        Grid::new(world, Layout::new([8]).periodic([world.rank() == 0])).map(drop)
    });
    assert_fails(2, Mismatch, &["layouts differ"], &|world| match world.rank() {
        0 => Grid::new(world, Layout::new([8])).map(drop),
        _ => Grid::new(world, Layout::new([8, 1])).map(drop),
    });
    for ranks in [[2, 2], [4, 0], [usize::MAX; 2]] {
        assert_fails(6, InvalidArgument, &["6 ranks cannot be arranged", HERE], &|world| {
            Grid::new(world, Layout::new([8, 8]).ranks(ranks)).map(drop)
        });
    }
    assert_fails(2, InvalidArgument, &["more cells than"], &|world| {
        Grid::new(world, Layout::new([usize::MAX / 2, 2, 0])).map(drop)
    });
}

#[test]
fn two_fields_that_are_exchanged_in_different_orders() {
    assert_fails(3, Mismatch, &["from the same lines in different orders", HERE], &|world| {
        let (mut u, mut v) = ring(world, 1).map(|u| (u.clone(), u))?;
        for turn in 0..2 {
            match (turn + world.rank()) % 2 {
                0 => u.exchange()?,
                _ => v.exchange()?,
            }
        }
        Ok(())
    });
}

#[test]
fn calls_that_differ() {
    assert_fails(2, Mismatch, &["(tag 1)", "(tag 2)", HERE], &|w| {
        ring(w, 1 + w.rank())?.exchange()
    });
    assert_fails(2, Mismatch, &["on f64", "on i64", HERE], &|world| {
        let mut u = ring(world, 1)?;
        if world.rank() == 0 { u.exchange() } else { Field::new(u.grid(), 1, 0_i64).exchange() }
    });
    assert_fails(2, Mismatch, &[HERE], &|world| {
        let mut u = ring(world, 1)?;
        if world.rank() == 0 { u.exchange() } else { u.fold_ghosts(Sum) }
    });
    assert_fails(2, Mismatch, &[HERE], &|world| ring(world, 1)?.gather(world.rank()).map(drop));
    assert_fails(2, Mismatch, &[HERE], &|world| {
        let layout = Layout::new([4, 4]);
        let grids =
            [Grid::new(world, layout.ranks([2, 1]))?, Grid::new(world, layout.ranks([1, 2]))?];
        Field::new(&grids[0], 0, 0).copy_from(&Field::new(&grids[1 - world.rank()], 0, 0))?;
        Field::new(&grids[0], 1, 0).exchange()
    });
    assert_fails(2, Mismatch, &[HERE], &|world| {
        let (ghosts, mut values) = (Ghosts::new(world, &[world.rank() as u64], &[0, 1])?, [0; 2]);
        match world.rank() {
            0 => ghosts.fetch(&[0], &mut values),
            _ => ghosts.fold(&values, &mut [0], Sum),
        }
    });
}

#[test]
fn halves_out_of_order() {
    assert_fails(2, InvalidArgument, &["no exchange under way", HERE], &|w| {
        ring(w, 1)?.finish_exchange()
    });
    assert_fails(2, InvalidArgument, &["call finish_exchange first", HERE], &|world| {
        let mut u = ring(world, 1)?;
        u.start_exchange()?;
        if world.rank() == 0 { u.start_exchange() } else { u.exchange() }
    });
}

#[test]
fn a_first_half_reports_an_earlier_failure() {
    run(1, &|world| {
        let (mut u, ghosts) = (ring(world, 1)?, Ghosts::new(world, &[0], &[0])?);
        world.abort("enough");
        assert_error(&u.start_exchange().unwrap_err(), Failed, &["enough"]);
        assert_error(&ghosts.start_fetch(&[0]).unwrap_err(), Failed, &["enough"]);
        Ok(())
    });
}

#[test]
fn a_root_or_a_source_that_does_not_fit() {
    assert_fails(2, InvalidArgument, &["root 2 is out of range", HERE], &|w| {
        ring(w, 1)?.gather(2).map(drop)
    });
    assert_fails(2, InvalidArgument, &["[12]", "[11]", HERE], &|world| {
        ring(world, 1)?.copy_from(&Field::new(&Grid::new(world, Layout::new([11]))?, 1, 0.0))
    });
    assert_fails(2, InvalidArgument, &["other ranks", HERE], &|world| {
        let reversed = world.subworld(&world.split(0, -(world.rank() as i64))?)?;
        ring(world, 1)?.copy_from(&ring(&reversed, 1)?)
    });
    assert_fails(1, InvalidArgument, &["another world", HERE], &|world| {
        let foreign = run(1, &|world| Ok(ring(world, 1)?));
        ring(world, 1)?.copy_from(&foreign[0])
    });
}

#[test]
fn ids_with_no_owner_or_two() {
    assert_fails(
        4,
        InvalidArgument,
        &["rank 2 wants id 777, which has no owner", HERE],
        &|world| {
            Ghosts::new(world, &[world.rank() as u64], &[[0, 1, 777, 3][world.rank()]]).map(drop)
        },
    );
    assert_fails(4, InvalidArgument, &["id 5 has two owners, rank 1 and rank 3"], &|world| {
        Ghosts::new(world, &[[0, 5, 2, 5][world.rank()]], &[]).map(drop)
    });
    assert_fails(1, InvalidArgument, &["rank 0 owns id 5 twice"], &|world| {
        Ghosts::new(world, &[5, 6, 5], &[]).map(drop)
    });
}

#[test]
fn values_that_are_not_one_for_each_id() {
    let ghosts = |world: &World| Ghosts::new(world, &[world.rank() as u64], &[0, 1]);
    assert_fails(2, InvalidArgument, &["passed 2 owned values for 1 owned ids", HERE], &|world| {
        ghosts(world)?.fetch(&vec![0; 1 + world.rank()], &mut [0; 2])
    });
    assert_fails(2, InvalidArgument, &["Fetch::finish", "1 wanted values for 2", HERE], &|world| {
        ghosts(world)?.start_fetch(&[0])?.finish(&mut [0])
    });
    assert_fails(2, InvalidArgument, &["Ghosts::fold", "3 wanted values for 2", HERE], &|world| {
        ghosts(world)?.fold(&[0; 3], &mut [0], Sum)
    });
}
