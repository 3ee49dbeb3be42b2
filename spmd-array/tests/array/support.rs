//! Ways to start ranks and processes, all under a watchdog, and to look at errors.

use std::io::Write;
use std::process::{self, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{env, io, thread};

use spmd::{BoxError, Error, ErrorKind, Transport};

pub(crate) type World = spmd::World<Box<dyn Transport>>;
pub(crate) type Body<'a, R> = &'a (dyn Fn(&World) -> Result<R, BoxError> + Sync);

const CHILD: &str = "ARRAY_TEST_CHILD";

/// Runs `work`, and ends the process if that takes far too long.
pub(crate) fn watched<R>(work: impl FnOnce() -> R) -> R {
    let (test, (_alive, ended)) = (thread::current(), mpsc::channel::<()>());
    thread::spawn(move || {
        if ended.recv_timeout(Duration::from_secs(300)) == Err(RecvTimeoutError::Timeout) {
            // The harness would swallow `eprintln!`.
            let _ = writeln!(io::stderr(), "{} hangs", test.name().unwrap_or("a test"));
            process::exit(101);
        }
    });
    work()
}

#[track_caller]
pub(crate) fn run<R: Send>(size: usize, body: Body<'_, R>) -> Vec<R> {
    watched(|| spmd::mem::launch(size, |world| body(&world.erased()))).unwrap()
}

/// In the simulator for every fourth seed, and otherwise on threads.
#[track_caller]
pub(crate) fn run_seed(seed: u64, size: usize, body: Body<'_, ()>) {
    if seed.is_multiple_of(4) {
        watched(|| spmd_testkit::simulate(seed, size, |world| body(&world.erased()))).unwrap();
    } else {
        run(size, body);
    }
}

/// `body` must fail the world, with that kind and those words on every rank.
#[track_caller]
pub(crate) fn assert_fails(
    size: usize,
    kind: ErrorKind,
    says: &[&str],
    body: &(dyn Fn(&World) -> spmd::Result<()> + Sync),
) {
    let errors = run(size, &|world| {
        let error = body(world).and_then(|()| world.barrier()).err().ok_or("nothing failed")?;
        assert!(world.barrier().is_err(), "the world has not failed");
        Ok(error)
    });
    errors.iter().for_each(|error| assert_error(error, kind, says));
}

#[track_caller]
pub(crate) fn assert_error(error: &Error, kind: ErrorKind, says: &[&str]) {
    assert_eq!(error.kind(), kind, "{error}");
    for words in says {
        assert!(error.to_string().contains(words), "{words:?} is missing from:\n{error}");
    }
}

/// Runs the current test again in a process of its own, behind the words of `wrapper`.
pub(crate) fn child(wrapper: &[&str], argument: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new("env");
    command.args(wrapper).arg(env::current_exe().unwrap()).env(CHILD, argument);
    command.args(["--exact", "--include-ignored", thread::current().name().unwrap()]);
    command.stdin(Stdio::null());
    command
}

/// In a [`child`], its argument.
pub(crate) fn as_child() -> Option<String> {
    env::var(CHILD).ok()
}

/// The command must succeed, and print those words.
#[track_caller]
pub(crate) fn assert_prints(command: &mut Command, says: &str) {
    let output = watched(|| command.output()).unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && text.contains(says), "{text}");
}
