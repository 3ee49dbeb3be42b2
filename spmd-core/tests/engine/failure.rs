//! How a failure spreads and sticks, and how leaving differs from it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Barrier;

use spmd_core::ErrorKind::{Failed, Left, Lost};
use spmd_core::op::Sum;

use crate::support::*;
use crate::watchdog::watched;

#[test]
fn every_later_call_returns_the_failure_and_never_data() {
    run_owned(&[defaults(), defaults()], |world| {
        let group = world.split(0, 0)?;
        if world.rank() == 1 {
            world.send(0, 0, &[1u8])?;
            world.recv::<u8>(0, 0)?;
            world.abort("enough");
            return Ok(());
        }
        world.probe(Some(1), Some(0))?;
        let first = world.send_recv(1, 1, 0, &[0u8], &mut [0]).and_then(|_| world.recv::<u8>(1, 1));
        let first = first.unwrap_err();
        let (one, two) = (&mut [0u8], &mut [0u8; 2]);
        let later = [
            world.send(0, 0, one),
            world.send(9, 0, one),
            world.recv::<u8>(1, 0).map(drop),
            world.recv_into(1, 0, one).map(drop),
            world.recv_any::<u8>(0).map(drop),
            world.probe(None, None).map(drop),
            world.try_probe(None, None).map(drop),
            world.send_recv(None, None, 0, &[], one).map(drop),
            world.barrier(),
            world.broadcast(0, one),
            world.reduce(0, one, Sum),
            world.all_reduce(one, Sum),
            world.reduce_scatter(two, one, Sum),
            world.scan(one, Sum),
            world.exclusive_scan(one, 1, Sum),
            world.gather(0, one).map(drop),
            world.all_gather(one).map(drop),
            world.scatter::<u8>(1, None).map(drop),
            world.all_to_all([[0u8]; 2]).map(drop),
            world.all_gather_into(one, two),
            world.all_to_all_into(&[0; 2], two),
            world.exact_sum([1.0]).map(drop),
            world.split(0, 0).map(drop),
            world.within(&group, |_| Ok(())),
            world.send_value(0, 0, &0),
            world.recv_value::<u8>(1, 0).map(drop),
            world.broadcast_value(0, Some(0)).map(drop),
            world.gather_value(0, &0).map(drop),
            world.all_gather_value(&0).map(drop),
            Err(world.abort("too late")),
            world.close(),
        ];
        for (index, result) in later.into_iter().enumerate() {
            let text = result.err().map(|error| error.to_string());
            assert_eq!(text, Some(first.to_string()), "call {index}");
        }
        assert_all(&[first], Failed, Some(1), &["rank 1 aborted", "enough"]);
        Ok(())
    });
}

#[test]
fn a_rank_that_was_away_hears_at_its_next_call_whatever_that_is() {
    type Call = fn(&mut World) -> spmd_core::Result<()>;
    let calls: [Call; 7] = [
        |world| world.recv::<u8>(1, 0).map(drop),
        |world| world.send(0, 0, &[0u8]),
        |world| world.send(1, 0, &[0u8]),
        |world| world.try_probe(Some(1), Some(0)).map(drop),
        |world| world.send_recv::<u8>(None, None, 0, &[], &mut []).map(drop),
        |world| world.broadcast(0, &mut [0u8]),
        |world| world.broadcast(1, &mut [0u8]),
    ];
    for (index, call) in calls.into_iter().enumerate() {
        let [mut away, failing] = pair();
        watched(|| {
            if index == 6 {
                failing.broadcast(1, &mut [1u8]).unwrap();
            }
            failing.send(0, 0, &[1u8]).unwrap();
            away.probe(Some(1), Some(0)).unwrap();
            failing.abort("gone");
            let kind = call(&mut away).err().map(|error| error.kind());
            assert_eq!(kind, Some(Failed), "call {index}");
        });
    }
}

#[test]
fn a_failure_wakes_ranks_that_wait_for_others() {
    let woken = Barrier::new(4);
    let errors = failures(5, defaults().max_pending_bytes(1), |world| {
        // Rank 4 is away until the three that need it have heard.
        let result = match world.rank() {
            0 => return Err(world.abort("no")),
            1 => world.recv::<u8>(4, 0).map(drop),
            2 => world.send(4, 0, &[0u8; 2]),
            3 => world.probe(Some(4), None).map(drop),
            _ => Ok(()),
        };
        woken.wait();
        result
    });
    assert_all(&errors, Failed, Some(0), &["rank 0 aborted", file!()]);
}

#[test]
fn no_rank_blames_one_that_failed_second() {
    for victim in (0..8).cycle().take(80) {
        let errors = run_owned(&vec![defaults(); 8], |world| {
            let mut buffer = vec![0u64; 3000];
            if world.rank() == victim {
                world.all_reduce(&mut buffer, Sum)?;
                return Ok(world.abort("first"));
            }
            let error = (0..2).try_for_each(|_| world.all_reduce(&mut buffer, Sum)).unwrap_err();
            Ok(world.abort(format!("second, after {error}")))
        });
        assert_all(&errors, Failed, Some(victim), &["first"]);
    }
}

#[test]
fn a_reason_is_bounded_and_cannot_drive_a_terminal() {
    let reason = format!("\x1b[2J\x07{}", "é".repeat(MIB));
    let errors = failures(2, defaults(), |world| match world.rank() {
        0 => Err(world.abort(&reason)),
        _ => Ok(()),
    });
    assert_all(&errors, Failed, Some(0), &["ééé"]);
    let text = errors[1].to_string();
    assert!(text.len() < 64 * KIB && !text.contains(['\x1b', '\x07']), "{} bytes", text.len());
}

#[test]
fn a_panic_in_an_operator_fails_the_world_even_if_it_is_caught() {
    for len in [1, 100_000] {
        let errors = failures(2, defaults(), |world| {
            let rank = world.rank();
            let op = |a: u8, _: u8| if rank == 1 { panic!("in the operator") } else { a };
            catch_unwind(AssertUnwindSafe(|| world.all_reduce(&mut vec![0; len], op)))
                .unwrap_or(Ok(()))
        });
        assert_all(&errors, Failed, Some(1), &["rank 1 panicked"]);
    }
}

#[test]
fn a_transport_that_never_became_a_world_is_lost() {
    let mem = spmd_mem::connect(2).unwrap().remove(0);
    let world = World::new(mem, defaults()).unwrap();
    assert_error(watched(|| world.send(1, 0, &[0u8])), Lost, Some(1), &["rank 1 is lost"]);
}

#[test]
fn the_last_message_always_comes_before_left() {
    for _ in 0..100 {
        let (senders, receivers): (Vec<_>, Vec<_>) = (0..1000).map(|_| pair().into()).unzip();
        watched(|| {
            side_by_side([senders, receivers], |worlds| {
                for (turn, world) in worlds.into_iter().enumerate() {
                    if world.rank() == 0 {
                        world.send(1, 0, &[turn]).unwrap();
                    } else {
                        assert_eq!(world.recv::<usize>(0, 0).unwrap(), [turn]);
                        assert_eq!(world.recv::<usize>(0, 0).unwrap_err().kind(), Left);
                    }
                }
            })
        });
    }
}

#[test]
fn a_send_that_its_receiver_took_is_never_left() {
    // The receiver leaves the moment it has the message, be that paid for, lent or streamed.
    for len in [0, 64 * KIB, 300 * KIB].repeat(100).into_iter().chain([3 * MIB; 10]) {
        let message = vec![1u8; len];
        let outcome = try_run(2, defaults().max_pending_bytes(100 * KIB as u64), |world| {
            match world.rank() {
                0 => world.send(1, 0, &message)?,
                _ => assert_eq!(world.recv::<u8>(0, 0)?.len(), len),
            }
            Ok(())
        });
        outcome.unwrap();
    }
}

#[test]
fn closing_waits_for_no_program_and_what_was_sent_still_counts() {
    let [leaver, stayer] = pair();
    watched(|| {
        leaver.send(1, 0, &pattern(0, 8 * MIB)).unwrap();
        leaver.broadcast(0, &mut [5u8]).unwrap();
        leaver.close().unwrap();
        let mut value = [0u8];
        stayer.broadcast(0, &mut value).unwrap();
        assert_eq!(value, [5]);
        assert!(stayer.recv::<u8>(0, 0).unwrap() == pattern(0, 8 * MIB));
        assert_error(stayer.send(0, 0, &[0u8]), Left, Some(0), &["rank 0 has left", &site(0)]);
        assert_error(stayer.send(1, 0, &[0u8]), Left, Some(0), &[]);
    });
}

#[test]
fn a_sender_that_is_held_learns_that_its_receiver_left() {
    let options = defaults().max_pending_bytes(1);
    run_owned(&[options.clone(), options], |world| {
        if world.rank() == 0 {
            assert_error(world.send(1, 0, &[0u8; 2]), Left, Some(1), &["send"]);
            return Ok(());
        }
        world.probe(Some(0), None).map(drop)
    });
}

/// Two worlds that one thread can drive, as long as neither has to wait.
fn pair() -> [World; 2] {
    let mut mems = spmd_mem::connect(2).unwrap().into_iter();
    [(); 2].map(|()| World::new(mems.next().unwrap(), defaults()).unwrap())
}
