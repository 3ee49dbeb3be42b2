//! What a program does to its own process: it exits, forks, waits for signals, or runs out of memory.
#![allow(unsafe_code)]

use std::process::exit;
use std::time::Duration;
use std::{env, fs, mem, ptr, thread};

use rustix::process::{
    Pid, Resource, Rlimit, Signal, WaitOptions, getpid, kill_process, setrlimit, waitpid,
};
use spmd::ErrorKind::{Failed, InvalidArgument, Io, Left, Lost};
use spmd::op::Sum;
use spmd::{AnyTransport, BoxError, Options, Parts, World};

use crate::by_hand::ByHand;
use crate::own_rank;
use crate::support::programs::{code_of, greet, program};
use crate::support::{Finished, Running, command, finish, script, spmd_run};

type Settings = [(&'static str, &'static str); 2];

/// Shared memory, a mesh of TCP, and a star.
const BACKENDS: [Settings; 3] = [
    [("SPMD_SHM", "on"), ("SPMD_TOPOLOGY", "mesh")],
    [("SPMD_SHM", "off"), ("SPMD_TOPOLOGY", "mesh")],
    [("SPMD_SHM", "off"), ("SPMD_TOPOLOGY", "star")],
];

/// Runs three ranks for each of these cases, on each backend.
fn each_job(program: &[String], cases: &[&str], check: impl Fn(Finished)) {
    for backend in BACKENDS {
        for case in cases {
            println!("{case} with {backend:?}");
            check(finish(spmd_run(3).args(program).envs(backend).env("CASE", case)));
        }
    }
}

fn case_has(word: &str) -> bool {
    env::var("CASE").unwrap().split(' ').any(|part| part == word)
}

#[track_caller]
fn assert_quiet_success(run: Finished) {
    assert_eq!(run.succeeded().stderr, "");
}

#[test]
fn what_was_sent_before_exit_0_arrives() {
    let sending = program(|| {
        code_of(spmd::run(|world| {
            let words = if case_has("long") { (9 << 20) / 8 } else { 1 };
            let (message, sender) = (Vec::from_iter(0..words as u64), usize::from(case_has("1")));
            if world.rank() == sender {
                let _pending = world.start().send(2, 1, message.clone());
                world.send(2, 0, &message)?;
                world.start().send(2, 2, message);
                exit(0);
            }
            if world.rank() == 2 {
                thread::sleep(Duration::from_millis(100));
                for tag in 0..3 {
                    assert!(world.recv::<u64>(sender, tag)? == message);
                }
                assert_eq!(world.recv::<u64>(sender, 0).unwrap_err().kind(), Left);
            }
            Ok(())
        }))
    });
    each_job(&sending, &["short 0", "short 1", "long 0", "long 1"], assert_quiet_success);
}

#[test]
fn ranks_that_all_exit_with_0_after_a_barrier_succeed() {
    let exiting = program(|| {
        let world = spmd::init(Options::default()).unwrap();
        world.barrier().unwrap();
        if case_has("elsewhere") {
            thread::spawn(|| exit(0)).join().unwrap()
        }
        exit(0)
    });
    each_job(&exiting, &["here", "elsewhere"].repeat(5), assert_quiet_success);
}

#[test]
#[cfg(target_env = "gnu")]
fn another_exit_code_fails_the_world() {
    let exiting = program(|| {
        code_of(spmd::run(|world| {
            if world.rank() == 1 {
                exit(3);
            }
            let error = world.barrier().unwrap_err();
            assert_eq!((error.kind(), error.culprit()), (Failed, Some(1)));
            println!("{error}");
            Ok(())
        }))
    });
    each_job(&exiting, &[""], |run| {
        assert_eq!(run.stdout.matches("rank 1 exited with code 3").count(), 2, "{run}");
        run.failed_with(3, "spmd: rank 1 exited with code 3");
    });
}

#[test]
fn a_skipped_collective_that_shows_only_in_a_drop_or_an_exit_is_printed() {
    let skipping = program(|| {
        let world = spmd::init(Options::default()).unwrap();
        if world.rank() == 0 {
            world.broadcast(0, &mut [1.0]).unwrap();
            world.send(1, 0, &[0_u8]).unwrap();
        } else {
            world.recv::<u8>(0, 0).unwrap();
        }
        if case_has("exit") { exit(0) } else { 0 }
    });
    for case in ["drop", "exit"] {
        let run = finish(spmd_run(2).args(&skipping).env("CASE", case));
        assert!(!run.stderr.contains("spmd-core"), "{run}");
        assert!(
            run.stderr.contains("spmd: warning: ") && run.stderr.contains("broadcast"),
            "{run}"
        );
    }
}

/// Returns the child, or `None` in the child.
fn fork() -> Option<Pid> {
    // SAFETY: the child goes on as users' programs do, for which the C library keeps `malloc` sound.
    let pid = unsafe { libc::fork() };
    assert!(pid >= 0);
    Pid::from_raw(pid)
}

/// Forks a child that sleeps until the test drops its parent, and has none of the test's output open.
fn fork_sleeper() {
    if fork().is_none() {
        // SAFETY: the buffer has the length that is given, and nothing else runs in this process.
        unsafe {
            libc::close(1);
            libc::close(2);
            libc::read(0, [0_u8].as_mut_ptr().cast(), 1);
            libc::_exit(0);
        }
    }
}

/// With no limits on time, a wait for the child lasts until the test's watchdog fires.
fn start_without_limits(job: &ByHand, backend: Settings) -> [Running; 3] {
    let settings = [backend, [("SPMD_LIVENESS", "off"), ("SPMD_TIMEOUT", "off")]].concat();
    [0, 1, 2].map(|rank| job.start(rank, &settings))
}

#[test]
fn a_sleeping_child_delays_neither_the_end_nor_the_next_world() {
    let forking = program(|| {
        let body = |world: &mut World<AnyTransport>| {
            fork_sleeper();
            Ok(world.barrier()?)
        };
        code_of(spmd::run(body).and_then(|()| spmd::run(body)))
    });
    for backend in BACKENDS {
        let job = ByHand::new(3, forking.clone());
        for mut rank in start_without_limits(&job, backend) {
            let _input = rank.child.stdin.take();
            assert_quiet_success(rank.finish());
        }
    }
}

#[test]
fn a_sleeping_child_holds_neither_the_launcher_nor_the_claim_to_its_parents_rank() {
    let forking = program(|| {
        let body = |world: &mut World<AnyTransport>| {
            if fork().is_none() {
                thread::sleep(Duration::MAX);
            }
            greet(world)
        };
        code_of(spmd::run(body).and_then(|()| spmd::run(body)))
    });
    each_job(&forking, &[""], |run| run.greeted(&[3, 3]));
}

#[test]
fn a_sleeping_child_does_not_hide_that_its_parent_was_killed() {
    let dying = program(|| {
        code_of(spmd::run(|world| {
            if world.rank() == 1 {
                fork_sleeper();
                world.recv::<u8>(0, 0)?;
                world.recv::<u8>(2, 0)?;
                kill_process(getpid(), Signal::KILL)?;
            }
            world.send(1, 0, &[0_u8])?;
            let error = world.barrier().unwrap_err();
            assert_eq!((error.kind(), error.culprit()), (Lost, Some(1)));
            Ok(())
        }))
    });
    for backend in BACKENDS {
        let [first, _killed, last] = start_without_limits(&ByHand::new(3, dying.clone()), backend);
        first.finish().succeeded();
        last.finish().succeeded();
    }
}

#[test]
fn a_child_is_refused_its_calls_and_may_end_in_any_way() {
    let forking = program(|| {
        let parent = getpid();
        let result = spmd::run(|world| {
            let request = world.start().recv::<u8>(world.rank(), 7);
            let Some(child) = fork() else {
                assert_eq!(world.barrier().unwrap_err().kind(), InvalidArgument);
                assert_eq!(world.send(0, 0, &[1]).unwrap_err().kind(), InvalidArgument);
                assert_eq!(request.wait().unwrap_err().kind(), InvalidArgument);
                assert_eq!(spmd::rejoin(world).unwrap_err().kind(), InvalidArgument);
                return match &*env::var("CASE")? {
                    "returns 0" => Ok(()),
                    "fails 5" => Err(world.abort("not the rank").into()),
                    "panics 5" => std::panic::resume_unwind(Box::new("in the child")),
                    "exits 0" => exit(0),
                    _ => exit(3),
                };
            };
            let (_, status) = waitpid(Some(child), WaitOptions::empty())?.unwrap();
            assert!(case_has(&status.exit_status().unwrap().to_string()), "{status:?}");
            world.send(world.rank(), 7, &[1_u8])?;
            assert_eq!(request.wait()?, [1]);
            greet(world)
        });
        if getpid() == parent { code_of(result) } else { result.map_or(5, |()| 0) }
    });
    each_job(&forking, &["returns 0", "fails 5", "panics 5", "exits 0", "exits 3"], |run| {
        assert_eq!(run.stderr, "");
        run.greeted(&[3]);
    });
}

fn mask_sigusr1(how: libc::c_int) -> libc::sigset_t {
    // SAFETY: the functions get a set on the stack, for which all zeros are valid.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigemptyset(&mut set);
        libc::sigaddset(&mut set, libc::SIGUSR1);
        libc::pthread_sigmask(how, &set, ptr::null_mut());
        set
    }
}

/// Every rank blocks `SIGUSR1` only after its world has started, and rank 0 then waits for one.
fn await_own_signal(world: &mut World<AnyTransport>) -> Result<(), BoxError> {
    // A request starts the progress thread on every backend.
    world.start().barrier().wait()?;
    let set = mask_sigusr1(libc::SIG_BLOCK);
    world.barrier()?;
    if world.rank() == 0 {
        kill_process(getpid(), Signal::USR1)?;
        thread::sleep(Duration::from_millis(50));
        let mut signal = 0;
        // SAFETY: both pointers are to values on the stack.
        assert_eq!((unsafe { libc::sigwait(&set, &mut signal) }, signal), (0, libc::SIGUSR1));
    }
    Ok(world.barrier()?)
}

#[test]
fn a_signal_that_the_ranks_block_reaches_sigwait() {
    let mut waiting = program(|| {
        mask_sigusr1(libc::SIG_UNBLOCK);
        code_of(spmd::run(await_own_signal))
    });
    // Only the test harness's own main thread keeps this mask.
    waiting.insert(1, "--block-signal=USR1".into());
    let folder = tempfile::tempdir().unwrap();
    let trace = ("SPMD_TRACE", &*format!("{}/job.json", folder.path().display()));
    finish(command(&waiting[0]).args(&waiting[1..]).env("SPMD_SIZE", "3").envs([trace]))
        .succeeded();
    for [shm, topology] in BACKENDS {
        let job = ByHand::new(2, waiting.clone());
        for rank in [0, 1].map(|rank| job.start(rank, &[shm, topology, trace])) {
            rank.finish().succeeded();
        }
    }
}

#[test]
fn a_recoverable_job_succeeds_though_a_rank_freezes_after_the_last_barrier() {
    let freezing = program(|| {
        code_of(spmd::run_with(Options::default().recoverable(true), |world| {
            greet(world)?;
            world.barrier()?;
            if world.rank() == 1 {
                kill_process(getpid(), Signal::STOP)?;
                thread::sleep(Duration::MAX);
            }
            Ok(())
        }))
    });
    let jobs = BACKENDS.map(|backend| {
        let mut launcher = spmd_run(3);
        launcher.args(["--keep-going", "--grace", "0.5"]).args(&freezing).envs(backend);
        Running::start(launcher.env("SPMD_LIVENESS", "2s"))
    });
    for job in jobs {
        let run = job.finish();
        assert!(run.stderr.ends_with("spmd: the job finished without rank 1\n"), "{run}");
        run.greeted(&[3]);
    }
}

/// Lets this process map only so much more than it has.
fn limit_memory(bytes: u64) -> Result<(), BoxError> {
    let status = fs::read_to_string("/proc/self/status")?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmSize:")?.strip_suffix("kB"));
    let limit = Some(kib.unwrap().trim().parse::<u64>()? * 1024 + bytes);
    Ok(setrlimit(Resource::As, Rlimit { current: limit, maximum: limit })?)
}

#[test]
fn a_message_for_which_there_is_no_memory_is_an_error() {
    let receiving = program(|| {
        code_of(spmd::run(|world| {
            let rank = world.rank();
            // These pages are never written, so they take no memory.
            let mut message = vec![0_u8; if rank == 1 { 300 << 20 } else { 0 }];
            if rank == 2 {
                limit_memory(100 << 20)?;
            }
            let result = match (&*env::var("CASE")?, rank) {
                ("broadcast", _) => world
                    .subworld(&world.split(rank.min(1) as u64, 0)?)?
                    .broadcast_vec(0, &mut message),
                ("gather", _) => world.gather_parts(2, &message, &mut Parts::default()),
                (_, 0) => Ok(()),
                (_, 1) => world.send(2, 0, &message),
                ("recv", _) => world.recv::<u8>(1, 0).map(drop),
                _ => world.start().recv::<u8>(1, 0).wait().map(drop),
            };
            let error = result.and_then(|()| world.barrier()).unwrap_err();
            assert!(error.kind() == Io && error.to_string().contains("memory"), "{error}");
            Ok(())
        }))
    });
    each_job(&receiving, &["recv", "request", "broadcast", "gather"], assert_quiet_success);
}

/// Two programs that share no source. Each has its own `Particle`, and its own lines.
mod two_programs {
    use super::*;

    pub(super) fn ocean(world: &mut World<AnyTransport>) -> Result<(), BoxError> {
        #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
        #[repr(C)]
        struct Particle(f64);

        for _ in 0..6 {
            assert_eq!(world.all_reduce_scalar(1, Sum)?, 3);
            assert_eq!(world.all_reduce_scalar(1, Sum)?, 3);
        }
        Ok(world.broadcast(0, &mut [Particle(1.0)])?)
    }

    pub(super) fn air(world: &mut World<AnyTransport>) -> Result<(), BoxError> {
        #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
        #[repr(C)]
        struct Particle(f64);

        for _ in 0..4 {
            assert_eq!(world.all_reduce_scalar(1, Sum)?, 3);
            assert_eq!(world.all_reduce_scalar(1, Sum)?, 3);
            assert_eq!(world.all_reduce_scalar(1, Sum)?, 3);
        }
        Ok(world.broadcast(0, &mut [Particle(0.0)])?)
    }
}

#[test]
fn ranks_that_run_different_programs_raise_no_false_alarm() {
    use two_programs::{air, ocean};
    let either = program(|| code_of(spmd::run(if own_rank() == 1 { air } else { ocean })));
    each_job(&either, &[""], assert_quiet_success);
    let folder = tempfile::tempdir().unwrap();
    let renamed = r#"[ "$SPMD_RANK" = 1 ] || exec "$@"
        cp "$3" "$AIR"; shift 3; TEST_AS_PROGRAM=1 exec "$AIR" "$@""#;
    let mut launcher = script(3, renamed);
    assert_quiet_success(finish(
        launcher.arg("sh").args(either).env("AIR", folder.path().join("air")),
    ));
}
