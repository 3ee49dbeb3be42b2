//! Leaving, failing, and the diagnosis of ranks that are stuck.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;

use spmd_core::ErrorKind::{Deadlock, Failed, Left, Lost, Mismatch, PendingCap, Timeout};
use spmd_core::op::{Max, Sum};

use super::data::{WINDOW, bytes, same};
use super::rank::{Rank, is_error};
use super::{Outcome, Rig};

/// Sizes, each with the rank that goes wrong. Rank 0 is special to a transport that relays.
const VICTIMS: [(usize, usize); 5] = [(2, 0), (2, 1), (3, 0), (5, 3), (8, 7)];

pub(super) fn leaving_is_not_failing(rig: &Rig<'_>) -> Outcome {
    VICTIMS.into_iter().try_for_each(|(size, leaver)| {
        rig.world(size, rig.options(), move |world| {
            let (rank, last_words) = (world.rank(), bytes(&[leaver], WINDOW / size));
            let stayers = world.split(u64::from(rank == leaver), 0)?;
            if rank == leaver {
                for dest in (0..size).filter(|&dest| dest != leaver) {
                    world.send(dest, 0, &last_words)?;
                }
                drop(world.take());
                return Ok(());
            }
            is_error(world.probe(Some(leaver), Some(1)), Left, Some(leaver), &[])?;
            same("the last message", &world.recv(leaver, 0)?, &last_words)?;
            let count = world.within(&stayers, |rest| rest.all_reduce_scalar(1, Sum))?;
            ensure!(count == size - 1, "{count} ranks carried on");
            Ok(())
        })
    })
}

pub(super) fn a_missing_rank_is_left(rig: &Rig<'_>) -> Outcome {
    VICTIMS.into_iter().try_for_each(|(size, leaver)| {
        rig.world(size, rig.options(), move |world| {
            if world.rank() != leaver {
                let result = world.barrier();
                return world.has_failed(result, Left, Some(leaver), &["barrier", file!()]);
            }
            // A rank that stays to relay is there to hear that it was missed.
            match world.take().close() {
                Ok(()) => Ok(()),
                missed => is_error(missed, Left, Some(leaver), &[]).map(drop),
            }
        })
    })
}

pub(super) fn an_abort_is_failed(rig: &Rig<'_>) -> Outcome {
    VICTIMS.into_iter().chain([(1, 0)]).try_for_each(|(size, victim)| {
        rig.world(size, rig.options(), move |world| {
            let aborts = world.rank() == victim;
            let result = if aborts { Err(world.abort("out of cheese")) } else { world.barrier() };
            world.has_failed(result, Failed, Some(victim), &["out of cheese"])
        })
    })
}

pub(super) fn a_panic_is_failed(rig: &Rig<'_>) -> Outcome {
    VICTIMS.into_iter().try_for_each(|(size, victim)| {
        rig.world(size, rig.options(), move |world| {
            if world.rank() != victim {
                let result = world.barrier();
                return world.has_failed(result, Failed, Some(victim), &["panicked"]);
            }
            // This unwinds like a panic, but prints nothing.
            let _ = catch_unwind(AssertUnwindSafe(|| {
                let _dropped_on_the_way = world.take();
                resume_unwind(Box::new(()))
            }));
            Ok(())
        })
    })
}

pub(super) fn a_dead_rank_is_lost(rig: &Rig<'_>) -> Outcome {
    VICTIMS.into_iter().try_for_each(|(size, victim)| {
        rig.world(size, rig.options(), move |world| {
            let warm_up = world.barrier();
            if world.rank() == victim {
                warm_up?;
                return world.die();
            }
            let result = warm_up.and_then(|()| world.all_reduce(&mut vec![1u64; 50_000], Sum));
            world.has_failed(result, Lost, Some(victim), &[])
        })
    })
}

pub(super) fn unlike_collectives_are_a_mismatch(rig: &Rig<'_>) -> Outcome {
    type Call = fn(&mut Rank, bool) -> spmd_core::Result<()>;
    let calls: [(usize, Call, [&str; 2]); 5] = [
        (
            8,
            |world, odd| world.all_reduce(&mut vec![0u8; 8 * usize::from(odd)], Sum),
            ["0 u8", "8 u8"],
        ),
        (
            5,
            |world, odd| world.all_reduce(&mut vec![0u8; 16384 + usize::from(odd)], Sum),
            ["16384 u8", "16385 u8"],
        ),
        (
            3,
            |world, odd| match odd {
                true => world.all_reduce(&mut [0f32], Sum),
                false => world.all_reduce(&mut [0i32], Sum),
            },
            ["f32", "i32"],
        ),
        (
            2,
            |world, odd| if odd { world.all_reduce(&mut [0u8], Max) } else { world.barrier() },
            ["all_reduce(Max)", "barrier"],
        ),
        // Neither sends anything.
        (2, |world, odd| world.broadcast(usize::from(!odd), &mut [0u8]), ["root 0", "root 1"]),
    ];
    calls.into_iter().try_for_each(|(size, call, [ours, theirs])| {
        rig.world(size, rig.options(), move |world| {
            let result = call(world, world.rank() == 1);
            world.has_failed(result, Mismatch, None, &[ours, theirs, file!()])
        })
    })
}

pub(super) fn a_cycle_is_a_deadlock(rig: &Rig<'_>) -> Outcome {
    [1, 5].into_iter().try_for_each(|size| {
        rig.world(size, rig.options().timeout(None), move |world| {
            let next = world.next();
            let result = match world.rank() {
                2 => world.recv_any::<u8>(4).map(drop),
                _ => world.recv::<u8>(next, 4).map(drop),
            };
            let last = format!("rank {} waits", size - 1);
            world.has_failed(
                result,
                Deadlock,
                None,
                &["rank 0 waits", &last, "recv(tag 4)", file!()],
            )
        })
    })
}

pub(super) fn a_slow_rank_is_no_deadlock(rig: &Rig<'_>) -> Outcome {
    rig.world(3, rig.options().timeout(None), |world| {
        let (next, previous) = (world.next(), world.previous());
        if world.rank() == 2 {
            // Past the first inquiry.
            world.compute(Duration::from_millis(300))?;
            world.send(next, 0, &[1u8])?;
        }
        let token = world.recv::<u8>(previous, 0)?;
        if world.rank() != 2 {
            world.send(next, 0, &token)?;
        }
        same("the token", &token, &[1])
    })
}

pub(super) fn a_held_ring_is_a_pending_cap(rig: &Rig<'_>) -> Outcome {
    [1, 3].into_iter().try_for_each(|size| {
        rig.world(size, rig.options().max_pending_bytes(100), |world| {
            let next = world.next();
            let result = world.send(next, 0, &[0u8; 101]);
            // Every rank is such a sender, so any may be named.
            let sender = result.as_ref().err().and_then(|error| error.culprit()).or(Some(0));
            world.has_failed(result, PendingCap, sender, &["max_pending_bytes", "send_recv"])
        })
    })
}

pub(super) fn an_absent_rank_is_a_timeout(rig: &Rig<'_>) -> Outcome {
    const ABSENT: usize = 2;
    let patience = rig.patience();
    rig.world(3, rig.options(), move |world| {
        let result = (|| {
            world.barrier()?;
            if world.rank() == ABSENT {
                let step = Duration::from_millis(20);
                let steps = patience.as_millis() / step.as_millis();
                return (0..steps).try_for_each(|_| world.compute(step));
            }
            // Rank 0 times out, and waits only for rank 1. Half the time is for that one to answer.
            if world.rank() == 0 {
                world.set_timeout(Some(Duration::from_secs(1)))?;
            }
            let next = world.next();
            world.recv::<u8>(next, 0).map(drop)
        })();
        world.has_failed(result, Timeout, Some(ABSENT), &["rank 2 has not arrived"])
    })
}
