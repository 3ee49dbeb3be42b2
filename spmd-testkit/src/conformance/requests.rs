//! Requests. Outside a simulation, a second thread of the rank then takes turns at the transport.

use std::thread;
use std::time::Duration;

use spmd_core::ErrorKind::{Deadlock, Lost};
use spmd_core::op::Sum;

use super::data::{SEGMENT, WINDOW, bytes, mix, same, words};
use super::{Outcome, Rig};

pub(super) fn requests_match_in_any_order(rig: &Rig<'_>) -> Outcome {
    const LENGTHS: [usize; 6] = [SEGMENT + 1, 0, 1001, 8, 2 * SEGMENT, 1];
    [1, 2, 3].into_iter().try_for_each(|size| {
        rig.world(size, rig.options().max_pending(2).max_pending_bytes(1000), |world| {
            let (rank, next, previous) = (world.rank(), world.next(), world.previous());
            let message =
                |source, tag: u32| bytes(&[source, tag as usize], LENGTHS[tag as usize % 6]);
            world.try_overlap(|ops| {
                (0..12).for_each(|tag| drop(ops.send(next, tag, message(rank, tag))));
                (0..12).rev().try_for_each(|tag| {
                    same("a message", &ops.recv(previous, tag).wait()?, &message(previous, tag))
                })
            })
        })
    })
}

pub(super) fn requests_move_while_the_body_computes(rig: &Rig<'_>) -> Outcome {
    let (finished, patience) = (rig.counter(), rig.patience());
    rig.world(3, rig.options().max_pending_bytes(1000), move |world| {
        let (rank, is_simulated) = (world.rank(), world.is_simulated());
        let message = |source| bytes(&[source], WINDOW + 1);
        if rank > 0 {
            same("a message", &world.recv(0, 0)?, &message(0))?;
            world.send(0, 0, &message(rank))?;
            world.all_reduce(&mut vec![1u8; SEGMENT + 1], Sum)?;
            finished.add(1);
            return Ok(());
        }
        world.try_overlap(|ops| {
            let replies = [1, 2].map(|peer| (ops.send(peer, 0, message(0)), ops.recv(peer, 0)).1);
            let sum = ops.all_reduce(vec![1u8; SEGMENT + 1], Sum);
            // In a simulation requests move only inside calls, and the clock stands still outside.
            let mut pauses = 0..if is_simulated { 0 } else { patience.as_millis() };
            while finished.get() < 2 && pauses.next().is_some() {
                thread::sleep(Duration::from_millis(1));
            }
            ensure!(is_simulated || finished.get() == 2, "the other ranks never finished");
            for (reply, peer) in replies.into_iter().zip(1..) {
                same("a message", &reply.wait()?, &message(peer))?;
            }
            same("an all_reduce", &sum.wait()?, &vec![3; SEGMENT + 1])
        })
    })
}

pub(super) fn requests_match_blocking_collectives(rig: &Rig<'_>) -> Outcome {
    rig.worlds(|world| {
        let (rank, last) = (world.rank(), world.size() - 1);
        for len in [0, 1, SEGMENT / 8 + 1] {
            let own = words(&[rank], len);
            let (mut reduced, mut root) = (own.clone(), own.clone());
            world.all_reduce(&mut reduced, mix)?;
            let expected = reduced.clone();
            if rank % 2 == 1 {
                reduced.clone_from(&own);
                world.all_reduce(&mut reduced, mix)?;
                world.broadcast(last, &mut root)?;
                world.barrier()?;
            } else {
                reduced = world.overlap(|ops| {
                    let reduced = ops.all_reduce(own, mix);
                    ops.broadcast(last, &mut root[..]);
                    ops.barrier().wait()?;
                    reduced.wait()
                })?;
            }
            same("an all_reduce", &reduced, &expected)?;
            same("a broadcast", &root, &words(&[last], len))?;
        }
        Ok(())
    })
}

pub(super) fn requests_are_polled_chosen_and_cancelled(rig: &Rig<'_>) -> Outcome {
    rig.worlds(|world| {
        let (rank, next, previous) = (world.rank(), world.next(), world.previous());
        world.try_overlap(|ops| {
            let mut requests = Vec::from([0, 1, 2].map(|tag| ops.recv::<usize>(previous, tag)));
            ops.send(next, 1, [rank]);
            let first = ops.wait_any(&mut requests)?;
            ensure!(first == (1, vec![previous]), "wait_any gave {first:?}");
            let withdrawn = requests.remove(0).cancel()?;
            ensure!(withdrawn.is_none(), "a receive that had no send gave {withdrawn:?}");
            ops.barrier().wait()?;
            ops.send(next, 2, [rank]);
            while !requests[0].is_done() {
                thread::yield_now();
            }
            same("a message", &requests.remove(0).wait()?, &[previous])
        })
    })
}

pub(super) fn failures_reach_requests(rig: &Rig<'_>) -> Outcome {
    rig.world(3, rig.options(), |world| {
        if world.rank() == 1 {
            return world.die();
        }
        let result = world.overlap(|ops| ops.recv::<u8>(1, 0).wait());
        world.has_failed(result, Lost, Some(1), &[])
    })?;
    rig.world(2, rig.options().timeout(None), |world| {
        let next = world.next();
        let result = world.overlap(|ops| ops.recv::<u8>(next, 7).wait());
        world.has_failed(result, Deadlock, None, &["recv(tag 7)", file!()])
    })
}
