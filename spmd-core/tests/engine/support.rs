//! Ways to start ranks, all under the watchdog, and to look at their errors.

use std::fmt::Debug;
use std::thread;
use std::time::Duration;

use spmd_core::{BoxError, Error, ErrorKind, LaunchError, Options};

use crate::watchdog::watched;

pub(crate) type World = spmd_core::World<spmd_mem::Mem>;

pub(crate) const KIB: usize = 1 << 10;
pub(crate) const MIB: usize = 1 << 20;

pub(crate) fn defaults() -> Options {
    Options::default()
}

pub(crate) fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

#[track_caller]
pub(crate) fn try_run<R: Send>(
    size: usize,
    options: Options,
    body: impl Fn(&mut World) -> Result<R, BoxError> + Sync,
) -> Result<Vec<R>, LaunchError> {
    watched(|| spmd_mem::launch_with(size, options, body))
}

#[track_caller]
pub(crate) fn run<R: Send>(
    size: usize,
    body: impl Fn(&mut World) -> Result<R, BoxError> + Sync,
) -> Vec<R> {
    watched(|| spmd_mem::launch(size, body)).unwrap()
}

/// One rank for each of the options, which owns its world.
#[track_caller]
pub(crate) fn run_owned<R: Send>(
    options: &[Options],
    body: impl Fn(World) -> spmd_core::Result<R> + Sync,
) -> Vec<R> {
    let ranks: Vec<_> =
        spmd_mem::connect(options.len()).unwrap().into_iter().zip(options).collect();
    watched(|| {
        side_by_side(ranks, |(mem, options)| {
            body(World::new(mem, options.clone()).unwrap()).unwrap()
        })
    })
}

/// Each rank's view of the failure that `body` brings about. A rank that gets through `body` must
/// meet the failure in its next call.
#[track_caller]
pub(crate) fn failures(
    size: usize,
    options: Options,
    body: impl Fn(&mut World) -> spmd_core::Result<()> + Sync,
) -> Vec<Error> {
    let errors = try_run(size, options, |world| {
        let first = body(world).and_then(|()| world.barrier()).err().ok_or("nothing failed")?;
        let later = world.barrier().unwrap_err();
        assert_all(&[later], first.kind(), first.culprit(), &[&first.to_string()]);
        Ok(first)
    });
    errors.unwrap()
}

/// Gives each item a thread.
pub(crate) fn side_by_side<I: Send, R: Send>(
    items: impl IntoIterator<Item = I>,
    work: impl Fn(I) -> R + Sync,
) -> Vec<R> {
    // Compiled for few types, not for every test.
    fn spawn_all<I: Send, R: Send>(items: Vec<I>, work: &(dyn Fn(I) -> R + Sync)) -> Vec<R> {
        thread::scope(|scope| {
            let spawn = |item| scope.spawn(move || work(item));
            let threads: Vec<_> = items.into_iter().map(spawn).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect()
        })
    }
    spawn_all(items.into_iter().collect(), &work)
}

#[track_caller]
pub(crate) fn assert_says(text: impl ToString, says: &[&str]) {
    let text = text.to_string();
    for words in says {
        assert!(text.contains(words), "{words:?} is missing from:\n{text}");
    }
}

#[track_caller]
pub(crate) fn assert_all(errors: &[Error], kind: ErrorKind, culprit: Option<usize>, says: &[&str]) {
    for error in errors {
        assert_eq!((error.kind(), error.culprit()), (kind, culprit), "{error}");
        assert_says(error, says);
    }
}

#[track_caller]
pub(crate) fn assert_error<R: Debug>(
    result: spmd_core::Result<R>,
    kind: ErrorKind,
    culprit: Option<usize>,
    says: &[&str],
) {
    assert_all(&[result.unwrap_err()], kind, culprit, says);
}

/// The line that is `offset` lines from the caller's, as errors show it.
#[track_caller]
pub(crate) fn site(offset: i32) -> String {
    let at = std::panic::Location::caller();
    format!("{}:{}", at.file(), at.line().saturating_add_signed(offset))
}

/// Bytes that differ with the seed, and do not line up again after a slip by a power of two.
pub(crate) fn pattern(seed: usize, len: usize) -> Vec<u8> {
    let mut period = [0; 251];
    fastrand::Rng::with_seed(seed as u64).fill(&mut period);
    let mut bytes = period.repeat(len / period.len() + 1);
    bytes.truncate(len);
    bytes
}
