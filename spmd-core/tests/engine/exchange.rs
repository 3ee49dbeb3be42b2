//! The sparse exchanges. The simulator's tests count their frames.

use fastrand::Rng;
use spmd_core::ErrorKind::{InvalidArgument, Mismatch, TooLarge};

use crate::support::*;

type Part = Vec<[u8; 3]>;

/// What a rank sends: nothing, a little or much, with repeated destinations, and with lengths on
/// both sides of the longest part that is forwarded, and past the window.
fn outgoing(round: usize, rank: usize, size: usize) -> Vec<(usize, Part)> {
    let mut rng = Rng::with_seed((round * 1000 + rank) as u64);
    let count = [0, 1, 3, 3 * size][round % 4] + rng.usize(..2);
    let part = |index| {
        let dest = if round.is_multiple_of(3) && rng.bool() { 0 } else { rng.usize(..size) };
        let is_huge = round == 1 && size < 6;
        let len = if is_huge { MIB } else { [0, 1, 85, 86, 2000][rng.usize(..5)] };
        (dest, bytemuck::cast_slice(&pattern(index * 100 + rank, 3 * len)).to_vec())
    };
    (0..count).map(part).collect()
}

#[test]
fn parts_arrive_by_source_and_then_in_the_order_given() {
    for size in [1, 2, 3, 5, 8, 13, 37] {
        let rounds = Vec::from_iter(
            (0..6).map(|round| Vec::from_iter((0..size).map(|rank| outgoing(round, rank, size)))),
        );
        run(size, |world| {
            let reversed = world.subworld(&world.split(0, -(world.rank() as i64))?)?;
            for (round, sent) in rounds.iter().enumerate() {
                let world = if round % 2 == 0 { &*world } else { &reversed };
                let rank = world.rank();
                let from = |source: usize| {
                    let ours = sent[source].iter().filter(move |(dest, _)| *dest == rank);
                    ours.map(move |(_, part)| (source, part.clone()))
                };
                let received = world.exchange(sent[rank].iter().map(|(to, part)| (*to, part)))?;
                assert!(received == Vec::from_iter((0..size).flat_map(from)), "{size}, {round}");

                let is_other = |(other, _): &&(usize, Part)| *other != rank;
                let sends = Vec::from_iter(sent[rank].iter().filter(is_other).cloned());
                let expected = Vec::from_iter(received.iter().filter(is_other).cloned());
                let mut buffers = expected.clone();
                buffers.iter_mut().for_each(|(_, part)| part.fill([0; 3]));
                match rank % 2 {
                    0 => world.neighbor_exchange(7, &sends, &mut buffers)?,
                    _ => buffers = world.start().neighbor_exchange(7, sends, buffers).wait()?.1,
                }
                assert!(buffers == expected, "neighbours: {size}, {round}");
            }
            Ok(())
        });
    }
}

#[test]
fn mistakes_are_named() {
    let errors = failures(3, defaults(), |w| w.exchange([(w.rank() + 1, [0])]).map(drop));
    assert_all(&errors, InvalidArgument, None, &["exchange", "destination 3 is out of range"]);
    let errors = failures(3, defaults(), |world| match world.rank() {
        0 => world.exchange(None::<(usize, [f32; 1])>).map(drop),
        _ => world.exchange(None::<(usize, [u32; 1])>).map(drop),
    });
    assert_all(&errors, Mismatch, None, &["exchange on f32", "exchange on u32"]);
    let errors = failures(2, defaults().max_message(99), |world| {
        world.exchange([(0, vec![0u8; 99 + world.rank()])]).map(drop)
    });
    assert_all(&errors, TooLarge, Some(1), &["max_message"]);
}

#[test]
fn neighbours_that_disagree_are_named() {
    #[track_caller]
    fn swap(world: &World, tag: u32, len: usize) -> spmd_core::Result<()> {
        let other = 1 - world.rank();
        world.neighbor_exchange(tag, &[(other, vec![0u8; len])], &mut [(other, vec![0; len])])
    }
    let errors = failures(2, defaults(), |world| swap(world, world.rank() as u32, 1));
    assert_all(&errors, Mismatch, None, &["neighbor_exchange(tag 0) on u8", "(tag 1) on u8"]);
    let errors = failures(2, defaults(), |world| swap(world, 0, 1 + world.rank()));
    assert_all(&errors, Mismatch, None, &["must have the same length"]);
    let errors = failures(2, defaults(), |world| {
        let first = |world: &World| swap(world, 0, 1);
        let second = |world: &World| swap(world, 0, 1);
        match world.rank() {
            0 => first(world).and_then(|()| second(world)),
            _ => second(world).and_then(|()| first(world)),
        }
    });
    assert_all(&errors, Mismatch, None, &["from the same lines in different orders"]);

    let nothing = || [(0, [0u8]); 0];
    for (dest, says) in [(0, "names itself as a destination"), (1, "destination 1 is out of range")]
    {
        let errors =
            failures(1, defaults(), |w| w.neighbor_exchange(0, &[(dest, [0])], &mut nothing()));
        assert_all(&errors, InvalidArgument, None, &[says]);
    }
    // A part that nobody takes, and a buffer that nobody fills.
    for (sends, receives) in [(1, 0), (0, 1)] {
        let errors = failures(2, defaults(), |world| match world.rank() {
            0 => world.neighbor_exchange(0, &vec![(1, [0]); sends], &mut vec![(1, [0]); receives]),
            _ => world.erased().neighbor_exchange(0, &[(0, [0]); 0], &mut [(0, [0]); 0]),
        });
        assert_all(&errors, Mismatch, None, &["neighbor_exchange"]);
    }
}

#[test]
fn any_rank_of_a_handle_has_a_share_and_a_world_rank() {
    run(5, |world| {
        let group = world.split(world.rank() as u64 % 2, -(world.rank() as i64))?;
        for handle in [&*world, &world.subworld(&group)?] {
            let own = handle.share(13);
            let all = handle.all_gather(&[own.start, own.end, handle.world_rank()])?;
            for (rank, told) in all.into_iter().enumerate() {
                let share = handle.share_of(13, rank);
                assert_eq!(told, [share.start, share.end, handle.world_rank_of(rank)]);
            }
        }
        Ok(())
    });
    let error = try_run(2, defaults(), |world| Ok(world.world_rank_of(2))).unwrap_err();
    assert_says(error, &["rank 2 is out of range"]);
}

#[test]
fn a_library_fails_the_world_with_its_own_kind() {
    let errors = failures(3, defaults(), |world| match world.rank() {
        1 => Err(world.start().fail(spmd_core::Error::new(Mismatch, "the meshes differ"))),
        _ => Ok(()),
    });
    assert_all(&errors, Mismatch, None, &["the meshes differ"]);
}
