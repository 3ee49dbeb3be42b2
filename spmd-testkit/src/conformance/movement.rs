//! The collectives that move elements without combining them.

use std::time::Duration;

use super::data::{WINDOW, same, words};
use super::{Outcome, Rig};

pub(super) fn barrier_waits_for_all(rig: &Rig<'_>) -> Outcome {
    rig.sizes().try_for_each(|size| {
        let entered = rig.counter();
        rig.world(size, rig.options(), move |world| {
            for late in 0..size {
                if world.rank() == late {
                    world.compute(Duration::from_millis(2))?;
                }
                entered.add(1);
                world.barrier()?;
                ensure!(entered.get() >= (late + 1) * size, "left barrier {late} early");
            }
            Ok(())
        })
    })
}

pub(super) fn broadcast_copies_the_root(rig: &Rig<'_>) -> Outcome {
    rig.collective_worlds(|world| {
        for (turn, len) in world.buffer_lengths().into_iter().enumerate() {
            let (root, mut buffer) = (turn % world.size(), words(&[world.rank()], len));
            world.broadcast(root, &mut buffer)?;
            same("a broadcast", &buffer, &words(&[root], len))?;
        }
        Ok(())
    })
}

pub(super) fn ragged_parts_move(rig: &Rig<'_>) -> Outcome {
    rig.collective_worlds(|world| {
        let (rank, size) = (world.rank(), world.size());
        let lengths = world.block_lengths();
        // Over the turns, each rank's part has every length, beside parts that are far from it.
        for turn in 0..lengths.len() {
            let part = |source: usize, dest: usize| {
                words(&[source, dest], lengths[(turn + 7 * source + 3 * dest) % lengths.len()])
            };
            let from_all = |dest| (0..size).map(|source| part(source, dest)).collect::<Vec<_>>();
            let (root, ours) =
                (turn % size, (0..size).map(|dest| part(rank, dest)).collect::<Vec<_>>());

            let gathered = world.gather(root, &ours[root])?;
            ensure!(gathered == (rank == root).then(|| from_all(root)), "gather {turn} is wrong");
            let parts = (rank == root).then(|| ours.iter().map(Vec::as_slice).collect());
            same("a scattered part", &world.scatter(root, parts)?, &part(root, rank))?;
            same("an all_gather", &world.all_gather(&ours[0])?, &from_all(0))?;
            same("an all_to_all", &world.all_to_all(&ours)?, &from_all(rank))?;
        }
        Ok(())
    })
}

/// The pieces have gaps between them, and the two ends cut the message differently.
pub(super) fn pieces_are_joined(rig: &Rig<'_>) -> Outcome {
    rig.collective_worlds(|world| {
        let (rank, size) = (world.rank(), world.size());
        for (len, sent, received) in [(5, 2, 3), (3000, 40, 3000), (WINDOW / 8 + 5, 999, 40_000)] {
            let distances = 1..size.min(3);
            let (mut sends, mut receives) = (Vec::new(), Vec::new());
            let mut buffers = vec![vec![0; len]; distances.len()];
            for (distance, buffer) in distances.clone().zip(&mut buffers) {
                let (dest, source) = ((rank + distance) % size, (rank + size - distance) % size);
                sends.extend(words(&[rank, dest], len).chunks(sent).map(|it| (dest, it.to_vec())));
                receives.extend(buffer.chunks_mut(received).map(|room| (source, room)));
            }
            world.neighbor_exchange(0, &sends, &mut receives)?;
            for (distance, buffer) in distances.zip(&buffers) {
                let expected = words(&[(rank + size - distance) % size, rank], len);
                same("a message in pieces", buffer, &expected)?;
            }
        }
        Ok(())
    })
}

pub(super) fn equal_blocks_move(rig: &Rig<'_>) -> Outcome {
    rig.collective_worlds(|world| {
        let (rank, size) = (world.rank(), world.size());
        for len in world.block_lengths() {
            let blocks = |label: &dyn Fn(usize) -> [usize; 2]| {
                (0..size).map(|other| words(&label(other), len)).collect::<Vec<_>>().concat()
            };
            let mut output = vec![0; size * len];
            world.all_gather_into(&words(&[rank, rank], len), &mut output)?;
            same("an all_gather_into", &output, &blocks(&|source| [source, source]))?;
            world.all_to_all_into(&blocks(&|dest| [rank, dest]), &mut output)?;
            same("an all_to_all_into", &output, &blocks(&|source| [source, rank]))?;
        }
        Ok(())
    })
}
