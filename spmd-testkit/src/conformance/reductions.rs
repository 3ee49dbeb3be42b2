//! The collectives that combine elements. `mix` neither commutes nor associates, so any other order
//! than the tree's shows.

use std::ops::Range;

use spmd_core::op::{Max, Sum};

use super::data::{PERIOD, mix, repeating, same};
use super::{Outcome, Rig};

pub(super) fn all_reduce_follows_the_tree(rig: &Rig<'_>) -> Outcome {
    rig.collective_worlds(|world| {
        let (rank, size) = (world.rank(), world.size());
        for len in world.buffer_lengths() {
            let mut buffer = input(rank, len);
            world.all_reduce(&mut buffer, mix)?;
            same("an all_reduce", &buffer, &reduction(0..size, len))?;
        }
        let got = (world.all_reduce_scalar(1.0, Sum)?, world.all_reduce_scalar(rank, Max)?);
        ensure!(got == (size as f64, size - 1), "a count and a maximum came to {got:?}");
        Ok(())
    })
}

pub(super) fn reduce_follows_the_tree(rig: &Rig<'_>) -> Outcome {
    rig.collective_worlds(|world| {
        let (rank, size) = (world.rank(), world.size());
        for (turn, len) in world.buffer_lengths().into_iter().enumerate() {
            let (root, mut buffer) = (turn % size, input(rank, len));
            world.reduce(root, &mut buffer, mix)?;
            let wanted = if rank == root { reduction(0..size, len) } else { input(rank, len) };
            same("a reduce", &buffer, &wanted)?;
        }
        Ok(())
    })
}

pub(super) fn reduce_scatter_follows_the_tree(rig: &Rig<'_>) -> Outcome {
    rig.collective_worlds(|world| {
        let (rank, size) = (world.rank(), world.size());
        for len in world.block_lengths() {
            let mut block = vec![0; len];
            world.reduce_scatter(&input(rank, size * len), &mut block, mix)?;
            same("a block", &block, &reduction(0..size, size * len)[rank * len..][..len])?;
        }
        Ok(())
    })
}

pub(super) fn scans_follow_the_tree(rig: &Rig<'_>) -> Outcome {
    rig.collective_worlds(|world| {
        let rank = world.rank();
        for len in world.buffer_lengths() {
            let mut buffer = input(rank, len);
            world.scan(&mut buffer, mix)?;
            same("a scan", &buffer, &reduction(0..rank + 1, len))?;
            buffer = input(rank, len);
            world.exclusive_scan(&mut buffer, 42, mix)?;
            let wanted = if rank == 0 { vec![42; len] } else { reduction(0..rank, len) };
            same("an exclusive_scan", &buffer, &wanted)?;
        }
        Ok(())
    })
}

pub(super) fn exact_sum_is_exact(rig: &Rig<'_>) -> Outcome {
    // All cancels but 1, half a unit in its last place, and the least number, which breaks the tie.
    const VALUES: [f64; 9] = [
        f64::MAX,
        1.0,
        f64::MAX,
        1e-200,
        -f64::MAX,
        f64::EPSILON / 2.0,
        -f64::MAX,
        -1e-200,
        5e-324,
    ];
    rig.collective_worlds(|world| {
        let share = VALUES.iter().skip(world.rank()).step_by(world.size());
        let sum = world.exact_sum(share)?;
        ensure!(sum == 1.0 + f64::EPSILON, "the sum came to {sum:e}");
        Ok(())
    })
}

fn input(rank: usize, len: usize) -> Vec<u64> {
    reduction(rank..rank + 1, len)
}

fn reduction(ranks: Range<usize>, len: usize) -> Vec<u64> {
    repeating(len, |place| tree(ranks.clone(), (len * PERIOD + place) as u64))
}

fn tree(ranks: Range<usize>, salt: u64) -> u64 {
    if ranks.len() == 1 {
        return mix(salt, ranks.start as u64);
    }
    let middle = ranks.start + ranks.len().next_power_of_two() / 2;
    mix(tree(ranks.start..middle, salt), tree(middle..ranks.end, salt))
}
