//! Programs in which an innocent rank looks guilty, too rare among the random ones to leave to them.

use std::time::Duration;

use spmd_core::{BoxError, Error, ErrorKind, Options, World};

use super::watchdog;
use crate::{Sim, Simulation};

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn a_rank_that_comes_late_and_then_waits_is_not_the_absent_one() {
    let late = |seed: u64| {
        let stalled = timed(seed).stall(2, Duration::ZERO, 3600 * SECOND);
        stalled.stall(1, Duration::ZERO, SECOND * seed as u32 / 20)
    };
    expect(late, ErrorKind::Timeout, Some(2), |world| {
        Ok(world.recv::<u8>((world.rank() + 1) % 3, 0).map(drop)?)
    });
}

#[test]
fn nor_is_one_that_takes_a_step_before_it_waits() {
    let late = |seed: u64| {
        let simulation = Simulation::new(seed, 4).options(Options::default().timeout(Some(SECOND)));
        simulation.stall(2, Duration::ZERO, 3600 * SECOND).stall(
            1,
            Duration::ZERO,
            SECOND * 95 / 100,
        )
    };
    expect(late, ErrorKind::Timeout, Some(2), |world| {
        match world.rank() {
            1 => drop(world.send_recv(3, 3, 0, &[0u8], &mut [0])?),
            3 => world.recv::<u8>(1, 0).and_then(|message| world.send(1, 0, &message))?,
            _ => {}
        }
        Ok(world.recv::<u8>(if world.rank() == 0 { 1 } else { 2 }, 0).map(drop)?)
    });
}

#[test]
fn a_timeout_does_not_go_by_answers_that_are_out_of_date() {
    let late = |seed: u64| {
        let simulation = Simulation::new(seed, 4).options(Options::default().timeout(Some(SECOND)));
        simulation.stall(2, Duration::ZERO, 3600 * SECOND).stall(3, Duration::ZERO, SECOND * 7 / 10)
    };
    // Rank 1 answers that it waits for rank 3, and then goes on to wait for rank 2.
    expect(late, ErrorKind::Timeout, Some(2), |world| {
        match world.rank() {
            1 => drop(world.recv::<u8>(3, 0)?),
            3 => world.send(1, 0, &[0u8])?,
            _ => {}
        }
        Ok(world.recv::<u8>(if world.rank() == 1 { 2 } else { 1 }, 0).map(drop)?)
    });
}

#[test]
fn a_rank_that_is_busy_with_another_is_the_absent_one() {
    expect(timed, ErrorKind::Timeout, Some(1), |world| {
        loop {
            match world.rank() {
                0 => world.recv_into(1, 0, &mut [0u8])?,
                rank => world.send_recv(3 - rank, 3 - rank, 0, &[0u8], &mut [0])?,
            };
        }
    });
}

#[test]
fn a_sender_that_is_held_by_a_deadlock_is_not_its_cause() {
    let tight = |seed| Simulation::new(seed, 3).options(Options::default().max_pending(1));
    expect(tight, ErrorKind::Deadlock, None, |world| {
        loop {
            match world.rank() {
                0 => world.send(1, 0, &[0u8])?,
                rank => drop(world.recv::<u8>(3 - rank, 0)?),
            }
        }
    });
}

#[test]
fn two_roots_in_a_group_are_found_by_a_later_collective_of_the_world() {
    expect(
        |seed| Simulation::new(seed, 2).max_turns(10_000),
        ErrorKind::Mismatch,
        None,
        |world| {
            let group = world.split(0, 0)?;
            world.within(&group, |group| group.broadcast(group.rank(), &mut [0u8]))?;
            loop {
                world.barrier()?;
            }
        },
    );
}

/// Three ranks with a timeout of a second, on a network so slow that few frames fill that time.
fn timed(seed: u64) -> Simulation {
    let simulation = Simulation::new(seed, 3).options(Options::default().timeout(Some(SECOND)));
    Simulation { latency: SECOND / 100, ..simulation }
}

fn expect(
    simulation: fn(u64) -> Simulation,
    kind: ErrorKind,
    culprit: Option<usize>,
    body: fn(&mut World<Sim>) -> Result<(), BoxError>,
) {
    for seed in [0, 5, 11, 15, 19] {
        let error = watchdog("the test", move || simulation(seed).run(body)).unwrap_err();
        for failure in error.failures() {
            let found = failure.error().downcast_ref::<Error>().unwrap();
            assert_eq!((found.kind(), found.culprit()), (kind, culprit), "{error}");
        }
    }
}
