//! Groups of ranks.

use spmd_core::op::Sum;

use super::data::{SEGMENT, same, words};
use super::{Outcome, Rig};

pub(super) fn split_orders_by_key(rig: &Rig<'_>) -> Outcome {
    rig.collective_worlds(|world| {
        let (rank, size) = (world.rank(), world.size());
        let group = world.split(rank as u64 % 2, -(rank as i64))?;
        let members: Vec<_> = (0..size).rev().filter(|other| other % 2 == rank % 2).collect();
        same("a group", group.members(), &members)?;
        ensure!(members[group.rank()] == rank, "has rank {} in {members:?}", group.rank());

        let (mut long, mut pair_sum) = (words(&[rank], SEGMENT / 8 + 1), 0);
        let (gathered, pair) = world.within(&group, |group| {
            group.broadcast(0, &mut long)?;
            let pair = group.split(group.rank() as u64 / 2, 0)?;
            pair_sum = group.within(&pair, |pair| pair.all_reduce_scalar(rank, Sum))?;
            Ok((group.all_gather(&[rank])?.concat(), pair))
        })?;
        same("a group's broadcast", &long, &words(&[members[0]], long.len()))?;
        same("a group's all_gather", &gathered, &members)?;
        let partners = members.chunks(2).nth(group.rank() / 2).unwrap_or_default();
        same("a group of a group", pair.members(), partners)?;
        ensure!(pair_sum == partners.iter().sum(), "{partners:?} added up to {pair_sum}");
        ensure!((world.rank(), world.size()) == (rank, size), "within did not restore the world");
        Ok(())
    })
}

pub(super) fn message_spaces_are_separate(rig: &Rig<'_>) -> Outcome {
    rig.worlds(|world| {
        let (next, previous) = (world.next(), world.previous());
        let twins = [world.split(0, 0)?, world.split(0, 0)?];
        world.send(next, 0, &[9u64])?;
        for (index, twin) in twins.iter().enumerate() {
            world.within(twin, |twin| twin.send(next, 0, &[index as u64]))?;
        }
        let mut word = [world.rank() as u64 + 100];
        world.broadcast(0, &mut word)?;
        same("a broadcast", &word, &[100])?;
        for (index, twin) in twins.iter().enumerate().rev() {
            let (source, got) = world.within(twin, |twin| twin.recv_any::<u64>(0))?;
            ensure!((source, &got[..]) == (previous, &[index as u64]), "group {index} got {got:?}");
        }
        same("the world's message", &world.recv(previous, 0)?, &[9u64])
    })
}
