//! The handle that starts requests, and its point-to-point calls.

mod collectives;

use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;

use bytemuck::{Pod, cast_slice};

use super::World;
use super::request::{Owned, Request};
use super::terms::{Terms, resolve};
use crate::endpoint::{Handle, Scope, Watcher};
use crate::error::{Error, Result};
use crate::group::Group;
use crate::proto::{Call, Method, RecvOp, SendOp};
use crate::transport::Transport;
use crate::work::{Plan, Prepared, Received};

/// Starts operations that move while the program computes. [`World::start`] gives one for buffers
/// that are owned, and [`World::overlap`] passes its body one for buffers that may be borrowed.
///
/// Each call returns a [`Request`] at once. It takes its buffer by value, and
/// [`wait`](Request::wait) gives that back. A buffer can be owned, like a `Vec`, or borrowed for
/// `'env`, which outlasts the scope. So no code can touch a buffer while it is in flight:
///
/// ```compile_fail,E0506
/// # spmd::mem::launch(1, |world| {
/// let mut halo = [0.0; 8];
/// world.overlap(|ops| {
///     let request = ops.recv_into(0, 0, &mut halo[..]);
///     halo[0] = 1.0;
///     request.wait().map(drop)
/// })?;
/// # Ok(()) }).unwrap();
/// ```
///
/// That holds even if the request is forgotten:
///
/// ```compile_fail,E0506
/// # spmd::mem::launch(1, |world| {
/// let mut edge = [0.0; 8];
/// world.overlap(|ops| {
///     std::mem::forget(ops.send(0, 0, &edge[..]));
///     edge[0] = 1.0;
///     Ok(())
/// })?;
/// # Ok(()) }).unwrap();
/// ```
///
/// What the body itself declares ends before the scope does, so move it in, and do not lend it:
///
/// ```compile_fail,E0597
/// # spmd::mem::launch(1, |world| {
/// world.overlap(|ops| {
///     let edge = vec![0.0; 8];
///     ops.send(0, 0, &edge[..]);
///     Ok(())
/// })?;
/// # Ok(()) }).unwrap();
/// ```
///
/// Outside a scope, nothing can be lent:
///
/// ```compile_fail,E0597
/// # spmd::mem::launch(1, |world| {
/// let edge = vec![0.0; 8];
/// world.start().send(0, 0, &edge[..]);
/// # Ok(()) }).unwrap();
/// ```
pub struct Overlap<'env> {
    scope: Scope<'env>,
    not_sync: PhantomData<Cell<()>>,
}

impl<T: Transport> World<T> {
    /// A handle that starts requests on owned buffers. They can be stored, sent to another thread,
    /// and waited for at any later time. Blocking calls work meanwhile.
    ///
    /// ```
    /// # spmd::mem::launch(3, |world| {
    /// use spmd::op::Sum;
    ///
    /// let norm = world.start().all_reduce_scalar(2.0, Sum);
    /// let (next, previous) = ((world.rank() + 1) % 3, (world.rank() + 2) % 3);
    /// world.send_recv(next, previous, 0, &[1], &mut [0])?;
    /// assert_eq!(norm.wait()?, 6.0);
    /// # Ok(()) }).unwrap();
    /// ```
    ///
    /// A request that is dropped goes on. [`close`](Self::close) finishes those that are left.
    #[doc(alias = "nonblocking")]
    pub fn start(&self) -> Overlap<'static> {
        Overlap::new(Scope::lasting(self.handle.clone()))
    }

    /// Runs `body`, which can start requests on borrowed buffers, and finishes them before it returns.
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
    /// It returns the first error that nobody waited for. If `body` fails or panics while requests
    /// are unfinished, the world fails instead.
    ///
    /// Any set of sends and receives that match completes, at any size and in any order. While the
    /// body computes, this rank is not waiting, so its timeout does not run.
    ///
    /// The body runs on the calling thread, and can make blocking calls too. Operators may run on the
    /// rank's progress thread.
    #[doc(alias = "MPI_Waitall", alias = "batch_isend_irecv")]
    #[track_caller]
    pub fn overlap<'env, R>(&self, body: impl FnOnce(&Overlap<'env>) -> Result<R>) -> Result<R> {
        let call = Call::named(&Method::Named("overlap"));
        Scope::run(&self.handle, call, |scope| body(&Overlap::new(scope)), |error| Some(error))
    }

    /// As [`overlap`](Self::overlap), for a body with an error type of its own.
    #[track_caller]
    pub fn try_overlap<'env, R, X: From<Error>>(
        &self,
        body: impl FnOnce(&Overlap<'env>) -> Result<R, X>,
    ) -> Result<R, X> {
        let call = Call::named(&Method::Named("overlap"));
        Scope::run(&self.handle, call, |scope| body(&Overlap::new(scope)), |_| None)
    }
}

impl<'env> Overlap<'env> {
    /// As [`World::rank`].
    pub fn rank(&self) -> usize {
        self.handle().group.rank()
    }

    /// As [`World::size`].
    pub fn size(&self) -> usize {
        self.handle().group.size()
    }

    /// The same scope, with that group's ranks. Its requests may outlive the handle.
    #[track_caller]
    pub fn on(&self, group: &Group) -> Result<Overlap<'env>> {
        let call = Call::named(&Method::Named("on"));
        self.scope.call(&call, |state| state.check_owner(&call, group))?;
        Ok(Self::new(self.scope.on(group)))
    }

    /// Fails the world on every rank with this error, whose kind it keeps. Returns the error for the
    /// caller to return, or the earlier one if the world had already failed.
    ///
    /// It is for a library that builds a collective call from requests, and finds that it cannot
    /// finish its part. A program gives up with [`World::abort`].
    #[track_caller]
    pub fn fail(&self, error: Error) -> Error {
        let call = Call::named(&Method::Named("a call"));
        let error = error.with_origin(self.handle().endpoint.facts().rank);
        let failed = self.scope.call(&call, |state| Ok(state.fail_call(&call, error)));
        failed.unwrap_or_else(|earlier| earlier)
    }

    /// Waits until one of the requests has finished, and removes it. Gives the index that it had,
    /// and its result. The others keep their order.
    ///
    /// It looks through the whole list each time, which a [`RequestSet`](crate::RequestSet) does not.
    /// An empty list is an [`InvalidArgument`](crate::ErrorKind::InvalidArgument).
    #[doc(alias = "MPI_Waitany")]
    #[track_caller]
    pub fn wait_any<R>(&self, requests: &mut Vec<Request<'env, R>>) -> Result<(usize, R)> {
        let call = Call::named(&Method::Named("wait_any"));
        loop {
            if let Some(index) = requests.iter().position(Request::has_finished) {
                return Ok((index, requests.remove(index).wait()?));
            }
            let (origins, watcher) =
                (requests.iter().filter_map(Request::origin), Watcher::default());
            let Some(first) = origins.clone().next() else {
                let rank = self.handle().endpoint.facts().rank;
                return Err(call.invalid(rank, "it needs at least one request"));
            };
            for origin in origins {
                first.check_same_rank(origin, &call)?;
                origin.watch(&call, &watcher, 0)?;
            }
            first.wait_for_any(&call, &watcher)?;
        }
    }

    /// Starts a [`send`](World::send). It never holds up other operations, whatever its length.
    /// Messages to one rank with one tag arrive in the order in which they were started.
    ///
    /// With `None` for the rank, nothing is sent.
    #[doc(alias = "MPI_Isend", alias = "isend")]
    #[track_caller]
    pub fn send<E: Pod, B: AsRef<[E]> + Send + 'env>(
        &self,
        dest: impl Into<Option<usize>>,
        tag: u32,
        data: B,
    ) -> Request<'env, B> {
        let mut call = Terms::of(&Method::Tagged("send"), tag).element::<E>().call(self.handle());
        let dest = match self.resolve(&call, "destination", dest.into()) {
            Ok(Some(dest)) => dest,
            nobody => {
                return Request::at_once(self.scope.start_empty(call, nobody.map(drop)), data);
            }
        };
        let is_sent = match self.scope.try_send(&mut call, dest, cast_slice(data.as_ref())) {
            Ok(started) => return Request::at_once(started, data),
            Err(is_sent) => is_sent,
        };
        self.post(
            data,
            |data, _| data,
            false,
            |data| {
                let bytes = || cast_slice(B::as_ref(data));
                let op = if is_sent { SendOp::unflushed(dest) } else { SendOp::new(dest, bytes()) };
                (Plan::Messages(Some(op), None), call)
            },
        )
    }

    /// Starts a [`recv`](World::recv).
    #[doc(alias = "MPI_Irecv", alias = "irecv")]
    #[track_caller]
    pub fn recv<E: Pod + Send>(&self, source: usize, tag: u32) -> Request<'env, Vec<E>> {
        let call = Terms::of(&Method::Tagged("recv"), tag).element::<E>().call(self.handle());
        let source = match self.resolve(&call, "source", Some(source)) {
            Ok(source) => source,
            Err(refusal) => {
                return Request::at_once(self.scope.start_empty(call, Err(refusal)), Vec::new());
            }
        };
        self.post(
            Vec::new(),
            |elements, _| elements,
            false,
            |elements| (Plan::Messages(None, Some(RecvOp::for_vector(source, elements))), call),
        )
    }

    /// Starts a [`recv_any`](World::recv_any). Its result is the source and the message.
    #[track_caller]
    pub fn recv_any<E: Pod + Send>(&self, tag: u32) -> Request<'env, (usize, Vec<E>)> {
        let call = Terms::of(&Method::Tagged("recv_any"), tag).element::<E>().call(self.handle());
        self.post(
            Vec::new(),
            |elements, (source, _)| (source, elements),
            true,
            |elements| (Plan::Messages(None, Some(RecvOp::for_vector(None, elements))), call),
        )
    }

    /// Starts a [`recv_into`](World::recv_into). Its result is the buffer, and the number of
    /// elements received, which is 0 with `None` for the rank.
    #[track_caller]
    pub fn recv_into<E: Pod, B: AsMut<[E]> + Send + 'env>(
        &self,
        source: impl Into<Option<usize>>,
        tag: u32,
        buffer: B,
    ) -> Request<'env, (B, usize)> {
        let call = Terms::of(&Method::Tagged("recv_into"), tag).element::<E>().call(self.handle());
        let source = match self.resolve(&call, "source", source.into()) {
            Ok(Some(source)) => source,
            nobody => {
                return Request::at_once(
                    self.scope.start_empty(call, nobody.map(drop)),
                    (buffer, 0),
                );
            }
        };
        self.post(
            buffer,
            |buffer, (_, bytes)| (buffer, bytes / size_of::<E>()),
            false,
            |buffer| (Plan::Messages(None, Some(RecvOp::for_slice(source, buffer.as_mut()))), call),
        )
    }
}

impl<'env> Overlap<'env> {
    fn new(scope: Scope<'env>) -> Self {
        Self { scope, not_sync: PhantomData }
    }

    #[inline]
    fn handle(&self) -> &Handle {
        self.scope.handle()
    }

    #[inline]
    fn resolve(&self, call: &Call, role: &str, rank: Option<usize>) -> Result<Option<usize>> {
        rank.map(|rank| resolve(call, &self.handle().group, role, rank)).transpose()
    }

    /// Starts an operation on a buffer. `plan` runs before the endpoint is locked, so it can call
    /// the buffer's own code. `output` makes the request's result.
    #[inline(always)]
    fn post<B: Send + 'env, R: Send + 'env>(
        &self,
        buffer: B,
        output: fn(B, Received) -> R,
        from_any: bool,
        plan: impl for<'a> FnOnce(&'a mut B) -> (Plan<'a>, Call),
    ) -> Request<'env, R> {
        let (owned, ticket) = Owned::new(buffer, output);
        let prepared = Prepared::new(owned, |owned| plan(owned.buffer()));
        Request::post(&self.scope, prepared, from_any, ticket)
    }
}

impl fmt::Debug for Overlap<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Overlap").field("rank", &self.rank()).field("size", &self.size()).finish()
    }
}
