//! The state that the program's thread and the progress thread share, and take turns on.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::background::Collectives;
use super::lock::Lock;
use super::progress::{Outcome, Progress, Task};
use super::turn::{Awaited, Core, Goal};
use crate::driver;
use crate::error::{Error, ErrorKind, Result, panic_text};
use crate::proto::{Call, OpId};

pub(super) struct Scope<'env> {
    state: Lock<State<'env>>,
    /// `None` in a simulation, where requests move only inside the program's calls.
    progress: Option<&'env Progress>,
}

pub(super) struct State<'env> {
    /// `None` while a collective has it, and once the scope has ended.
    core: Option<Box<Core<'env>>>,
    collectives: Collectives<'env>,
    next_id: OpId,
    /// Whether an operation has been started that is worth waking the progress thread for.
    is_urgent: bool,
    /// Whether the progress thread will come again without a nudge.
    is_watched: bool,
    /// A panic on the progress thread, which goes on in the program's next call.
    panic: Option<Box<dyn Any + Send>>,
}

impl<'env> Scope<'env> {
    pub(super) fn new(core: Core<'env>, progress: &'env Progress) -> Self {
        let progress = Some(progress).filter(|_| !core.driver.is_simulated());
        let (core, collectives) = (Some(Box::new(core)), Collectives::new());
        Self {
            state: Lock::new(State {
                core,
                collectives,
                next_id: 0,
                is_urgent: false,
                is_watched: false,
                panic: None,
            }),
            progress,
        }
    }

    /// Runs a call of the program's. `None` if the scope has ended.
    #[inline(always)]
    pub(super) fn with<R>(&self, work: impl FnOnce(&mut State<'env>) -> R) -> Option<R> {
        let mut state = self.state.lock();
        state.core.as_ref()?;
        let result = match state.panic.take() {
            Some(panic) => Err(panic),
            None => state.guard(work),
        };
        let is_urgent = std::mem::take(&mut state.is_urgent);
        let needs_nudge =
            state.is_pending() && (!std::mem::replace(&mut state.is_watched, true) || is_urgent);
        drop(state);
        if let Some(Err(why)) =
            self.progress.filter(|_| needs_nudge).map(|progress| progress.nudge(is_urgent))
        {
            self.state.lock().cannot_start_thread(&why);
        }
        Some(result.unwrap_or_else(|panic| resume_unwind(panic)))
    }

    /// Notes that nobody will wait for an operation that has failed.
    pub(super) fn abandon(&self, id: OpId) {
        // A buffer's own code may drop a request while the state is locked.
        if let Some(core) = self.state.try_lock().as_mut().and_then(|state| state.core.as_mut()) {
            core.unclaimed.abandon(id);
        }
    }

    /// Ends the scope. If operations are unfinished, `why` completes "rank 3 …" in the world's failure.
    pub(super) fn end(&self, scope: &Call, why: impl FnOnce() -> String) {
        let mut state = self.state.lock();
        if state.is_pending() {
            state.core().driver.engine_mut().abort(why());
            state.settle();
            driver::spread_failure(state.core().driver);
        }
        if let Some(core) = state.core.take() {
            // This gives the timeline a call in which the last messages can end.
            core.driver.record_start(scope);
            core.driver.exit(scope);
        }
    }
}

impl Task for Scope<'_> {
    fn step(&self) -> Outcome {
        self.state.visit(State::step).unwrap_or(Outcome::Pending)
    }
}

impl<'env> State<'env> {
    #[inline]
    pub(super) fn core(&mut self) -> &mut Core<'env> {
        self.core.as_mut().expect("the scope has not ended")
    }

    pub(super) fn collectives(&mut self) -> &mut Collectives<'env> {
        &mut self.collectives
    }

    /// The id of a new operation on that many bytes.
    #[inline]
    pub(super) fn new_id(&mut self, bytes: usize) -> OpId {
        self.is_urgent |= bytes >= crate::wire::SEGMENT;
        self.next_id += 1;
        self.next_id
    }

    /// Does what new operations allow, without a poll.
    #[inline(always)]
    pub(super) fn advance(&mut self) {
        self.core().advance();
        if !self.collectives.is_empty() {
            self.collectives.advance(&mut self.core);
        }
        self.settle();
    }

    /// Polls once, and moves every operation as far as it can go.
    pub(super) fn turn(&mut self) {
        if self.collectives.is_empty() {
            self.core().turn(None);
        } else {
            self.core().grant_turn(true);
            self.collectives.advance(&mut self.core);
            self.core().grant_turn(false);
        }
        self.settle();
    }

    /// Takes turns until `is_done`, which is asked only when an operation has finished.
    #[inline(always)]
    pub(super) fn wait(&mut self, goal: Goal, mut is_done: impl FnMut(&Self) -> bool) {
        let only_once = matches!(goal.awaited, Awaited::Polled(_));
        if !only_once {
            self.core().driver.record_waiting_for(&goal.call);
        }
        self.core().set_goal(Some(goal));
        while !is_done(self) {
            let finished = self.core().unclaimed.finished();
            self.turn();
            if only_once {
                break;
            }
            while self.core().unclaimed.finished() == finished {
                self.turn();
            }
        }
        self.core().set_goal(None);
        if !only_once {
            self.core().driver.record_waited();
        }
    }

    /// Waits for all operations, and returns the first error that nobody has waited for.
    pub(super) fn finish(&mut self, scope: &Call) -> Result<()> {
        let (core, collective) = (self.core.as_ref(), self.collectives.oldest());
        let calls =
            core.into_iter().flat_map(|core| core.sends.calls().chain(core.receives.calls()));
        let oldest =
            calls.map(|(id, call)| (id, *call)).chain(collective).min_by_key(|&(id, _)| id);
        if let Some((_, call)) = oldest {
            self.wait(Goal { call, awaited: Awaited::All }, |state| !state.is_pending());
        }
        let Core { driver, unclaimed, .. } = self.core();
        let unseen =
            unclaimed.first().or_else(|| driver.check_once().err().map(|error| (*scope, error)));
        unseen.map_or(Ok(()), |(call, error)| Err(driver::report(driver, &call, error)))
    }

    /// A turn on the progress thread.
    fn step(&mut self) -> Outcome {
        if !self.is_pending() {
            self.is_watched = false;
            return Outcome::Idle;
        }
        let moves = self.core().driver.engine().moves();
        self.panic = self.guard(Self::turn).err();
        let has_moved = self.core().driver.engine().moves() != moves;
        if has_moved { Outcome::Moved } else { Outcome::Pending }
    }

    #[inline]
    fn is_pending(&self) -> bool {
        !self.collectives.is_empty()
            || self
                .core
                .as_ref()
                .is_some_and(|core| !(core.sends.is_empty() && core.receives.is_empty()))
    }

    /// If the world has failed, tells the other ranks, and ends all operations.
    #[inline(always)]
    fn settle(&mut self) {
        if let Some(Err(failure)) = self.core.as_ref().map(|core| core.driver.check()) {
            self.fail(&failure);
        }
    }

    #[cold]
    fn fail(&mut self, failure: &Error) {
        if let Some(core) = &mut self.core {
            core.driver.engine_mut().announce_failure();
            core.driver.flush();
            core.sends.fail(failure, &mut core.unclaimed);
            core.receives.fail(failure, &mut core.unclaimed);
            self.collectives.fail(failure, &mut core.unclaimed);
        }
    }

    /// A panic of an operator, a buffer or the transport leaves operations half done, so it fails the world.
    #[inline(always)]
    fn guard<R>(&mut self, work: impl FnOnce(&mut Self) -> R) -> std::thread::Result<R> {
        catch_unwind(AssertUnwindSafe(|| work(self))).inspect_err(|panic| {
            self.core = self.core.take().or_else(|| self.collectives.recover_core());
            self.core()
                .driver
                .engine_mut()
                .abort(format_args!("panicked: {}", panic_text(&**panic)));
            self.settle();
        })
    }

    #[cold]
    fn cannot_start_thread(&mut self, why: &std::io::Error) {
        let engine = self.core().driver.engine_mut();
        let message =
            format!("rank {} cannot start a thread to move its requests: {why}", engine.rank());
        engine.fail(Error::new(ErrorKind::Io, message).with_origin(engine.rank()));
        self.settle();
    }
}
