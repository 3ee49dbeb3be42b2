//! The calls that start operations in a scope.

use std::fmt;
use std::rc::Rc;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::background::Job;
use super::buffer::{Owned, View};
use super::request::Request;
use super::scope::{Scope, State};
use super::ticket;
use super::turn::{Awaited, Goal};
use crate::collective::{Blocks, Shares};
use crate::driver::{self, Received};
use crate::error::{Error, ErrorKind, Result};
use crate::group::Group;
use crate::op::Op;
use crate::proto::{Call, Combine, Method, OpId, Sink};
use crate::wire::Collective;
use crate::world::operator::Operator;
use crate::world::terms::{Terms, check_owner, resolve};

/// Starts operations that move while the program computes. [`World::overlap`](crate::World::overlap)
/// passes one to its body.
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
pub struct Overlap<'env> {
    scope: Rc<Scope<'env>>,
    group: Group,
}

impl<'env> Overlap<'env> {
    /// As [`World::rank`](crate::World::rank).
    pub fn rank(&self) -> usize {
        self.group.rank()
    }

    /// As [`World::size`](crate::World::size).
    pub fn size(&self) -> usize {
        self.group.size()
    }

    /// The same scope, with that group's ranks. Its requests may outlive the handle.
    #[track_caller]
    pub fn on(&self, group: &Group) -> Result<Overlap<'env>> {
        self.call(Terms::of(&Method::Named("on"), 0), |state, call| {
            check_owner(state.core().driver, call, group)
        })?;
        Ok(Self::new(self.scope.clone(), group.clone()))
    }

    /// Waits until one of the requests has finished, and removes it. Gives the index that it had,
    /// and its result. The others keep their order.
    ///
    /// An empty list is an [`InvalidArgument`](ErrorKind::InvalidArgument).
    #[doc(alias = "MPI_Waitany")]
    #[track_caller]
    pub fn wait_any<R>(&self, requests: &mut Vec<Request<'env, R>>) -> Result<(usize, R)> {
        let mut index = requests.iter().position(Request::has_finished);
        if index.is_none() {
            self.call(Terms::of(&Method::Named("wait_any"), 0), |state, call| {
                let started = requests.iter().map(|request| request.identity_in(&self.scope));
                let Some(started) =
                    started.collect::<Option<Vec<_>>>().filter(|all| !all.is_empty())
                else {
                    let problem = "it needs at least one request, and all must be of this scope";
                    return Err(call.invalid(state.core().driver.engine().rank(), problem));
                };
                let mut ids = Vec::from_iter(started.iter().map(|&(id, _)| id));
                ids.sort_unstable();
                state.wait(Goal { call: started[0].1, awaited: Awaited::AnyOf(ids) }, |_| {
                    index = requests.iter().position(Request::has_finished);
                    index.is_some()
                });
                Ok(())
            })?;
        }
        let index = index.unwrap_or_default();
        Ok((index, requests.remove(index).wait()?))
    }

    /// Starts a [`send`](crate::World::send). It never holds up other operations, whatever its
    /// length. Messages to one rank with one tag arrive in the order in which they were started.
    #[doc(alias = "MPI_Isend", alias = "isend")]
    #[track_caller]
    pub fn send<E: Pod, B: AsRef<[E]> + Send + 'env>(
        &self,
        dest: usize,
        tag: u32,
        data: B,
    ) -> Request<'env, B> {
        let terms = Terms::of(&Method::Tagged("send"), tag).element::<E>();
        self.start(terms, size_of_val(data.as_ref()), |state, id, call| {
            let (core, bytes) = (state.core(), cast_slice::<E, u8>(data.as_ref()));
            let dest = resolve((call, &self.group), "destination", dest)?;
            let Some(op) = core.sends.start(core.driver, (id, call), dest, bytes)? else {
                return Ok(Request::done(Ok(data)));
            };
            let owned = Owned {
                buffer: data,
                view: |data| View::Source(cast_slice(B::as_ref(data))),
                output: |data, _| data,
            };
            let (ticket, completion) = ticket::pair();
            core.sends.add(id, op, Box::new((owned, completion)));
            Ok(Request::started(&self.scope, (id, call), 0, ticket))
        })
    }

    /// Starts a [`recv`](crate::World::recv).
    #[doc(alias = "MPI_Irecv", alias = "irecv")]
    #[track_caller]
    pub fn recv<E: Pod + Send>(&self, source: usize, tag: u32) -> Request<'env, Vec<E>> {
        let owned =
            Owned { buffer: Vec::new(), view: appended::<E>, output: |elements, _| elements };
        self.receive::<E, _, _>(Terms::of(&Method::Tagged("recv"), tag), Some(source), owned)
    }

    /// Starts a [`recv_any`](crate::World::recv_any). Its result is the source and the message.
    #[track_caller]
    pub fn recv_any<E: Pod + Send>(&self, tag: u32) -> Request<'env, (usize, Vec<E>)> {
        let owned = Owned {
            buffer: Vec::new(),
            view: appended::<E>,
            output: |elements, (source, _)| (source, elements),
        };
        self.receive::<E, _, _>(Terms::of(&Method::Tagged("recv_any"), tag), None, owned)
    }

    /// Starts a [`recv_into`](crate::World::recv_into). Its result is the buffer, and the number of
    /// elements received.
    #[track_caller]
    pub fn recv_into<E: Pod, B: AsMut<[E]> + Send + 'env>(
        &self,
        source: usize,
        tag: u32,
        buffer: B,
    ) -> Request<'env, (B, usize)> {
        let owned = Owned {
            buffer,
            view: |buffer| View::Sink(Sink::Copy(cast_slice_mut(B::as_mut(buffer)))),
            output: |buffer, (_, bytes): Received| (buffer, bytes / size_of::<E>()),
        };
        self.receive::<E, _, _>(Terms::of(&Method::Tagged("recv_into"), tag), Some(source), owned)
    }
}

/// A rank's collectives run in the order in which it started them, beside its sends and receives.
/// They match the blocking calls on other ranks, and give the same bits.
impl<'env> Overlap<'env> {
    /// Starts a [`barrier`](crate::World::barrier).
    #[doc(alias = "MPI_Ibarrier")]
    #[track_caller]
    pub fn barrier(&self) -> Request<'env, ()> {
        self.collective((Terms::collective(Collective::Barrier), ()), 0, |mut job| async move {
            job.begin().0.barrier().await
        })
    }

    /// Starts a [`broadcast`](crate::World::broadcast).
    #[doc(alias = "MPI_Ibcast")]
    #[track_caller]
    pub fn broadcast<E: Pod, B: AsMut<[E]> + Send + 'env>(
        &self,
        root: usize,
        mut buffer: B,
    ) -> Request<'env, B> {
        let terms = Terms::collective(Collective::Broadcast).on(buffer.as_mut()).root(root);
        self.collective((terms, ()), size_of_val(buffer.as_mut()), |mut job| async move {
            let (mut context, _) = job.begin();
            let bytes = context.whole(buffer.as_mut())?;
            context.broadcast(root, bytes).await.map(|()| buffer)
        })
    }

    /// Starts a [`reduce`](crate::World::reduce).
    #[doc(alias = "MPI_Ireduce")]
    #[track_caller]
    pub fn reduce<E: Pod, B: AsMut<[E]> + Send + 'env>(
        &self,
        root: usize,
        mut buffer: B,
        op: impl Op<E> + Send + 'env,
    ) -> Request<'env, B> {
        let (terms, op) = Operator::of(Collective::Reduce, buffer.as_mut(), op);
        self.collective(
            (terms.root(root), op),
            size_of_val(buffer.as_mut()),
            |mut job| async move {
                let (mut context, scratch) = job.begin();
                let bytes = context.whole(buffer.as_mut())?;
                context.reduce(root, bytes, scratch).await.map(|()| buffer)
            },
        )
    }

    /// Starts an [`all_reduce`](crate::World::all_reduce).
    #[doc(alias = "MPI_Iallreduce", alias = "async_op")]
    #[track_caller]
    pub fn all_reduce<E: Pod, B: AsMut<[E]> + Send + 'env>(
        &self,
        mut buffer: B,
        op: impl Op<E> + Send + 'env,
    ) -> Request<'env, B> {
        let terms = Operator::of(Collective::AllReduce, buffer.as_mut(), op);
        self.collective(terms, size_of_val(buffer.as_mut()), |mut job| async move {
            let (mut context, scratch) = job.begin();
            let bytes = context.whole(buffer.as_mut())?;
            context.all_reduce(bytes, scratch).await.map(|()| buffer)
        })
    }

    /// Starts an [`all_reduce_scalar`](crate::World::all_reduce_scalar).
    #[track_caller]
    pub fn all_reduce_scalar<E: Pod + Send>(
        &self,
        mut value: E,
        op: impl Op<E> + Send + 'env,
    ) -> Request<'env, E> {
        self.collective(
            Operator::of(Collective::AllReduce, &[value], op),
            0,
            |mut job| async move {
                let (mut context, scratch) = job.begin();
                context
                    .all_reduce(bytemuck::bytes_of_mut(&mut value), scratch)
                    .await
                    .map(|()| value)
            },
        )
    }

    /// Starts a [`reduce_scatter_in_place`](crate::World::reduce_scatter_in_place).
    #[doc(alias = "MPI_Ireduce_scatter")]
    #[track_caller]
    pub fn reduce_scatter_in_place<E: Pod, B: AsMut<[E]> + Send + 'env>(
        &self,
        mut buffer: B,
        op: impl Op<E> + Send + 'env,
    ) -> Request<'env, B> {
        let terms = Operator::of(Collective::ReduceScatterInPlace, buffer.as_mut(), op);
        self.collective(terms, size_of_val(buffer.as_mut()), |mut job| async move {
            let (mut context, scratch) = job.begin();
            let bytes = context.whole(buffer.as_mut())?;
            context.reduce_scatter(Blocks::InPlace(bytes), scratch).await.map(|()| buffer)
        })
    }

    /// Starts an [`all_gather_in_place`](crate::World::all_gather_in_place).
    #[doc(alias = "MPI_Iallgather")]
    #[track_caller]
    pub fn all_gather_in_place<E: Pod, B: AsMut<[E]> + Send + 'env>(
        &self,
        mut buffer: B,
    ) -> Request<'env, B> {
        let (terms, size) =
            (Terms::collective(Collective::AllGatherInPlace).on(buffer.as_mut()), self.size());
        self.collective((terms, ()), size_of_val(buffer.as_mut()), |mut job| async move {
            let (mut context, _) = job.begin();
            let bytes = context.whole(buffer.as_mut())?;
            context
                .all_gather_shares(Shares::of(bytes.len(), size_of::<E>(), size), bytes)
                .await
                .map(|()| buffer)
        })
    }

    /// Starts an [`all_to_all`](crate::World::all_to_all).
    #[doc(alias = "MPI_Ialltoallv")]
    #[track_caller]
    pub fn all_to_all<E: Pod + Send>(&self, parts: Vec<Vec<E>>) -> Request<'env, Vec<Vec<E>>> {
        let terms = Terms::collective(Collective::AllToAll).element::<E>();
        let bytes = parts.iter().map(|part| size_of_val(&part[..])).sum();
        self.collective((terms, ()), bytes, |mut job| async move {
            let parts = Vec::from_iter(parts.iter().map(|part| cast_slice::<E, u8>(part)));
            job.begin().0.all_to_all(&parts, None).await
        })
    }
}

impl<'env> Overlap<'env> {
    pub(super) fn new(scope: Rc<Scope<'env>>, group: Group) -> Self {
        Self { scope, group }
    }

    /// Runs a call that returns its own error.
    #[track_caller]
    fn call(
        &self,
        terms: Terms,
        work: impl FnOnce(&mut State<'env>, &Call) -> Result<()>,
    ) -> Result<()> {
        let location = std::panic::Location::caller();
        let result = self.scope.with(|state| {
            let call = terms.call_at(state.core().driver, &self.group, location);
            let result = state.core().driver.check().and_then(|()| work(state, &call));
            state.advance();
            result.map_err(|error| driver::report(state.core().driver, &call, error))
        });
        result.unwrap_or_else(|| Err(ended()))
    }

    /// Starts an operation on that many bytes. An error is for its request to report.
    #[inline(always)]
    #[track_caller]
    fn start<R>(
        &self,
        terms: Terms,
        bytes: usize,
        work: impl FnOnce(&mut State<'env>, OpId, &Call) -> Result<Request<'env, R>>,
    ) -> Request<'env, R> {
        let (location, mut request) = (std::panic::Location::caller(), None);
        self.scope.with(
            #[inline(always)]
            |state| {
                let (id, call) = (
                    state.new_id(bytes),
                    terms.call_at(state.core().driver, &self.group, location),
                );
                state.core().driver.record_start(&call);
                match state.core().driver.check().and_then(|()| work(state, id, &call)) {
                    Ok(started) => request = Some(started),
                    Err(error) => {
                        let (ticket, completion) = ticket::pair();
                        completion.fill(Err(error), (id, &call), &mut state.core().unclaimed);
                        request = Some(Request::started(&self.scope, (id, &call), 0, ticket));
                    }
                }
                state.advance();
                state.core().driver.record_started();
            },
        );
        request.unwrap_or_else(|| Request::done(Err(ended())))
    }

    #[track_caller]
    fn receive<E: Pod, B: Send + 'env, R: Send + 'env>(
        &self,
        terms: Terms,
        source: Option<usize>,
        mut owned: Owned<B, R>,
    ) -> Request<'env, R> {
        self.start(terms.element::<E>(), 0, |state, id, call| {
            let source =
                source.map(|source| resolve((call, &self.group), "source", source)).transpose()?;
            // Sources take turns only among the messages that are held, so all must be.
            if source.is_none() && state.core().driver.engine().holds_any() {
                state.turn();
            }
            let (core, View::Sink(sink)) = (state.core(), (owned.view)(&mut owned.buffer)) else {
                unreachable!("a receive has a sink")
            };
            let wanted = (source, size_of::<E>());
            if let Some(received) =
                core.receives.post(core.driver, (call, &self.group), wanted, sink)?
            {
                return Ok(Request::done(Ok((owned.output)(owned.buffer, received))));
            }
            let (ticket, completion) = ticket::pair();
            let slot = core.receives.keep(id, Box::new((owned, completion)));
            Ok(Request::started(&self.scope, (id, call), slot, ticket))
        })
    }

    #[track_caller]
    fn collective<R: Send + 'env, F: Future<Output = Result<R>> + Send + 'env>(
        &self,
        (terms, op): (Terms, impl Combine + Send + 'env),
        bytes: usize,
        algorithm: impl FnOnce(Job<'env>) -> F,
    ) -> Request<'env, R> {
        self.start(terms, bytes, |state, id, call| {
            let checked = terms.check_root((call, &self.group));
            checked.map_err(|error| state.core().driver.engine_mut().fail(error))?;
            let (ticket, completion) = ticket::pair();
            state.collectives().push((id, *call, &self.group), Box::new(op), algorithm, completion);
            Ok(Request::started(&self.scope, (id, call), 0, ticket))
        })
    }
}

impl fmt::Debug for Overlap<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Overlap").field("rank", &self.rank()).field("size", &self.size()).finish()
    }
}

fn appended<E: Pod>(elements: &mut Vec<E>) -> View<'_> {
    View::Sink(Sink::Append(elements))
}

fn ended() -> Error {
    Error::new(
        ErrorKind::InvalidArgument,
        "this Overlap has outlived its scope; use it only inside World::overlap",
    )
}
