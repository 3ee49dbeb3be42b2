//! Deadlocks, and programs that are only slow. What has a deadline is tested on the virtual clock,
//! in `spmd-testkit`.

use std::sync::Barrier;
use std::thread::sleep;

use spmd_core::ErrorKind::{Deadlock, Left};

use crate::support::*;

#[test]
fn a_deadlock_of_some_is_found_while_the_rest_compute_or_have_left() {
    let found = Barrier::new(3);
    let errors = run_owned(&vec![defaults(); 4], |world| {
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
        world.within(&groups[world.rank()], |group| group.barrier())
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
        let errors = run_owned(&[defaults(), defaults()], |world| {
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
    run_owned(&[defaults(), defaults()], |world| {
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

#[test]
fn a_deadlock_between_groups_names_them() {
    let errors = failures(4, defaults(), |world| {
        let rank = world.rank();
        let lines = [world.split(rank as u64 / 2, 0)?, world.split(rank as u64 % 2, 0)?];
        world.within(&lines[usize::from(rank == 1 || rank == 2)], |group| group.barrier())
    });
    assert_all(
        &errors,
        Deadlock,
        None,
        &["in group 1 (ranks 0, 1; split at", "in group 2 (ranks 1, 3;"],
    );

    let errors = failures(2, defaults(), |world| {
        let group = world.split(0, 0)?;
        match world.rank() {
            0 => world.within(&group, |group| group.send(1, 5, &[0u8])),
            _ => world.recv::<u8>(0, 5).map(drop),
        }
    });
    assert_all(
        &errors,
        Deadlock,
        None,
        &["holds a message with tag 5 from rank 0 in group 1 (ranks 0, 1;"],
    );
}

#[test]
fn a_rank_that_has_left_is_named_whichever_call_met_its_absence() {
    for way in ["recv_any", "probe", "unwrap"] {
        let outcome = try_run(3, defaults().max_pending_bytes(1000), |world| {
            match (world.rank(), way) {
                (0, "recv_any") => drop(world.recv_any::<u8>(0)?),
                (0, "probe") => drop(world.probe(Some(2), None)?),
                (0, _) => drop(world.probe(Some(2), None).unwrap()),
                (1, _) => world.send(0, 1, &[0u8; 1001])?,
                _ => {}
            }
            Ok(())
        });
        let error = outcome.unwrap_err();
        assert_eq!(error.culprit(), Some(2), "{way}: {error}");
        assert_says(&error, &["rank 2 has left"]);
    }
}
