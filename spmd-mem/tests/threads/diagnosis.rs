//! Deadlocks and timeouts, and programs that are only slow.

use std::sync::Barrier;
use std::thread::sleep;
use std::time::{Duration, Instant};

use spmd_core::ErrorKind::{Deadlock, InvalidArgument, Left, Timeout};
use spmd_core::op::Sum;

use crate::support::*;

#[test]
fn every_timeout_names_the_rank_that_never_came() {
    side_by_side([4, 7], |size| {
        let (timed_out, start) = (Barrier::new(size), Instant::now());
        let errors = failures(size, defaults().timeout(Some(millis(1000))), |world| {
            let result = if world.rank() == 3 { Ok(()) } else { world.barrier() };
            timed_out.wait();
            result
        });
        assert!(start.elapsed() >= millis(1000));
        assert_all(&errors, Timeout, Some(3), &["rank 3 has not arrived", "barrier", file!()]);
    });
}

#[test]
fn set_timeout_changes_it_and_refuses_zero() {
    let timed_out = Barrier::new(2);
    let errors = failures(2, defaults().timeout(Some(millis(1))), |world| {
        assert_error(world.set_timeout(Some(Duration::ZERO)), InvalidArgument, None, &["timeout"]);
        world.set_timeout(None)?;
        sleep(millis(300) * world.rank() as u32);
        world.barrier().unwrap();
        timed_out.wait();
        world.set_timeout(Some(millis(50)))?;
        let result = if world.rank() == 0 { world.recv::<u8>(1, 0).map(drop) } else { Ok(()) };
        timed_out.wait();
        result
    });
    assert_all(&errors, Timeout, Some(1), &["after 50ms"]);
}

#[test]
fn the_timeout_runs_only_while_a_rank_waits() {
    let awake = Barrier::new(2);
    let outcome = try_run(2, defaults().timeout(Some(millis(1000))), |world| {
        world.barrier()?;
        sleep(millis(1100));
        awake.wait();
        Ok(world.barrier()?)
    });
    outcome.unwrap();
}

#[test]
fn a_call_that_moves_outlasts_the_timeout() {
    const FRAME: usize = 256 * KIB / 8;
    let outcome = try_run(2, defaults().timeout(Some(millis(1000))), |world| {
        // The root takes 50 ms over each of 36 frames, so its peer waits 1.4 s for room.
        let mut combined = 0;
        let slow_sum = |a: u64, b: u64| {
            combined += 1;
            if combined % FRAME == 0 {
                sleep(millis(50));
            }
            a + b
        };
        Ok(world.reduce(0, &mut vec![1; 36 * FRAME], slow_sum)?)
    });
    outcome.unwrap();
}

#[test]
fn other_traffic_does_not_restart_the_timeout() {
    let errors = failures(3, defaults().timeout(Some(millis(500))), |world| match world.rank() {
        0 => world.recv::<u8>(1, 0).map(drop),
        _ => loop {
            world.send(0, 1, &[0u8])?;
            sleep(millis(20));
        },
    });
    assert_all(&errors, Timeout, Some(1), &["recv(tag 0)"]);
}

#[test]
fn a_deadlock_shows_each_call_within_three_seconds() {
    let (stuck, sites) = (Barrier::new(4), [site(5), site(6), site(7), site(8)]);
    let errors = failures(4, defaults(), |world| {
        stuck.wait();
        let start = Instant::now();
        let result = match world.rank() {
            0 => world.all_reduce(&mut [0f32; 9], Sum),
            1 => world.recv::<u8>(2, 7).map(drop),
            2 => world.probe(Some(3), None).map(drop),
            _ => world.recv_any::<u8>(8).map(drop),
        };
        assert!(start.elapsed() < millis(3000));
        result
    });
    let calls = ["all_reduce(Sum) on 9 f32", "recv(tag 7)", "probe", "recv_any(tag 8)"];
    for (call, site) in calls.into_iter().zip(sites) {
        assert_all(&errors, Deadlock, None, &[&format!("{call} at {site}")]);
    }
}

#[test]
fn a_deadlock_of_some_is_found_while_the_rest_compute_or_have_left() {
    let found = Barrier::new(3);
    let errors = run_owned(&vec![defaults(); 4], |mut world| {
        let result = match world.rank() {
            0 => None,
            1 => return Ok(None),
            rank => {
                // The cycle closes long after its first rank began to wait.
                sleep(millis(500) * (rank as u32 - 2));
                world.recv::<u8>(5 - rank, 0).err()
            }
        };
        found.wait();
        Ok(result.or_else(|| world.barrier().err()))
    });
    let errors: Vec<_> = errors.into_iter().flatten().collect();
    assert_eq!(errors.len(), 3);
    assert_all(&errors, Deadlock, None, &["rank 2 waits for rank 3", "rank 3 waits for rank 2"]);
}

#[test]
fn a_message_with_another_tag_does_not_hide_a_deadlock() {
    let errors = failures(2, defaults(), |world| {
        let other = 1 - world.rank();
        world.send(other, 1, &[0u8])?;
        world.recv::<u8>(other, 2).map(drop)
    });
    assert_all(&errors, Deadlock, None, &["recv(tag 2)"]);
}

#[test]
fn groups_that_are_called_in_different_orders_deadlock() {
    let errors = failures(2, defaults(), |world| {
        let groups = [world.split(0, 0)?, world.split(0, 0)?];
        world.within(&groups[world.rank()], World::barrier)
    });
    assert_all(&errors, Deadlock, None, &["barrier"]);
}

#[test]
fn a_token_that_goes_round_slowly_is_no_deadlock() {
    // The pauses straddle the moment of the first inquiry, so that it meets the token in flight.
    side_by_side(190..210, |pause| {
        run(3, |world| {
            let rank = world.rank();
            for lap in 0..2 {
                if (rank, lap) != (0, 0) {
                    world.recv_any::<u8>(0)?;
                }
                if rank == lap {
                    sleep(millis(pause));
                }
                if (rank, lap) != (2, 1) {
                    world.send((rank + 1) % 3, 0, &[0u8])?;
                }
            }
            Ok(world.barrier()?)
        })
    });
}

#[test]
fn a_receive_with_the_wrong_tag_is_told_what_is_waiting() {
    for (sender_stays, kind, culprit) in [(true, Deadlock, None), (false, Left, Some(0))] {
        let errors = run_owned(&[defaults(), defaults()], |mut world| {
            if world.rank() == 1 {
                return Ok(world.recv::<u8>(0, 4).err());
            }
            world.send(1, 3, &[1_u8])?;
            Ok(sender_stays.then(|| world.barrier().unwrap_err()))
        });
        let errors: Vec<_> = errors.into_iter().flatten().collect();
        assert_eq!(errors.len(), 1 + usize::from(sender_stays));
        assert_all(&errors, kind, culprit, &["recv(tag 4)", "tag 3 from rank 0"]);
    }
}

#[test]
fn a_root_sees_that_its_receiver_has_left_and_then_every_call_fails() {
    let left = Barrier::new(2);
    run_owned(&[defaults(), defaults()], |mut world| {
        if world.rank() == 1 {
            world.close()?;
            left.wait();
            return Ok(());
        }
        left.wait();
        assert_error(world.broadcast(0, &mut [1]), Left, Some(1), &["broadcast"]);
        assert_error(world.set_timeout(None), Left, Some(1), &["broadcast"]);
        Ok(())
    });
}
