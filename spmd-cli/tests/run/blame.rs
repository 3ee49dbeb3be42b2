//! Which rank `spmd run` names when a program fails, and how often it shows the cause.

use std::process::exit;
use std::thread::sleep;
use std::time::Duration;

use rustix::process::{Signal, getpid, kill_process};
use spmd::Options;
use spmd::op::Sum;

use crate::own_rank;
use crate::support::programs::{code_of, greet, program};
use crate::support::{finish, spmd_run};

#[test]
fn the_first_cause_is_named_though_it_exits_last() {
    let failing = program(|| {
        let result = spmd::run(|world| match world.rank() {
            2 => Err("no input".into()),
            _ => Ok(world.barrier()?),
        });
        if own_rank() != 2 {
            return code_of(result);
        }
        sleep(Duration::from_millis(200));
        7
    });
    finish(spmd_run(4).args(failing)).failed_with(7, "spmd: rank 2 exited with code 7");
}

#[test]
fn the_first_cause_is_named_though_the_others_exit_from_inside_the_body() {
    let failing = program(|| {
        let _ = spmd::run(|world| match world.rank() {
            2 => Err("no input".into()),
            _ => world.barrier().or_else(|_| exit(1)),
        });
        sleep(Duration::from_millis(200));
        7
    });
    finish(spmd_run(4).args(failing)).failed_with(7, "spmd: rank 2 exited with code 7");
}

#[test]
fn a_killed_rank_is_named_and_not_those_that_lose_it() {
    let killed = program(|| {
        code_of(spmd::run(|world| {
            world.barrier()?;
            if world.rank() == 3 {
                kill_process(getpid(), Signal::KILL)?;
            }
            Ok(world.barrier()?)
        }))
    });
    for _ in 0..5 {
        finish(spmd_run(6).args(&killed)).failed_with(137, "spmd: rank 3 was killed by SIGKILL");
    }
}

#[test]
fn a_rank_that_leaves_early_is_named_with_the_code_of_one_that_needed_it() {
    let leaving = program(|| {
        code_of(spmd::run(|world| if world.rank() == 1 { Ok(()) } else { greet(world) }))
    });
    finish(spmd_run(3).args(leaving))
        .failed_with(1, "spmd: rank 1 caused the failure, though it exited with code 0");
}

#[test]
fn a_stuck_rank_is_named_and_ended() {
    let stuck = program(|| {
        code_of(spmd::run(|world| {
            if world.rank() == 1 {
                sleep(Duration::from_secs(600));
            }
            world.set_timeout(Some(Duration::from_millis(100)))?;
            greet(world)
        }))
    });
    finish(spmd_run(2).args(stuck))
        .failed_with(1, "spmd: rank 1 caused the failure, and had to be ended");
}

#[test]
fn a_rank_that_exits_well_without_joining_does_not_leave_the_others_waiting() {
    let deserting = program(|| if own_rank() == 0 { 0 } else { code_of(spmd::run(greet)) });
    finish(spmd_run(3).args(deserting))
        .failed_with(1, "spmd: rank 0 exited without joining the other ranks");
}

#[test]
fn one_mismatch_among_16_ranks_is_shown_once_and_blames_no_bystander() {
    let mistaken = program(|| {
        code_of(spmd::run(|world| {
            let mut values = vec![0.0; if world.rank() == 11 { 998 } else { 1000 }];
            Ok(world.all_reduce(&mut values, Sum)?)
        }))
    });
    for flags in [&[][..], &["--prefix"]] {
        let run = finish(spmd_run(16).args(flags).args(&mistaken))
            .failed_with(1, "spmd: the ranks' calls do not match");
        assert_eq!(run.stderr.matches("998 f64").count(), 1, "{run}");
        assert!(run.stderr.lines().count() <= 7, "{run}");
    }
}

#[test]
fn one_ranks_error_is_not_repeated_by_all_that_it_stops() {
    let failing = program(|| {
        code_of(spmd::run(|world| match world.rank() {
            5 => Err("no input".into()),
            _ => Ok(world.barrier()?),
        }))
    });
    let run = finish(spmd_run(8).args(failing)).failed_with(1, "spmd: rank 5 exited with code 1");
    assert_eq!(run.stderr.matches("no input").count(), 1, "{run}");
}

#[test]
fn with_an_owned_world_the_first_cause_is_named_though_it_exits_last() {
    let failing = program(|| {
        let world = spmd::init(Options::default()).unwrap();
        if world.rank() != 2 {
            return world.barrier().map_or(1, |()| 0);
        }
        world.abort("no input");
        sleep(Duration::from_millis(200));
        7
    });
    finish(spmd_run(4).args(failing)).failed_with(7, "spmd: rank 2 exited with code 7");
}

#[test]
fn a_job_that_ends_well_logs_nothing_that_reads_like_a_crash() {
    let logging = program(|| {
        env_logger::init();
        code_of(spmd::run(greet))
    });
    for setting in [("SPMD_SHM", "on"), ("SPMD_SHM", "off"), ("SPMD_TOPOLOGY", "star")] {
        let mut launcher = spmd_run(4);
        let run = finish(launcher.args(&logging).env("RUST_LOG", "debug").envs([setting]));
        // A rank that starts before rank 0 logs the system's words for a port that is not open yet.
        let lines = run.stderr.lines().filter(|line| !line.contains("waiting for rank 0"));
        let log = lines.collect::<String>().to_lowercase();
        assert!(log.contains("debug"), "{run}");
        for word in ["without a goodbye", "lost", "fail", "error", "warn", "reset", "broken"] {
            assert!(!log.contains(word), "{word:?} in {run}");
        }
        run.greeted(&[4]);
    }
}
