//! Handles that a library can own, and their misuse.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::channel;
use std::sync::{Barrier, Mutex};
use std::thread;

use spmd_core::ErrorKind::{Failed, InvalidArgument, Left, Mismatch, Timeout};
use spmd_core::op::Sum;
use spmd_core::{Error, Result};

use crate::support::*;

#[test]
fn handles_in_a_struct_have_their_own_ranks_and_messages() {
    struct Library {
        all: World,
        row: World,
    }

    run(4, |world| {
        let all = world.duplicate()?;
        let row = all.subworld(&all.split(all.rank() as u64 / 2, -(all.rank() as i64))?)?;
        let (library, rank) = (Library { all, row }, world.rank());
        assert_eq!((library.all.rank(), library.all.size()), (rank, 4));
        assert_eq!((library.row.rank(), library.row.size()), (1 - rank % 2, 2));
        assert_eq!(library.row.world_rank(), rank);
        let handles = [(&*world, rank ^ 1), (&library.all, rank ^ 1), (&library.row, rank % 2)];
        for (number, (handle, other)) in handles.into_iter().enumerate() {
            handle.send(other, 0, &[number])?;
        }
        for (number, (handle, other)) in handles.into_iter().enumerate().rev() {
            assert_eq!(handle.recv::<usize>(other, 0)?, [number]);
        }
        assert_eq!(library.row.all_reduce_scalar(rank, Sum)?, rank + (rank ^ 1));
        Ok(())
    });
}

#[test]
fn a_duplicate_is_a_collective_of_its_own() {
    let errors = failures(2, defaults(), |world| match world.rank() {
        0 => world.duplicate().map(drop),
        _ => world.split(0, 0).map(drop),
    });
    assert_all(&errors, Mismatch, None, &["called duplicate", "called split"]);
}

#[test]
fn handles_share_the_failure_the_timeout_and_the_profile() {
    let left = Barrier::new(2);
    let outcome = try_run(2, defaults().profile(true), |world| {
        let other = world.duplicate()?;
        other.barrier()?;
        assert_says(world.profile(), &["barrier", &site(-1)]);
        if world.rank() == 0 {
            world.set_timeout(Some(millis(100)))?;
            assert_error(other.barrier(), Timeout, Some(1), &[]);
            assert_error(world.send(1, 0, &[0u8]), Timeout, Some(1), &[]);
            assert_error(world.start().barrier().wait(), Timeout, Some(1), &[]);
        }
        left.wait();
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn a_rank_leaves_when_its_first_handle_is_closed_or_its_last_is_dropped() {
    for closes in [true, false] {
        run_owned(&[defaults(), defaults()], |world| {
            let (second, third) = (world.duplicate()?, world.duplicate()?);
            third.close()?;
            if world.rank() == 1 {
                assert_eq!(second.recv::<u8>(0, 0)?, [1]);
                assert_error(world.probe(Some(0), None), Left, Some(0), &[]);
            } else if closes {
                second.send(1, 0, &[1u8])?;
                world.close()?;
                let says = ["has left its world", &site(1)];
                assert_error(second.barrier(), InvalidArgument, None, &says);
                assert_error(second.send(1, 0, &[1u8]), InvalidArgument, None, &says[..1]);
                assert_error(second.start().barrier().wait(), InvalidArgument, None, &says[..1]);
                assert_error(second.overlap(|_| Ok(())), InvalidArgument, None, &says[..1]);
                assert_error(Err::<(), _>(second.abort("late")), InvalidArgument, None, &says[..1]);
            } else {
                drop(world);
                second.send(1, 0, &[1u8])?;
            }
            Ok(())
        });
    }
}

#[test]
fn a_launch_closes_though_the_body_keeps_a_handle() {
    for handle in run(2, |world| Ok(world.duplicate()?)) {
        assert_error(handle.barrier(), InvalidArgument, None, &["has left its world"]);
    }
}

#[test]
fn only_the_first_or_the_last_handle_fails_the_world_in_a_panic() {
    run_owned(&[defaults(), defaults()], |world| {
        let (second, third) = (world.duplicate()?, world.duplicate()?);
        let panics_with = |handle: World| {
            let panics = AssertUnwindSafe(move || panic!("with {handle:?}"));
            assert!(catch_unwind(panics).is_err());
        };
        panics_with(third);
        second.barrier()?;
        match world.rank() {
            0 => panics_with(world),
            _ => assert_error(world.barrier(), Failed, Some(0), &["rank 0 panicked"]),
        }
        Ok(())
    });
}

#[test]
fn a_call_that_meets_another_threads_names_both_lines_and_changes_nothing() {
    run(2, |world| {
        let other = world.duplicate()?;
        if world.rank() == 1 {
            return Ok(world.all_reduce_scalar(1, |a, b| a + b).and_then(|_| other.barrier())?);
        }
        let ((inside, entered), (refused, leave)) = (channel(), channel());
        let first = site(15);
        let second = thread::spawn(move || {
            entered.recv().unwrap();
            let says = [&*first, &site(1), "one thread at a time"];
            assert_error(other.barrier(), InvalidArgument, None, &says);
            assert_error(other.start().barrier().wait(), InvalidArgument, None, &says[..1]);
            assert_error(other.overlap(|_| Ok(())), InvalidArgument, None, &says[..1]);
            assert_error(Err::<(), _>(other.abort("no")), InvalidArgument, None, &says[..1]);
            refused.send(()).unwrap();
            other
        });
        let stay_inside = |a, b| {
            inside.send(()).unwrap();
            leave.recv().map_or(0, |()| a + b)
        };
        assert_eq!(world.all_reduce_scalar(1, stay_inside)?, 2);
        Ok(second.join().unwrap().barrier()?)
    });
}

#[test]
fn a_call_from_an_operator_is_refused_on_either_thread() {
    for way in ["blocking", "waited for", "in the background"] {
        let (refusal, started) = (Mutex::new(None::<Error>), Barrier::new(2));
        run(2, |world| {
            let other = world.duplicate()?;
            let (rank, refusal) = (world.rank(), &refusal);
            let calls = move |a, b| {
                *refusal.lock().unwrap() = other.barrier().err();
                a + b
            };
            if rank == 1 || way == "blocking" {
                started.wait();
                world.reduce(0, &mut [1], calls)?;
            } else {
                let sum = world.overlap(|ops| {
                    let sum = ops.reduce(0, [1], calls);
                    started.wait();
                    while way == "in the background" && refusal.lock().unwrap().is_none() {
                        thread::sleep(millis(1));
                    }
                    sum.wait()
                })?;
                assert_eq!(sum, [2]);
            }
            Ok(world.barrier()?)
        });
        let refusal = Result::<()>::Err(refusal.into_inner().unwrap().expect(way));
        assert_error(refusal, InvalidArgument, None, &["barrier", "inside an operator"]);
    }
}

#[test]
fn a_scope_that_must_end_during_another_threads_wait_fails_the_world_and_frees_its_buffers() {
    let ended = Barrier::new(2);
    let outcome = try_run(2, defaults(), |world| {
        let (other, mut buffer) = (world.duplicate()?, [0u8]);
        if world.rank() == 0 {
            let mut second = None;
            let scope = world.overlap(|ops| {
                ops.recv_into(1, 0, &mut buffer[..]);
                second = Some(thread::spawn(move || {
                    loop {
                        let error = other.recv::<u8>(1, 0).unwrap_err();
                        if other
                            .try_probe(None, None)
                            .is_err_and(|it| it.to_string() == error.to_string())
                        {
                            return error;
                        }
                    }
                }));
                while world.try_probe(None, None).is_ok() {
                    thread::sleep(millis(1));
                }
                Ok(())
            });
            assert_error(scope, InvalidArgument, None, &["one thread at a time"]);
            assert_says(second.unwrap().join().unwrap(), &["called overlap"]);
        }
        ended.wait();
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn a_body_that_ends_during_another_threads_call_ends_its_rank_all_the_same() {
    let helper = Mutex::new(None);
    let outcome = try_run(2, defaults(), |world| {
        let other = world.duplicate()?;
        if world.rank() == 1 {
            return Ok(world.barrier()?);
        }
        *helper.lock().unwrap() = Some(thread::spawn(move || {
            // It polls, so no deadlock is ever found, and it stops only once the rank has left.
            while !other
                .probe_timeout(None, None, millis(3_600_000))
                .is_err_and(|error| error.to_string().contains("has left its world"))
            {}
        }));
        while world.try_probe(None, None).is_ok() {
            thread::sleep(millis(1));
        }
        Ok(())
    });
    assert_says(outcome.unwrap_err(), &["the end of the body", "one thread at a time"]);
    helper.into_inner().unwrap().unwrap().join().unwrap();
}

#[test]
fn a_recovery_inside_another_handles_scope_is_refused() {
    let outcome = try_run(2, defaults().recoverable(true), |world| {
        let (other, mut buffer) = (world.duplicate()?, [0u8]);
        if world.rank() == 1 {
            world.recv::<u8>(0, 0)?;
            world.abort("out of memory");
            return Ok(());
        }
        let scope = other.overlap(|ops| {
            ops.recv_into(1, 0, &mut buffer[..]);
            world.send(1, 0, &[0u8]).and_then(|()| world.barrier()).unwrap_err();
            assert_error(world.recover(), InvalidArgument, None, &["inside a scope"]);
            Ok(())
        });
        assert_error(scope, Failed, Some(1), &[]);
        assert_eq!(world.recover()?, [1]);
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn a_recovery_voids_other_handles_and_requests_and_new_ones_work() {
    let outcome = try_run(3, defaults().recoverable(true), |world| {
        let (mut old, ops) = (world.duplicate()?, world.start());
        if world.rank() == 2 {
            world.recv::<u8>(0, 0).and_then(|_| world.recv::<u8>(1, 0))?;
            world.abort("out of memory");
            return Ok(());
        }
        let pending = (old.start().barrier(), ops.recv::<u8>(1 - world.rank(), 0));
        ops.all_reduce_scalar(1, Sum);
        world.send(2, 0, &[0u8])?;
        assert_error(world.barrier(), Failed, Some(2), &[]);
        assert_error(old.recover(), InvalidArgument, None, &["first handle"]);
        assert_eq!(world.recover()?, [2]);
        assert_error(pending.0.wait(), Failed, Some(2), &[]);
        assert_error(pending.1.wait(), Failed, Some(2), &[]);
        assert_error(old.barrier(), InvalidArgument, None, &["before a recovery"]);
        assert_error(ops.barrier().wait(), InvalidArgument, None, &["before a recovery"]);
        assert_eq!(world.duplicate()?.start().all_reduce_scalar(1, Sum).wait()?, 2);
        Ok(())
    });
    outcome.unwrap();
}
