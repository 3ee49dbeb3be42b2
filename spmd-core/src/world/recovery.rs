//! Goes on without the ranks that are gone.

use std::time::Duration;

use super::World;
use crate::error::{Error, Result};
use crate::proto::{Call, Method};
use crate::transport::Transport;
use crate::wire::WHOLE_WORLD;

impl<T: Transport> World<T> {
    /// Makes a world of the ranks that remain, after a call has failed with
    /// [`Lost`](crate::ErrorKind::Lost), [`Failed`](crate::ErrorKind::Failed) or
    /// [`Left`](crate::ErrorKind::Left). Every rank needs [`Options::recoverable`](crate::Options::recoverable),
    /// and every rank that remains must call this or close.
    ///
    /// Returns the [`world_rank`](Self::world_rank)s that are gone since the last time, in ascending
    /// order. Every rank that gets `Ok` gets the same list. The survivors keep their order, and have
    /// a new [`rank`](Self::rank) and [`size`](Self::size). Messages that were under way, requests,
    /// older groups and the rank's other handles are void. A rank that dies meanwhile may be missing
    /// from the list. The next call then fails, and this can be called again.
    ///
    /// ```
    /// use spmd::op::Sum;
    ///
    /// let options = spmd::Options::default().recoverable(true);
    /// spmd::mem::launch_with(4, options, |world| {
    ///     if world.rank() == 1 {
    ///         world.abort("out of memory");
    ///         return Ok(());
    ///     }
    ///     assert!(world.barrier().is_err());
    ///     assert_eq!(world.recover()?, [1]);
    ///     assert_eq!(world.all_reduce_scalar(1, Sum)?, 3);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), spmd::LaunchError>(())
    /// ```
    ///
    /// The collective that failed may have finished on some ranks, so survivors must agree on where
    /// to go on.
    ///
    /// # Errors
    ///
    /// There is never a second world. So the survivors must be more than half of the ranks that have
    /// not closed or reported their own failure, or half with the lowest of them, unless `spmd run`
    /// has seen all the others exit. Otherwise it is `Lost`, as it is for a rank that the others
    /// have given up. A rank that neither calls this nor ends is a [`Timeout`](crate::ErrorKind::Timeout).
    ///
    /// It is [`InvalidArgument`](crate::ErrorKind::InvalidArgument) after another kind of failure, or
    /// if some rank is not recoverable. So it is on a sound world, on a group's handle and
    /// inside a scope, where it changes nothing.
    #[doc(alias = "MPI_Comm_shrink", alias = "MPIX_Comm_shrink", alias = "shrink_group")]
    #[track_caller]
    pub fn recover(&mut self) -> Result<Vec<usize>> {
        let call = Call::named(&Method::Named("recover"));
        if self.handle.group.id() != WHOLE_WORLD {
            let problem = "inside a group; call it on the rank's first handle, outside `within`";
            return Err(call.invalid(self.world_rank(), problem));
        }
        let (gone, group) = self
            .endpoint()
            .with_state(&call, |state| Ok((state.recover(&call)?, state.whole_world())))?;
        self.handle.group = group;
        Ok(gone)
    }

    /// For `spmd::rejoin`: ends the links of a world that has lost a rank, which stays failed.
    /// Returns that failure, and the timeout that the next world is to keep.
    #[doc(hidden)]
    #[track_caller]
    pub fn end_after_loss(&mut self) -> Result<(Error, Option<Duration>)> {
        let call = Call::named(&Method::Named("rejoin"));
        if !self.is_first {
            let problem = "on another handle; call it on the rank's first handle, outside `within`";
            return Err(call.invalid(self.world_rank(), problem));
        }
        self.endpoint().with_state(&call, |state| state.end_after_loss(&call))
    }

    /// Calls `observer` with the ranks that are gone, each time that [`recover`](Self::recover) is
    /// about to return them. A launcher can so tell a loss that the job has survived.
    ///
    /// Each call adds an observer. It must not block or panic.
    #[track_caller]
    pub fn on_recovery(&self, observer: impl FnMut(&[usize]) + Send + Sync + 'static) {
        self.aside(&Method::Named("on_recovery"), |state| {
            state.observe_recoveries(Box::new(observer))
        });
    }
}
