//! The program's handle on one operation.

use std::fmt;
use std::rc::Rc;

use super::scope::{Scope, State};
use super::ticket::{Identity, Ticket};
use super::turn::{Awaited, Goal};
use crate::driver;
use crate::error::Result;
use crate::proto::{Call, OpId};

/// An operation that was started in [`World::overlap`](crate::World::overlap), and whose result is
/// an `R`.
///
/// The scope owns the operation and its buffer, so dropping or forgetting a request is safe: the
/// operation goes on, and the scope waits for it at its end.
#[doc(alias = "MPI_Request", alias = "Work")]
pub struct Request<'env, R> {
    stage: Stage<'env, R>,
}

enum Stage<'env, R> {
    /// It finished as it started.
    Done(Result<R>),
    Started(Started<'env, R>),
}

struct Started<'env, R> {
    scope: Rc<Scope<'env>>,
    id: OpId,
    call: Call,
    /// Where it is, if it is a receive.
    slot: usize,
    ticket: Ticket<R>,
}

impl<'env, R> Request<'env, R> {
    /// Waits until the operation has finished, and gives its result. It also reports a refusal of
    /// the arguments that the operation was started with.
    #[doc(alias = "MPI_Wait")]
    #[inline]
    pub fn wait(mut self) -> Result<R> {
        match self.stage {
            Stage::Done(result) => result,
            Stage::Started(ref mut started) => started.wait(),
        }
    }

    /// Whether [`wait`](Self::wait) would return at once. It never waits, but a loop on it moves
    /// the scope's operations.
    #[doc(alias = "MPI_Test", alias = "is_completed")]
    pub fn is_done(&self) -> bool {
        if let Stage::Started(Started { scope, id, call, ticket, .. }) = &self.stage
            && !ticket.is_filled()
        {
            let goal = Goal { call: *call, awaited: Awaited::Polled(*id) };
            scope.with(|state| state.wait(goal, |_| ticket.is_filled()));
        }
        self.has_finished()
    }

    /// Withdraws a receive that no message has matched yet, and gives `None`. For any other
    /// operation, it is the same as [`wait`](Self::wait).
    #[doc(alias = "MPI_Cancel")]
    pub fn cancel(self) -> Result<Option<R>> {
        if let Stage::Started(Started { scope, id, slot, .. }) = &self.stage
            && let Some(Some(_buffer)) =
                scope.with(|state| state.core().receives.withdraw(*id, *slot))
        {
            return Ok(None);
        }
        self.wait().map(Some)
    }

    pub(super) fn done(result: Result<R>) -> Self {
        Self { stage: Stage::Done(result) }
    }

    #[inline(always)]
    pub(super) fn started(
        scope: &Rc<Scope<'env>>,
        (id, &call): Identity<'_>,
        slot: usize,
        ticket: Ticket<R>,
    ) -> Self {
        Self { stage: Stage::Started(Started { scope: scope.clone(), id, call, slot, ticket }) }
    }

    pub(super) fn has_finished(&self) -> bool {
        match &self.stage {
            Stage::Done(_) => true,
            Stage::Started(started) => started.ticket.is_filled(),
        }
    }

    /// The id and the call of an operation that has been started in that scope.
    pub(super) fn identity_in(&self, scope: &Rc<Scope<'env>>) -> Option<(OpId, Call)> {
        let Stage::Started(started) = &self.stage else { return None };
        Rc::ptr_eq(&started.scope, scope).then_some((started.id, started.call))
    }
}

impl<'env, R> Started<'env, R> {
    fn wait(&mut self) -> Result<R> {
        let Self { scope, id, call, ticket, .. } = self;
        let claim = |state: &mut State<'env>| {
            state.wait(Goal { call: *call, awaited: Awaited::One(*id) }, |_| ticket.is_filled());
            let core = state.core();
            core.unclaimed.claim(*id).map(|error| driver::report(core.driver, call, error))
        };
        let reported = scope.with(claim).flatten();
        let result = ticket.take().expect("the operation has finished");
        reported.map_or(result, Err)
    }
}

impl<R> Drop for Started<'_, R> {
    #[inline]
    fn drop(&mut self) {
        if let Some(Err(_)) = self.ticket.take() {
            self.scope.abandon(self.id);
        }
    }
}

impl<R> fmt::Debug for Request<'_, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("finished", &self.has_finished()).finish_non_exhaustive()
    }
}
