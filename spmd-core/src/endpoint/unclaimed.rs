//! The errors of requests that no `wait` has returned.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;

use super::table::ScopeId;
use crate::error::Error;
use crate::proto::Call;

/// It grows only with the requests that the program still holds. It has a lock of its own, because a
/// request can be refused or dropped while the endpoint's is taken.
#[derive(Default)]
pub(super) struct Unclaimed {
    errors: Mutex<Errors>,
    /// Spares the lock in a program that has never had an error.
    has_had_any: AtomicBool,
}

/// An error's scope, and then its request's place in the order in which they were started.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Claim(pub(super) ScopeId, pub(super) u64);

#[derive(Default)]
struct Errors {
    held: BTreeMap<Claim, (Call, Error)>,
    /// For each scope, the first of those whose requests have been dropped.
    dropped: BTreeMap<ScopeId, Claim>,
    /// How many requests were refused before they had a place in the order.
    unnumbered: u64,
}

impl Unclaimed {
    pub(super) fn add(&self, claim: Claim, call: &Call, error: &Error) {
        self.has_had_any.store(true, SeqCst);
        self.errors.lock().held.insert(claim, (*call, error.clone()));
    }

    /// For a request that never had the endpoint's lock. It counts as started after all others.
    pub(super) fn new_claim(&self, scope: ScopeId) -> Claim {
        let mut errors = self.errors.lock();
        errors.unnumbered += 1;
        Claim(scope, u64::MAX / 2 + errors.unnumbered)
    }

    /// Whether the error was still unclaimed.
    pub(super) fn claim(&self, claim: Claim) -> bool {
        self.errors.lock().held.remove(&claim).is_some()
    }

    /// Nobody can wait for that request any more.
    #[inline]
    pub(super) fn abandon(&self, claim: Claim) {
        if self.has_had_any.load(SeqCst) {
            self.keep_only_first(claim);
        }
    }

    #[cold]
    fn keep_only_first(&self, claim: Claim) {
        let Errors { held, dropped, .. } = &mut *self.errors.lock();
        if held.contains_key(&claim) {
            let first = dropped.entry(claim.0).or_insert(claim);
            if *first != claim {
                held.remove(&claim.max(*first));
                *first = claim.min(*first);
            }
        }
    }

    /// Forgets a scope's errors, and returns that of the request which was started first.
    #[inline]
    pub(super) fn end_scope(&self, scope: ScopeId) -> Option<(Call, Error)> {
        self.has_had_any.load(SeqCst).then(|| self.take_first(scope))?
    }

    #[cold]
    fn take_first(&self, scope: ScopeId) -> Option<(Call, Error)> {
        let Errors { held, dropped, .. } = &mut *self.errors.lock();
        dropped.remove(&scope);
        let mut first = None;
        while let Some((&claim, _)) = held.range(Claim(scope, 0)..=Claim(scope, u64::MAX)).next() {
            let error = held.remove(&claim);
            first = first.or(error);
        }
        first
    }

    pub(super) fn clear(&self) {
        let Errors { held, dropped, .. } = &mut *self.errors.lock();
        held.clear();
        dropped.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::ErrorKind;

    #[test]
    fn the_earliest_error_that_nobody_claimed_is_kept_and_dropped_requests_take_no_room() {
        let (unclaimed, call, scope) = (Unclaimed::default(), Call::tagged(0), ScopeId::LASTING);
        unclaimed.add(Claim(scope, 0), &call, &Error::new(ErrorKind::Mismatch, 0));
        for id in (1..100).rev() {
            unclaimed.add(Claim(scope, id), &call, &Error::new(ErrorKind::Mismatch, id));
            unclaimed.abandon(Claim(scope, id));
        }
        assert_eq!(unclaimed.errors.lock().held.len(), 2);
        assert!(unclaimed.claim(Claim(scope, 0)));
        assert_eq!(unclaimed.end_scope(scope).unwrap().1.to_string(), "1");
    }
}
