//! Many requests, taken as they finish.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::fmt;

use super::request::Request;
use crate::endpoint::Watcher;
use crate::error::Result;
use crate::proto::{Call, Method};

/// Gives the results of requests in the order in which they finish, each under the number that
/// [`push`](Self::push) gave it.
///
/// It is an iterator, whose `next` waits, and is `None` while the set is empty. More requests can be
/// pushed between its calls, and a call costs no more for the many that are pending. All must be of
/// one rank. [`Request::map`] gives unlike requests one type.
///
/// ```
/// # spmd::mem::launch(4, |world| {
/// if world.rank() > 0 {
///     return Ok(world.send(0, 0, &[10 * world.rank()])?);
/// }
/// let (ops, mut answers) = (world.start(), spmd::RequestSet::new());
/// for worker in 1..world.size() {
///     answers.push(ops.recv::<usize>(worker, 0));
/// }
/// for (number, answer) in answers {
///     assert_eq!(answer?, [10 * (number + 1)]);
/// }
/// # Ok(()) }).unwrap();
/// ```
#[doc(alias = "MPI_Waitany", alias = "MPI_Waitsome", alias = "as_completed")]
pub struct RequestSet<'env, R> {
    /// Those not known to have finished. The endpoint watches all below `watched`.
    pending: BTreeMap<usize, Request<'env, R>>,
    watched: usize,
    watcher: Watcher,
    /// Those that have finished, and their numbers in that order.
    finished: BTreeMap<usize, Request<'env, R>>,
    order: BinaryHeap<Reverse<(u64, usize)>>,
    pushed: usize,
}

impl<'env, R> RequestSet<'env, R> {
    /// An empty set.
    pub fn new() -> Self {
        let (pending, watcher, finished, order) = Default::default();
        Self { pending, watched: 0, watcher, finished, order, pushed: 0 }
    }

    /// Adds a request, and gives its number. The numbers count from 0, and none is used twice.
    pub fn push(&mut self, request: Request<'env, R>) -> usize {
        self.pending.insert(self.pushed, request);
        self.pushed += 1;
        self.pushed - 1
    }

    /// How many requests it has yet to give.
    pub fn len(&self) -> usize {
        self.pending.len() + self.finished.len()
    }

    /// Whether it has given all its requests.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Has the endpoint watch the requests that have been pushed since this was last called.
    fn watch_new(&mut self, call: &Call) {
        for number in std::mem::replace(&mut self.watched, self.pushed)..self.pushed {
            let request = &self.pending[&number];
            // Any older one is unfinished, or at least has been watched.
            let oldest = self.pending.first_key_value().and_then(|(_, oldest)| oldest.origin());
            let watched = match (request.origin(), oldest) {
                (Some(origin), Some(oldest)) if !request.has_finished() => oldest
                    .check_same_rank(origin, call)
                    .and_then(|()| origin.watch(call, &self.watcher, number))
                    .map(|()| true),
                _ => Ok(false),
            };
            if !matches!(watched, Ok(true)) {
                self.finish(number, watched.map(drop));
            }
        }
    }

    /// With an error, that takes the place of the request's result.
    fn finish(&mut self, number: usize, outcome: Result<()>) {
        let Some(request) = self.pending.remove(&number) else { return };
        let mut request = outcome.map_or_else(Request::misused, |()| request);
        self.order.push(Reverse((request.order(), number)));
        self.finished.insert(number, request);
    }
}

impl<R> Iterator for RequestSet<'_, R> {
    type Item = (usize, Result<R>);

    #[track_caller]
    fn next(&mut self) -> Option<Self::Item> {
        let call = Call::named(&Method::Named("RequestSet::next"));
        self.watch_new(&call);
        loop {
            let numbers = std::mem::take(&mut *self.watcher.lock());
            for number in numbers {
                self.finish(number, Ok(()));
            }
            if let Some(Reverse((_, number))) = self.order.pop() {
                return Some((number, self.finished.remove(&number)?.wait()));
            }
            let (&number, oldest) = self.pending.first_key_value()?;
            if let Err(misuse) = oldest.origin()?.wait_for_any(&call, &self.watcher) {
                self.finish(number, Err(misuse));
            }
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.len(), Some(self.len()))
    }
}

impl<R> Default for RequestSet<'_, R> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'env, R> Extend<Request<'env, R>> for RequestSet<'env, R> {
    fn extend<I: IntoIterator<Item = Request<'env, R>>>(&mut self, requests: I) {
        for request in requests {
            self.push(request);
        }
    }
}

impl<'env, R> FromIterator<Request<'env, R>> for RequestSet<'env, R> {
    fn from_iter<I: IntoIterator<Item = Request<'env, R>>>(requests: I) -> Self {
        let mut set = Self::new();
        set.extend(requests);
        set
    }
}

impl<R> fmt::Debug for RequestSet<'_, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestSet").field("len", &self.len()).finish_non_exhaustive()
    }
}
