//! The collectives that combine elements. All follow the tree that `op` describes.

use std::borrow::Borrow;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::World;
use super::operator::Operator;
use super::terms::Terms;
use crate::collective::{Blocks, ExactSum, Prefix};
use crate::error::Result;
use crate::op::{BitAnd, BitOr, Op};
use crate::transport::Transport;
use crate::wire::Collective;

impl<T: Transport> World<T> {
    /// Combines all ranks' buffers, place by place, into every rank's.
    ///
    /// ```
    /// # spmd::mem::launch(3, |world| {
    /// use spmd::op::Sum;
    ///
    /// let mut gradient = [1.0, world.rank() as f32];
    /// world.all_reduce(&mut gradient, Sum)?;
    /// assert_eq!(gradient, [3.0, 3.0]);
    /// # Ok(()) }).unwrap();
    /// ```
    #[doc(alias = "MPI_Allreduce")]
    #[track_caller]
    pub fn all_reduce<E: Pod>(&self, buffer: &mut [E], op: impl Op<E>) -> Result<()> {
        let (terms, mut op) = Operator::of(Collective::AllReduce, buffer, op);
        self.all_reduce_bytes(terms, &mut op, cast_slice_mut(buffer))
    }

    /// [`all_reduce`](Self::all_reduce) of one value.
    #[track_caller]
    pub fn all_reduce_scalar<E: Pod>(&self, mut value: E, op: impl Op<E>) -> Result<E> {
        self.all_reduce(std::slice::from_mut(&mut value), op)?;
        Ok(value)
    }

    /// Combines all ranks' buffers into the root's. The others stay unchanged.
    #[doc(alias = "MPI_Reduce")]
    #[track_caller]
    pub fn reduce<E: Pod>(&self, root: usize, buffer: &mut [E], op: impl Op<E>) -> Result<()> {
        let (terms, mut op) = Operator::of(Collective::Reduce, buffer, op);
        self.collective((terms.root(root), &mut op), async |context, scratch| {
            context.reduce(root, cast_slice_mut(buffer), scratch).await;
            Ok(())
        })
    }

    /// Combines all ranks' inputs, and gives rank `i` block `i` of the result. The input is
    /// [`size`](Self::size) blocks, each as long as `output`.
    #[doc(alias = "MPI_Reduce_scatter_block", alias = "reduce_scatter_tensor")]
    #[track_caller]
    pub fn reduce_scatter<E: Pod>(
        &self,
        input: &[E],
        output: &mut [E],
        op: impl Op<E>,
    ) -> Result<()> {
        let (terms, mut op) = Operator::of(Collective::ReduceScatter, input, op);
        self.collective((terms, &mut op), async |context, scratch| {
            context.check_blocks("input", input.len(), output.len())?;
            context
                .reduce_scatter(Blocks::Apart(cast_slice(input), cast_slice_mut(output)), scratch)
                .await;
            Ok(())
        })
    }

    /// Combines all ranks' buffers, and leaves each rank its [`share`](Self::share) of the result,
    /// in place. The rest of its buffer is then unspecified. The buffer may have any length, the
    /// same on every rank.
    ///
    /// ```
    /// # spmd::mem::launch(2, |world| {
    /// use spmd::op::Sum;
    ///
    /// let mut gradient = [1.0; 5];
    /// world.reduce_scatter_in_place(&mut gradient, Sum)?;
    /// assert!(gradient[world.share(5)].iter().all(|&sum| sum == 2.0));
    /// # Ok(()) }).unwrap();
    /// ```
    #[doc(alias = "MPI_Reduce_scatter")]
    #[track_caller]
    pub fn reduce_scatter_in_place<E: Pod>(&self, buffer: &mut [E], op: impl Op<E>) -> Result<()> {
        let (terms, mut op) = Operator::of(Collective::ReduceScatterInPlace, buffer, op);
        self.collective((terms, &mut op), async |context, scratch| {
            context.reduce_scatter(Blocks::InPlace(cast_slice_mut(buffer)), scratch).await;
            Ok(())
        })
    }

    /// Replaces each rank's buffer with the reduction over the ranks up to and including it.
    #[doc(alias = "MPI_Scan")]
    #[track_caller]
    pub fn scan<E: Pod>(&self, buffer: &mut [E], op: impl Op<E>) -> Result<()> {
        let (terms, mut op) = Operator::of(Collective::Scan, buffer, op);
        self.collective((terms, &mut op), async |context, scratch| {
            context.scan(Prefix::Inclusive, cast_slice_mut(buffer), scratch).await;
            Ok(())
        })
    }

    /// Replaces each rank's buffer with the reduction over the ranks below it. Rank 0's is filled
    /// with `first`, which is never combined with anything.
    ///
    /// ```
    /// # spmd::mem::launch(3, |world| {
    /// use spmd::op::Sum;
    ///
    /// let mut offset = [10];
    /// world.exclusive_scan(&mut offset, 0, Sum)?;
    /// assert_eq!(offset, [10 * world.rank()]);
    /// # Ok(()) }).unwrap();
    /// ```
    #[doc(alias = "MPI_Exscan")]
    #[track_caller]
    pub fn exclusive_scan<E: Pod>(&self, buffer: &mut [E], first: E, op: impl Op<E>) -> Result<()> {
        let (terms, mut op) = Operator::of(Collective::ExclusiveScan, buffer, op);
        self.collective((terms, &mut op), async |context, scratch| {
            context.scan(Prefix::Exclusive, cast_slice_mut(buffer), scratch).await;
            Ok(())
        })?;
        if self.rank() == 0 {
            buffer.fill(first);
        }
        Ok(())
    }

    /// Collective. The correctly rounded sum of all ranks' values, so its bits do not depend on the
    /// number of ranks or on how the values are divided among them.
    ///
    /// Infinities, NaN and the sign of zero behave as in IEEE 754, and nothing overflows on the way.
    ///
    /// ```
    /// # spmd::mem::launch(2, |world| {
    /// assert_eq!(world.exact_sum([1e300, 0.5, -1e300])?, 1.0);
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn exact_sum(&self, values: impl IntoIterator<Item: Borrow<f64>>) -> Result<f64> {
        let mut sum = ExactSum::of(values.into_iter().map(|value| *value.borrow()));
        let mut add = Operator::new(i64::wrapping_add);
        let words = cast_slice_mut(sum.words());
        self.all_reduce_bytes(Terms::collective(Collective::ExactSum), &mut add, words)?;
        Ok(sum.round())
    }

    /// Collective. Whether any rank passes `true`.
    #[doc(alias = "MPI_LOR")]
    #[track_caller]
    pub fn any(&self, value: bool) -> Result<bool> {
        self.vote(Collective::Any, value, BitOr)
    }

    /// Collective. Whether every rank passes `true`.
    #[doc(alias = "MPI_LAND")]
    #[track_caller]
    pub fn all(&self, value: bool) -> Result<bool> {
        self.vote(Collective::All, value, BitAnd)
    }

    #[track_caller]
    fn vote(&self, kind: Collective, value: bool, op: impl Op<u8>) -> Result<bool> {
        let mut votes = [u8::from(value)];
        self.all_reduce_bytes(Terms::collective(kind), &mut Operator::new(op), &mut votes)?;
        Ok(votes != [0])
    }
}
