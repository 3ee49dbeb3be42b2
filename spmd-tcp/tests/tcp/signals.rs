//! Processes that are killed, stopped, or exit, with no launcher to tell the others.

use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use spmd_core::ErrorKind::{Failed, Left};
use spmd_core::op::Max;
use spmd_tcp::Topology;

use crate::support::job::{Part, Program, all_setups, die_with, say};
use crate::support::proxy::Proxy;
use crate::support::*;

/// How many runs the test of random kills makes.
const KILLS: &str = "SPMD_TEST_KILLS";

fn random(below: usize) -> usize {
    getrandom::u32().unwrap() as usize % below
}

/// Reduces buffers of these lengths in turn until that fails. Then an odd variant exits on the
/// spot, and an even one drops its world first.
fn reduce_until_failure(part: &Part, lengths: &[usize]) -> spmd_core::Result<()> {
    let world = part.join()?;
    let mut buffer = vec![1_u64; lengths.iter().max().unwrap() / 8];
    world.barrier()?;
    say("reducing");
    let result =
        lengths.iter().cycle().try_for_each(|len| world.all_reduce(&mut buffer[..len / 8], Max));
    if part.variant % 2 == 1 {
        die_with(result);
    }
    result
}

#[test]
fn a_rank_killed_in_a_long_all_reduce_is_named_by_survivors_that_exit_at_once() {
    let program = Program::new(|part, _| reduce_until_failure(part, &[16 * MIB]));
    let plain = under(TOPOLOGIES.map(Plain), [(0, 1), (3, 1), (7, 1), (5, 0)]);
    let others = [(Shared, (0, 1)), (Shared, (5, 0)), (OVER_TCP[2], (3, 1)), (OVER_TCP[3], (7, 1))];
    for (setup, (victim, variant)) in plain.into_iter().chain(others) {
        let mut job = program.start(&Part { variant, ..Part::new(8, setup) });
        job.expect_from_all("reducing");
        sleep(Duration::from_millis(random(100) as u64));
        job.signal(victim, Signal::KILL);
        job.expect_loss_of(victim);
    }
}

#[test]
fn a_random_kill_is_named_by_all_within_two_seconds() {
    let program = Program::new(|part, _| reduce_until_failure(part, &[8, 4096, MIB, 8, 4 * MIB]));
    let runs = std::env::var(KILLS).map_or(12, |runs| runs.parse().expect(KILLS));
    let run = |variant: usize| {
        let setup = all_setups().cycle().nth(variant / 2).unwrap();
        let mut job = program.start(&Part { variant, ..Part::new(8, setup) });
        // Until all have come, a rank that dies is one that may yet be started again. From here on
        // the moments are spread evenly over the orders of magnitude, so that many hit the start.
        job.expect(0, ": 8 of 8");
        let (victim, moment) = (random(8), Duration::from_micros(random(128 << random(12)) as u64));
        sleep(moment);
        let killed = Instant::now();
        job.signal(victim, Signal::KILL);
        let delay = job.expect_loss_of(victim) - killed;
        assert!(delay < 2 * SECOND, "{setup:?} took {delay:?}:\n{}", job.transcript());
        delay
    };
    let mut delays = Vec::from_iter((0..runs).map(run));
    delays.sort();
    println!("{runs} kills: median {:?}, worst {:?}", delays[runs / 2], delays[runs - 1]);
}

#[test]
fn the_reason_for_an_abort_outlives_a_process_that_exits_at_once() {
    let program = Program::new(|part, cues| {
        let world = part.join()?;
        world.barrier()?;
        if part.rank != 1 {
            die_with(world.recv::<u8>(1, 1).map(drop));
        }
        cues.wait();
        for dest in [0, 2] {
            world.send(dest, 0, &vec![0_u8; 12 * MIB])?;
        }
        die_with(Err(world.abort("out of cheese")))
    });
    side_by_side(SETUPS, |setup| {
        let (mut job, part) = (program.job(), Part::new(3, setup));
        let addr = job.spawn_host(&part);
        let proxy = Proxy::to(addr.parse().unwrap());
        job.spawn(&part.of(1, proxy.addr), &[]);
        job.spawn(&part.of(2, addr), &[]);
        job.expect(1, "ready");
        proxy.up.limit(40 * MIB);
        job.cue(1);
        for rank in 0..3 {
            assert!(job.expect_error(rank, Failed, Some(1)).text.contains("out of cheese"));
        }
    });
}

#[test]
#[cfg(target_env = "gnu")]
fn an_exit_delivers_what_was_sent_and_only_a_code_other_than_0_fails_the_world() {
    let program = Program::new(|part, _| {
        let (world, message) = (part.join()?, pattern(MIB, 0));
        if part.rank == 1 {
            drop(world.start().send(0, 0, message));
            if part.variant != 0 {
                world.barrier()?;
            }
            std::process::exit(part.variant as i32);
        }
        assert!(world.recv::<u8>(1, 0)? == message);
        say("received");
        if part.variant != 0 {
            world.barrier()?;
        }
        world.recv::<u8>(1, 1).map(drop)
    });
    let endings = [(0, Left, "left"), (3, Failed, "exited with code 3")];
    side_by_side(under(SETUPS, endings), |(setup, (variant, kind, words))| {
        let mut job = program.start(&Part { variant, ..Part::new(2, setup) });
        job.expect(0, "received");
        let line = job.expect_error(0, kind, Some(1));
        assert!(line.text.contains(words), "{}", line.text);
    });
}

#[test]
fn a_kill_reaches_ranks_that_wait_for_others_while_rank_0_computes() {
    let program = Program::new(|part, cues| {
        let world = part.join()?;
        world.barrier()?;
        say("running");
        if part.rank % 3 == 0 {
            cues.wait();
        }
        world.recv::<u8>(usize::from(part.rank == 0), 0).map(drop)
    });
    side_by_side(SETUPS, |setup| {
        let mut job = program.start(&Part::new(4, setup));
        job.expect_from_all("running");
        job.signal(3, Signal::KILL);
        job.expect(1, "outcome");
        job.expect(2, "outcome");
        job.cue(0);
        job.expect_loss_of(3);
    });
}

#[test]
fn a_router_that_is_killed_after_its_goodbye_is_lost() {
    let program = Program::new(|part, cues| {
        let world = part.join()?;
        if part.rank == 0 {
            return world.close();
        }
        assert_error(world.probe(Some(0), None), Left, Some(0), &[]);
        cues.wait();
        world.recv::<u8>(3 - part.rank, 0).map(drop)
    });
    let mut job = program.start(&Part::new(3, Topology::Star));
    job.expect(1, "ready");
    job.expect(2, "ready");
    job.signal(0, Signal::KILL);
    job.cue_all();
    job.expect_loss_of(0);
}

#[derive(Clone, Copy, Debug)]
enum Stop {
    Briefly,
    ForGood(usize),
    /// As a batch system suspends a job.
    All,
}

#[test]
fn a_stopped_rank_is_lost_only_if_the_others_run_past_the_liveness() {
    let program = Program::new(|part, cues| {
        let world = part.join()?;
        world.barrier()?;
        // This is shorter than the stop of all ranks.
        world.set_timeout(Some(if part.variant == 1 { 3 * SECOND } else { WATCHDOG }))?;
        say("running");
        while world.all_reduce_scalar(u8::from(cues.has_come()), Max)? == 0 {
            // The others wait, which is when a timeout runs. Short sleeps leave work for after a stop.
            (0..20).filter(|_| part.rank == 1).for_each(|_| sleep(SECOND / 50));
        }
        world.close()
    });
    let cases = under(SETUPS, [Stop::Briefly, Stop::ForGood(0), Stop::ForGood(2), Stop::All]);
    side_by_side(cases, |(setup, stop)| {
        let liveness = 2 * SECOND;
        let variant = usize::from(matches!(stop, Stop::All));
        let mut job = program.start(&Part { liveness, variant, ..Part::new(4, setup) });
        job.expect_from_all("running");
        let (ranks, pause) = match stop {
            Stop::Briefly => (2..3, SECOND / 2),
            Stop::All => (0..4, 5 * SECOND),
            Stop::ForGood(victim) => {
                let stopped = Instant::now();
                job.signal(victim, Signal::STOP);
                let delay = job.expect_loss_of(victim) - stopped;
                assert!((liveness..liveness + 2 * SECOND).contains(&delay), "it took {delay:?}");
                return;
            }
        };
        ranks.clone().for_each(|rank| job.signal(rank, Signal::STOP));
        sleep(pause);
        ranks.for_each(|rank| job.signal(rank, Signal::CONT));
        sleep(SECOND / 2);
        job.cue(0);
        job.expect_success();
    });
}

#[test]
fn a_rank_0_that_exits_while_data_for_it_is_arriving_has_delivered_its_own() {
    let program = Program::new(|part, cues| {
        let world = part.join()?;
        world.barrier()?;
        if part.rank == 0 {
            cues.wait();
            return world.send(2, 0, &pattern(8 * MIB, 0));
        } else if part.rank == 2 {
            cues.wait();
            world.send(0, 0, &vec![0_u8; 32 * MIB])?;
            say("sent");
            cues.wait();
            assert!(world.recv::<u8>(0, 0)? == pattern(8 * MIB, 0));
            say("received");
            world.recv::<u8>(0, 0)?;
        }
        Ok(())
    });
    side_by_side(SETUPS, |setup| {
        let (mut job, part) = (program.job(), Part::new(3, setup));
        let addr = job.spawn_host(&part);
        let proxy = Proxy::to(addr.parse().unwrap());
        job.spawn(&part.of(1, addr), &[]);
        job.spawn(&part.of(2, proxy.addr), &[]);
        job.expect(2, "ready");
        proxy.up.limit(4 * MIB);
        job.cue(2);
        job.expect(2, "sent");
        job.cue(0);
        job.expect(0, "outcome: success");
        sleep(SECOND);
        job.cue(2);
        job.expect(2, "received");
        job.expect_error(2, Left, Some(0));
    });
}

#[test]
fn a_frozen_rank_holds_up_no_frames_for_others() {
    let program = Program::new(|part, cues| {
        let world = part.join()?;
        world.barrier()?;
        cues.wait();
        match part.rank {
            1 => {
                world.send(2, 0, &pattern(30 * MIB, 0))?;
                world.send(3, 0, &[7_u8])?;
                world.send(3, 0, &pattern(5 * MIB, 1))?;
            }
            2 => assert!(world.recv::<u8>(1, 0)? == pattern(30 * MIB, 0)),
            3 => assert!(
                world.recv::<u8>(1, 0)? == [7] && world.recv::<u8>(1, 0)? == pattern(5 * MIB, 1)
            ),
            _ => {}
        }
        say("done");
        world.close()
    });
    side_by_side([Plain(Topology::Star), Tls(Topology::Star), Shared], |setup| {
        let mut job = program.start(&Part { liveness: 2 * WATCHDOG, ..Part::new(4, setup) });
        job.expect_from_all("ready");
        job.signal(2, Signal::STOP);
        job.cue_all();
        job.expect(3, "done");
        job.signal(2, Signal::CONT);
        job.expect_success();
    });
}

#[test]
fn the_log_of_a_job_that_ends_well_does_not_read_like_a_crash() {
    let program = Program::new(|part, _| {
        let mut world = part.join()?;
        exercise(&mut world)?;
        sleep(SECOND / 20 * part.rank as u32);
        world.close()
    });
    side_by_side(SETUPS, |setup| {
        let mut job = program.start(&Part::new(4, setup));
        job.expect_success();
        let log = job.transcript().to_lowercase();
        assert!(log.contains("has closed"), "{log}");
        for word in ["goodbye", "lost", "fail", "reset", "error", "warn"] {
            assert!(!log.contains(word), "{word:?} is in:\n{log}");
        }
    });
}

#[test]
fn a_joiner_that_is_killed_before_the_others_come_is_named_within_seconds() {
    let program = Program::new(|part, _| part.join().map(drop));
    side_by_side([Plain(Topology::Auto), Tls(Topology::Mesh)], |setup| {
        let (mut job, part) = (program.job(), Part::new(4, setup));
        let addr = job.spawn_host(&part);
        (1..3).for_each(|rank| job.spawn(&part.of(rank, &addr), &[]));
        job.expect(0, ": 3 of 4");
        let killed = Instant::now();
        job.signal(2, Signal::KILL);
        let delay = job.expect_loss_of(2) - killed;
        assert!(delay < 8 * SECOND, "it took {delay:?}");
    });
}
