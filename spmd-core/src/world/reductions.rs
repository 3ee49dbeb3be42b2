//! The collectives that combine elements. All follow the tree that `op` describes.

use std::borrow::Borrow;
use std::marker::PhantomData;

use bytemuck::{Pod, bytes_of, cast_slice, cast_slice_mut, pod_read_unaligned};

use super::{Terms, World};
use crate::collective::{ExactSum, Prefix};
use crate::engine::{Combine, Side};
use crate::op::Op;
use crate::op::sealed::Inside;
use crate::wire::{Collective, Element};
use crate::{Result, Transport};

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
    pub fn all_reduce<E: Pod>(&mut self, buffer: &mut [E], op: impl Op<E>) -> Result<()> {
        let (terms, mut op) = typed(Collective::AllReduce, buffer, op);
        self.collective(terms, |round, scratch| {
            round.all_reduce(cast_slice_mut(buffer), &mut op, scratch)
        })
    }

    /// [`all_reduce`](Self::all_reduce) of one value.
    #[track_caller]
    pub fn all_reduce_scalar<E: Pod>(&mut self, mut value: E, op: impl Op<E>) -> Result<E> {
        self.all_reduce(std::slice::from_mut(&mut value), op)?;
        Ok(value)
    }

    /// Combines all ranks' buffers into the root's. The others stay unchanged.
    #[doc(alias = "MPI_Reduce")]
    #[track_caller]
    pub fn reduce<E: Pod>(&mut self, root: usize, buffer: &mut [E], op: impl Op<E>) -> Result<()> {
        let (terms, mut op) = typed(Collective::Reduce, buffer, op);
        self.collective(terms.root(root), |round, scratch| {
            round.reduce(root, cast_slice_mut(buffer), &mut op, scratch)
        })
    }

    /// Combines all ranks' inputs, and gives rank `i` block `i` of the result. The input is
    /// [`size`](Self::size) blocks, each as long as `output`.
    #[doc(alias = "MPI_Reduce_scatter_block", alias = "reduce_scatter_tensor")]
    #[track_caller]
    pub fn reduce_scatter<E: Pod>(
        &mut self,
        input: &[E],
        output: &mut [E],
        op: impl Op<E>,
    ) -> Result<()> {
        let (terms, mut op) = typed(Collective::ReduceScatter, input, op);
        self.collective(terms, |round, scratch| {
            round.check_blocks("input", input.len(), output.len())?;
            round.reduce_scatter(cast_slice(input), cast_slice_mut(output), &mut op, scratch)
        })
    }

    /// Replaces each rank's buffer with the reduction over the ranks up to and including it.
    #[doc(alias = "MPI_Scan")]
    #[track_caller]
    pub fn scan<E: Pod>(&mut self, buffer: &mut [E], op: impl Op<E>) -> Result<()> {
        let (terms, mut op) = typed(Collective::Scan, buffer, op);
        self.collective(terms, |round, scratch| {
            round.scan(Prefix::Inclusive, cast_slice_mut(buffer), &mut op, scratch)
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
    pub fn exclusive_scan<E: Pod>(
        &mut self,
        buffer: &mut [E],
        first: E,
        op: impl Op<E>,
    ) -> Result<()> {
        let (terms, mut op) = typed(Collective::ExclusiveScan, buffer, op);
        self.collective(terms, |round, scratch| {
            round.scan(Prefix::Exclusive, cast_slice_mut(buffer), &mut op, scratch)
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
    pub fn exact_sum(&mut self, values: impl IntoIterator<Item: Borrow<f64>>) -> Result<f64> {
        let mut sum = ExactSum::of(values.into_iter().map(|value| *value.borrow()));
        let mut add = Typed(i64::wrapping_add, PhantomData);
        self.collective(Terms::new(Collective::ExactSum, Element::BYTE), |round, scratch| {
            round.all_reduce(cast_slice_mut(sum.words()), &mut add, scratch)
        })?;
        Ok(sum.round())
    }
}

/// Gives the untyped algorithms an operator whose loop is compiled for its element type.
struct Typed<E, O>(O, PhantomData<E>);

fn typed<E: Pod, O: Op<E>>(kind: Collective, buffer: &[E], op: O) -> (Terms, Typed<E, O>) {
    (Terms { op: O::CODE, ..Terms::on(kind, buffer) }, Typed(op, PhantomData))
}

impl<E: Pod, O: Op<E>> Combine for Typed<E, O> {
    fn unit(&self) -> usize {
        size_of::<E>()
    }

    fn combine(&mut self, ours: &mut [u8], theirs: &[u8], side: Side) {
        // Two loops with no branch inside, which compile to vector instructions.
        match side {
            Side::Left => zip_with(ours, theirs, |ours, theirs| self.0.apply(theirs, ours, Inside)),
            Side::Right => {
                zip_with(ours, theirs, |ours, theirs| self.0.apply(ours, theirs, Inside))
            }
        }
    }
}

#[inline(always)]
fn zip_with<E: Pod>(ours: &mut [u8], theirs: &[u8], mut op: impl FnMut(E, E) -> E) {
    let size = size_of::<E>();
    for (ours, theirs) in ours.chunks_exact_mut(size).zip(theirs.chunks_exact(size)) {
        let result = op(pod_read_unaligned(ours), pod_read_unaligned(theirs));
        ours.copy_from_slice(bytes_of(&result));
    }
}
