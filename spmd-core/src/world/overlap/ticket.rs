//! How the result of an operation gets to its request, and which errors nobody has seen.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::error::{Error, Result};
use crate::proto::{Call, OpId};

/// Shared by an operation and its request.
pub(super) struct Ticket<R>(Arc<Mutex<Option<Result<R>>>>);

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

impl<R> Ticket<R> {
    pub(super) fn pair() -> (Self, Self) {
        let cell = Arc::new(Mutex::new(None));
        (Self(cell.clone()), Self(cell))
    }

    pub(super) fn fill(
        self,
        (id, call): (OpId, &Call),
        result: Result<R>,
        unclaimed: &mut Unclaimed,
    ) {
        unclaimed.finished += 1;
        if let Err(error) = &result {
            unclaimed.held.insert(id, (*call, error.clone()));
            if Arc::strong_count(&self.0) == 1 {
                unclaimed.abandon(id);
            }
        }
        *self.0.lock() = Some(result);
    }

    pub(super) fn is_filled(&self) -> bool {
        self.0.lock().is_some()
    }

    pub(super) fn take(&self) -> Option<Result<R>> {
        self.0.lock().take()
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
        let (first, _request) = Ticket::<()>::pair();
        first.fill((0, &call), Err(Error::new(ErrorKind::Mismatch, 0)), &mut unclaimed);
        for id in (1..100).rev() {
            let ticket = Ticket::<()>::pair().0;
            ticket.fill((id, &call), Err(Error::new(ErrorKind::Mismatch, id)), &mut unclaimed);
        }
        assert_eq!(unclaimed.held.len(), 1);
        unclaimed.claim(0);
        assert_eq!(unclaimed.first().unwrap().1.to_string(), "1");
    }
}
