//! The program's handle on one operation, and how the operation's result gets to it.

use std::fmt;

use crate::endpoint::{Origin, Scope, Started};
use crate::error::{Error, Result};
use crate::proto::Call;
use crate::recycled;
use crate::work::{Owner, Prepared, Received};

/// An operation that an [`Overlap`](crate::Overlap) has started, and whose result is an `R`.
///
/// Dropping or forgetting a request is safe: the operation goes on. Its scope waits for it at its
/// end, or if it has none, [`close`](crate::World::close) does.
#[doc(alias = "MPI_Request", alias = "Work")]
pub struct Request<'env, R> {
    // An error can be given up only once the ticket has been dropped, so that comes first.
    ticket: Ticket<'env, R>,
    /// `None` if it succeeded as it started.
    origin: Option<Origin>,
}

/// A result, and its place in the order in which the rank's requests finished.
type Finished<R> = (u64, Result<R>);

/// What a request claims its result with.
pub(super) enum Ticket<'env, R> {
    Filled(Finished<R>),
    Open(recycled::Receiver<Finished<R>>),
    Mapped(Box<dyn Mapped<R> + Send + 'env>),
}

/// A ticket for another type, and the way from that type to `R`.
pub(super) trait Mapped<R> {
    fn is_filled(&self) -> bool;
    fn order(&mut self) -> u64;
    fn take(self: Box<Self>) -> Result<R>;
}

/// A buffer of the program's while an operation has it, and the other end of the ticket.
pub(super) struct Owned<B, R> {
    output: fn(B, Received) -> R,
    /// `None` once the operation has finished.
    held: Option<(B, recycled::Sender<Finished<R>>)>,
}

impl<'env, R> Request<'env, R> {
    /// Waits until the operation has finished, and gives its result. It also reports a refusal of
    /// the arguments that the operation was started with.
    #[doc(alias = "MPI_Wait")]
    #[inline]
    #[track_caller]
    pub fn wait(self) -> Result<R> {
        let Some(origin) = &self.origin else { return self.ticket.take() };
        origin.wait(self.ticket.is_filled())?;
        match self.ticket.take() {
            Ok(output) => Ok(output),
            Err(error) => Err(origin.report(error)),
        }
    }

    /// Whether [`wait`](Self::wait) would return at once. It never waits, but a loop on it moves
    /// the rank's operations.
    #[doc(alias = "MPI_Test", alias = "is_completed")]
    #[track_caller]
    pub fn is_done(&self) -> bool {
        match &self.origin {
            // If this call meets another, `wait` returns at once too, and says so.
            Some(origin) if !self.has_finished() => origin.poll().is_err() || self.has_finished(),
            _ => true,
        }
    }

    /// Withdraws a receive that no message has matched yet, and gives `None`. For any other
    /// operation, it is the same as [`wait`](Self::wait).
    #[doc(alias = "MPI_Cancel")]
    #[track_caller]
    pub fn cancel(self) -> Result<Option<R>> {
        match &self.origin {
            Some(origin) if origin.withdraw()? => Ok(None),
            _ => self.wait().map(Some),
        }
    }

    /// The same request, with `f` of its result. Unlike requests can so share a
    /// [`RequestSet`](crate::RequestSet) or a list. `f` runs in the call that gives the result.
    ///
    /// ```
    /// # spmd::mem::launch(2, |world| {
    /// use spmd::op::Max;
    ///
    /// let ops = world.start();
    /// let requests = [ops.barrier().map(|()| None), ops.all_reduce_scalar(ops.rank(), Max).map(Some)];
    /// assert_eq!(requests.map(|request| request.wait().unwrap()), [None, Some(1)]);
    /// # Ok(()) }).unwrap();
    /// ```
    pub fn map<S>(self, f: impl FnOnce(R) -> S + Send + 'env) -> Request<'env, S>
    where
        R: Send + 'env,
    {
        Request { ticket: Ticket::Mapped(Box::new((self.ticket, f))), origin: self.origin }
    }

    /// For a call that has needed no operation.
    #[inline(always)]
    pub(super) fn at_once(started: Started<u64>, output: R) -> Self {
        match started {
            Ok(order) => Self { ticket: Ticket::Filled((order, Ok(output))), origin: None },
            Err(refusal) => Self::refused(*refusal),
        }
    }

    /// Posts an operation in a scope. `from_any` says that it is a receive from any rank.
    #[inline(always)]
    pub(super) fn post(
        scope: &Scope<'env>,
        (prepared, mut call): (Prepared<'env>, Call),
        from_any: bool,
        ticket: Ticket<'env, R>,
    ) -> Self {
        match scope.start(&mut call, prepared, from_any) {
            Ok(entry) => Self { ticket, origin: Some(scope.origin(call, entry)) },
            Err(refusal) => Self::refused(*refusal),
        }
    }

    #[cold]
    fn refused((origin, error): (Origin, Error)) -> Self {
        Self { ticket: Ticket::Filled((0, Err(error))), origin: Some(origin) }
    }

    /// Takes the place of a request that cannot be waited for.
    pub(super) fn misused(error: Error) -> Self {
        Self { ticket: Ticket::Filled((0, Err(error))), origin: None }
    }

    pub(super) fn has_finished(&self) -> bool {
        self.ticket.is_filled()
    }

    /// For a request that has finished, a number that is higher for those that finished later.
    pub(super) fn order(&mut self) -> u64 {
        self.ticket.order()
    }

    pub(super) fn origin(&self) -> Option<&Origin> {
        self.origin.as_ref()
    }
}

impl<R> Ticket<'_, R> {
    #[inline]
    fn is_filled(&self) -> bool {
        match self {
            Self::Filled(_) => true,
            Self::Open(receiver) => receiver.is_ready(),
            Self::Mapped(mapped) => mapped.is_filled(),
        }
    }

    fn order(&mut self) -> u64 {
        match self {
            Self::Filled((order, _)) => *order,
            Self::Open(receiver) => {
                *self = Self::Filled(receiver.take().unwrap_or_else(lost));
                self.order()
            }
            Self::Mapped(mapped) => mapped.order(),
        }
    }

    /// For a ticket that is filled.
    #[inline]
    fn take(self) -> Result<R> {
        match self {
            Self::Filled((_, result)) => result,
            Self::Open(mut receiver) => receiver.take().unwrap_or_else(lost).1,
            Self::Mapped(mapped) => mapped.take(),
        }
    }
}

impl<R, S, F: FnOnce(R) -> S> Mapped<S> for (Ticket<'_, R>, F) {
    fn is_filled(&self) -> bool {
        self.0.is_filled()
    }

    fn order(&mut self) -> u64 {
        self.0.order()
    }

    fn take(self: Box<Self>) -> Result<S> {
        let (ticket, f) = *self;
        ticket.take().map(f)
    }
}

impl<B, R> Owned<B, R> {
    #[inline]
    pub(super) fn new<'env>(buffer: B, output: fn(B, Received) -> R) -> (Self, Ticket<'env, R>) {
        let (sender, receiver) = recycled::channel();
        (Self { output, held: Some((buffer, sender)) }, Ticket::Open(receiver))
    }

    #[inline]
    pub(super) fn buffer(&mut self) -> &mut B {
        &mut self.held.as_mut().expect("the operation has not finished").0
    }
}

impl<B, R> Owner for Owned<B, R> {
    fn finish(&mut self, order: u64, outcome: Result<Received>) -> bool {
        let Some((buffer, sender)) = self.held.take() else { return false };
        sender.send((order, outcome.map(|received| (self.output)(buffer, received))))
    }
}

impl<R> fmt::Debug for Request<'_, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("finished", &self.has_finished()).finish_non_exhaustive()
    }
}

/// What a ticket has if its operation ended without a word.
#[cold]
fn lost<R>() -> Finished<R> {
    let message = "a request was lost, because dropping its buffer or its operator panicked";
    (0, Err(Error::new(crate::ErrorKind::Failed, message)))
}
