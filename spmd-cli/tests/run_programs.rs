//! Programs that use the library, under `spmd run`.
#![cfg(unix)]

mod support;

use std::process::exit;
use std::thread::sleep;
use std::time::Duration;

use rustix::process::{Signal, getpid, kill_process};
use support::programs::{code_of, greet, program};
use support::{Running, finish, spmd_run};

fn own_rank() -> usize {
    std::env::var("SPMD_RANK").unwrap().parse().unwrap()
}

#[test]
fn worlds_of_1_to_128_ranks_form() {
    let hello = program(|| code_of(spmd::run(greet)));
    for size in [1, 2, 5, 128] {
        finish(spmd_run(size).args(&hello)).greeted(&[size]);
    }
}

#[test]
fn jobs_that_start_at_once_do_not_meet() {
    let hello = program(|| code_of(spmd::run(greet)));
    let jobs: Vec<_> = (2..8).map(|n| (n, Running::start(spmd_run(n).args(&hello)))).collect();
    for (size, job) in jobs {
        job.finish().greeted(&[size]);
    }
}

#[test]
fn a_program_may_run_one_world_after_another() {
    let thrice = program(|| code_of((0..3).try_for_each(|_| spmd::run(greet))));
    finish(spmd_run(3).args(thrice)).greeted(&[3, 3, 3]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_child_of_a_rank_runs_alone() {
    let parent = program(support::programs::greet_around_a_child);
    finish(spmd_run(3).args(parent)).greeted(&[3]);
}

#[test]
fn a_rank_may_start_a_job_of_its_own() {
    let nesting = program(|| {
        code_of(spmd::run(|world| {
            if world.size() == 2 {
                assert!(spmd_run(3).args(std::env::args()).status()?.success());
            }
            greet(world)
        }))
    });
    finish(spmd_run(2).args(nesting)).greeted(&[2, 3, 3]);
}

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
