//! Requests, on real threads. The random simulations check their answers in all orders.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};

use spmd_core::ErrorKind::{
    Deadlock, Failed, InvalidArgument, Left, Lost, Mismatch, PendingCap, TooLarge,
};
use spmd_core::op::Sum;
use spmd_core::{BoxError, Request};

use crate::support::*;

#[test]
fn requests_move_while_the_body_makes_no_call() {
    let done = Barrier::new(2);
    let outcome = try_run(3, defaults().max_pending_bytes(1000), |world| {
        let data = pattern(1, 5 * MIB);
        if world.rank() > 0 {
            world.all_reduce(&mut vec![1u32; MIB], Sum)?;
        }
        match world.rank() {
            0 => world.overlap(|ops| {
                let (sum, echo) = (ops.all_reduce(vec![1u32; MIB], Sum), ops.recv::<u8>(1, 0));
                ops.send(1, 0, &data);
                // Rank 1 comes here only when all three have reached it.
                done.wait();
                assert!(sum.wait()? == vec![3; MIB] && echo.wait()? == data);
                Ok(())
            })?,
            1 => world
                .recv::<u8>(0, 0)
                .and_then(|data| world.send(0, 0, &data))
                .map(|()| _ = done.wait())?,
            _ => {}
        }
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn any_number_of_sends_past_the_limits_can_be_received_in_reverse() {
    const TAGS: u32 = 3000;
    let outcome = try_run(2, defaults().max_pending(2).max_pending_bytes(50), |world| {
        let message = |tag: u32| pattern(tag as usize, 40 * (tag as usize % 3));
        if world.rank() == 0 {
            return Ok(world.overlap(|ops| {
                (0..TAGS).for_each(|tag| drop(ops.send(1, tag, message(tag))));
                Ok(())
            })?);
        }
        for tag in (0..TAGS).rev() {
            let received = match tag % 4 {
                0 => world.overlap(|ops| ops.recv::<u8>(0, tag).wait())?,
                1 => world.recv_any(tag)?.1,
                2 => world
                    .probe(None, Some(tag))
                    .and_then(|status| world.recv(status.source(), tag))?,
                _ => world.recv(0, tag)?,
            };
            assert_eq!(received, message(tag));
        }
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn the_scope_finishes_dropped_and_forgotten_requests_and_frees_their_buffers() {
    run(2, |world| {
        let (other, mut ghost, shared) =
            (1 - world.rank(), vec![0u8; MIB], Arc::<[u8]>::from(pattern(0, MIB)));
        world.overlap(|ops| {
            std::mem::forget(ops.recv_into(other, 0, &mut ghost[..]));
            ops.send(other, 0, shared.clone());
            Ok(())
        })?;
        assert!(ghost[..] == shared[..] && Arc::strong_count(&shared) == 1);
        Ok(())
    });
}

#[test]
fn refusals_are_for_wait_and_the_scope_returns_the_first_that_nobody_saw() {
    let outcome = try_run(1, defaults().max_message(99), |world| {
        let line = site(4);
        let unseen = world.overlap(|ops| {
            assert_error(ops.send(5, 0, [0u8]).wait(), InvalidArgument, None, &["destination 5"]);
            assert_error(ops.send(0, 0, [0u8; 100]).wait(), TooLarge, Some(0), &[file!()]);
            ops.recv::<f32>(0, 0);
            ops.recv_into(0, 0, [0u32; 1]);
            let right = ops.recv::<u32>(0, 0);
            ops.send(0, 0, [1u32, 2]);
            assert_error(
                ops.wait_any(&mut Vec::<Request<()>>::new()),
                InvalidArgument,
                None,
                &["at least one"],
            );
            assert_eq!(right.wait()?, [1, 2]);
            Ok(())
        });
        assert_error(unseen, Mismatch, None, &[&line]);
        Ok(world.barrier()?)
    });
    outcome.unwrap();
}

#[test]
fn only_a_receive_that_no_message_has_matched_can_be_withdrawn() {
    run(2, |world| {
        let other = 1 - world.rank();
        world.overlap(|ops| {
            assert_eq!(ops.recv_any::<u8>(0).cancel()?, None);
            let (kept, withdrawn) = (ops.recv::<u8>(other, 0), ops.recv::<u8>(other, 0));
            assert_eq!((withdrawn.cancel()?, ops.barrier().cancel()?), (None, Some(())));
            (1..=2u8).for_each(|byte| drop(ops.send(other, 0, [byte])));
            while !kept.is_done() {}
            assert_eq!(kept.cancel()?, Some(vec![1]));
            Ok(())
        })?;
        assert_eq!(world.recv::<u8>(other, 0)?, [2]);
        Ok(())
    });
}

#[test]
fn a_receive_from_a_rank_that_has_left_can_still_be_withdrawn() {
    run(2, |world| {
        if world.rank() == 0 {
            world.overlap(|ops| {
                let optional = ops.recv::<u8>(1, 0);
                assert_error(ops.recv_any::<u8>(1).wait(), Left, Some(1), &[]);
                assert_eq!((optional.cancel()?, ops.recv::<u8>(1, 0).cancel()?), (None, None));
                Ok(())
            })?;
        }
        Ok(())
    });
}

#[test]
fn requests_on_groups_outlive_their_handles() {
    run(4, |world| {
        let rank = world.rank();
        let (row, column) =
            (world.split(rank as u64 / 2, 0)?, world.split(rank as u64 % 2, -(rank as i64))?);
        world.try_overlap(|ops| -> Result<(), BoxError> {
            let sums = [
                ops.on(&row)?.all_reduce_scalar(rank, Sum),
                ops.on(&column)?.all_reduce_scalar(rank, Sum),
            ];
            let (column, mut sums) = (ops.on(&column)?, Vec::from(sums));
            column.send(1 - column.rank(), 0, [rank]);
            assert_eq!(column.recv_any::<usize>(0).wait()?, (1 - column.rank(), vec![rank ^ 2]));
            // Either group's collective may finish first.
            while !sums.iter().all(Request::is_done) {}
            assert_eq!(
                [ops.wait_any(&mut sums)?, ops.wait_any(&mut sums)?],
                [(0, rank + (rank ^ 1)), (0, rank + (rank ^ 2))]
            );
            Ok(())
        })
    });
}

#[test]
fn a_body_that_fails_with_requests_unfinished_fails_the_world() {
    for (way, says) in [
        ("panic", "rank 1 panicked: in the body"),
        ("error", "with requests unfinished"),
        ("operator", "rank 1 panicked: in the operator"),
    ] {
        let (started, failed) = (Barrier::new(2), Barrier::new(2));
        let outcome = try_run(2, defaults(), |world| {
            if world.rank() == 0 {
                // If its part came first, the operator would run as the request is started.
                (way == "operator").then(|| started.wait());
                let reduced =
                    world.reduce(1, &mut [1], |a, b| a + b).and_then(|()| world.barrier());
                assert_error(reduced, Failed, Some(1), &[says]);
                (way == "operator").then(|| failed.wait());
                return Ok(());
            }
            world.try_overlap(|ops| {
                ops.recv::<u8>(0, 0);
                match way {
                    "panic" => panic!("in the body"),
                    "error" => return Err("in the body".into()),
                    _ => drop(ops.reduce(1, [1], |_, _| -> i32 { panic!("in the operator") })),
                }
                started.wait();
                // The other rank hears of it while this one still computes.
                failed.wait();
                Ok(())
            })
        });
        let error = outcome.unwrap_err();
        assert_eq!(error.culprit(), Some(1));
        assert_says(error, &["in the"]);
    }
}

#[test]
fn a_body_that_fails_with_nothing_unfinished_leaves_the_world_sound() {
    run(2, |world| {
        let result = world.try_overlap(|ops| -> Result<(), BoxError> {
            Err(ops.barrier().wait().map(|()| "no")?.into())
        });
        assert_eq!(result.unwrap_err().to_string(), "no");
        Ok(world.barrier()?)
    });
}

#[test]
fn mistakes_that_nobody_waits_for_are_found_and_name_the_requests_line() {
    let line = site(2);
    let errors = failures(3, defaults(), |world| {
        world.overlap(|ops| unwaited(ops.all_reduce(vec![0; ops.rank() / 2], Sum)))
    });
    assert_all(&errors, Mismatch, None, &[&line]);
    let line = site(2);
    let errors = failures(2, defaults(), |world| {
        world.overlap(|ops| unwaited(ops.recv::<u8>(1 - ops.rank(), 4)))
    });
    assert_all(&errors, Deadlock, None, &["recv(tag 4)", &line]);
    let errors = failures(1, defaults().max_pending_bytes(1), |world| {
        world.overlap(|ops| unwaited(ops.send(0, 0, [0; 9])))
    });
    assert_all(&errors, PendingCap, Some(0), &["max_pending_bytes"]);
}

#[test]
fn a_rank_that_dies_or_leaves_ends_the_requests_that_need_it() {
    for dies in [true, false] {
        let [ours, theirs] = <[_; 2]>::try_from(spmd_mem::connect(2).unwrap()).unwrap();
        let world = World::new(ours, defaults()).unwrap();
        let ended = crate::watchdog::watched(|| {
            world.overlap(|ops| {
                let (any, named) = (ops.recv_any::<u8>(0), ops.recv::<u8>(1, 1));
                if dies {
                    drop(theirs)
                } else {
                    drop(World::new(theirs, defaults()))
                }
                assert_error(any.wait(), if dies { Lost } else { Left }, Some(1), &[]);
                named.wait()
            })
        });
        assert_error(ended, if dies { Lost } else { Left }, Some(1), &[file!()]);
    }
}

#[test]
fn a_buffer_is_asked_for_its_elements_once_and_may_call_spmd_then() {
    struct Shrinking<'a>(Vec<u8>, &'a AtomicBool, World);

    impl AsMut<[u8]> for Shrinking<'_> {
        fn as_mut(&mut self) -> &mut [u8] {
            self.2.barrier().unwrap();
            if self.1.swap(true, SeqCst) { &mut self.0[..1] } else { &mut self.0 }
        }
    }

    let shrunk = AtomicBool::new(false);
    run(1, |world| {
        let buffer = Shrinking(vec![0; 8], &shrunk, world.duplicate()?);
        let (buffer, count) = world.overlap(|ops| {
            let received = ops.recv_into(0, 0, buffer);
            ops.send(0, 0, [7u8; 8]);
            received.wait()
        })?;
        assert_eq!((buffer.0, count), (vec![7; 8], 8));
        Ok(())
    });
}

#[test]
fn an_operator_need_not_be_send_in_a_blocking_call_and_a_handle_is_useless_after_its_scope() {
    let calls = AtomicUsize::new(0);
    run(2, |world| {
        let counter = std::rc::Rc::new(&calls);
        world.all_reduce(&mut [1usize], move |a, b| a + b + counter.fetch_add(1, SeqCst))?;
        let group = world.split(0, 0)?;
        let (escaped, finished) =
            world.overlap(|ops| Ok((ops.on(&group)?, ops.all_reduce_scalar(1, Sum))))?;
        assert_eq!(finished.wait()?, 2);
        assert_error(escaped.barrier().wait(), InvalidArgument, None, &["outlived its scope"]);
        Ok(())
    });
    assert_eq!(calls.into_inner(), 2);
}

/// Leaves a request to the end of its scope.
fn unwaited<R>(_: Request<'_, R>) -> spmd_core::Result<()> {
    Ok(())
}
