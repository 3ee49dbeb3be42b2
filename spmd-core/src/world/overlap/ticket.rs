//! How the result of an operation gets to its request, and which errors nobody has seen.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::error::{Error, Result};
use crate::proto::{Call, OpId};

/// What a request claims its result with.
pub(super) struct Ticket<R>(Option<Arc<Shared<R>>>);

/// What an operation hands in its result with.
pub(super) struct Completion<R>(Arc<Shared<R>>);

struct Shared<R> {
    id: OpId,
    call: Call,
    result: Mutex<Option<Result<R>>>,
}

/// The errors of a scope that no `wait` has returned. It grows only with the requests that the
/// program still holds.
#[derive(Default)]
pub(super) struct Unclaimed {
    held: BTreeMap<OpId, (Call, Error)>,
    /// The first of those whose requests have been dropped.
    dropped: Option<(OpId, (Call, Error))>,
    /// How many operations have finished, well or not.
    finished: u64,
}

/// The two ends of the way from an operation to its request.
#[inline]
pub(super) fn pair<R>(id: OpId, call: &Call) -> (Ticket<R>, Completion<R>) {
    let shared = Arc::new(Shared { id, call: *call, result: Mutex::new(None) });
    (Ticket(Some(shared.clone())), Completion(shared))
}

impl<R> Completion<R> {
    pub(super) fn fill(self, result: Result<R>, unclaimed: &mut Unclaimed) {
        let Shared { id, call, result: place } = &*self.0;
        unclaimed.finished += 1;
        if let Err(error) = &result {
            unclaimed.held.insert(*id, (*call, error.clone()));
            if Arc::strong_count(&self.0) == 1 {
                unclaimed.abandon(*id);
            }
        }
        *place.lock() = Some(result);
    }
}

impl<R> Ticket<R> {
    /// The operation's id and call, until the result has been taken.
    #[inline]
    pub(super) fn identity(&self) -> Option<(OpId, &Call)> {
        self.0.as_ref().map(|shared| (shared.id, &shared.call))
    }

    /// Filling uses up the completion, so this needs no lock.
    #[inline]
    pub(super) fn is_filled(&self) -> bool {
        self.0.as_ref().is_none_or(|shared| Arc::strong_count(shared) == 1)
    }

    /// The result, if there is one. The ticket is void afterwards.
    #[inline]
    pub(super) fn take(&mut self) -> Option<Result<R>> {
        Arc::into_inner(self.0.take()?)?.result.into_inner()
    }
}

impl Unclaimed {
    pub(super) fn finished(&self) -> u64 {
        self.finished
    }

    pub(super) fn claim(&mut self, id: OpId) {
        self.held.remove(&id);
    }

    /// Nobody can wait for that operation any more.
    pub(super) fn abandon(&mut self, id: OpId) {
        let errors = self.held.remove_entry(&id).into_iter().chain(self.dropped.take());
        self.dropped = errors.min_by_key(|&(id, _)| id);
    }

    /// The error of the operation that was started first.
    pub(super) fn first(&mut self) -> Option<(Call, Error)> {
        let errors = self.held.pop_first().into_iter().chain(self.dropped.take());
        errors.min_by_key(|&(id, _)| id).map(|(_, error)| error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::ErrorKind;

    #[test]
    fn the_earliest_error_that_nobody_claimed_is_kept_and_dropped_requests_take_no_room() {
        let (mut unclaimed, call) = (Unclaimed::default(), Call::tagged(0));
        let (_request, first) = pair::<()>(0, &call);
        first.fill(Err(Error::new(ErrorKind::Mismatch, 0)), &mut unclaimed);
        for id in (1..100).rev() {
            let completion = pair::<()>(id, &call).1;
            completion.fill(Err(Error::new(ErrorKind::Mismatch, id)), &mut unclaimed);
        }
        assert_eq!(unclaimed.held.len(), 1);
        unclaimed.claim(0);
        assert_eq!(unclaimed.first().unwrap().1.to_string(), "1");
    }
}
