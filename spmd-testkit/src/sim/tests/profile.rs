//! Whom the profile blames for waiting, on the virtual clock.

use std::time::Duration;

use spmd_core::op::Sum;
use spmd_core::{Options, Profile, RequestSet, Result, World};

use super::watchdog;
use crate::{Sim, Simulation};

const SIZE: usize = 7;
const LATE: usize = 3;
const SECOND: Duration = Duration::from_secs(1);

type Call = fn(&mut World<Sim>) -> Result<()>;

#[test]
fn every_collective_blames_the_late_rank_and_not_those_that_pass_its_data_on() {
    let calls: [Call; 8] = [
        |world| world.barrier(),
        |world| world.all_reduce_scalar(1, Sum).map(drop),
        |world| world.all_reduce(&mut vec![0_u64; 40_000], Sum),
        |world| world.broadcast(LATE, &mut [0_u8]),
        |world| world.broadcast(LATE, &mut vec![0_u8; 600_000]),
        |world| world.all_gather(&[0_u8]).map(drop),
        |world| world.all_to_all([[0_u8]; SIZE]).map(drop),
        |world| world.reduce(0, &mut [1], Sum).and_then(|()| world.broadcast(0, &mut [1])),
    ];
    for call in calls {
        for_each_profile(
            move |world| late(world, LATE, 100).and_then(|()| call(world)),
            blames_late,
        );
    }
}

#[test]
fn blame_follows_messages_and_groups() {
    let chain = |world: &mut World<Sim>| {
        let rank = world.rank();
        late(world, LATE, 100)?;
        if rank != LATE {
            world.recv_any::<u8>(0)?;
        }
        world.send_recv(
            Some((rank + 1) % SIZE).filter(|&next| next != LATE),
            None,
            0,
            &[0_u8],
            &mut [],
        )
    };
    for_each_profile(move |world| chain(world).map(drop), blames_late);

    let rows_then_columns = |world: &mut World<Sim>| {
        let rank = world.rank() as u64;
        let groups = [world.split(rank / 3, 0)?, world.split(rank % 3, 0)?];
        late(world, LATE, 100)?;
        groups.iter().try_for_each(|group| world.within(group, |group| group.barrier()))
    };
    for_each_profile(rows_then_columns, blames_late);
}

#[test]
fn requests_blame_the_late_rank_at_the_line_that_started_them() {
    let requests = |world: &mut World<Sim>| {
        late(world, LATE, 100)?;
        let (next, previous) = ((world.rank() + 1) % SIZE, (world.rank() + SIZE - 1) % SIZE);
        world.overlap(|ops| {
            ops.recv::<u8>(previous, 0);
            let sum = ops.all_reduce_scalar(1, Sum);
            ops.send(next, 0, [0_u8; 3]);
            sum.wait().map(drop)
        })
    };
    for_each_profile(requests, |rank, profile| {
        blames_late(rank, profile);
        let table = profile.to_string();
        let has = |call: &str, cells: &str| {
            table.lines().any(|row| row.contains(&format!("  {call} at ")) && row.contains(cells))
        };
        assert!(has("recv", " 3 B") && has("send", " 3 B"), "{table}");
        assert!(rank == LATE || has("wait for all_reduce", "rank 3 (100%)"), "{table}");
    });
}

#[test]
fn lasting_requests_on_another_handle_blame_the_late_rank_too() {
    let requests = |world: &mut World<Sim>| {
        let library = world.subworld(&world.split(0, -(world.rank() as i64))?)?;
        late(world, LATE, 100)?;
        let ops = library.start();
        let sums = [ops.all_reduce_scalar(1, Sum), ops.all_reduce_scalar(2, Sum)];
        RequestSet::from_iter(sums).try_for_each(|(_, sum)| sum.map(drop))
    };
    for_each_profile(requests, |rank, profile| {
        blames_late(rank, profile);
        assert!(rank == LATE || profile.to_string().contains("wait for all_reduce"), "{profile}");
    });
}

#[test]
fn a_sender_that_the_limits_hold_blames_the_receiver() {
    let flood = |world: &mut World<Sim>| {
        late(world, LATE, 100)?;
        for source in (0..SIZE).filter(|&source| source != LATE) {
            for _ in 0..20 {
                match world.rank() {
                    LATE => drop(world.recv::<u8>(source, 0)?),
                    rank if rank == source => world.send(LATE, 0, &[0_u8])?,
                    _ => {}
                }
            }
        }
        Ok(())
    };
    for_each_profile(flood, blames_late);
}

#[test]
fn having_waited_for_one_rank_is_no_excuse_for_being_late_oneself() {
    let in_turn = |world: &mut World<Sim>| {
        late(world, 0, 300)?;
        world.broadcast(0, &mut [0_u8])?;
        late(world, 1, 200)?;
        world.barrier()?;
        late(world, 2, 100)?;
        world.barrier()
    };
    for_each_profile(in_turn, |rank, profile| {
        for (peer, seconds) in [300, 200, 100, 0, 0, 0, 0].into_iter().enumerate() {
            assert_waited(profile, peer, if peer == rank { 0 } else { seconds });
        }
    });
}

#[test]
fn a_recovery_keeps_the_profile() {
    let options = Options::default().profile(true).recoverable(true).warn_after(None);
    let profiles = Simulation::new(0, 4).options(options).run(|world| {
        late(world, LATE, 100)?;
        world.barrier()?;
        if world.rank() == 0 {
            late(world, 0, 10)?;
            world.abort("out of memory");
        } else if world.barrier().is_err() {
            world.recover()?;
            late(world, LATE - 1, 50)?;
            world.barrier()?;
        }
        Ok(world.profile())
    });
    let profile = &profiles.unwrap()[1];
    assert_waited(profile, LATE, 150);
    assert_waited(profile, 0, 10);
}

#[test]
fn a_profile_that_is_off_says_so() {
    let profiles = crate::simulate(0, 2, |world| Ok(world.barrier().map(|()| world.profile())?));
    let profile = &profiles.unwrap()[0];
    assert!(profile.waited_for(1).is_zero() && profile.to_string().contains("Options::profile"));
}

/// Stands for computing on that rank. A wait for oneself is put down to nobody.
fn late(world: &mut World<Sim>, rank: usize, seconds: u32) -> Result<()> {
    if world.rank() == rank {
        world.probe_timeout(Some(rank), Some(99), seconds * SECOND)?;
    }
    Ok(())
}

fn blames_late(rank: usize, profile: &Profile) {
    for peer in 0..SIZE {
        assert_waited(profile, peer, if peer == LATE && rank != LATE { 100 } else { 0 });
    }
}

#[track_caller]
fn assert_waited(profile: &Profile, peer: usize, seconds: u32) {
    let error = profile.waited_for(peer).abs_diff(seconds * SECOND);
    assert!(error < SECOND, "wanted {seconds} s for rank {peer} in the\n{profile}");
}

fn for_each_profile(
    body: impl Fn(&mut World<Sim>) -> Result<()> + Send + Sync + 'static,
    check: fn(usize, &Profile),
) {
    watchdog("a profiled program", move || {
        for seed in 0..6 {
            let options = Options::default().profile(true).max_pending(8).warn_after(None);
            let simulation = Simulation::new(seed, SIZE).options(options);
            let profiles = simulation.run(|world| Ok(body(world).map(|()| world.profile())?));
            profiles.unwrap().iter().enumerate().for_each(|(rank, profile)| check(rank, profile));
        }
    });
}
