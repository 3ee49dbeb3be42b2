//! The calls that a program makes. They check their arguments, turn elements into bytes and a
//! group's ranks into the world's, and leave the rest to `collective` and `driver`.

mod groups;
mod machine;
mod messages;
mod movement;
mod operator;
mod overlap;
mod recovery;
mod reductions;
mod terms;
#[cfg(test)]
mod tests;
#[cfg(feature = "serde")]
mod values;

use std::fmt::{self, Display};
use std::ops::Range;
use std::panic::Location;
use std::time::Duration;

pub(crate) use machine::outset_of;
pub use messages::Status;
use overlap::Progress;
pub use overlap::{Overlap, Request};
use terms::Terms;

use crate::collective::{Blocking, Context, Scratch, Shares};
use crate::driver::{self, Driver, DriverOf, Outset, Wait};
use crate::error::{Error, ErrorKind, Result};
use crate::group::Group;
use crate::options::Options;
use crate::profile::Profile;
use crate::proto::{Call, Combine, Method, Start};
use crate::transport::Transport;
use crate::wire::MAX_RANKS;

/// One rank's handle on all the ranks of a program.
///
/// A call that fails has either refused its own arguments, which its documentation says, or has
/// found the world failed. Every later call then returns that same error, on every rank, unless
/// the ranks [recover](Self::recover).
///
/// Every rank must make the same collective calls in the same order. A collective may wait for all
/// the others, so do not count on one returning early.
///
/// Dropping a world [closes](Self::close) it. Dropping it during a panic fails it.
#[doc(alias = "MPI_Comm", alias = "MPI_COMM_WORLD", alias = "Communicator")]
pub struct World<T: Transport> {
    driver: Box<DriverOf<T>>,
    /// The whole world, or the group of the innermost `within`.
    group: Group,
    scratch: Scratch,
    /// The wait that calls such as `try_probe` are in while they find nothing.
    polling: Wait,
    progress: Progress,
}

impl<T: Transport> World<T> {
    /// A world over any transport. It does not wait for the other ranks.
    #[doc(alias = "MPI_Init", alias = "init_process_group")]
    pub fn new(transport: T, options: Options) -> Result<Self> {
        let outset = outset_of(&transport, Start::Apart);
        Self::start(transport, &options, outset)
    }

    /// This rank's number, counted from 0. Inside [`within`](Self::within), its rank in the group.
    #[doc(alias = "MPI_Comm_rank", alias = "get_rank")]
    pub fn rank(&self) -> usize {
        self.group.rank()
    }

    /// The number of ranks. Inside [`within`](Self::within), the size of the group.
    #[doc(alias = "MPI_Comm_size", alias = "get_world_size")]
    pub fn size(&self) -> usize {
        self.group.size()
    }

    /// This rank's number in the whole world, inside [`within`](Self::within) too. Errors name
    /// ranks by these numbers.
    pub fn world_rank(&self) -> usize {
        self.driver.engine().rank()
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
        Shares::of(len, 1, self.size()).range(self.rank())
    }

    /// Where this rank's time has gone so far. It is empty unless [`Options::profile`] is on.
    pub fn profile(&self) -> Profile {
        Driver::profile(&*self.driver)
    }

    /// Changes [`Options::timeout`]. Zero is refused, and does not fail the world.
    #[track_caller]
    pub fn set_timeout(&mut self, timeout: Option<Duration>) -> Result<()> {
        self.call(Terms::of(&Method::Named("set_timeout"), 0), |driver, (call, _)| {
            let checked = Options::default().timeout(timeout).validate();
            checked.map_err(|problem| call.invalid(driver.engine().rank(), problem))?;
            driver.set_timeout(timeout);
            Ok(())
        })
    }

    /// Fails the world on every rank, with [`Failed`](ErrorKind::Failed) and this reason. Returns
    /// the error for the caller to return, or the earlier one if the world had already failed. Either
    /// way, this rank takes no part in a [recovery](Self::recover).
    #[doc(alias = "MPI_Abort")]
    #[track_caller]
    pub fn abort(&mut self, reason: impl Display) -> Error {
        let news = self.call(Terms::of(&Method::Named("abort"), 0), |driver, _| {
            // A failure may be waiting to be read.
            driver.poll_once(&mut ());
            driver.check()
        });
        let (file, line) = (Location::caller().file(), Location::caller().line());
        let own = || self.fail(format_args!("aborted at {file}:{line}: {reason}"));
        let error = news.err().unwrap_or_else(own);
        driver::end_links(&mut *self.driver);
        error
    }

    /// Delivers all that was sent, then tells the others that this rank has left. They carry on
    /// among themselves. Returns the world's failure, if it has failed.
    ///
    /// It does not wait for the other ranks' programs, unless their messages pass through this
    /// rank, as they do through rank 0 of a TCP star, or it is rank 0 and reports the job's profile.
    #[doc(alias = "MPI_Finalize", alias = "destroy_process_group")]
    #[track_caller]
    pub fn close(mut self) -> Result<()> {
        self.leave(&Method::Named("close"))
    }

    /// Calls `observer` as soon as this rank learns of the world's failure, before any call returns
    /// it. A launcher can so hear whom to blame even if the program then exits at once.
    ///
    /// Each call adds an observer. It runs inside a call on this world, and must not block or panic.
    /// After a [recovery](Self::recover) it is called again for the next failure.
    pub fn on_failure(&mut self, observer: impl FnMut(&Error) + Send + Sync + 'static) {
        self.driver.engine_mut().lifecycle_mut().observe(Box::new(observer));
    }

    /// The earlier name of [`on_failure`](Self::on_failure).
    #[doc(hidden)]
    pub fn __on_failure(&mut self, observer: impl FnOnce(&Error) + Send + Sync + 'static) {
        let mut observer = Some(observer);
        self.on_failure(move |failure| observer.take().into_iter().for_each(|once| once(failure)));
    }

    pub(crate) fn start(transport: T, options: &Options, outset: Outset) -> Result<Self> {
        options.validate()?;
        let (rank, size) = (transport.rank(), transport.size());
        if rank >= size || size > MAX_RANKS {
            let message = format!(
                "the transport is rank {rank} of {size}, but a world has 1 to {MAX_RANKS} ranks, \
                 counted from 0"
            );
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        let driver = Box::new(DriverOf::new(transport, options, outset));
        let (group, (scratch, polling, progress)) =
            (driver.engine().groups().world().clone(), Default::default());
        let mut world = Self { driver, group, scratch, polling, progress };
        if options.outputs().is_on() {
            Driver::start_profile(&mut *world.driver, options.outputs().clone())?;
        }
        Ok(world)
    }

    /// `what` completes "rank 3 …".
    pub(crate) fn fail(&mut self, what: impl Display) -> Error {
        self.driver.engine_mut().abort(what)
    }

    /// The world's failure, if a call has returned it to a program that has ended with this error.
    pub(crate) fn known_failure(&mut self, ending: Option<&str>) -> Option<Error> {
        let lifecycle = self.driver.engine_mut().lifecycle_mut();
        ending.into_iter().for_each(|text| lifecycle.fail_if_passed_on(text));
        lifecycle.told_failure().cloned()
    }

    #[track_caller]
    pub(crate) fn leave(&mut self, method: &'static Method) -> Result<()> {
        let call = Terms::of(method, 0).call(&self.driver, &self.group);
        driver::close(&mut *self.driver, &call)
    }

    /// Runs a call's work, unless the world has failed.
    #[inline(always)]
    #[track_caller]
    fn call<R>(
        &mut self,
        terms: Terms,
        work: impl FnOnce(&mut Driver<'_>, (&Call, &Group)) -> Result<R>,
    ) -> Result<R> {
        run(&mut *self.driver, &self.group, terms, work)
    }

    #[inline(always)]
    #[track_caller]
    fn collective<R>(
        &mut self,
        (terms, op): (Terms, &mut dyn Combine),
        algorithm: impl FnOnce(&mut Context<'_, Blocking<'_>>, &mut Scratch) -> Result<R>,
    ) -> Result<R> {
        run(&mut *self.driver, &self.group, terms, |driver, call| {
            terms.check_root(call)?;
            driver.engine_mut().begin_collective(call.0);
            let max_message = driver.engine().limits().message;
            let mut exchange = Blocking::new(driver, op);
            let result =
                algorithm(&mut Context::new(&mut exchange, call, max_message), &mut self.scratch)?;
            driver.check_once()?;
            driver.engine_mut().finish_collective(call.0, call.1).map(|()| result)
        })
    }
}

#[inline(always)]
#[track_caller]
fn run<R>(
    driver: &mut Driver<'_>,
    group: &Group,
    terms: Terms,
    work: impl FnOnce(&mut Driver<'_>, (&Call, &Group)) -> Result<R>,
) -> Result<R> {
    let call = terms.call(driver, group);
    let result = driver.enter(&call).and_then(|()| work(driver, (&call, group)));
    driver.exit(&call);
    result.map_err(|error| driver::report(driver, &call, error))
}

impl<T: Transport> Drop for World<T> {
    fn drop(&mut self) {
        if self.driver.engine().lifecycle().is_closed() {
            return;
        }
        if std::thread::panicking() {
            self.fail("panicked");
        }
        // The peers hear of any failure, and nobody here is left to tell.
        let _ = self.leave(&Method::Named("drop"));
    }
}

impl<T: Transport> fmt::Debug for World<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("World")
            .field("rank", &self.rank())
            .field("size", &self.size())
            .field("failure", &self.driver.check().err())
            .finish_non_exhaustive()
    }
}
