//! The calls that start collectives.

use bytemuck::{Pod, bytes_of_mut, cast_slice, cast_slice_mut};

use super::Overlap;
use crate::collective::{Blocks, Context, Scratch, Shares};
use crate::endpoint::Handle;
use crate::error::Result;
use crate::op::{Op, Sum};
use crate::proto::Combine;
use crate::wire::Collective;
use crate::work::Plan;
use crate::world::mean::Float;
use crate::world::neighbors::Neighbors;
use crate::world::operator::Operator;
use crate::world::request::Request;
use crate::world::terms::Terms;

type ByRank<E> = Vec<(usize, Vec<E>)>;

/// A group's collectives run in the order in which the rank started them, beside its sends and
/// receives, and never wait for those of another group. They match the blocking calls on other
/// ranks, and give the same bits.
impl<'env> Overlap<'env> {
    /// Starts a [`barrier`](crate::World::barrier).
    #[doc(alias = "MPI_Ibarrier")]
    #[track_caller]
    pub fn barrier(&self) -> Request<'env, ()> {
        self.collective(
            ((), ()),
            |nothing| (Terms::collective(Collective::Barrier), nothing),
            async |context, (), scratch| {
                context.barrier(scratch).await;
                Ok(())
            },
            |_| (),
        )
    }

    /// Starts a [`broadcast`](crate::World::broadcast).
    #[doc(alias = "MPI_Ibcast")]
    #[track_caller]
    pub fn broadcast<E: Pod, B: AsMut<[E]> + Send + 'env>(
        &self,
        root: usize,
        buffer: B,
    ) -> Request<'env, B> {
        let terms = Terms::collective(Collective::Broadcast).root(root);
        self.in_place(terms, (buffer, ()), async move |context, bytes, _| {
            context.broadcast(root, bytes).await;
        })
    }

    /// Starts a [`reduce`](crate::World::reduce).
    #[doc(alias = "MPI_Ireduce")]
    #[track_caller]
    pub fn reduce<E: Pod, B: AsMut<[E]> + Send + 'env>(
        &self,
        root: usize,
        buffer: B,
        op: impl Op<E> + Send + 'env,
    ) -> Request<'env, B> {
        let (terms, op) = Operator::of(Collective::Reduce, &[], op);
        self.in_place(terms.root(root), (buffer, op), async move |context, bytes, scratch| {
            context.reduce(root, bytes, scratch).await;
        })
    }

    /// Starts an [`all_reduce`](crate::World::all_reduce).
    #[doc(alias = "MPI_Iallreduce", alias = "async_op")]
    #[track_caller]
    pub fn all_reduce<E: Pod, B: AsMut<[E]> + Send + 'env>(
        &self,
        buffer: B,
        op: impl Op<E> + Send + 'env,
    ) -> Request<'env, B> {
        let (terms, op) = Operator::of(Collective::AllReduce, &[], op);
        self.in_place(terms, (buffer, op), async |context, bytes, scratch| {
            context.all_reduce(bytes, scratch).await;
        })
    }

    /// Starts an [`all_reduce_scalar`](crate::World::all_reduce_scalar).
    #[track_caller]
    pub fn all_reduce_scalar<E: Pod + Send>(
        &self,
        value: E,
        op: impl Op<E> + Send + 'env,
    ) -> Request<'env, E> {
        let (terms, op) = Operator::of(Collective::AllReduce, &[value], op);
        self.collective(
            (value, op),
            |value| (terms, bytes_of_mut(value)),
            async |context, bytes, scratch| {
                context.all_reduce(bytes, scratch).await;
                Ok(())
            },
            |value| value,
        )
    }

    /// Starts an [`all_reduce_mean`](crate::World::all_reduce_mean).
    #[track_caller]
    pub fn all_reduce_mean<E: Float, B: AsMut<[E]> + Send + 'env>(
        &self,
        buffer: B,
    ) -> Request<'env, B> {
        let (terms, op) =
            (Terms::collective(Collective::AllReduceMean), Operator::<E::Wide, _>::new(Sum));
        self.in_place(terms, (buffer, op), async |context, bytes, scratch| {
            context.all_reduce_mean(E::PRECISION, bytes, scratch).await;
        })
    }

    /// Starts a [`reduce_scatter_in_place`](crate::World::reduce_scatter_in_place).
    #[doc(alias = "MPI_Ireduce_scatter")]
    #[track_caller]
    pub fn reduce_scatter_in_place<E: Pod, B: AsMut<[E]> + Send + 'env>(
        &self,
        buffer: B,
        op: impl Op<E> + Send + 'env,
    ) -> Request<'env, B> {
        let (terms, op) = Operator::of(Collective::ReduceScatterInPlace, &[], op);
        self.in_place(terms, (buffer, op), async |context, bytes, scratch| {
            context.reduce_scatter(Blocks::InPlace(bytes), scratch).await;
        })
    }

    /// Starts an [`all_gather_in_place`](crate::World::all_gather_in_place).
    #[doc(alias = "MPI_Iallgather")]
    #[track_caller]
    pub fn all_gather_in_place<E: Pod, B: AsMut<[E]> + Send + 'env>(
        &self,
        buffer: B,
    ) -> Request<'env, B> {
        let (terms, size) = (Terms::collective(Collective::AllGatherInPlace), self.size());
        self.in_place(terms, (buffer, ()), async move |context, bytes, _| {
            context.all_gather_shares(Shares::of(bytes.len(), size_of::<E>(), size), bytes).await;
        })
    }

    /// Starts an [`all_to_all`](crate::World::all_to_all).
    #[doc(alias = "MPI_Ialltoallv")]
    #[track_caller]
    pub fn all_to_all<E: Pod + Send>(&self, parts: Vec<Vec<E>>) -> Request<'env, Vec<Vec<E>>> {
        self.collective(
            (parts, ()),
            |parts| (Terms::collective(Collective::AllToAll).element::<E>(), parts),
            async |context, parts, _| {
                let outgoing = Vec::from_iter(parts.iter().map(|part| cast_slice::<E, u8>(part)));
                *parts = context.all_to_all(&outgoing, None).await?;
                Ok(())
            },
            |parts| parts,
        )
    }

    /// Starts a [`neighbor_exchange`](crate::World::neighbor_exchange), and gives both lists back.
    #[doc(alias = "MPI_Ineighbor_alltoallv")]
    #[track_caller]
    pub fn neighbor_exchange<E: Pod + Send>(
        &self,
        tag: u32,
        sends: ByRank<E>,
        receives: ByRank<E>,
    ) -> Request<'env, (ByRank<E>, ByRank<E>)> {
        let terms = Terms::collective(Collective::NeighborExchange).tag(tag).element::<E>();
        self.collective(
            ((sends, receives), ()),
            |lists| (terms, lists),
            async |context, (sends, receives), _| {
                let Neighbors { mut sends, mut receives } = Neighbors::of(sends, receives);
                context.neighbor_exchange(&mut sends, &mut receives).await
            },
            |lists| lists,
        )
    }

    /// Starts a collective that changes a buffer whose length all ranks agree on.
    #[track_caller]
    fn in_place<E: Pod, B: AsMut<[E]> + Send + 'env>(
        &self,
        terms: Terms,
        buffer_and_op: (B, impl Combine + Send + 'env),
        algorithm: impl AsyncFnOnce(&mut Context<'_>, &mut [u8], &mut Scratch) + Send + 'static,
    ) -> Request<'env, B> {
        self.collective(
            buffer_and_op,
            |buffer| {
                let elements = buffer.as_mut();
                (terms.on(elements), cast_slice_mut(elements))
            },
            async move |context, bytes, scratch| {
                algorithm(context, bytes, scratch).await;
                Ok(())
            },
            |buffer| buffer,
        )
    }

    /// `view` gives the call's terms, and the part of the buffer that the algorithm works on.
    #[track_caller]
    fn collective<B: Send + 'env, V: ?Sized + 'static, R: Send + 'env, O: Combine + Send + 'env>(
        &self,
        (buffer, op): (B, O),
        view: impl FnOnce(&mut B) -> (Terms, &mut V),
        algorithm: impl AsyncFnOnce(&mut Context<'_>, &mut V, &mut Scratch) -> Result<()>
        + Send
        + 'static,
        output: fn(B) -> R,
    ) -> Request<'env, R> {
        let (Handle { endpoint, group }, location) =
            (self.handle(), std::panic::Location::caller());
        let (group, spare, max_message) =
            (group.clone(), endpoint.scratch(), endpoint.facts().max_message);
        let finish = |(buffer, _, output): (B, O, fn(B) -> R), _| output(buffer);
        self.post((buffer, op, output), finish, false, |(buffer, op, _)| {
            let (terms, view) = view(buffer);
            let (call, op): (_, &mut dyn Combine) = (terms.call_at(self.handle(), location), op);
            let plan = Plan::collective(|| async move {
                terms.check_root(&call, &group)?;
                let mut scratch = std::mem::take(&mut *spare.lock());
                algorithm(&mut Context::new(&call, &group, op, max_message), view, &mut scratch)
                    .await?;
                *spare.lock() = scratch;
                Ok(())
            });
            (plan, call)
        })
    }
}
