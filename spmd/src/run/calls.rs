//! Keeps a process's calls of `spmd::run` and `spmd::init` in one sequence.
//!
//! The first call of each rank forms the first world, the second call the second, and so on. Calls
//! on different threads have no order that the ranks share, so they are refused: two tests that
//! run side by side would otherwise exchange data with each other.

use std::panic::Location;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use spmd_core::{Error, Result};

use crate::env::{invalid, procfs};

/// How long a call waits for a competing one, if the process has threads that could make one.
const COMPETITION_WINDOW: Duration = Duration::from_millis(1500);

/// A launcher gives a process one rank, so this state belongs to the process.
static CALLS: Mutex<Calls> = Mutex::new(Calls {
    latest: None,
    in_progress: false,
    unordered: false,
    has_waited: false,
    failed_starts: 0,
    finished: 0,
});

struct Calls {
    latest: Option<Caller>,
    /// Whether the latest call is still joining, or its world is still open.
    in_progress: bool,
    /// Whether calls have come from threads that ran side by side. No later call is allowed.
    unordered: bool,
    /// Whether a call has waited out the whole [`COMPETITION_WINDOW`], which is done only once.
    has_waited: bool,
    /// The calls since the last one whose world formed.
    failed_starts: u64,
    /// The calls whose worlds have ended with no failure.
    finished: u64,
}

struct Caller {
    thread: Thread,
    site: &'static Location<'static>,
    /// The system's id of the calling thread, and of all threads at the time of the call.
    id: Option<u32>,
    contemporaries: Vec<u32>,
}

/// The one call that is in progress. Dropping it lets the process make another.
pub(super) struct Call {
    history: History,
    on_main_thread: bool,
}

/// What became of a process's earlier calls. Ranks that differ in it are not at the same call.
#[derive(Clone, Copy)]
pub(super) struct History {
    /// How many calls just before this one formed no world.
    pub(super) skipped: u64,
    /// How many worlds have ended with no failure. A new process would have to repeat those.
    pub(super) finished: u64,
}

impl Call {
    /// Begins a call from `site`. If `may_retry`, a call that follows a failed start from the same
    /// site is another attempt at the same world.
    pub(super) fn begin(site: &'static Location<'static>, may_retry: bool) -> Result<Self> {
        let caller = Caller::current(site);
        let mut calls = calls();
        if let Some(latest) = &calls.latest {
            let same_thread = latest.thread.id() == caller.thread.id();
            if same_thread && calls.in_progress {
                return Err(invalid(format_args!(
                    "this process is one rank, and its world from {} is still open; use that \
                     world, divide it with World::split, or close it first",
                    latest.site
                )));
            }
            let is_retry = may_retry && latest.site == site;
            calls.unordered |= !same_thread && (calls.in_progress || caller.ran_beside(latest));
            calls.failed_starts = calls.failed_starts.saturating_sub(is_retry.into());
        }
        if calls.unordered {
            return Err(unordered());
        }
        let history = History { skipped: calls.failed_starts, finished: calls.finished };
        let call = Self { history, on_main_thread: caller.is_main() };
        calls.failed_starts += 1;
        (calls.latest, calls.in_progress) = (Some(caller), true);
        Ok(call)
    }

    pub(super) fn history(&self) -> History {
        self.history
    }

    /// Gives other threads the time to make a competing call, before this one meets other ranks.
    ///
    /// The main thread does not wait. If another thread comes first on some rank, that one does.
    pub(super) fn await_competitors(&self, timeout: Option<Duration>) -> Result<()> {
        let limit = timeout.map_or(COMPETITION_WINDOW, |limit| COMPETITION_WINDOW.min(limit / 2));
        let start = Instant::now();
        let is_alone =
            || procfs::main_thread_is_parked() && procfs::threads(std::process::id()).len() == 2;
        while !self.on_main_thread && !calls().has_waited && !is_alone() {
            self.check()?;
            thread::sleep(Duration::from_millis(5));
            calls().has_waited = start.elapsed() >= limit;
        }
        self.check()
    }

    /// Fails if another thread has made a call since this one began.
    pub(super) fn check(&self) -> Result<()> {
        if calls().unordered { Err(unordered()) } else { Ok(()) }
    }

    pub(super) fn world_formed(&self) {
        calls().failed_starts = 0;
    }

    pub(super) fn world_finished(&self) {
        calls().finished += 1;
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        calls().in_progress = false;
    }
}

impl Caller {
    fn current(site: &'static Location<'static>) -> Self {
        let (id, contemporaries) = (procfs::current_thread(), procfs::threads(std::process::id()));
        Self { thread: thread::current(), site, id, contemporaries }
    }

    fn is_main(&self) -> bool {
        self.id.map_or(self.thread.name() == Some("main"), |id| id == std::process::id())
    }

    /// Whether this thread and an earlier caller were separate tasks that ran side by side, so that
    /// only chance has put their calls in this order. The workers of a pool do not count: they stay
    /// alive, and their names differ at most in a number.
    fn ran_beside(&self, earlier: &Self) -> bool {
        let is_among = |caller: &Self, ids: &[u32]| caller.id.is_some_and(|id| ids.contains(&id));
        let name = |caller: &Self| caller.thread.name().map(|n| n.replace(char::is_numeric, ""));
        let in_one_pool = is_among(earlier, &self.contemporaries) && name(self) == name(earlier);
        is_among(self, &earlier.contemporaries)
            && !(self.is_main() || earlier.is_main() || in_one_pool)
    }
}

fn calls() -> MutexGuard<'static, Calls> {
    CALLS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn unordered() -> Error {
    invalid(
        "several threads of this process start a world, so the ranks cannot tell which calls \
         belong together; start one world at a time from one thread, and run tests with \
         --test-threads=1",
    )
}
