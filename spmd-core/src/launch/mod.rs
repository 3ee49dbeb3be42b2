//! Runs a program's body on each rank that this process has.

mod error;

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::OnceLock;
use std::thread;

pub use error::{LaunchError, RankFailure};

use crate::endpoint::StartInfo;
use crate::error::{BoxError, Error, ErrorKind, panic_text};
use crate::options::Options;
use crate::placement::window_id;
use crate::proto::{Call, Method, Start};
use crate::transport::Transport;
use crate::world::{World, start_info};

/// What a main thread usually has, so that a program behaves alike as threads and as processes.
const STACK: usize = 8 << 20;

/// Runs `body` over each of these transports, and returns the results in their order.
///
/// The transports are this process's ranks of one world: all of them, or some. One runs on the
/// calling thread; several get a thread each. A body that panics or returns an error fails the
/// world. Every world is closed before this returns.
///
/// A body may handle the world's failure and return `Ok`. A failure that no call has returned, such
/// as one that shows only in closing, is this function's error.
#[track_caller]
pub fn launch<T: Transport, R: Send>(
    transports: Vec<T>,
    options: Options,
    body: impl Fn(&mut World<T>) -> Result<R, BoxError> + Sync,
) -> Result<Vec<R>, LaunchError> {
    // So that a crate with many bodies compiles the code that starts threads once.
    launch_dyn(transports, options, &Call::named(&Method::Named("the end of the body")), &body)
}

fn launch_dyn<T: Transport, R: Send>(
    transports: Vec<T>,
    options: Options,
    end: &Call,
    body: &(dyn Fn(&mut World<T>) -> Result<R, BoxError> + Sync),
) -> Result<Vec<R>, LaunchError> {
    let Some(size) = transports.first().map(Transport::size) else {
        let error = Error::new(ErrorKind::InvalidArgument, "a world needs at least one rank");
        return Err(LaunchError::new(0, error));
    };
    options.validate().map_err(|error| LaunchError::new(transports[0].rank(), error))?;
    let is_whole = transports.len() == size;
    let options = if is_whole { options.in_process() } else { options };
    let mut places = transports.iter().map(|transport| (transport.host(), window_id(transport)));
    let first = places.next();
    let start = if is_whole && places.all(|place| Some(place) == first) {
        Start::Together
    } else {
        Start::Apart
    };
    let info = start_info(&transports[0], start);
    let run = |transport| run_rank(transport, &options, (info, end), &body);
    if transports.len() == 1 {
        return conclude(transports.into_iter().map(run).collect());
    }
    let asked = std::env::var("RUST_MIN_STACK").ok().and_then(|bytes| bytes.parse().ok());
    let stack = STACK.max(asked.unwrap_or(0));
    // A signal that the ranks block, to wait for it, must not land on this thread instead.
    let signals_are_blocked = &OnceLock::new();
    conclude(thread::scope(|scope| {
        let spawn = |transport: T| {
            let rank = transport.rank();
            let builder = thread::Builder::new().name(format!("rank {rank}")).stack_size(stack);
            let work = move || {
                signals_are_blocked.wait();
                run(transport)
            };
            (rank, builder.spawn_scoped(scope, work))
        };
        let threads: Vec<_> = transports.into_iter().map(spawn).collect();
        let join =
            |(rank, thread): (_, std::io::Result<thread::ScopedJoinHandle<'_, _>>)| match thread {
                Ok(thread) => thread.join().unwrap_or_else(|panic| resume_unwind(panic)),
                Err(why) => {
                    let message =
                        format!("cannot start a thread for rank {rank}: {why}; use fewer ranks");
                    Ending::unstarted(rank, Error::new(ErrorKind::Io, message))
                }
            };
        spmd_host::without_signals(|| {
            let _ = signals_are_blocked.set(());
            threads.into_iter().map(join).collect()
        })
    }))
}

/// How one rank ended.
struct Ending<R> {
    rank: usize,
    result: Result<R, BoxError>,
    panicked: bool,
    /// The world's failure, if the body had been told of it.
    told: Option<Error>,
    closed: Result<(), Error>,
    /// The ranks that this one has gone on without.
    gone: Vec<usize>,
}

#[derive(Debug, thiserror::Error)]
#[error("panicked: {0}")]
struct Panic(String);

fn run_rank<T: Transport, R>(
    transport: T,
    options: &Options,
    (info, end): (StartInfo, &Call),
    body: &impl Fn(&mut World<T>) -> Result<R, BoxError>,
) -> Ending<R> {
    let rank = transport.rank();
    let mut world = match World::first(transport, options, info) {
        Ok(world) => world,
        Err(error) => return Ending::unstarted(rank, error),
    };
    let caught = catch_unwind(AssertUnwindSafe(|| body(&mut world)));
    let panicked = caught.is_err();
    let result = caught.unwrap_or_else(|payload| Err(Panic(panic_text(&*payload).into()).into()));
    if world.endpoint().is_in_forked_child() {
        return Ending { rank, result, panicked, told: None, gone: Vec::new(), closed: Ok(()) };
    }
    let text = result.as_ref().err().map(|error| error::chain(&**error));
    let ((told, gone), closed) = world.endpoint().leave_after(end, |state| {
        // An error's text is all of it that survives an `unwrap` or a `format!`.
        let told =
            state.told_failure(|left| text.as_ref().is_some_and(|it| it.contains(left.cause())));
        if let Some(text) = text {
            let how = if panicked { "" } else { "failed: " };
            state.fail(format_args!("{how}{text}"));
        }
        (told, state.dropped_ranks())
    });
    Ending { rank, result, panicked, told, gone, closed }
}

fn conclude<R>(endings: Vec<Ending<R>>) -> Result<Vec<R>, LaunchError> {
    let unnoticed = endings.iter().all(|ending| ending.result.is_ok() && ending.told.is_none());
    // A recovery has dealt with whatever these ranks find in closing.
    let gone = BTreeSet::from_iter(endings.iter().flat_map(|ending| ending.gone.iter().copied()));
    let (mut results, mut failures) = (Vec::new(), Vec::new());
    for Ending { rank, result, panicked, told, closed, .. } in endings {
        match (result, closed) {
            (Err(error), _) => failures.push(RankFailure::new(rank, error, panicked, told)),
            (Ok(_), Err(error)) if unnoticed && !gone.contains(&rank) => {
                failures.push(RankFailure::new(rank, error.clone().into(), false, Some(error)));
            }
            (Ok(result), _) => results.push(result),
        }
    }
    if failures.is_empty() { Ok(results) } else { Err(LaunchError::of(failures)) }
}

impl<R> Ending<R> {
    fn unstarted(rank: usize, error: Error) -> Self {
        Self {
            rank,
            result: Err(error.into()),
            panicked: false,
            told: None,
            closed: Ok(()),
            gone: Vec::new(),
        }
    }
}
