//! One rank's end of a world: the protocol, the transport and the operations under way, behind one
//! lock. All of this works on bytes and on `dyn Transport`, so it is compiled once.
//!
//! A send, a receive and a collective are all *operations* in one [`table`]. A request is one that
//! owns its buffers, and a [`blocking`] call is one that borrows them and is waited for at once.
//! Whoever has the [`lock`] moves them all: it polls through the [`pump`], and then lets them
//! [`advance`]. That is the program's thread while it [`wait`]s, and the [`progress`] thread while
//! it does not.

mod advance;
mod backoff;
mod blocking;
mod ending;
mod exiting;
mod goal;
mod index;
#[allow(unsafe_code)]
mod lock;
mod meeting;
mod profiler;
mod progress;
mod pump;
mod recovering;
mod requests;
#[allow(unsafe_code)]
mod scope;
mod state;
mod step;
mod table;
mod unclaimed;
mod wait;

use std::fmt::Display;
use std::hash::BuildHasher;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::time::Duration;

pub(crate) use blocking::Deadline;
use lock::{Busy, Lock};
use parking_lot::Mutex;
use profiler::Event;
use progress::Progress;
use pump::Pump;
use recovering::Recovery;
pub(crate) use requests::{Origin, Started};
use rustc_hash::FxBuildHasher;
pub(crate) use scope::Scope;
use spmd_host::Parent;
use state::Mailbox;
pub(crate) use state::State;
pub(crate) use table::Watcher;
pub(crate) use wait::warn;

use crate::collective::Scratch;
use crate::error::{Error, ErrorKind, Result};
use crate::group::Group;
use crate::options::Options;
use crate::placement::{Cores, Place, window_id};
use crate::proto::{Call, Engine, Method, Start};
use crate::transport::{Transport, Upkeep};
use crate::wire::{Hello, MAX_RANKS, Program, site};

/// Dropping it makes the rank leave.
pub(crate) struct Endpoint {
    state: Arc<Lock<State>>,
    mailbox: Arc<Mailbox>,
    /// `None` in a simulation, or if the transport forbids it. Requests then move only inside calls.
    progress: Option<Progress>,
    facts: Facts,
    process: Parent,
    /// For the algorithms of requests. Each takes it while it runs.
    scratch: Arc<Mutex<Scratch>>,
}

/// What never changes, and so needs no lock.
#[derive(Clone, Copy)]
pub(crate) struct Facts {
    /// In the whole world.
    pub(crate) rank: usize,
    pub(crate) host: Option<u64>,
    pub(crate) max_message: u64,
    is_strict: bool,
    is_profiled: bool,
}

/// An endpoint, and the group whose ranks and message space its calls use.
#[derive(Clone)]
pub(crate) struct Handle {
    pub(crate) endpoint: Arc<Endpoint>,
    pub(crate) group: Group,
}

/// What a rank knows when it starts, besides its transport and its options.
#[derive(Clone, Copy)]
pub(crate) struct StartInfo {
    pub(crate) start: Start,
    pub(crate) cores: Option<Cores>,
}

impl Handle {
    /// The first handle of a new endpoint, for the whole world.
    pub(crate) fn new(
        mut transport: Box<dyn Transport>,
        options: &Options,
        info: StartInfo,
    ) -> Result<Self> {
        options.validate()?;
        let (rank, size, host) = (transport.rank(), transport.size(), transport.host());
        if rank >= size || size > MAX_RANKS {
            let message = format!(
                "the transport is rank {rank} of {size}, but a world has 1 to {MAX_RANKS} ranks, \
                 counted from 0"
            );
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        let (upkeep, is_simulated) = (Upkeep::new(), transport.is_simulated());
        let waker = transport.attach(upkeep.clone());
        let has_thread = !is_simulated && upkeep.allows_thread();
        let needs_upkeep = size > 1 && upkeep.interval().is_some();
        let (progress, mailbox) = (Progress::new(upkeep), Arc::new(Mailbox::default()));
        let (limits, recoverable) = (options.limits(), options.is_recoverable());
        let name = FxBuildHasher.hash_one(spmd_host::program_name());
        let program = Program { name, is_strict: options.is_strict() };
        let (is_strict, is_profiled) = (options.is_strict(), options.outputs().is_on());
        // The profile follows a delay from rank to rank along the frames.
        let window = window_id(&*transport).filter(|_| !is_profiled);
        let place = Place { host, cores: info.cores, window };
        let hello = Hello { limits, place, program, recoverable };
        let engine = Engine::new(rank, size, hello, info.start);
        let group = engine.groups().world().clone();
        let recovery = recoverable.then(|| Box::new(Recovery::new(rank, size, hello, info.start)));
        let pump = Pump::new(transport, engine, recovery);
        let state = State::new(pump, options, progress.signals(), mailbox.clone());
        let endpoint = Arc::new(Endpoint {
            state: Arc::new(Lock::new(state, waker)),
            mailbox,
            progress: Some(progress).filter(|_| has_thread),
            facts: Facts { rank, host, max_message: limits.message, is_strict, is_profiled },
            process: Parent::this_process(),
            scratch: Arc::default(),
        });
        if info.start == Start::Apart && !is_simulated {
            exiting::end_at_exit(&endpoint);
        }
        endpoint.with_state(&Call::named(&Method::Named("World::new")), |state| {
            if needs_upkeep {
                endpoint.start_progress_thread(state);
                state.pump.engine.check()?;
            }
            if is_profiled { state.start_profile(options.outputs().clone()) } else { Ok(()) }
        })?;
        Ok(Self { endpoint, group })
    }

    pub(crate) fn on(&self, group: &Group) -> Self {
        Self { endpoint: self.endpoint.clone(), group: group.clone() }
    }

    /// Runs a blocking call's work, unless the world has failed.
    #[inline(always)]
    pub(crate) fn call<R>(
        &self,
        mut call: Call,
        work: impl FnOnce(&mut State, &Call) -> Result<R>,
    ) -> Result<R> {
        let mut state = self.endpoint.lock(&call)?;
        state.check_handle(&call, &self.group)?;
        guarded(
            &mut state,
            #[inline(always)]
            |state| {
                state.has_polled = false;
                let result = state.enter(&mut call, &self.group).and_then(|()| work(state, &call));
                state.pump.note(Event::Returned(&call));
                result.map_err(|error| state.report(&call, error))
            },
        )
    }
}

impl Endpoint {
    #[inline]
    pub(crate) fn facts(&self) -> &Facts {
        &self.facts
    }

    pub(crate) fn scratch(&self) -> Arc<Mutex<Scratch>> {
        self.scratch.clone()
    }

    /// Runs `work` whatever has become of the world. The profile does not count it as a call.
    #[inline(always)]
    pub(crate) fn with_state<R>(
        &self,
        call: &Call,
        work: impl FnOnce(&mut State) -> Result<R>,
    ) -> Result<R> {
        guarded(&mut *self.lock(call)?, work)
    }

    /// Finishes the requests, tells the others that this rank has left, and frees the transport and
    /// the thread. Returns the world's failure, or else the first error that nobody has waited for.
    pub(crate) fn leave(&self, call: &Call) -> Result<()> {
        self.with_state(call, |state| self.leave_locked(state, call))
    }

    /// Runs `last` and leaves, for a body that has ended. Nobody could try that again, so it does
    /// not give way to another thread's call.
    pub(crate) fn leave_after<R>(
        &self,
        call: &Call,
        last: impl FnOnce(&mut State) -> R,
    ) -> (R, Result<()>) {
        let (mut state, misuse) = self.lock_by_force(call);
        guarded(&mut state, |state| (last(state), self.leave_locked(state, call).and(misuse)))
    }

    /// Whether the caller is not the rank, but a child that it has forked.
    #[inline(always)]
    pub(crate) fn is_in_forked_child(&self) -> bool {
        self.process.is_in_child()
    }

    /// Fails the world and leaves it. `what` completes "rank 3 …".
    pub(crate) fn fail_and_leave(&self, call: &Call, what: impl Display) {
        // The peers hear of the failure, and nobody here is left to tell.
        let _ = self.with_state(call, |state| Ok(state.fail(what))).and_then(|_| self.leave(call));
    }

    /// Leaves where no error can be returned. Gives the warning for a refusal that nobody has waited
    /// for, or for a failure of a kind that `matters` and that no call has returned.
    fn leave_unasked(
        &self,
        state: &mut State,
        call: &Call,
        matters: impl FnOnce(ErrorKind) -> bool,
    ) -> Option<String> {
        let was_told = state.pump.engine.lifecycle().told_failure().is_some();
        let error = self.leave_locked(state, call).err()?;
        if state.pump.engine.is_sound() {
            return Some(error.to_string());
        }
        // The rest of the text would name a line of spmd's own.
        (!was_told && matters(error.kind())).then(|| error.cause().to_owned())
    }

    fn leave_locked(&self, state: &mut State, call: &Call) -> Result<()> {
        if let Some(progress) = &self.progress {
            progress.stop();
        }
        state.leave(call, self.facts.is_strict)
    }

    #[inline(always)]
    fn lock(&self, call: &Call) -> Result<lock::Guard<'_, State>> {
        if self.is_in_forked_child() {
            let problem = "from a forked child, which is not the rank; only its parent can";
            return Err(call.invalid(self.facts.rank, problem));
        }
        self.state.lock(call.location).map_err(|busy| self.misuse(call, busy))
    }

    /// For the end of a scope or a body, which cannot be refused. It waits for another thread's call,
    /// and also gives the error for meeting it. If that call takes long, it fails the world with that.
    /// A forked child would wait for ever, so it must not call this.
    fn lock_by_force(&self, call: &Call) -> (lock::Guard<'_, State>, Result<()>) {
        let mut misuse = Ok(());
        loop {
            match self.lock(call) {
                Ok(state) if misuse.is_ok() => return (state, misuse),
                Ok(state) => {
                    *self.mailbox.eviction.lock() = None;
                    return (state, misuse);
                }
                Err(error) => {
                    *self.mailbox.eviction.lock() = Some(error.clone());
                    misuse = Err(error);
                    std::thread::sleep(Duration::from_micros(100));
                }
            }
        }
    }

    #[cold]
    fn misuse(&self, call: &Call, busy: Busy) -> Error {
        let rule = "one thread at a time calls for a rank, and never from inside an operator";
        match busy {
            Busy::Call(other) => call.invalid(
                self.facts.rank,
                format_args!("its call at {} has not returned; {rule}", site(other)),
            ),
            Busy::Visit => call
                .invalid(self.facts.rank, format_args!("from inside a request's operator; {rule}")),
        }
    }

    #[cold]
    fn wake_progress_thread(&self, state: &mut State) {
        state.is_watched = true;
        self.start_progress_thread(state);
        self.progress.as_ref().inspect(|progress| progress.wake());
    }

    fn start_progress_thread(&self, state: &mut State) {
        let rank = self.facts.rank;
        if let Some(Err(why)) =
            self.progress.as_ref().map(|progress| progress.start(rank, &self.state))
        {
            let message = format!("rank {rank} cannot start its progress thread: {why}");
            state.pump.engine.fail(Error::new(ErrorKind::Io, message).with_origin(rank));
            state.fail_operations();
        }
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        if self.is_in_forked_child() {
            // The links are the parent's, and the thread does not exist here.
            return std::mem::forget((self.state.clone(), self.progress.take()));
        }
        // A request has held the last handle, and that thread has the lock until its visit ends.
        if let Some(progress) = self.progress.take_if(|progress| progress.is_this_thread()) {
            let (state, mailbox, scratch) =
                (self.state.clone(), self.mailbox.clone(), self.scratch());
            return progress.stop_and_drop(Self {
                state,
                mailbox,
                scratch,
                progress: None,
                ..*self
            });
        }
        let call = Call::named(&Method::Named("drop"));
        if std::thread::panicking() {
            self.fail_and_leave(&call, "panicked");
        }
        // Some rank's call returns any other failure, but all ranks may find these only now.
        let may_go_unseen = |kind| matches!(kind, ErrorKind::Mismatch | ErrorKind::Left);
        let left =
            self.with_state(&call, |state| Ok(self.leave_unasked(state, &call, may_go_unseen)));
        if let Some(text) = left.unwrap_or_else(|error| Some(error.to_string())) {
            warn(&text);
        }
        if let Some(progress) = &self.progress {
            progress.stop();
        }
    }
}

/// A panic in `work` fails the world before it goes on.
#[inline(always)]
fn guarded<R>(state: &mut State, work: impl FnOnce(&mut State) -> R) -> R {
    catch_unwind(AssertUnwindSafe(
        #[inline(always)]
        || work(state),
    ))
    .unwrap_or_else(|panic| {
        state.survive_panic(&*panic);
        resume_unwind(panic)
    })
}
