//! Requests that outlast a function, and blocking calls among them.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::task::{Wake, Waker};
use std::thread;
use std::time::Duration;

use spmd_core::ErrorKind::{Deadlock, Failed, InvalidArgument, Left, Mismatch, Timeout};
use spmd_core::op::Sum;
use spmd_core::transport::{Frame, Inbox, Upkeep};
use spmd_core::{Error, Request, RequestSet, Transport};

use crate::support::*;
use crate::watchdog::watched;

#[test]
fn a_request_is_stored_moves_by_itself_and_is_waited_for_on_another_thread() {
    let done = Barrier::new(2);
    run(2, |world| {
        if world.rank() == 1 {
            world.all_reduce(&mut vec![1u32; 4 * MIB], Sum)?;
            done.wait();
            return Ok(());
        }
        let ops = world.start();
        let start = thread::spawn(move || ops.all_reduce(vec![1u32; 4 * MIB], Sum));
        let stored: Request<'static, _> = start.join().unwrap();
        done.wait();
        assert!(thread::spawn(|| stored.wait()).join().unwrap()? == vec![2; 4 * MIB]);
        Ok(())
    });
}

#[test]
fn collectives_of_two_groups_complete_in_opposite_orders_at_any_length() {
    for len in [1, 100 * KIB, 3 * MIB] {
        run(3, |world| {
            let (first, second) = (world.duplicate()?, world.duplicate()?);
            let exchange = || first.start().all_to_all(vec![vec![world.rank() as u8; len]; 3]);
            let sum = || second.start().all_reduce(vec![1u8; len], Sum);
            let (exchanged, summed) = if world.rank() == 1 {
                (exchange(), sum())
            } else {
                let summed = sum();
                (exchange(), summed)
            };
            assert!(summed.wait()? == vec![3; len]);
            assert!(exchanged.wait()? == [0, 1, 2].map(|rank| vec![rank; len]));
            Ok(())
        });
    }
}

#[test]
fn a_group_that_the_receiver_has_not_started_holds_up_no_other() {
    run(2, |world| {
        let late = world.duplicate()?;
        // These fill the window for collectives several times over, and so do the empty ones.
        let lengths =
            [MIB, 0].into_iter().flat_map(|len| vec![len; if len == 0 { 5000 } else { 6 }]);
        let broadcasts = || {
            let start = |len| late.start().broadcast(0, vec![world.rank() as u8; len]);
            Vec::from_iter(lengths.clone().map(start))
        };
        let early = (world.rank() == 0).then(broadcasts);
        for len in [0, 1, MIB] {
            let mut sum = vec![1u8; len];
            world.all_reduce(&mut sum, Sum)?;
            assert!(sum == vec![2; len]);
        }
        for (request, len) in early.unwrap_or_else(broadcasts).into_iter().zip(lengths.clone()) {
            assert!(request.wait()? == vec![0; len]);
        }
        Ok(())
    });
}

#[test]
fn more_groups_than_a_receiver_holds_offers_can_be_started_in_reverse() {
    run(2, |world| {
        let handles = (0..1100).map(|_| world.duplicate()).collect::<Result<Vec<_>, _>>()?;
        let data = |index: usize| pattern(index, if index < 40 { 60 * KIB } else { 20 * KIB });
        for (index, handle) in handles.iter().enumerate().filter(|_| world.rank() == 0) {
            handle.start().broadcast(0, data(index));
        }
        world.barrier()?;
        for (index, handle) in handles.iter().enumerate().rev().filter(|_| world.rank() == 1) {
            let mut buffer = vec![0; data(index).len()];
            handle.broadcast(0, &mut buffer)?;
            assert!(buffer == data(index));
        }
        Ok(())
    });
}

#[test]
fn a_subgroup_reduces_while_a_barrier_of_the_world_is_pending() {
    run(4, |world| {
        let half = world.subworld(&world.split(world.rank() as u64 / 2, 0)?)?;
        let early = (world.rank() % 2 == 0).then(|| world.start().barrier());
        assert_eq!(half.all_reduce_scalar(1, Sum)?, 2);
        Ok(early.map_or_else(|| world.barrier(), Request::wait)?)
    });
}

#[test]
fn every_blocking_call_works_while_requests_are_pending() {
    run(3, |world| {
        let (rank, ops) = (world.rank(), world.start());
        let (next, previous) = ((rank + 1) % 3, (rank + 2) % 3);
        let (dot, first) = (ops.all_reduce_scalar(1, Sum), ops.recv::<usize>(previous, 0));
        let late = ops.recv::<usize>(previous, 9);
        world.overlap(|inner| {
            let second = inner.recv::<usize>(previous, 0);
            (1..=3).try_for_each(|number: usize| world.send(next, 0, &[number; 1]))?;
            // The two pending receives take the first two, so the probe cannot show those.
            world.send(next, 0, &[4usize; 2])?;
            assert_eq!(world.recv::<usize>(previous, 0)?, [3]);
            assert_eq!(world.probe(None, Some(0))?.bytes(), 2 * size_of::<usize>());
            assert_eq!(world.recv_any::<usize>(0)?, (previous, vec![4; 2]));
            assert_eq!(world.split(0, 0)?.size(), 3);
            assert_eq!(world.overlap(|ops| ops.all_reduce_scalar(2, Sum).wait())?, 6);
            assert_eq!(world.all_gather(&[rank])?, [[0], [1], [2]]);
            assert_eq!((first.wait()?, second.wait()?), (vec![1], vec![2]));
            Ok(())
        })?;
        world.send(next, 9, &[rank])?;
        assert_eq!((dot.wait()?, late.wait()?), (3, vec![previous]));
        Ok(())
    });
}

#[test]
fn a_rank_of_none_skips_the_message() {
    run(3, |world| {
        let (rank, ops) = (world.rank(), world.start());
        let ghost = ops.recv_into(rank.checked_sub(1), 0, [9]);
        assert_eq!(ops.send((rank < 2).then_some(rank + 1), 0, [rank]).wait()?, [rank]);
        assert_eq!(ghost.wait()?, if rank == 0 { ([9], 0) } else { ([rank - 1], 1) });
        Ok(())
    });
}

#[test]
fn a_set_gives_unlike_requests_in_the_order_in_which_they_finish() {
    run(2, |world| {
        if world.rank() == 1 {
            [2, 0].into_iter().try_for_each(|tag| world.send(0, tag, &[tag]))?;
            world.barrier()?;
            world.recv::<u8>(0, 0)?;
            world.send(0, 1, &[1u32])?;
            world.recv::<u8>(0, 0)?;
            return Ok(world.all_reduce_scalar(3u32, Sum).map(drop)?);
        }
        let (ops, mut set) = (world.start(), RequestSet::new());
        assert!(set.is_empty() && set.next().is_none());
        // Rank 1's barrier comes after its first two messages, which these receives get as they come.
        let requests = [2, 0, 1].map(|tag| ops.recv::<u32>(1, tag).map(|message| message[0]));
        world.barrier()?;
        assert_eq!(Vec::from_iter(requests.into_iter().rev().map(|it| set.push(it))), [0, 1, 2]);
        let mut next = || set.next().map(|(number, result)| (number, result.unwrap()));
        assert_eq!([next(), next()], [Some((2, 2)), Some((1, 0))]);
        assert_eq!((set.push(ops.all_reduce_scalar(4, Sum)), set.len()), (3, 2));
        set.push(ops.send(7, 0, [0u8]).map(|_| 0));
        assert_error(set.next().unwrap().1, InvalidArgument, None, &["destination 7"]);
        world.send(1, 0, &[0u8])?;
        let message = set.next();
        world.send(1, 0, &[0u8])?;
        let rest = message.into_iter().chain(set).map(|(number, result)| (number, result.unwrap()));
        assert_eq!(Vec::from_iter(rest), [(0, 1), (3, 7)]);
        Ok(())
    });
}

#[test]
fn a_set_refuses_a_request_of_another_world() {
    let worlds =
        [(); 2].map(|()| World::new(spmd_mem::connect(1).unwrap().remove(0), defaults()).unwrap());
    let mut set = RequestSet::from_iter(worlds.iter().map(|world| world.start().recv::<u8>(0, 0)));
    let (number, result) = crate::watchdog::watched(|| set.next().unwrap());
    assert_eq!(number, 1);
    assert_error(result, InvalidArgument, None, &["another world"]);
    worlds[0].send(0, 0, &[1u8]).unwrap();
    assert_eq!(set.next().unwrap().1.unwrap(), [1]);
}

#[test]
fn leaving_finishes_sends_and_collectives_and_withdraws_receives() {
    let options = defaults().max_pending_bytes(1000);
    let kept = run_owned(&[options.clone(), options], |world| {
        let (ops, other) = (world.start(), 1 - world.rank());
        let never = ops.recv::<u8>(other, 9);
        ops.send(other, 0, pattern(0, MIB));
        ops.all_reduce(vec![0u8; MIB], Sum);
        world.barrier()?;
        let long = ops.recv::<u8>(other, 0);
        world.close()?;
        assert!(long.wait()? == pattern(0, MIB));
        Ok(never)
    });
    for never in kept {
        assert_error(never.wait(), InvalidArgument, None, &["recv(tag 9)", "left its world"]);
    }
}

#[test]
fn close_returns_the_first_error_that_nobody_waited_for() {
    let line = site(4);
    let outcome = try_run(1, defaults(), |world| {
        let ops = world.start();
        ops.send(5, 0, [0u8]).wait().unwrap_err();
        ops.recv::<f32>(0, 0);
        ops.send(6, 0, [0u8]);
        ops.recv::<u32>(0, 0);
        Ok(world.send(0, 0, &[1u32])?)
    });
    let error = outcome.unwrap_err();
    assert_eq!(error.kind(), Some(Mismatch));
    assert_says(error, &[&line]);
}

#[test]
fn a_receive_that_leaving_withdraws_hides_no_later_error() {
    let outcome = try_run(1, defaults(), |world| {
        world.start().recv::<u8>(0, 0);
        world.start().send(5, 0, [0u8]);
        Ok(())
    });
    assert_says(outcome.unwrap_err(), &["destination 5"]);
}

#[test]
fn a_scope_does_not_succeed_if_closing_has_withdrawn_its_receive() {
    run_owned(&[defaults()], |world| {
        let (other, mut buffer) = (world.duplicate()?, [0u8]);
        let scope = other.overlap(|ops| {
            ops.recv_into(0, 0, &mut buffer[..]);
            world.close()
        });
        assert_error(scope, InvalidArgument, None, &["recv_into(tag 0)", "left its world"]);
        Ok(())
    });
}

#[test]
fn a_rank_whose_last_handle_was_in_a_request_says_goodbye() {
    struct Holder([u8; 1], #[expect(dead_code, reason = "it is only held")] World);

    impl AsMut<[u8]> for Holder {
        fn as_mut(&mut self) -> &mut [u8] {
            &mut self.0
        }
    }

    let is_dropped = Barrier::new(2);
    run_owned(&[defaults(), defaults()], |world| {
        if world.rank() == 1 {
            is_dropped.wait();
            world.send(0, 0, &[0u8])?;
            assert_error(world.recv::<u8>(0, 0), Left, Some(0), &[]);
            return Ok(());
        }
        let ops = world.start();
        ops.recv_into(1, 0, Holder([0], world));
        drop(ops);
        is_dropped.wait();
        Ok(())
    });
}

/// Panics when it is dropped.
struct Fragile([u8; 1]);

impl AsMut<[u8]> for Fragile {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

impl Drop for Fragile {
    fn drop(&mut self) {
        panic!("a fragile buffer");
    }
}

#[test]
fn a_set_gives_a_request_whose_buffer_has_panicked() {
    run_owned(&[defaults()], |world| {
        let ops = world.start();
        let fragile = ops.recv_into(0, 0, Fragile([0])).map(drop);
        let mut set = RequestSet::from_iter([fragile, ops.barrier()]);
        assert_eq!(set.next().unwrap().0, 1);
        catch_unwind(AssertUnwindSafe(|| world.abort("enough"))).unwrap_err();
        assert_error(set.next().unwrap().1, Failed, Some(0), &["enough"]);
        Ok(())
    });
}

#[test]
fn a_scope_gives_up_its_buffers_though_one_of_them_and_an_observer_both_panic() {
    run_owned(&[defaults()], |world| {
        world.on_failure(|_| panic!("an observer"));
        let (mut buffer, mut borrowing) = ([0u8], None);
        let lent = &mut buffer[..];
        let scope = || {
            world.overlap(|ops| {
                borrowing = Some(ops.recv_into(0, 1, lent));
                ops.recv_into(0, 0, Fragile([0]));
                ops.send(0, 0, [0u8]);
                Ok(())
            })
        };
        catch_unwind(AssertUnwindSafe(scope)).unwrap_err();
        assert_says(format!("{borrowing:?}"), &["finished: true"]);
        Ok(())
    });
}

/// A lone rank's transport. It holds the progress thread in one poll, until its waker panics.
#[derive(Clone, Default)]
struct Touchy {
    is_visited: Arc<AtomicBool>,
    is_woken: Arc<AtomicBool>,
}

impl Transport for Touchy {
    fn rank(&self) -> usize {
        0
    }

    fn size(&self) -> usize {
        1
    }

    fn send(&mut self, _: usize, _: Frame<'_>) {}

    fn poll(&mut self, _: &mut Inbox<'_>, _: Duration) -> spmd_core::Result<()> {
        if thread::current().name() == Some("spmd progress 0") {
            self.is_visited.store(true, SeqCst);
            await_flag(&self.is_woken);
        }
        Ok(())
    }

    fn attach(&mut self, _: Upkeep) -> Option<Waker> {
        Some(Arc::new(self.clone()).into())
    }
}

impl Wake for Touchy {
    fn wake(self: Arc<Self>) {
        assert!(self.is_woken.swap(true, SeqCst), "a touchy waker");
    }
}

fn await_flag(flag: &AtomicBool) {
    while !flag.load(SeqCst) {
        thread::sleep(millis(1));
    }
}

#[test]
fn a_scope_gives_up_its_buffers_though_the_transports_waker_panics() {
    watched(|| {
        let (transport, mut buffer, mut borrowing) = (Touchy::default(), [0u8], None);
        let world = spmd_core::World::new(transport.clone(), defaults()).unwrap();
        let lent = &mut buffer[..];
        let scope = || {
            world.overlap(|ops| {
                borrowing = Some(ops.recv_into(0, 0, lent));
                await_flag(&transport.is_visited);
                Err::<(), _>(Error::new(Failed, "enough"))
            })
        };
        let _ = catch_unwind(AssertUnwindSafe(scope));
        assert_says(format!("{borrowing:?}"), &["finished: true"]);
        assert!(transport.is_woken.load(SeqCst));
    });
}

#[test]
fn requests_that_keep_moving_hide_neither_a_deadlock_nor_a_timeout() {
    for (kind, culprit, timeout) in [(Deadlock, None, None), (Timeout, Some(1), Some(millis(500)))]
    {
        let has_failed = AtomicBool::new(false);
        let outcome = try_run(3, defaults().timeout(timeout), |world| {
            match world.rank() {
                0 => {
                    // They would last for longer than the watchdog waits.
                    (0..20_000).for_each(|_| drop(world.start().recv::<u8>(2, 0)));
                    assert_error(world.recv::<u8>(1, 1), kind, culprit, &["recv(tag 1)"]);
                    has_failed.store(true, SeqCst);
                }
                1 if kind == Deadlock => assert_error(world.recv::<u8>(0, 1), kind, None, &[]),
                rank => {
                    while !has_failed.load(SeqCst) {
                        thread::sleep(millis(50));
                        let _ = world.send_recv((rank == 2).then_some(0), None, 0, &[0u8], &mut []);
                    }
                }
            }
            Ok(())
        });
        outcome.unwrap();
    }
}

#[test]
fn a_collective_that_moves_in_the_background_is_no_deadlock() {
    run(4, |world| {
        // Rank 3 gets the broadcast from rank 2, which waits for rank 3 while rank 0 computes.
        match world.rank() {
            0 => thread::sleep(millis(1500)),
            2 => {
                let passed_on = world.start().broadcast(0, [0]);
                assert_eq!((world.recv_any::<u8>(0)?.0, passed_on.wait()?), (3, [0]));
                return Ok(());
            }
            _ => {}
        }
        world.broadcast(0, &mut [world.rank() as i32])?;
        Ok(world.send_recv((world.rank() == 3).then_some(2), None, 0, &[0u8], &mut []).map(drop)?)
    });
}

#[test]
fn a_deadlock_among_lasting_requests_names_the_lines_that_started_them() {
    let line = site(3);
    let errors = failures(2, defaults(), |world| {
        let (ops, other) = (world.start(), 1 - world.rank());
        let requests = [ops.recv::<u8>(other, 0), ops.recv::<u8>(other, 1)];
        RequestSet::from_iter(requests).next().map_or(Ok(()), |(_, result)| result.map(drop))
    });
    assert_all(&errors, Deadlock, None, &["recv(tag 0)", &line]);
}
