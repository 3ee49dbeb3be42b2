//! The calls that a program makes. They check their arguments, turn elements into bytes and a
//! group's ranks into the world's, and leave the rest to `collective` and `endpoint`.

mod groups;
mod machine;
mod mean;
mod messages;
mod movement;
mod neighbors;
mod operator;
mod overlap;
mod recovery;
mod reductions;
mod request;
mod request_set;
mod terms;
#[cfg(test)]
mod tests;
#[cfg(feature = "serde")]
mod values;

use std::cell::Cell;
use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::ops::Range;
use std::panic::Location;
use std::time::Duration;

pub(crate) use machine::start_info;
pub use mean::Float;
pub use messages::Status;
pub use overlap::Overlap;
pub use request::Request;
pub use request_set::RequestSet;
use spmd_profile::Profile;
use terms::Terms;

use crate::collective::{Context, Scratch, Shares};
use crate::endpoint::{Endpoint, Handle, StartInfo, State, warn};
use crate::error::{Error, Result};
use crate::options::Options;
use crate::proto::{Call, Combine, Method, Start};
use crate::transport::Transport;

/// One rank's handle on all the ranks of a program.
///
/// A call that fails has either refused its own arguments, which its documentation says, or has
/// found the world failed. Every later call then returns that same error, on every rank, unless
/// the ranks [recover](Self::recover).
///
/// Every rank must make the same collective calls in the same order. A collective may wait for all
/// the others, so do not count on one returning early.
///
/// # Handles
///
/// A rank can have many handles: the first, those that [`duplicate`](Self::duplicate),
/// [`subworld`](Self::subworld) and [`start`](Self::start) give, and its requests. They share the
/// failure, the options and the profile. Each can be kept in a struct or sent to another thread, but
/// one thread at a time calls for a rank. A call that meets another, or comes from inside an
/// operator, is an [`InvalidArgument`](crate::ErrorKind::InvalidArgument) that changes nothing.
///
/// The rank leaves when its first handle is [closed](Self::close), or its last is dropped. Dropping
/// either of those during a panic fails the world.
#[doc(alias = "MPI_Comm", alias = "MPI_COMM_WORLD", alias = "Communicator")]
pub struct World<T: Transport> {
    handle: Handle,
    is_first: bool,
    /// The endpoint has forgotten the transport's type. `Cell` keeps a handle from being `Sync`.
    transport: PhantomData<Cell<fn() -> T>>,
}

impl<T: Transport> World<T> {
    /// A world over any transport. It does not wait for the other ranks.
    #[doc(alias = "MPI_Init", alias = "init_process_group")]
    pub fn new(transport: T, options: Options) -> Result<Self> {
        let info = start_info(&transport, Start::Apart);
        Self::first(transport, &options, info)
    }

    /// This rank's number, counted from 0. For a group's handle, its rank in the group.
    #[doc(alias = "MPI_Comm_rank", alias = "get_rank")]
    pub fn rank(&self) -> usize {
        self.handle.group.rank()
    }

    /// The number of ranks. For a group's handle, the size of the group.
    #[doc(alias = "MPI_Comm_size", alias = "get_world_size")]
    pub fn size(&self) -> usize {
        self.handle.group.size()
    }

    /// This rank's number in the whole world, for a group's handle too. Errors name
    /// ranks by these numbers.
    pub fn world_rank(&self) -> usize {
        self.endpoint().facts().rank
    }

    /// This rank's part of `0..len`. The parts are in rank order, and the first `len % size` are
    /// one longer than the rest.
    ///
    /// ```
    /// # spmd::mem::launch(3, |world| {
    /// assert_eq!(world.share(10), [0..4, 4..7, 7..10][world.rank()]);
    /// # Ok(()) }).unwrap();
    /// ```
    pub fn share(&self, len: usize) -> Range<usize> {
        self.share_of(len, self.rank())
    }

    /// The [`share`](Self::share) of any rank of this handle.
    ///
    /// # Panics
    ///
    /// If the rank is out of range.
    #[track_caller]
    pub fn share_of(&self, len: usize, rank: usize) -> Range<usize> {
        self.assert_in_range(rank);
        Shares::of(len, 1, self.size()).range(rank)
    }

    /// The [`world_rank`](Self::world_rank) of any rank of this handle.
    ///
    /// # Panics
    ///
    /// If the rank is out of range.
    #[doc(alias = "MPI_Group_translate_ranks", alias = "get_global_rank")]
    #[track_caller]
    pub fn world_rank_of(&self, rank: usize) -> usize {
        self.assert_in_range(rank);
        self.handle.group.member(rank)
    }

    /// Where this rank's time has gone so far. It is empty unless [`Options::profile`] is on.
    #[track_caller]
    pub fn profile(&self) -> Profile {
        self.aside(&Method::Named("profile"), |state| state.profile()).unwrap_or_default()
    }

    /// Changes [`Options::timeout`] for all of this rank's handles. Zero is refused, and does not fail the world.
    #[track_caller]
    pub fn set_timeout(&self, timeout: Option<Duration>) -> Result<()> {
        self.call(Terms::of(&Method::Named("set_timeout"), 0), |state, call| {
            let checked = Options::default().timeout(timeout).validate();
            checked.map_err(|problem| call.invalid(self.world_rank(), problem))?;
            state.set_timeout(timeout);
            Ok(())
        })
    }

    /// Fails the world on every rank, with [`Failed`](crate::ErrorKind::Failed) and this reason. Returns
    /// the error for the caller to return, or the earlier one if the world had already failed. Either
    /// way, this rank takes no part in a [recovery](Self::recover).
    #[doc(alias = "MPI_Abort")]
    #[track_caller]
    pub fn abort(&self, reason: impl Display) -> Error {
        let (call, at) = (Call::named(&Method::Named("abort")), Location::caller());
        let what = format!("aborted at {}:{}: {reason}", at.file(), at.line());
        let aborted = self.endpoint().with_state(&call, |state| Ok(state.abort(&call, what)));
        aborted.unwrap_or_else(|misuse| misuse)
    }

    /// Makes the rank leave, if this is its first handle. Any other handle is only dropped.
    ///
    /// Leaving finishes the requests that send or are collective, withdraws the receives that no
    /// message has matched, delivers all that was sent, and tells the others. They carry on among
    /// themselves. It returns the first error of a request that nobody has waited for, or else the
    /// world's failure, if it has failed. Later calls on the rank's other handles are refused.
    ///
    /// It waits for other ranks' programs only for those requests, and if their messages pass through
    /// this rank, as they do through rank 0 of a TCP star, or it is rank 0 and reports the job's profile.
    #[doc(alias = "MPI_Finalize", alias = "MPI_Comm_free", alias = "destroy_process_group")]
    #[track_caller]
    pub fn close(self) -> Result<()> {
        if self.is_first {
            self.endpoint().leave(&Call::named(&Method::Named("close")))
        } else {
            Ok(())
        }
    }

    /// Calls `observer` as soon as this rank learns of the world's failure, before any call returns
    /// it. A launcher can so hear whom to blame even if the program then exits at once.
    ///
    /// Each call adds an observer. It runs inside a call or on the progress thread, and must not
    /// block, panic or call spmd.
    /// After a [recovery](Self::recover) it is called again for the next failure.
    #[track_caller]
    pub fn on_failure(&self, observer: impl FnMut(&Error) + Send + Sync + 'static) {
        self.aside(&Method::Named("on_failure"), |state| state.observe_failure(Box::new(observer)));
    }

    /// The first handle of a new rank.
    pub(crate) fn first(transport: T, options: &Options, info: StartInfo) -> Result<Self> {
        let handle = Handle::new(Box::new(transport), options, info)?;
        Ok(Self { handle, is_first: true, transport: PhantomData })
    }

    #[inline]
    pub(crate) fn endpoint(&self) -> &Endpoint {
        &self.handle.endpoint
    }

    #[track_caller]
    fn assert_in_range(&self, rank: usize) {
        let last = self.size() - 1;
        assert!(rank <= last, "rank {rank} is out of range: the ranks are 0 to {last}");
    }

    /// Runs a call's work, unless the world has failed.
    #[inline(always)]
    #[track_caller]
    fn call<R>(
        &self,
        terms: Terms,
        work: impl FnOnce(&mut State, &Call) -> Result<R>,
    ) -> Result<R> {
        self.handle.call(terms.call(&self.handle), work)
    }

    #[inline(always)]
    #[track_caller]
    fn collective<R>(
        &self,
        (terms, op): (Terms, &mut dyn Combine),
        algorithm: impl AsyncFnOnce(&mut Context<'_>, &mut Scratch) -> Result<R>,
    ) -> Result<R> {
        let (group, max_message) = (&self.handle.group, self.endpoint().facts().max_message);
        self.call(terms, |state, call| {
            terms.check_root(call, group)?;
            state.collective(call, Context::new(call, group, op, max_message), algorithm)
        })
    }

    /// For a barrier too, which has no bytes.
    #[inline(always)]
    #[track_caller]
    fn all_reduce_bytes(
        &self,
        terms: Terms,
        op: &mut dyn Combine,
        buffer: &mut [u8],
    ) -> Result<()> {
        let (group, max_message) = (&self.handle.group, self.endpoint().facts().max_message);
        self.call(terms, |state, call| {
            state.all_reduce(call, Context::new(call, group, op, max_message), buffer)
        })
    }

    /// For a call that has no way to return an error. If it meets another, it can only warn.
    #[track_caller]
    fn aside<R>(&self, method: &'static Method, work: impl FnOnce(&mut State) -> R) -> Option<R> {
        let done = self.endpoint().with_state(&Call::named(method), |state| Ok(work(state)));
        done.inspect_err(|misuse| warn(&misuse.to_string())).ok()
    }
}

impl<T: Transport> Drop for World<T> {
    fn drop(&mut self) {
        if self.is_first && std::thread::panicking() {
            self.endpoint().fail_and_leave(&Call::named(&Method::Named("drop")), "panicked");
        }
    }
}

impl<T: Transport> fmt::Debug for World<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let failure = self
            .endpoint()
            .with_state(&Call::named(&Method::Named("fmt")), |state| Ok(state.failure()));
        f.debug_struct("World")
            .field("rank", &self.rank())
            .field("size", &self.size())
            .field("failure", &failure.ok().flatten())
            .finish_non_exhaustive()
    }
}
