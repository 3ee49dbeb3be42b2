//! The limits on a message's size and on what is pending.

use std::sync::Barrier;

use spmd_core::ErrorKind::{PendingCap, TooLarge};
use spmd_core::op::Sum;

use crate::support::*;

#[test]
fn a_ring_past_the_byte_limit_is_told_of_send_recv() {
    let (message, at) = (vec![0u8; 64 * MIB + 1], site(1));
    let errors = failures(4, defaults(), |world| world.send((world.rank() + 1) % 4, 0, &message));
    let says = ["max_pending_bytes (67108864 bytes)", "send_recv", &at];
    assert_all(&errors, PendingCap, Some(errors[0].culprit().unwrap()), &says);
}

#[test]
fn the_sender_that_is_held_is_named() {
    let errors = failures(3, defaults().max_pending(5), |world| match world.rank() {
        2 => (0..6).try_for_each(|_| world.send(1, 0, &[0u8; 0])),
        _ => Ok(()),
    });
    assert_all(&errors, PendingCap, Some(2), &["max_pending (5 messages) of rank 1"]);
}

#[test]
fn sends_up_to_the_limits_need_no_receiver() {
    let cases = [(defaults(), 4096, 0), (defaults().max_pending_bytes(MIB as u64), 4, MIB / 4)];
    for (options, count, len) in cases {
        let sent = Barrier::new(2);
        let outcome = try_run(2, options, |world| {
            let result =
                (0..2 * count).try_for_each(|turn| world.send(turn % 2, 0, &pattern(turn, len)));
            sent.wait();
            result?;
            for turn in (world.rank()..2 * count).step_by(2) {
                assert!(world.recv::<u8>(0, 0)? == pattern(turn, len));
                assert!(world.recv::<u8>(1, 0)? == pattern(turn, len));
            }
            Ok(())
        });
        outcome.unwrap();
    }
}

#[test]
fn a_send_to_oneself_past_the_limits_fails_without_waiting() {
    for options in [defaults().max_pending(2), defaults().max_pending_bytes(8)] {
        // The other rank is away, so no diagnosis could find this.
        let failed = Barrier::new(2);
        let errors = failures(2, options, |world| {
            let result = if world.rank() == 1 {
                (0..100)
                    .try_for_each(|_| {
                        world.send(1, 0, &[0u32]).and(world.recv::<u32>(1, 0).map(drop))
                    })
                    .unwrap();
                world.send(1, 0, &[0u32]).and(world.send(1, 0, &[0u32])).unwrap();
                world.send(1, 0, &[0u32])
            } else {
                Ok(())
            };
            failed.wait();
            result
        });
        assert_all(&errors, PendingCap, Some(1), &["to itself", "max_pending"]);
    }
}

#[test]
fn send_recv_with_oneself_works_past_the_limits() {
    let outcome = try_run(1, defaults().max_pending(1).max_pending_bytes(1), |world| {
        let mut got = vec![0; MIB];
        world.send(0, 0, &[0u8])?;
        world.send_recv(0, 0, 1, &pattern(0, MIB), &mut got)?;
        Ok(got == pattern(0, MIB))
    });
    assert_eq!(outcome.unwrap(), [true]);
}

#[test]
fn a_held_sender_goes_on_when_its_message_is_asked_for() {
    let outcome = try_run(2, defaults().max_pending(3), |world| {
        if world.rank() == 0 {
            return Ok((0..20).try_for_each(|tag| world.send(1, tag, &[tag]))?);
        }
        for tag in (3..20).chain(0..3) {
            assert_eq!(world.recv::<u32>(0, tag)?, [tag]);
        }
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn a_sender_obeys_the_receivers_pending_limits() {
    let (sent, options) =
        (Barrier::new(2), [defaults().max_pending(2), defaults().max_pending(50)]);
    let errors = run_owned(&options, |world| {
        if world.rank() == 0 {
            (0..50).try_for_each(|_| world.send(1, 0, &[0u8]))?;
            sent.wait();
            return Ok(world.recv::<u8>(1, 1).unwrap_err());
        }
        sent.wait();
        (0..2).try_for_each(|_| world.send(0, 0, &[0u8]))?;
        Ok(world.send(0, 0, &[0u8]).unwrap_err())
    });
    assert_all(&errors, PendingCap, Some(1), &["max_pending (2 messages) of rank 0"]);
}

#[test]
fn a_message_must_suit_both_ends_max_message() {
    run_owned(&[defaults().max_message(100), defaults()], |world| {
        let (rank, other) = (world.rank(), 1 - world.rank());
        let results = [
            world.send(other, 0, &[0u8; 101]),
            world.send_recv(other, None, 0, &[0u16; 51], &mut []).map(drop),
            world.send_value(other, 0, &"x".repeat(100)),
        ];
        let says = ["max_message on rank 0 is 100", file!()];
        assert_all(&results.map(Result::unwrap_err), TooLarge, Some(rank), &says);
        world.send(other, 0, &[rank as u8; 100])?;
        assert_eq!(world.recv::<u8>(other, 0)?, [other as u8; 100]);
        world.close()
    });
}

#[test]
fn a_part_past_max_message_fails_the_world() {
    type Call = fn(&mut World, &[u8]) -> spmd_core::Result<()>;
    let calls: [Call; 5] = [
        |world, part| world.gather(0, part).map(drop),
        |world, part| world.all_gather(part).map(drop),
        |world, part| world.all_to_all(vec![part; world.size()]).map(drop),
        |world, part| world.scatter(1, Some(vec![part; world.size()])).map(drop),
        |world, part| world.broadcast_value(1, Some(part.to_vec())).map(drop),
    ];
    for (call, size, limit) in
        calls.into_iter().flat_map(|c| [(c, 2, 100), (c, 5, 100), (c, 5, 9000)])
    {
        // Rank 1 sends it, and either it or rank 0 has the limit.
        for strict in [0, 1] {
            let mut options = vec![defaults(); size];
            options[strict] = defaults().max_message(limit as u64);
            let errors = run_owned(&options, |mut world| {
                let part = vec![0; if world.rank() == 1 { limit + 1 } else { 1 }];
                Ok(call(&mut world, &part).and_then(|()| world.barrier()).unwrap_err())
            });
            assert_all(&errors, TooLarge, Some(1), &[&format!("on rank {strict} is {limit}")]);
        }
    }
}

#[test]
fn every_collective_works_with_the_least_limits_full() {
    for size in [2, 3, 6] {
        let outcome = try_run(size, defaults().max_pending(1).max_pending_bytes(1), |world| {
            (0..size).try_for_each(|dest| world.send(dest, 0, &[7u8]))?;
            let (block, mut all) = (vec![1u8; 600 * KIB], vec![0; size * 600 * KIB]);
            world.all_gather_into(&block, &mut all)?;
            world.all_to_all_into(&all.clone(), &mut all)?;
            world.scan(&mut all, Sum)?;
            world.broadcast(size - 1, &mut all)?;
            world.reduce(0, &mut all, Sum)?;
            let part = world.scatter(0, Some(all.chunks(block.len()).collect()))?;
            let parts = world.all_to_all(vec![&part; size])?;
            assert!(parts.concat() == vec![(size * size) as u8; all.len()]);
            assert_eq!(world.gather(0, &part)?.is_some_and(|all| all == parts), world.rank() == 0);
            (0..size).try_for_each(|source| world.recv::<u8>(source, 0).map(drop))?;
            Ok(())
        });
        outcome.unwrap();
    }
}

#[test]
fn a_root_may_run_far_ahead_of_its_receivers() {
    run(3, |world| {
        std::thread::sleep(millis(20) * world.rank() as u32);
        for turn in 0..20_000 {
            let mut value = [if world.rank() == 0 { turn } else { -1 }];
            world.broadcast(0, &mut value)?;
            assert_eq!(value, [turn]);
        }
        Ok(())
    });
}
