//! How the result of an operation gets to its request, and which errors nobody has seen.

use std::collections::BTreeMap;

use crate::error::{Error, Result};
use crate::proto::{Call, OpId};

/// What a request claims its result with.
pub(super) struct Ticket<R>(Option<oneshot::Receiver<Result<R>>>);

/// What an operation hands in its result with.
pub(super) struct Completion<R>(oneshot::Sender<Result<R>>);

/// An operation, and the call that started it.
pub(super) type Identity<'a> = (OpId, &'a Call);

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
pub(super) fn pair<R>() -> (Ticket<R>, Completion<R>) {
    let (sender, receiver) = oneshot::channel();
    (Ticket(Some(receiver)), Completion(sender))
}

impl<R> Completion<R> {
    #[inline(always)]
    pub(super) fn fill(
        self,
        result: Result<R>,
        (id, call): Identity<'_>,
        unclaimed: &mut Unclaimed,
    ) {
        unclaimed.finished += 1;
        match result {
            Ok(output) => drop(self.0.send(Ok(output))),
            Err(error) => {
                unclaimed.held.insert(id, (*call, error.clone()));
                self.0.send(Err(error)).unwrap_or_else(|_| unclaimed.abandon(id));
            }
        }
    }
}

impl<R> Ticket<R> {
    #[inline]
    pub(super) fn is_filled(&self) -> bool {
        self.0.as_ref().is_none_or(|receiver| receiver.has_message() || receiver.is_closed())
    }

    /// The result, if there is one. The ticket is void afterwards.
    #[inline]
    pub(super) fn take(&mut self) -> Option<Result<R>> {
        self.0.take().filter(oneshot::Receiver::has_message)?.recv().ok()
    }
}

impl Unclaimed {
    pub(super) fn finished(&self) -> u64 {
        self.finished
    }

    /// The operation's error, if it has one.
    #[inline]
    pub(super) fn claim(&mut self, id: OpId) -> Option<Error> {
        if self.held.is_empty() { None } else { self.held.remove(&id).map(|(_, error)| error) }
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
        let (_request, first) = pair::<()>();
        first.fill(Err(Error::new(ErrorKind::Mismatch, 0)), (0, &call), &mut unclaimed);
        for id in (1..100).rev() {
            let completion = pair::<()>().1;
            completion.fill(Err(Error::new(ErrorKind::Mismatch, id)), (id, &call), &mut unclaimed);
        }
        assert_eq!(unclaimed.held.len(), 1);
        assert_eq!(unclaimed.claim(0).unwrap().to_string(), "0");
        assert_eq!(unclaimed.first().unwrap().1.to_string(), "1");
    }
}
