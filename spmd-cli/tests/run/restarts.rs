//! Jobs that outlast a failure, under `--restarts` and `--keep-going`.

use std::path::Path;
use std::time::Duration;
use std::{env, fs, process, thread};

use rustix::process::{Pid, Signal, getpid, kill_process};
use spmd::op::Sum;
use spmd::{AnyTransport, BoxError, Options, World};

use crate::own_rank;
use crate::support::programs::{code_of, greet, program};
use crate::support::{Running, assert_gone_within_3_s, finish, spmd_run};

const STEPS: u64 = 150;

/// Iterates a chaotic map, in which any lost or repeated step changes the result.
fn iterate_with_checkpoints(world: &mut World<AnyTransport>) -> Result<(), BoxError> {
    let mut state = [0, 0.3_f64.to_bits()];
    if world.rank() == 0 && Path::new("state").exists() {
        let text = fs::read_to_string("state")?;
        let (step, bits) = text.split_once(' ').ok_or("a torn checkpoint")?;
        state = [step.parse()?, bits.parse()?];
    }
    world.broadcast(0, &mut state)?;
    let (first, mut x) = (state[0], f64::from_bits(state[1]));
    let will_be_killed = env::var("SPMD_RESTART")? < env::var("KILLS")?;
    for step in first..STEPS {
        let weight = 1.0 / (world.rank() + 2) as f64;
        x = (3.7 * world.all_reduce_scalar(x * weight, Sum)? + 0.1).fract();
        if world.rank() == 0 && step % 5 == 0 {
            fs::write("next", format!("{} {}", step + 1, x.to_bits()))?;
            fs::rename("next", "state")?;
        }
        if will_be_killed && step == (first + 5).min(STEPS - 1) {
            println!("pid {}", process::id());
        }
        // However late the test is with its signal, the job does not finish before it.
        let is_last = step == STEPS - 1;
        thread::sleep(Duration::from_millis(if will_be_killed && is_last { 60_000 } else { 1 }));
    }
    if world.rank() == 0 {
        println!("from {first} to {:x}", x.to_bits());
    }
    Ok(())
}

#[test]
fn a_job_that_is_killed_three_times_finishes_with_the_same_bits() {
    let solver = program(|| code_of(spmd::run(iterate_with_checkpoints)));
    let mut random = fastrand::Rng::with_seed(7);
    let [undisturbed, disturbed] = [0, 3].map(|kills| {
        let folder = tempfile::tempdir().unwrap();
        let mut launcher = spmd_run(4);
        launcher.args(["--restarts", "3"]).args(&solver).env("KILLS", kills.to_string());
        let launcher = Running::start(launcher.current_dir(&folder));
        for _ in 0..kills {
            let victim = launcher.labelled("pid ", 4)[random.usize(..4)];
            thread::sleep(Duration::from_micros(random.u64(..30_000)));
            kill_process(Pid::from_raw(victim).unwrap(), Signal::KILL).unwrap();
        }
        let run = launcher.finish().succeeded();
        assert_eq!(run.stderr.matches("was killed by SIGKILL; restart").count(), kills, "{run}");
        let result = run.stdout.lines().find_map(|line| line.strip_prefix("from ")).unwrap();
        let (first, bits) = result.split_once(" to ").unwrap();
        assert_eq!(first == "0", kills == 0, "{run}");
        bits.to_owned()
    });
    assert_eq!(disturbed, undisturbed);
}

#[test]
fn restarts_are_counted_and_the_last_failure_stands() {
    let text = r#"[ "$SPMD_RANK" = 0 ] || { echo "$SPMD_RESTART"; exit "1$SPMD_RESTART"; }"#;
    let run = finish(spmd_run(2).args(["--restarts", "2", "sh", "-c", text]))
        .failed_with(12, "spmd: rank 1 exited with code 12");
    assert_eq!(run.stdout, "0\n1\n2\n");
    assert!(run.stderr.starts_with("spmd: rank 1 exited with code 10; restart 1 of 2\n"), "{run}");
}

#[test]
fn a_signal_from_outside_is_not_followed_by_a_restart() {
    let text = "echo ready; exec sleep 600";
    let launcher = Running::start(spmd_run(1).args(["--restarts", "5", "sh", "-c", text]));
    assert_eq!(launcher.line(), "ready");
    launcher.signal(Signal::TERM);
    assert_eq!(launcher.finish().failed_with(143, "spmd: interrupted by SIGTERM").stdout, "");
}

#[test]
fn keep_going_leaves_the_others_running_but_fails_if_they_did_not_recover() {
    let text = r#"[ "$SPMD_RANK" != 1 ] || exit 7; sleep 1; echo done"#;
    let run = finish(spmd_run(3).args(["--keep-going", "--grace", "0", "sh", "-c", text]))
        .failed_with(7, "spmd: rank 1 exited with code 7");
    assert_eq!(run.stdout, "done\ndone\n");
    assert!(run.stderr.starts_with("spmd: rank 1 exited with code 7; the others go on\n"), "{run}");
}

#[test]
fn keep_going_does_not_wait_for_a_world_that_cannot_form() {
    let dying = program(|| if own_rank() == 1 { 7 } else { code_of(spmd::run(greet)) });
    finish(spmd_run(3).args(["--keep-going", "--grace", "0.2"]).args(dying))
        .failed_with(7, "spmd: rank 1 exited with code 7");
}

/// A program in which each of `victims` in turn meets its `fate`, and the survivors then greet.
fn outliving(victims: &[usize], fate: fn() -> Result<(), BoxError>) -> Vec<String> {
    program(|| {
        code_of(spmd::run_with(Options::default().recoverable(true), |world| {
            for &victim in victims {
                if world.world_rank() == victim {
                    fate()?;
                }
                world.barrier().unwrap_err();
                assert_eq!(world.recover()?, [victim]);
            }
            greet(world)
        }))
    })
}

#[test]
fn a_job_that_recovers_succeeds_only_under_keep_going() {
    let dying = outliving(&[3, 0], || Ok(kill_process(getpid(), Signal::KILL)?));
    let run = finish(spmd_run(5).arg("--keep-going").args(&dying));
    assert!(run.stderr.contains("spmd: rank 3 was killed by SIGKILL; the others go on\n"), "{run}");
    assert!(run.stderr.ends_with("spmd: the job finished without ranks 0, 3\n"), "{run}");
    run.greeted(&[3]);
    finish(spmd_run(5).args(dying)).failed_with(137, "spmd: rank 3 was killed by SIGKILL");
}

#[test]
fn keep_going_outlasts_a_rank_that_fails_and_shows_its_error() {
    let failing = outliving(&[1], || Err("no input".into()));
    let run = finish(spmd_run(3).arg("--keep-going").args(failing));
    assert!(run.stderr.contains("rank 1 failed: no input"), "{run}");
    run.greeted(&[2]);
}

#[test]
fn keep_going_ends_a_frozen_rank_when_the_survivors_have_finished() {
    let freezing = outliving(&[2], || {
        kill_process(getpid(), Signal::STOP)?;
        // Another thread may be the one to take the signal, and this one runs on until it has.
        loop {
            thread::park();
        }
    });
    let mut launcher = spmd_run(3);
    launcher.args(["--keep-going", "--grace", "0"]).args(freezing).env("SPMD_LIVENESS", "2s");
    let run = finish(&mut launcher);
    assert!(run.stderr.ends_with("spmd: the job finished without rank 2\n"), "{run}");
    run.greeted(&[2]);
}

#[test]
fn a_minority_goes_on_when_the_launcher_has_seen_the_others_die() {
    let outliving = program(|| {
        code_of(spmd::run_with(Options::default().recoverable(true), |world| {
            let last = world.size() - 1;
            if world.rank() < last {
                kill_process(getpid(), Signal::KILL)?;
            }
            world.barrier().unwrap_err();
            assert_eq!(world.recover()?, Vec::from_iter(0..last));
            greet(world)
        }))
    });
    for size in [2, 4] {
        finish(spmd_run(size).arg("--keep-going").args(&outliving)).greeted(&[1]);
    }
}

#[test]
fn respawns_are_counted_for_each_rank_and_limited_for_all() {
    let text = r#"echo "$SPMD_RANK:$SPMD_RESTART"; [ "$SPMD_RESTART" = "$SPMD_RANK" ] || exit 7"#;
    let run = finish(spmd_run(3).args(["--respawn", "3", "sh", "-c", text])).succeeded();
    assert_eq!(run.sorted_lines(), ["0:0", "1:0", "1:1", "2:0", "2:1", "2:2"]);
    assert!(run.stderr.contains("spmd: rank 1 exited with code 7; respawn "), "{run}");
    finish(spmd_run(2).args([
        "--respawn",
        "2",
        "sh",
        "-c",
        "exit $((SPMD_RANK * SPMD_RESTART + SPMD_RANK))",
    ]))
    .failed_with(3, "spmd: rank 1 exited with code 3");
}

#[test]
fn what_a_rank_has_left_behind_is_gone_before_its_next_process_ends() {
    let text = r#"[ "$SPMD_RESTART" = 0 ] || exec cat; sleep 600 & echo $!; exit 1"#;
    let mut launcher = spmd_run(1);
    launcher.args(["--respawn", "1", "sh", "-c", text]).stdin(process::Stdio::piped());
    let launcher = Running::start(&mut launcher);
    assert_gone_within_3_s(&launcher.pids(1));
}
