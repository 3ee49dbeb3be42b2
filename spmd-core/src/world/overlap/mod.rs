//! Requests: operations that move while the program computes.
//!
//! A [`scope`] owns every operation and its buffer, and a [`Request`] is only a ticket. [`sends`] and
//! [`receives`] are entries in tables, and collectives are futures that run in the [`background`].
//! Whichever thread holds the scope's [`lock`] takes a [`turn`] for all of them: the program's thread
//! when it waits, and the [`progress`] thread while it does not. Outside a scope none of this exists.

mod background;
mod buffer;
mod calls;
mod index;
mod lock;
#[allow(unsafe_code)]
mod progress;
mod receives;
mod request;
mod scope;
mod sends;
mod ticket;
mod turn;

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::rc::Rc;

pub use calls::Overlap;
pub(super) use progress::Progress;
pub use request::Request;
use scope::Scope;
use turn::Core;

use super::World;
use super::terms::Terms;
use crate::driver::{self, Driver};
use crate::error::{Error, Result, panic_text};
use crate::proto::Method;
use crate::transport::Transport;

impl<T: Transport> World<T> {
    /// Runs `body`, which can start sends, receives and collectives that move while it computes.
    ///
    /// ```
    /// # spmd::mem::launch(3, |world| {
    /// use spmd::op::Sum;
    ///
    /// let (rank, size) = (world.rank(), world.size());
    /// let (edge, mut ghost) = ([rank; 4], [0; 4]);
    /// let total = world.overlap(|ops| {
    ///     ops.recv_into((rank + size - 1) % size, 0, &mut ghost[..]);
    ///     ops.send((rank + 1) % size, 0, &edge[..]);
    ///     let sum = ops.all_reduce(vec![1.0; 1000], Sum);
    ///     // Compute here.
    ///     sum.wait()
    /// })?;
    /// assert_eq!((ghost[0], total[0]), ((rank + size - 1) % size, 3.0));
    /// # Ok(()) }).unwrap();
    /// ```
    ///
    /// It finishes every request before it returns, and returns the first error that nobody waited
    /// for. If `body` fails or panics while requests are unfinished, the world fails instead.
    ///
    /// Any set of sends and receives that match completes, at any size and in any order. While the
    /// body computes, this rank is not waiting, so its timeout does not run.
    ///
    /// The body runs on the calling thread. Operators may run on another, which the world starts
    /// when it first needs it and keeps until it closes.
    #[doc(alias = "MPI_Waitall", alias = "nonblocking", alias = "batch_isend_irecv")]
    #[track_caller]
    pub fn overlap<'env, R>(
        &'env mut self,
        body: impl FnOnce(&Overlap<'env>) -> Result<R>,
    ) -> Result<R> {
        self.scope(body, |error| Some(error))
    }

    /// As [`overlap`](Self::overlap), for a body with an error type of its own.
    #[track_caller]
    pub fn try_overlap<'env, R, X: From<Error>>(
        &'env mut self,
        body: impl FnOnce(&Overlap<'env>) -> Result<R, X>,
    ) -> Result<R, X> {
        self.scope(body, |_| None)
    }

    #[track_caller]
    fn scope<'env, R, X: From<Error>>(
        &'env mut self,
        body: impl FnOnce(&Overlap<'env>) -> Result<R, X>,
        show: fn(&X) -> Option<&dyn Display>,
    ) -> Result<R, X> {
        let call = Terms::of(&Method::Named("overlap"), 0).call(&self.driver, &self.group);
        if let Err(failure) = Driver::enter(&mut *self.driver, &call) {
            Driver::exit(&mut *self.driver, &call);
            return Err(driver::report(&mut *self.driver, &call, failure).into());
        }
        Driver::record_scope(&mut *self.driver);
        let core = Core::new(&mut *self.driver, &mut self.scratch, &mut self.polling);
        let scope = Rc::new(Scope::new(core, &self.progress));
        let ops = Overlap::new(scope.clone(), self.group.clone());
        let caught = self.progress.lend(&*scope, || {
            catch_unwind(AssertUnwindSafe(|| {
                let output = body(&ops)?;
                scope.with(|state| state.finish(&call)).transpose()?;
                Ok(output)
            }))
        });
        scope.end(&call, || match &caught {
            Ok(result) => {
                let error = result.as_ref().err().and_then(show).map(|error| format!(": {error}"));
                format!("failed in {call}, with requests unfinished{}", error.unwrap_or_default())
            }
            Err(panic) => format!("panicked: {}", panic_text(&**panic)),
        });
        caught.unwrap_or_else(|panic| resume_unwind(panic))
    }
}
