//! Going on without ranks that fail, leave or die.

use std::sync::{Arc, Barrier, Mutex};

use spmd_core::ErrorKind::{Failed, InvalidArgument, Left, Lost, Mismatch, Timeout};
use spmd_core::op::Sum;
use spmd_core::{Options, Result};

use crate::support::*;
use crate::watchdog::watched;

fn recoverable() -> Options {
    defaults().recoverable(true)
}

/// The ranks in `dead` end without a word. Returns what the others give.
fn run_without<R: Send>(
    size: usize,
    dead: &[usize],
    body: impl Fn(&mut World) -> Result<R> + Sync,
) -> Vec<R> {
    let mut transports = spmd_mem::connect(size).unwrap();
    transports.retain(|mem| !dead.contains(&spmd_core::Transport::rank(mem)));
    watched(|| spmd_core::launch(transports, recoverable(), |world| Ok(body(world)?))).unwrap()
}

fn world_ranks(world: &mut World) -> Result<Vec<usize>> {
    Ok(world.all_gather(&[world.world_rank()])?.concat())
}

#[test]
fn the_survivors_are_a_whole_world_in_their_old_order() {
    run_without(5, &[0, 3], |world| {
        let failure = world.barrier().unwrap_err();
        assert_error(world.send(1, 0, &[0u8]), Lost, failure.culprit(), &[]);
        assert_eq!(world.recover()?, [0, 3]);
        let (rank, size) = (world.rank(), world.size());
        assert_eq!(
            ([1, 2, 4][rank], size, world.share(3)),
            (world.world_rank(), 3, rank..rank + 1)
        );
        assert_eq!(world_ranks(world)?, [1, 2, 4]);
        assert_error(world.send(3, 0, &[0u8]), InvalidArgument, None, &["ranks 0 to 2"]);

        world.send((rank + 1) % 3, 0, &[rank])?;
        assert_eq!(world.probe(None, None)?.source(), (rank + 2) % 3);
        assert_eq!(world.recv_any::<usize>(0)?, ((rank + 2) % 3, vec![(rank + 2) % 3]));
        let mut long = pattern(rank, MIB);
        world.broadcast(2, &mut long)?;
        assert!(long == pattern(2, MIB));
        assert_eq!(world.split(0, -(rank as i64))?.members(), [4, 2, 1]);
        assert_eq!(world.split_host()?.members(), [1, 2, 4]);
        Ok(())
    });
}

#[test]
fn ranks_that_panic_fail_abort_or_close_need_no_majority_to_be_left_behind() {
    let survivors = Mutex::new(Vec::new());
    let launched = try_run(5, recoverable(), |world| match world.rank() {
        0 => std::panic::resume_unwind(Box::new("quietly")),
        1 => Err("no input".into()),
        2 => Err(world.abort("enough").into()),
        3 => Ok(()),
        _ => {
            assert!([Failed, Left].contains(&world.barrier().unwrap_err().kind()));
            survivors.lock().unwrap().push((world.recover()?, world_ranks(world)?));
            Ok(())
        }
    });
    assert_eq!(
        Vec::from_iter(launched.unwrap_err().failures().iter().map(|f| f.rank())),
        [0, 1, 2]
    );
    assert_eq!(survivors.into_inner().unwrap(), [(vec![0, 1, 2, 3], vec![4])]);
}

#[test]
fn half_go_on_only_with_the_lowest_rank() {
    let recover =
        |world: &mut World| Ok(world.barrier().map(|()| vec![]).or_else(|_| world.recover()));
    for gone in run_without(4, &[1, 2], recover) {
        assert_eq!(gone.unwrap(), [1, 2]);
    }
    for (size, dead) in [(4, &[0, 2][..]), (5, &[2, 3, 4]), (2, &[0])] {
        run_without(size, dead, |world| {
            let failure = world.barrier().unwrap_err();
            for _ in 0..2 {
                let error = world.recover().unwrap_err();
                assert_eq!(error.kind(), Lost);
                assert_says(error, &["too few", &format!("{size} ranks"), "recover at"]);
            }
            assert_error(world.barrier(), Lost, failure.culprit(), &[&failure.to_string()]);
            Ok(())
        });
    }
}

#[test]
fn a_world_shrinks_to_one_rank_and_its_observers_hear_of_each_step() {
    let logs = try_run(6, recoverable(), |world| {
        let log = Arc::new(Mutex::new(Vec::new()));
        let (failures, recoveries) = (log.clone(), log.clone());
        world.on_failure(move |error| failures.lock().unwrap().push(format!("{:?}", error.kind())));
        world.on_recovery(move |gone| recoveries.lock().unwrap().push(format!("{gone:?}")));
        while world.rank() > 0 {
            world.barrier().unwrap_err();
            world.recover()?;
        }
        if world.size() > 1 {
            world.abort("next");
        }
        Ok(log.lock().unwrap().join(" "))
    });
    assert_eq!(logs.unwrap()[5], "Failed [0] Failed [1] Failed [2] Failed [3] Failed [4]");
}

#[test]
fn older_messages_are_void_and_their_credit_is_back() {
    let sent = Barrier::new(3);
    run_owned(&vec![recoverable().max_pending(2); 3], |mut world| {
        let (rank, other) = (world.rank(), 1 - world.rank() % 2);
        if rank < 2 {
            [rank, rank, other, other].into_iter().try_for_each(|to| world.send(to, 0, &[1u8]))?;
        }
        sent.wait();
        if rank == 2 {
            return world.close();
        }
        assert_error(world.recv::<u8>(2, 0), Left, Some(2), &[]);
        assert_eq!(world.recover()?, [2]);
        [rank, rank, other, other].into_iter().try_for_each(|to| world.send(to, 0, &[2u8]))?;
        for from in [rank, rank, other, other] {
            assert_eq!(world.recv::<u8>(from, 0)?, [2]);
        }
        world.barrier()
    });
}

#[test]
fn each_rank_keeps_its_own_limits() {
    let options = [recoverable(), recoverable().max_message(10), recoverable()];
    run_owned(&options, |mut world| {
        if world.rank() < 2 && world.barrier().is_err() && world.recover()? == [2] {
            let error = world.send(1, 0, &[0u8; 11]).unwrap_err();
            assert_says(error, &["max_message on rank 1 is 10"]);
            world.barrier()?;
        }
        Ok(())
    });
}

#[test]
fn it_is_refused_inside_a_group_and_older_groups_are_void() {
    run_owned(&vec![recoverable(); 2], |mut world| {
        let group = world.split(0, 0)?;
        if world.rank() == 0 {
            return Ok(());
        }
        world.within(&group, |inside| {
            assert_error(inside.barrier(), Left, Some(0), &[]);
            assert_error(inside.recover(), InvalidArgument, None, &["inside a group"]);
            Ok(())
        })?;
        assert_eq!(world.recover()?, [0]);
        let _with_the_same_number = world.split(0, 0)?;
        assert_error(world.within(&group, |_| Ok(())), InvalidArgument, None, &["recovery"]);
        Ok(())
    });
}

#[test]
fn it_is_refused_on_a_sound_world_which_stays_sound() {
    for (options, says) in [(recoverable(), "has not failed"), (defaults(), "Options::recoverable")]
    {
        let ranks = try_run(2, options, |world| {
            assert_error(world.recover(), InvalidArgument, None, &[says, &site(0)]);
            Ok(world_ranks(world)?)
        });
        assert_eq!(ranks.unwrap(), [[0, 1]; 2]);
    }
}

#[test]
fn it_is_refused_after_another_kind_of_failure() {
    let launched = try_run(2, recoverable(), |world| {
        assert_error(world.all_reduce(&mut vec![0u8; world.rank()], Sum), Mismatch, None, &[]);
        assert_error(world.recover(), InvalidArgument, None, &["differs between ranks"]);
        assert_error(world.barrier(), Mismatch, None, &[]);
        Ok(())
    });
    launched.unwrap();
}

#[test]
fn it_is_refused_everywhere_if_one_rank_is_not_recoverable() {
    for unwilling in 0..3 {
        let mut options = vec![recoverable(); 4];
        options[unwilling] = defaults();
        run_owned(&options, |mut world| {
            if world.rank() < 3 {
                assert_error(world.barrier(), Left, Some(3), &[]);
                assert_error(world.recover(), InvalidArgument, None, &["Options::recoverable"]);
            }
            Ok(())
        });
    }
}

#[test]
fn a_rank_that_aborts_after_the_failure_is_gone_while_it_still_holds_its_world() {
    let recovered = Barrier::new(2);
    run_without(3, &[2], |world| {
        world.barrier().unwrap_err();
        if world.rank() == 1 {
            assert_eq!(world.abort("not me").kind(), Lost);
            assert_error(world.recover(), Lost, Some(2), &[]);
        } else {
            assert_eq!(world.recover()?, [1, 2]);
        }
        recovered.wait();
        Ok(())
    });
}

#[test]
fn a_timeout_names_the_rank_that_does_not_recover_and_that_rank_makes_no_world_later() {
    let timed_out = Barrier::new(3);
    run_without(4, &[3], |world| {
        if world.rank() < 2 {
            world.set_timeout(Some(millis(1000)))?;
            assert_error(world.recv::<u8>(3, 0), Lost, Some(3), &[]);
            assert_error(world.recover(), Timeout, Some(2), &["rank 2", &site(0)]);
            timed_out.wait();
        } else {
            timed_out.wait();
            assert_error(world.barrier(), Lost, Some(3), &[]);
            assert_says(world.recover().unwrap_err(), &["too few"]);
        }
        Ok(())
    });
}

#[test]
fn a_scope_that_fails_with_requests_pending_can_be_followed_by_a_recovery() {
    run_without(3, &[1], |world| {
        let failed = world.overlap(|ops| {
            ops.send(2 - ops.rank(), 0, pattern(0, 4 * MIB));
            ops.recv::<u8>(2 - ops.rank(), 1);
            ops.barrier().wait()
        });
        assert_error(failed, Lost, Some(1), &[]);
        assert_eq!(world.recover()?, [1]);
        let received = world.overlap(|ops| {
            ops.send(1 - ops.rank(), 0, pattern(1, MIB));
            ops.recv::<u8>(1 - ops.rank(), 0).wait()
        })?;
        assert!(received == pattern(1, MIB));
        Ok(())
    });
}
