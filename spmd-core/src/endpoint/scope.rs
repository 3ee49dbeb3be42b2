//! Scopes, whose requests may borrow their buffers.
//!
//! # Why it is sound
//!
//! A `Scope<'env>` lets operations that borrow for `'env` into the endpoint's table. One is made only
//! by [`Scope::run`], whose caller chooses `'env` and so outlasts it, or for `'static`. Its lifetime
//! is invariant, and it stays with its endpoint. Before `run` returns or unwinds it takes the lock,
//! sees that every operation of the scope has finished, and ends the scope, or else aborts the
//! process. From then on the table refuses the scope's id, which it never gives out again. In a
//! forked child nothing can take the lock, so no operation is touched there again.

use std::fmt::Display;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::goal::Goal;
use super::profiler::Event;
use super::requests::Started;
use super::state::State;
use super::table::{Entry, ScopeId};
use super::{Endpoint, Handle};
use crate::error::{Error, Result, panic_text};
use crate::group::Group;
use crate::proto::Call;
use crate::work::Prepared;

pub(crate) struct Scope<'env> {
    handle: Handle,
    id: ScopeId,
    borrows: PhantomData<fn(&'env ()) -> &'env ()>,
}

/// Unwinding past an open scope would free buffers that its operations still use.
struct AbortOnDrop;

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        std::process::abort();
    }
}

impl Scope<'static> {
    /// For requests that may last until the rank leaves.
    pub(crate) fn lasting(handle: Handle) -> Self {
        Self { handle, id: ScopeId::LASTING, borrows: PhantomData }
    }
}

impl<'env> Scope<'env> {
    /// Runs `body`, and then waits for the scope's operations. If it has failed or panicked with
    /// some unfinished, the world fails instead, with what `show` makes of the body's error.
    pub(crate) fn run<R, X: From<Error>>(
        handle: &Handle,
        call: Call,
        body: impl FnOnce(Self) -> Result<R, X>,
        show: fn(&X) -> Option<&Error>,
    ) -> Result<R, X> {
        let (id, guard) = (open(handle, &call)?, AbortOnDrop);
        let scope = Self { handle: handle.clone(), id, borrows: PhantomData };
        let caught = catch_unwind(AssertUnwindSafe(|| body(scope)));
        let why = match &caught {
            Ok(Ok(_)) => None,
            Ok(Err(error)) => Some(match show(error) {
                Some(error) => format!("failed in {call}, with requests unfinished: {error}"),
                None => format!("failed in {call}, with requests unfinished"),
            }),
            Err(panic) => Some(format!("panicked: {}", panic_text(&**panic))),
        };
        let ended = end(&handle.endpoint, (id, guard), &call, why);
        let output = caught.unwrap_or_else(|panic| resume_unwind(panic))?;
        Ok(ended.map(|()| output)?)
    }

    #[inline]
    pub(crate) fn handle(&self) -> &Handle {
        &self.handle
    }

    /// The same scope, with that group's ranks.
    pub(crate) fn on(&self, group: &Group) -> Self {
        Self { handle: self.handle.on(group), ..*self }
    }

    /// Posts a request's operation. `from_any` says that it is a receive from any rank.
    #[inline(always)]
    pub(crate) fn start(
        &self,
        call: &mut Call,
        prepared: Prepared<'env>,
        from_any: bool,
    ) -> Started<Entry> {
        // SAFETY: an open scope adopts it, or else it is dropped here. See the module's argument.
        let mut prepared = Some(unsafe { prepared.outlive() });
        self.handle.start_operation(self.id, call, &mut prepared, from_any)
    }

    #[inline]
    pub(super) fn id(&self) -> ScopeId {
        self.id
    }
}

fn open(handle: &Handle, call: &Call) -> Result<ScopeId> {
    handle.endpoint.with_state(call, |state| {
        state.check_handle(call, &handle.group)?;
        state.has_polled = false;
        // The body counts as computing, and the scope is recorded when it ends.
        state.pump.note(Event::Called(call));
        state.pump.note(Event::Withdrawn);
        state.pump.engine.check().map_err(|failure| state.report(call, failure))?;
        Ok(state.table.open_scope())
    })
}

/// `why` completes "rank 3 …" in the world's failure, if the body has failed.
fn end(
    endpoint: &Endpoint,
    (id, guard): (ScopeId, AbortOnDrop),
    call: &Call,
    why: Option<impl Display>,
) -> Result<()> {
    if endpoint.is_in_forked_child() {
        std::mem::forget(guard);
        return endpoint.lock(call).map(drop);
    }
    let (mut state, misuse) = endpoint.lock_by_force(call);
    let finished = catch_unwind(AssertUnwindSafe(|| match why {
        None => state.finish_scope(id, call),
        Some(why) => {
            state.abandon_scope(id, why);
            Ok(())
        }
    }));
    if let Err(panic) = &finished {
        state.survive_panic(&**panic);
    }
    state.table.end_scope(id);
    std::mem::forget(guard);
    state.mailbox.unclaimed.end_scope(id);
    // This gives the timeline a call in which the last messages can end.
    state.pump.note(Event::Called(call));
    state.pump.note(Event::Returned(call));
    finished.unwrap_or_else(|panic| resume_unwind(panic)).and(misuse)
}

impl State {
    /// Waits for all of a scope's operations, and returns the first error that nobody has waited for.
    fn finish_scope(&mut self, id: ScopeId, scope: &Call) -> Result<()> {
        let oldest = self.table.slots_in(id).next().map(|slot| self.table[slot].call);
        if let Some(call) = oldest {
            self.wait_for(Goal::Scope(id), &call);
        }
        let unseen = self.mailbox.unclaimed.end_scope(id);
        match unseen.or_else(|| self.check_once().err().map(|failure| (*scope, failure))) {
            Some((call, error)) => Err(self.report(&call, error)),
            None => Ok(()),
        }
    }

    fn abandon_scope(&mut self, id: ScopeId, why: impl Display) {
        if self.table.pending_in(id) > Some(0) {
            self.fail(why);
            self.spread_failure();
        }
    }
}
