//! Starts operations that own their buffers, and waits for them later.

use std::sync::Arc;
use std::time::Duration;

use super::blocking::Sent;
use super::goal::Goal;
use super::profiler::Event;
use super::scope::Scope;
use super::state::State;
use super::table::{Entry, ScopeId, Watcher};
use super::unclaimed::Claim;
use super::{Endpoint, Handle, guarded};
use crate::error::{Error, Result};
use crate::proto::{Call, Method};
use crate::work::Prepared;

/// A shorter message is copied at once. Lending it to a receiver on another thread would need an
/// operation, which costs more.
const AT_ONCE: usize = 32 << 10;

/// Where a request's operation is. It keeps the rank in its world.
pub(crate) struct Origin {
    endpoint: Arc<Endpoint>,
    call: Call,
    entry: Entry,
    claim: Claim,
}

/// What has become of a call that starts a request. An error is for that request to report.
pub(crate) type Started<T> = Result<T, Box<(Origin, Error)>>;

/// A request that needs no operation gives a number, which counts the rank's requests as they finish.
impl Scope<'_> {
    /// For a request that has nothing to do, but may have a `refusal` to report.
    pub(crate) fn start_empty(&self, mut call: Call, refusal: Result<()>) -> Started<u64> {
        self.handle()
            .start(self.id(), &mut call, |state, _| refusal.map(|()| state.table.next_id()))
    }

    /// Sends a short message with no operation, if nothing stands in its way. With `Err(true)`, the
    /// transport has it, but has yet to flush.
    #[inline(never)]
    pub(crate) fn try_send(
        &self,
        call: &mut Call,
        dest: usize,
        bytes: &[u8],
    ) -> Result<Started<u64>, bool> {
        if bytes.len() >= AT_ONCE {
            return Err(false);
        }
        let mut sent = Sent::Flushed;
        let started = self.handle().start(self.id(), call, |state, call| {
            sent = state.send_at_once(call, dest, bytes)?;
            if sent != Sent::Flushed {
                state.pump.note(Event::Withdrawn);
            }
            Ok(state.table.next_id())
        });
        if sent == Sent::Flushed { Ok(started) } else { Err(sent == Sent::Unflushed) }
    }

    /// For the operation that `call` has started in this scope.
    #[inline(always)]
    pub(crate) fn origin(&self, call: Call, entry: Entry) -> Origin {
        let (endpoint, claim) = (self.handle().endpoint.clone(), Claim(self.id(), entry.id));
        Origin { endpoint, call, entry, claim }
    }

    /// Runs a call of the scope that returns its own error.
    pub(crate) fn call<R>(
        &self,
        call: &Call,
        work: impl FnOnce(&mut State) -> Result<R>,
    ) -> Result<R> {
        self.handle().endpoint.with_state(call, |state| {
            self.handle().check_scope(state, self.id(), call)?;
            let result = state.pump.engine.check().and_then(|()| work(state));
            result.map_err(|error| state.report(call, error))
        })
    }
}

impl Handle {
    /// If it is refused, what was `prepared` stays there, to be dropped outside the lock.
    pub(super) fn start_operation(
        &self,
        scope: ScopeId,
        call: &mut Call,
        prepared: &mut Option<Prepared<'static>>,
        from_any: bool,
    ) -> Started<Entry> {
        self.start(scope, call, |state, call| {
            if from_any {
                state.take_in_arrivals();
            }
            let entry = state.table.add(scope, call);
            let op = &mut state.table[entry.slot];
            op.work.adopt(prepared.take().expect("it is started once"));
            op.group = (from_any || call.signature.is_collective()).then(|| self.group.clone());
            state.table.list(entry.slot);
            match state.table[entry.slot].work.step.receives.is_empty() {
                true => state.post(entry.slot, true),
                false => state.post_receive(entry.slot),
            }
            // A rank that always comes last to its meetings would otherwise never read its frames.
            if call.signature.is_collective() && !state.table.is_pending(entry) {
                state.poll(Duration::ZERO);
            }
            state.advance();
            if !state.is_watched && state.table.has_requests() {
                self.endpoint.wake_progress_thread(state);
            }
            state.activity.has_started = true;
            Ok(entry)
        })
    }

    /// Runs the work of a call that starts a request.
    #[inline(always)]
    fn start<T>(
        &self,
        scope: ScopeId,
        call: &mut Call,
        work: impl FnOnce(&mut State, &Call) -> Result<T>,
    ) -> Started<T> {
        let mut state = match self.endpoint.lock(call) {
            Ok(state) => state,
            Err(misuse) => {
                let claim = self.endpoint.mailbox.unclaimed.new_claim(scope);
                return Err(self.refuse(claim, call, misuse));
            }
        };
        if let Err(error) = self.check_scope(&state, scope, call) {
            return Err(self.refuse(Claim(ScopeId::LASTING, state.table.next_id()), call, error));
        }
        guarded(
            &mut state,
            #[inline(always)]
            |state| {
                let started = state.enter(call, &self.group).and_then(|()| work(state, call));
                state.pump.note(Event::Started);
                started
                    .map_err(|error| self.refuse(Claim(scope, state.table.next_id()), call, error))
            },
        )
    }

    #[cold]
    fn refuse(&self, claim: Claim, call: &Call, error: Error) -> Box<(Origin, Error)> {
        // It has no place in its group's order, so reporting it must not fail the world.
        let call = call.outside_order();
        self.endpoint.mailbox.unclaimed.add(claim, &call, &error);
        Box::new((
            Origin { endpoint: self.endpoint.clone(), call, entry: Entry::NONE, claim },
            error,
        ))
    }

    #[inline(always)]
    fn check_scope(&self, state: &State, scope: ScopeId, call: &Call) -> Result<()> {
        if state.table.pending_in(scope).is_none() {
            let problem = "this Overlap has outlived its scope; use it only inside World::overlap";
            return Err(call.invalid(self.endpoint.facts.rank, problem));
        }
        state.check_handle(call, &self.group)
    }
}

/// An error from any of these is misuse, and says nothing of the operation.
impl Origin {
    /// Waits until the operation has finished. `has_finished` says that it is known to have.
    #[inline]
    #[track_caller]
    pub(crate) fn wait(&self, has_finished: bool) -> Result<()> {
        if has_finished && !self.endpoint.facts.is_profiled {
            return Ok(());
        }
        self.endpoint.with_state(&Call::named(&Method::Named("wait")), |state| {
            state.wait_for(Goal::Request(self.entry), &self.call);
            Ok(())
        })
    }

    /// Polls once, for a program that looks whether the operation has finished.
    #[track_caller]
    pub(crate) fn poll(&self) -> Result<()> {
        self.endpoint.with_state(&Call::named(&Method::Named("is_done")), |state| {
            state.pursue(Goal::Request(self.entry), |state| state.poll_for_request(&self.call));
            Ok(())
        })
    }

    /// Whether it was a receive that no message had matched, and is now withdrawn.
    #[track_caller]
    pub(crate) fn withdraw(&self) -> Result<bool> {
        self.endpoint.with_state(&Call::named(&Method::Named("cancel")), |state| {
            let Entry { slot, .. } = self.entry;
            let is_unmatched =
                state.table.is_pending(self.entry) && state.table[slot].is_unmatched();
            if is_unmatched {
                state.withdraw(slot, "it has been cancelled");
                state.mailbox.unclaimed.claim(self.claim);
            }
            Ok(is_unmatched)
        })
    }

    /// What `wait` is to return for the operation's error.
    #[cold]
    #[track_caller]
    pub(crate) fn report(&self, error: Error) -> Error {
        if !self.endpoint.mailbox.unclaimed.claim(self.claim) {
            return error;
        }
        let report = |state: &mut State| Ok(state.report(&self.call, error.clone()));
        self.endpoint.with_state(&Call::named(&Method::Named("wait")), report).unwrap_or(error)
    }

    /// Has `number` put in the watcher once the operation has finished, which may be at once.
    pub(crate) fn watch(&self, call: &Call, watcher: &Watcher, number: usize) -> Result<()> {
        self.endpoint.with_state(call, |state| {
            match state.table.is_pending(self.entry) {
                true => state.table[self.entry.slot].watcher = Some((watcher.clone(), number)),
                false => watcher.lock().push(number),
            }
            Ok(())
        })
    }

    /// Waits until the watcher has a number. It must watch this operation, or another of its rank.
    pub(crate) fn wait_for_any(&self, call: &Call, watcher: &Watcher) -> Result<()> {
        self.endpoint.with_state(call, |state| {
            state.wait_for(Goal::Any(watcher.clone()), &self.call);
            Ok(())
        })
    }

    /// Refuses a request of another rank than this one's, since one wait cannot serve both.
    pub(crate) fn check_same_rank(&self, other: &Self, call: &Call) -> Result<()> {
        if Arc::ptr_eq(&self.endpoint, &other.endpoint) {
            return Ok(());
        }
        let problem =
            format_args!("the request of {} belongs to another world or rank", other.call);
        Err(call.invalid(self.endpoint.facts.rank, problem))
    }
}

impl Drop for Origin {
    #[inline]
    fn drop(&mut self) {
        self.endpoint.mailbox.unclaimed.abandon(self.claim);
    }
}

impl State {
    /// Waits for requests. The profile puts the time down to `call`.
    pub(super) fn wait_for(&mut self, goal: Goal, call: &Call) {
        self.pump.note(Event::Awaiting(call));
        self.pursue(goal, |state| state.wait(call));
        self.pump.note(Event::Awaited(call));
    }

    /// Ends a receive that no message has matched. `why` is for a `wait` that may yet follow.
    pub(super) fn withdraw(&mut self, slot: usize, why: &str) {
        let error = self.table[slot].call.invalid(self.pump.engine.rank(), why);
        self.finish(slot, Err(error));
    }

    fn poll_for_request(&mut self, call: &Call) {
        if !self.waiting.stranded.is_empty() && self.pump.is_flushed(self.pump.engine.rank()) {
            self.end_stranded(true);
        }
        if !self.has_reached_goal() && self.pump.engine.is_sound() {
            self.polled_in_vain(call, Duration::ZERO);
        }
        if self.pump.is_working() {
            self.turn(Duration::ZERO);
        }
    }
}
