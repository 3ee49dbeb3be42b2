//! Ranks that are replaced, under `--respawn` and by hand.

use std::time::Duration;
use std::{env, io, process, thread};

use rustix::process::{Pid, Signal, getpid, kill_process};
use spmd::ErrorKind::{Failed, InvalidArgument, Left, Lost, Timeout};
use spmd::op::{Max, Sum};
use spmd::{AnyTransport, BoxError, Options, World};

use crate::by_hand::ByHand;
use crate::own_rank;
use crate::support::programs::{code_of, greet, program};
use crate::support::{Running, command, eventually, finish, spmd_run, state};

fn is_first_process() -> bool {
    env::var("SPMD_RESTART").unwrap() == "0"
}

/// Runs `work` until no rank is lost in it.
fn persist(
    world: &mut World<AnyTransport>,
    mut work: impl FnMut(&mut World<AnyTransport>) -> spmd::Result<()>,
) -> Result<(), BoxError> {
    loop {
        match work(world) {
            Err(error) if matches!(error.kind(), Lost | Failed | Left) => spmd::rejoin(world)?,
            result => return Ok(result?),
        }
    }
}

fn kill(pid: i32, signal: Signal) {
    kill_process(Pid::from_raw(pid).unwrap(), signal).unwrap();
}

#[test]
fn any_ranks_are_replaced_however_they_end() {
    let ending = program(|| {
        let is_doomed = env::var("VICTIMS").unwrap().contains(&own_rank().to_string());
        let mut world = spmd::init(Options::default()).unwrap();
        if is_doomed && is_first_process() {
            match &*env::var("FATE").unwrap() {
                "kill" => kill_process(getpid(), Signal::KILL).unwrap(),
                "abort" => drop(world.abort("no input")),
                _ => drop(world),
            }
            return 7;
        }
        persist(&mut world, |world| world.barrier()).unwrap();
        greet(&mut world).unwrap();
        world.close().map_or(1, |()| 0)
    });
    let cases = [("2", "kill"), ("0", "kill"), ("0 1 2", "kill"), ("0 3", "abort"), ("1", "drop")];
    for topology in ["mesh", "star"] {
        for (victims, fate) in cases {
            let mut launcher = spmd_run(4);
            launcher.arg("--respawn").arg(victims.split(' ').count().to_string()).args(&ending);
            launcher.envs([("VICTIMS", victims), ("FATE", fate), ("SPMD_TOPOLOGY", topology)]);
            finish(&mut launcher).greeted(&[4]);
        }
    }
}

/// Iterates a chaotic map, and checks that no step is lost or repeated. It ends when the test has made
/// the file `enough`.
fn iterate(world: &mut World<AnyTransport>) -> Result<(), BoxError> {
    let term = |x: f64, rank: usize| x / (rank + 2) as f64;
    let (mut step, mut x) = (0, 0.3);
    persist(world, |world| {
        let [furthest, source] = world.all_reduce_scalar([step, world.rank()], Max)?;
        let mut theirs = [x];
        world.broadcast(source, &mut theirs)?;
        (step, x) = (furthest, theirs[0]);
        while !world.any(std::path::Path::new("enough").exists())? {
            x = (3.7 * world.all_reduce_scalar(term(x, world.rank()), Sum)? + 0.1).fract();
            step += 1;
            thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    })?;
    let next = |x| 3.7 * ((term(x, 0) + term(x, 1)) + (term(x, 2) + term(x, 3))) + 0.1;
    assert_eq!(x, (0..step).fold(0.3, |x, _| next(x).fract()));
    greet(world)
}

#[test]
fn kills_at_random_times_cost_one_respawn_each_and_change_no_bit() {
    const KILLS: usize = 30;
    let solver = program(|| {
        println!("pid {} {}", own_rank(), process::id());
        code_of(spmd::run(iterate))
    });
    let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(3));
    let mut launcher = spmd_run(4);
    launcher.args(["--respawn", &KILLS.to_string()]).args(solver).current_dir(&folder);
    let (launcher, mut pids) = (Running::start(&mut launcher), [0; 4]);
    for kills in 0..=KILLS {
        while pids.contains(&0) {
            if let ["pid", rank, pid] = launcher.line().split(' ').collect::<Vec<_>>()[..] {
                pids[rank.parse::<usize>().unwrap()] = pid.parse().unwrap();
            }
        }
        // Many of these kills fall within the rejoining that the last one has caused.
        let longest = random.choice([3_000, 30_000]).unwrap();
        thread::sleep(Duration::from_micros(random.u64(..longest)));
        if kills < KILLS {
            kill(std::mem::take(&mut pids[random.usize(..4)]), Signal::KILL);
        }
    }
    std::fs::write(folder.path().join("enough"), "").unwrap();
    launcher.finish().greeted(&[4]);
}

#[test]
fn a_frozen_rank_is_killed_and_replaced() {
    let freezing = program(|| {
        code_of(spmd::run(|world| {
            if world.rank() == 1 && is_first_process() {
                kill_process(getpid(), Signal::STOP)?;
                thread::sleep(Duration::MAX);
            }
            persist(world, |world| world.barrier())?;
            greet(world)
        }))
    });
    let run =
        finish(spmd_run(3).args(["--respawn", "1"]).args(freezing).env("SPMD_LIVENESS", "2s"));
    assert_eq!(run.stderr, "spmd: rank 1 was killed by SIGKILL; respawn 1 of 1\n");
    run.greeted(&[3]);
}

#[test]
fn a_survivor_may_compute_for_longer_than_the_liveness_before_it_rejoins() {
    let computing = program(|| {
        code_of(spmd::run(|world| {
            match world.rank() {
                1 if is_first_process() && env::var("FATE")? == "kill" => {
                    kill_process(getpid(), Signal::KILL)?;
                }
                1 if is_first_process() => return Err("no input".into()),
                2 => thread::sleep(Duration::from_secs(3)),
                _ => {}
            }
            persist(world, |world| world.barrier())?;
            greet(world)
        }))
    });
    let start = |fate| {
        let settings = [("FATE", fate), ("SPMD_LIVENESS", "2s")];
        Running::start(spmd_run(3).args(["--respawn", "1"]).args(&computing).envs(settings))
    };
    for job in ["kill", "error"].map(start) {
        job.finish().greeted(&[3]);
    }
}

#[test]
fn a_survivor_may_start_a_new_world_in_place_of_rejoining() {
    let starting = program(|| {
        let mut world = spmd::init(Options::default()).unwrap();
        if world.rank() == 1 && is_first_process() {
            kill_process(getpid(), Signal::KILL).unwrap();
        }
        while greet(&mut world).is_err() {
            drop(world);
            world = spmd::init(Options::default()).unwrap();
        }
        world.close().map_or(1, |()| 0)
    });
    finish(spmd_run(3).args(["--respawn", "1"]).args(starting)).greeted(&[3]);
}

#[test]
fn a_new_process_at_its_first_call_never_meets_ranks_at_their_second() {
    let in_two_parts = program(|| {
        let die_if = |moment| {
            if own_rank() == 1 && is_first_process() && env::var("MOMENT").unwrap() == moment {
                kill_process(getpid(), Signal::KILL).unwrap();
            }
        };
        let part = |number: usize, world: &mut World<AnyTransport>| {
            persist(world, |world| {
                if number == 2 {
                    die_if("within");
                }
                if world.all_reduce_scalar(number, Max)? != number {
                    println!("mixed");
                }
                Ok(())
            })
        };
        let first = spmd::run(|world| part(1, world));
        die_if("between");
        code_of(first.and_then(|()| spmd::run(|world| part(2, world))))
    });
    for moment in ["between", "within"] {
        let mut launcher = spmd_run(2);
        launcher.args(["--respawn", "1", "--grace", "0.5"]).args(&in_two_parts);
        let run = finish(launcher.env("MOMENT", moment));
        assert!(!run.stdout.contains("mixed"), "{run}");
        run.refused("do all the work in one world");
    }
}

#[test]
fn the_job_fails_promptly_when_the_respawns_are_spent_or_not_asked_for() {
    let dying = program(|| {
        code_of(spmd::run(|world| {
            if world.rank() == 1 {
                process::exit(7);
            }
            persist(world, |world| world.barrier())
        }))
    });
    let advice = "none starts without --respawn";
    let spent = finish(spmd_run(3).args(["--respawn", "2", "--grace", "0.1"]).args(&dying))
        .failed_with(7, "spmd: rank 1 exited with code 7");
    assert!(!spent.stderr.contains(advice), "{spent}");
    finish(spmd_run(3).args(dying))
        .failed_with(7, "spmd: rank 1 exited with code 7")
        .refused(advice);
}

#[test]
fn rejoining_is_refused_where_it_cannot_help_and_times_out_where_nobody_comes() {
    let trying = program(|| {
        code_of(spmd::run(|world| {
            assert_eq!(spmd::rejoin(world).unwrap_err().kind(), InvalidArgument);
            greet(world)?;
            match &*env::var("CASE")? {
                "lost" if world.rank() == 1 => return Err("gives up".into()),
                "lost" => {
                    world.barrier().unwrap_err();
                    let error = spmd::rejoin(world).unwrap_err();
                    assert_eq!((error.kind(), error.culprit()), (Timeout, Some(1)), "{error}");
                    assert_eq!(world.barrier().unwrap_err().kind(), Failed);
                }
                _ => {
                    world.all_reduce(&mut vec![0; world.rank() + 1], Sum).unwrap_err();
                    assert_eq!(spmd::rejoin(world).unwrap_err().kind(), InvalidArgument);
                }
            }
            Ok(())
        }))
    });
    finish(spmd_run(2).args(&trying).env("CASE", "mismatch")).greeted(&[2]);
    let mut threads = command(&trying[0]);
    finish(threads.args(&trying[1..]).env("CASE", "mismatch").env("SPMD_SIZE", "2")).greeted(&[2]);
    let job = ByHand::new(2, trying);
    let settings = [("CASE", "lost"), ("SPMD_TIMEOUT", "3s")];
    let (survivor, failing) = (job.start(0, &settings), job.start(1, &settings));
    failing.finish().refused("gives up");
    survivor.finish().succeeded();
}

/// Prints `whole` in each world that it is in, and stays there until a rank is lost. If `HESITATE` is
/// set, it then prints `lost`, and rejoins only at the end of its input.
fn stay(world: &mut World<AnyTransport>) -> Result<(), BoxError> {
    loop {
        if world.barrier().is_ok() {
            println!("whole");
        }
        while world.barrier().is_ok() {
            thread::sleep(Duration::from_millis(10));
        }
        if env::var_os("HESITATE").is_some() {
            println!("lost");
            io::read_to_string(io::stdin())?;
        }
        spmd::rejoin(world)?;
    }
}

fn await_line(ranks: &[&Running], line: &str) {
    for rank in ranks {
        while rank.line() != line {}
    }
}

#[test]
fn a_process_that_was_replaced_never_gets_back_in() {
    let job = ByHand::new(3, program(|| code_of(spmd::run(stay))));
    for stale_rank in [0, 1] {
        let mut stale = job.start(stale_rank, &[("HESITATE", "1")]);
        let (other, dying) = (job.start(1 - stale_rank, &[]), job.start(2, &[]));
        await_line(&[&stale, &other, &dying], "whole");
        drop(dying);
        await_line(&[&stale], "lost");
        let (successor, last) = (job.start(stale_rank, &[]), job.start(2, &[]));
        await_line(&[&successor, &other, &last], "whole");

        // Its place is free again when it comes, and all others are there.
        drop(successor);
        drop(stale.child.stdin.take());
        stale.finish().refused("the job has gone on without this process");
        await_line(&[&job.start(stale_rank, &[]), &other, &last], "whole");
    }
}

#[test]
fn a_rank_that_froze_and_was_given_up_does_not_take_its_own_place() {
    let job = ByHand::new(2, program(|| code_of(spmd::run(stay))));
    let liveness = ("SPMD_LIVENESS", "2s");
    for frozen_rank in [0, 1] {
        let frozen = job.start(frozen_rank, &[liveness]);
        let mut other = job.start(1 - frozen_rank, &[liveness, ("HESITATE", "1")]);
        await_line(&[&frozen, &other], "whole");
        let pid = frozen.child.id().cast_signed();
        kill(pid, Signal::STOP);
        eventually("it stops", || state(pid) == Some('T'));
        await_line(&[&other], "lost");
        drop(other.child.stdin.take());
        kill(pid, Signal::CONT);
        frozen.finish().refused("was stopped");
        await_line(&[&job.start(frozen_rank, &[liveness]), &other], "whole");
    }
}

#[test]
fn handles_and_requests_of_the_old_world_are_void() {
    let keeping = program(|| {
        code_of(spmd::run(|world| {
            if is_first_process() {
                let mut other = world.duplicate()?;
                let request = other.start().recv::<u8>(1 - world.rank(), 0);
                if world.rank() == 1 {
                    world.recv::<u8>(0, 1)?;
                    kill_process(getpid(), Signal::KILL)?;
                }
                world.send(1, 1, &[0_u8])?;
                world.barrier().unwrap_err();
                assert_eq!(spmd::rejoin(&mut other).unwrap_err().kind(), InvalidArgument);
                spmd::rejoin(world)?;
                assert_eq!(other.barrier().unwrap_err().kind(), InvalidArgument);
                request.wait().unwrap_err();
            }
            greet(world)
        }))
    });
    finish(spmd_run(2).args(["--respawn", "1"]).args(keeping)).greeted(&[2]);
}
