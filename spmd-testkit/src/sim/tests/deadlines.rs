//! Timeouts, and the time in which a mistake is found. The virtual clock makes the bounds exact.

use std::time::Duration;

use spmd_core::ErrorKind::{self, Deadlock, InvalidArgument, Left, Mismatch, Timeout};
use spmd_core::op::Sum;
use spmd_core::{Error, Options, Result, World, launch};

use super::watchdog;
use crate::sim::schedule::Scheduler;
use crate::{Sim, Simulation};

pub(super) const SECOND: Duration = Duration::from_secs(1);

/// One rank's view of the virtual clock.
pub(super) struct Clock<'a>(&'a Scheduler, usize);

impl Clock<'_> {
    pub(super) fn compute(&self, time: Duration) {
        self.0.compute(self.1, time);
    }

    pub(super) fn now(&self) -> Duration {
        self.0.elapsed()
    }
}

/// How each rank's body ended, and when.
pub(super) type Endings = Vec<(Result<()>, Duration)>;

#[test]
fn every_timeout_names_the_rank_that_never_came() {
    for size in [4, 7] {
        let mut endings = run(timed(size, SECOND), |world, clock| {
            clock.compute(if world.rank() == 3 { 60 * SECOND } else { Duration::ZERO });
            world.barrier()
        });
        assert_all(&endings, Timeout, Some(3), &["rank 3 has not arrived", "barrier", file!()]);
        let _ = endings.remove(3);
        assert!(endings.iter().all(|(_, at)| (SECOND..SECOND * 3 / 2).contains(at)), "{endings:?}");
    }
}

#[test]
fn set_timeout_changes_it_and_refuses_zero() {
    let endings = run(timed(2, SECOND / 1000), |world, clock| {
        let refusal = world.set_timeout(Some(Duration::ZERO)).unwrap_err();
        assert_error(&refusal, InvalidArgument, None, &["timeout"]);
        world.set_timeout(None)?;
        clock.compute(SECOND * world.rank() as u32);
        world.barrier().unwrap();
        world.set_timeout(Some(SECOND / 20))?;
        clock.compute(SECOND * world.rank() as u32);
        world.recv::<u8>(1 - world.rank(), 0).map(drop)
    });
    assert_all(&endings, Timeout, Some(1), &["after 50ms"]);
}

#[test]
fn the_timeout_runs_only_while_a_rank_waits() {
    assert_ok(run(timed(2, SECOND), |world, clock| {
        world.barrier()?;
        clock.compute(10 * SECOND);
        world.overlap(|ops| {
            let barrier = ops.barrier();
            clock.compute(10 * SECOND);
            barrier.wait()
        })
    }));
}

#[test]
fn a_call_that_moves_outlasts_the_timeout() {
    const FRAME: usize = (256 << 10) / 8;
    let endings = run(timed(2, SECOND), |world, clock| {
        // The root takes 50 ms over each of 36 frames, so its peer waits 1.4 s for room.
        let mut combined = 0;
        let slow_sum = |a: u64, b: u64| {
            combined += 1;
            if combined % FRAME == 0 {
                clock.compute(SECOND / 20);
            }
            a + b
        };
        world.reduce(0, &mut vec![1; 36 * FRAME], slow_sum)
    });
    assert!(endings[1].1 > SECOND);
    assert_ok(endings);
}

#[test]
fn other_traffic_does_not_restart_the_timeout() {
    for len in [1, 50_000] {
        let endings = run(timed(3, SECOND / 2), move |world, clock| match world.rank() {
            0 => world.recv::<u8>(1, 0).map(drop),
            _ => loop {
                world.send(0, 1, &vec![0u8; len])?;
                clock.compute(SECOND / 50);
            },
        });
        assert_all(&endings, Timeout, Some(1), &["recv(tag 0)"]);
        assert!(endings[0].1 < SECOND, "{endings:?}");
    }
}

#[test]
fn time_in_which_all_ranks_were_stopped_does_not_count() {
    let stopped =
        (0..3).fold(timed(3, 3 * SECOND), |all, rank| all.stall(rank, SECOND, 5 * SECOND));
    assert_ok(run(stopped, |world, clock| {
        // Two seconds of work, which the stop interrupts.
        (0..if world.rank() == 1 { 20 } else { 0 }).for_each(|_| clock.compute(SECOND / 10));
        world.barrier()
    }));
}

#[test]
fn a_rank_that_polls_is_said_to_poll() {
    let endings = run(timed(2, SECOND), |world, _| match world.rank() {
        0 => world.recv::<u8>(1, 0).map(drop),
        _ => loop {
            world.try_probe(None, Some(1))?;
        },
    });
    assert_all(
        &endings,
        Timeout,
        Some(1),
        &["rank 1 has not arrived: it is polling in try_probe at"],
    );
}

#[test]
fn probe_timeout_waits_its_own_time_and_leaves_the_world_sound() {
    assert_ok(run(timed(2, SECOND), |world, clock| {
        if world.rank() == 1 {
            clock.compute(7 * SECOND);
            return world.send(0, 3, &[1u8]);
        }
        assert_eq!(world.probe_timeout(None, None, Duration::ZERO)?, None);
        assert_eq!(
            (world.probe_timeout(None, None, 5 * SECOND)?, clock.now().as_secs()),
            (None, 5)
        );
        assert_eq!(world.probe_timeout(Some(1), None, Duration::MAX)?.unwrap().tag(), 3);
        world.recv::<u8>(1, 3)?;
        assert_eq!(
            (world.probe_timeout(None, None, Duration::MAX)?, clock.now().as_secs()),
            (None, 7)
        );
        Ok(())
    }));
}

#[test]
fn a_deadlock_shows_each_call_within_three_seconds() {
    let first = line!() + 2;
    let endings = run(Simulation::new(1, 4), |world, _| match world.rank() {
        0 => world.all_reduce(&mut [0f32; 9], Sum),
        1 => world.recv::<u8>(2, 7).map(drop),
        2 => world.probe(Some(3), None).map(drop),
        _ => world.recv_any::<u8>(8).map(drop),
    });
    let calls = ["all_reduce(Sum) on 9 f32", "recv(tag 7)", "probe", "recv_any(tag 8)"];
    for (call, line) in calls.into_iter().zip(first..) {
        assert_all(&endings, Deadlock, None, &[&format!("{call} at {}:{line}", file!())]);
    }
    assert!(endings.iter().all(|(_, at)| *at < 3 * SECOND));
}

#[test]
fn a_deadlock_is_found_while_a_step_of_its_collective_waits_for_a_rank_that_computes() {
    for (reducer, computer, receiver, by_request) in
        [(0, 1, 2, false), (2, 3, 0, false), (3, 2, 1, true), (1, 0, 3, false)]
    {
        let endings = run(Simulation::new(2, 4), move |world, clock| match world.rank() {
            rank if rank == receiver => world.recv::<u8>(reducer, 0).map(drop),
            rank if rank == reducer && by_request => {
                world.overlap(|ops| ops.all_reduce([1], Sum).wait().map(drop))
            }
            rank => {
                clock.compute(if rank == computer { 60 * SECOND } else { Duration::ZERO });
                world.all_reduce(&mut [1], Sum)
            }
        });
        assert_all(&endings, Deadlock, None, &["all_reduce", "recv(tag 0)"]);
        assert!(endings[reducer].1 < 3 * SECOND, "{endings:?}");
    }
}

#[test]
fn a_rank_whose_body_computes_beside_its_requests_is_not_deadlocked() {
    assert_ok(run(Simulation::new(3, 2), |world, clock| {
        world.overlap(|ops| {
            let other = 1 - ops.rank();
            let message = ops.recv::<u8>(other, 0);
            if ops.rank() == 0 {
                while clock.now() < 10 * SECOND {
                    assert!(!message.is_done());
                    clock.compute(SECOND / 10);
                }
            } else {
                return message
                    .wait()
                    .and_then(|message| ops.send(other, 0, message).wait())
                    .map(drop);
            }
            ops.send(other, 0, [1u8]);
            Ok(())
        })
    }));
}

#[test]
fn a_collective_that_only_the_root_of_a_group_made_is_always_reported() {
    for (seed, size, passes_barrier) in
        (0..60).map(|seed| (seed, 2 + seed as usize % 7, seed % 3 > 0))
    {
        let outcome = watchdog("the test", move || {
            Simulation::new(seed, size).run(|world| {
                let group =
                    world.split(u64::from(world.rank() == 0 || world.rank() == size - 1), 0)?;
                if world.rank() == size - 1 {
                    world.within(&group, |group| group.broadcast(1, &mut [0u8; 5000]))?;
                }
                match (passes_barrier, world.rank() == size - 1) {
                    (true, _) => world.barrier()?,
                    (false, true) => drop(world.probe_timeout(Some(0), None, SECOND)?),
                    (false, false) => {}
                }
                Ok(())
            })
        });
        let error = outcome.expect_err(&format!("seed {seed}"));
        assert_eq!(error.kind(), Some(if passes_barrier { Mismatch } else { Left }), "{error}");
        assert!(error.to_string().contains("broadcast(root"), "{error}");
    }
}

pub(super) fn run(
    simulation: Simulation,
    body: impl Fn(&mut World<Sim>, &Clock<'_>) -> Result<()> + Send + Sync + 'static,
) -> Endings {
    watchdog("the test", move || {
        // No rank blocks outside its calls, so however busy the machine is, none is to be set aside.
        let (scheduler, transports) =
            Simulation { grace: 3600 * SECOND, ..simulation.clone() }.connect();
        let endings = launch(transports, simulation.options, |world| {
            scheduler.begin(world.rank());
            let clock = Clock(&scheduler, world.rank());
            Ok((body(world, &clock), clock.now()))
        });
        endings.unwrap()
    })
}

pub(super) fn assert_ok(endings: Endings) {
    endings.into_iter().for_each(|(result, _)| result.unwrap());
}

fn timed(size: usize, timeout: Duration) -> Simulation {
    Simulation::new(size as u64, size).options(Options::default().timeout(Some(timeout)))
}

#[track_caller]
fn assert_all(endings: &Endings, kind: ErrorKind, culprit: Option<usize>, says: &[&str]) {
    for (result, _) in endings {
        assert_error(result.as_ref().unwrap_err(), kind, culprit, says);
    }
}

#[track_caller]
fn assert_error(error: &Error, kind: ErrorKind, culprit: Option<usize>, says: &[&str]) {
    assert_eq!((error.kind(), error.culprit()), (kind, culprit), "{error}");
    assert!(
        says.iter().all(|words| error.to_string().contains(words)),
        "{says:?} are not all in: {error}"
    );
}
