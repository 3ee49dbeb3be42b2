//! The thread that moves requests while the program computes.
//!
//! Starting a thread, or even waking one, takes longer than a short exchange. So a world keeps one
//! thread for all its scopes, which looks for work at short intervals for a while after each use.
//!
//! # Why it is sound
//!
//! The thread outlives each scope, so it sees the scope through a [`Lent`] pointer, whose lifetime
//! is erased. It follows that pointer only while it holds the slot's lock. Only [`Progress::lend`]
//! fills the slot, and before that returns or unwinds it takes the lock and empties the slot. So a
//! pointer in the slot always comes from a call of `lend` that is still running, whose borrow is
//! alive. The task is `Sync`, so both threads may use it at once.

use std::io;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::{OnceLock, PoisonError};
use std::time::Duration;

use sync::{Arc, AtomicU8, Mutex, MutexGuard, thread};

/// After anything has moved, the thread's naps double from the first of these to the second.
const SHORTEST_NAP: Duration = Duration::from_micros(30);
const TICK: Duration = Duration::from_millis(1);
/// After this many naps with no news it sleeps until it is woken, or if requests are still pending,
/// looks less often.
const TICKS: u32 = if cfg!(loom) { 0 } else { 100 };
const LONGEST_NAP: Duration = Duration::from_millis(5);

pub(super) trait Task: Sync {
    /// Must not wait, or panic.
    fn step(&self) -> Outcome;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Outcome {
    Moved,
    Pending,
    /// There is nothing to do until the next [nudge](Progress::nudge).
    Idle,
}

#[derive(Default)]
pub(in crate::world) struct Progress {
    shared: Arc<Shared>,
    thread: OnceLock<thread::JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    slot: Mutex<Slot>,
    /// One of the three below. Both threads change it by read-modify-write, so either the thread
    /// sees a nudge before it sleeps, or the nudge sees that it sleeps.
    signal: AtomicU8,
}

const QUIET: u8 = 0;
const NUDGED: u8 = 1;
const ASLEEP: u8 = 2;

#[derive(Default)]
enum Slot {
    #[default]
    Empty,
    Task(Lent),
    Stop,
}

struct Lent(*const (dyn Task + 'static));

// SAFETY: it stands for a `&dyn Task`, which is `Send` because a task is `Sync`.
unsafe impl Send for Lent {}

impl Progress {
    /// Lets the thread work on `task` while `body` runs.
    pub(super) fn lend<R>(&self, task: &(dyn Task + '_), body: impl FnOnce() -> R) -> R {
        struct Reclaim<'a>(&'a Shared);

        impl Drop for Reclaim<'_> {
            fn drop(&mut self) {
                *self.0.lock() = Slot::Empty;
            }
        }

        let _reclaim = Reclaim(&self.shared);
        // SAFETY: the two pointer types differ only in a lifetime. See the module's argument.
        let task = unsafe {
            std::mem::transmute::<*const (dyn Task + '_), *const (dyn Task + 'static)>(task)
        };
        *self.shared.lock() = Slot::Task(Lent(task));
        body()
    }

    /// The task has work. The thread comes to it within a tick, or if it is `urgent`, at once.
    #[inline]
    pub(super) fn nudge(&self, urgent: bool) -> io::Result<()> {
        let was_asleep = self.shared.signal.swap(NUDGED, AcqRel) == ASLEEP;
        match self.thread.get() {
            Some(thread) if was_asleep || urgent => thread.thread().unpark(),
            Some(_) => {}
            None => {
                let (shared, builder) =
                    (self.shared.clone(), thread::Builder::new().name("spmd requests".into()));
                drop(self.thread.set(builder.spawn(move || shared.run())?));
            }
        }
        Ok(())
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some(thread) = self.thread.take() {
            *self.shared.lock() = Slot::Stop;
            thread.thread().unpark();
            let _ = thread.join();
        }
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Slot> {
        self.slot.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn run(&self) {
        let (mut nap, mut quiet_naps) = (TICK, 0u32);
        loop {
            let nudged = self.signal.swap(QUIET, AcqRel) == NUDGED;
            let outcome = match &*self.lock() {
                Slot::Empty => Outcome::Idle,
                // SAFETY: the slot stays locked during the call. See the module's argument.
                Slot::Task(task) => unsafe { &*task.0 }.step(),
                Slot::Stop => return,
            };
            quiet_naps =
                if nudged || outcome == Outcome::Moved { 0 } else { quiet_naps.saturating_add(1) };
            match outcome {
                Outcome::Moved => nap = Duration::ZERO,
                Outcome::Idle if quiet_naps >= TICKS => {
                    if self.signal.compare_exchange(QUIET, ASLEEP, AcqRel, Acquire).is_ok() {
                        thread::park();
                    }
                }
                Outcome::Idle | Outcome::Pending => {
                    nap = (2 * nap)
                        .clamp(SHORTEST_NAP, if quiet_naps > TICKS { LONGEST_NAP } else { TICK });
                    sync::park_timeout(nap);
                }
            }
        }
    }
}

#[cfg(not(all(test, loom)))]
mod sync {
    pub(super) use std::sync::atomic::AtomicU8;
    pub(super) use std::sync::{Arc, Mutex, MutexGuard};
    pub(super) use std::thread::{self, park_timeout};
}

#[cfg(all(test, loom))]
mod sync {
    pub(super) use loom::sync::atomic::AtomicU8;
    pub(super) use loom::sync::{Arc, Mutex, MutexGuard};
    pub(super) use loom::thread;

    pub(super) fn park_timeout(_: std::time::Duration) {
        thread::yield_now();
    }
}

#[cfg(all(test, loom))]
mod model {
    use loom::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};
    use loom::sync::{Condvar, Mutex};

    use super::*;

    /// One piece of work at a time, which only the progress thread does.
    #[derive(Default)]
    struct Job {
        pending: Mutex<bool>,
        done: Condvar,
        steps: AtomicU8,
        reclaimed: AtomicBool,
    }

    impl Task for Job {
        fn step(&self) -> Outcome {
            self.steps.fetch_add(1, Relaxed);
            let was_pending = std::mem::take(&mut *self.pending.lock().unwrap());
            self.done.notify_one();
            assert!(!self.reclaimed.load(Relaxed), "the task was used after its scope");
            if was_pending { Outcome::Moved } else { Outcome::Idle }
        }
    }

    #[test]
    fn a_task_is_never_used_after_its_scope() {
        loom::model(|| {
            let (job, progress) = (Job::default(), Progress::default());
            progress.lend(&job, || progress.nudge(false).unwrap());
            job.reclaimed.store(true, Relaxed);
            let steps = job.steps.load(Relaxed);
            drop(progress);
            assert_eq!(job.steps.load(Relaxed), steps);
        });
    }

    /// A lost nudge would leave both threads asleep, which loom reports.
    #[test]
    fn no_nudge_is_lost() {
        loom::model(|| {
            let (job, progress) = (Job::default(), Progress::default());
            for _ in 0..2 {
                progress.lend(&job, || {
                    *job.pending.lock().unwrap() = true;
                    progress.nudge(false).unwrap();
                    let mut pending = job.pending.lock().unwrap();
                    while *pending {
                        pending = job.done.wait(pending).unwrap();
                    }
                });
            }
        });
    }
}
