//! Gives the untyped algorithms an operator whose loop is compiled for its element type.

use std::marker::PhantomData;

use bytemuck::Pod;
use spmd_kernels::combine;

use super::terms::Terms;
use crate::op::Op;
use crate::op::sealed::Inside;
use crate::proto::{Combine, Side};
use crate::wire::Collective;

pub(super) struct Operator<E, O>(O, PhantomData<fn(E)>);

impl<E: Pod, O: Op<E>> Operator<E, O> {
    #[inline]
    pub(super) fn new(op: O) -> Self {
        Self(op, PhantomData)
    }

    /// The terms of a reduction of that buffer, and its operator.
    #[inline]
    pub(super) fn of(kind: Collective, buffer: &[E], op: O) -> (Terms, Self) {
        (Terms::collective(kind).on(buffer).op(O::CODE), Self::new(op))
    }
}

impl<E: Pod, O: Op<E>> Combine for Operator<E, O> {
    fn unit(&self) -> usize {
        size_of::<E>()
    }

    fn combine(&mut self, ours: &mut [u8], theirs: &[u8], side: Side) {
        #[cfg(feature = "half")]
        if spmd_kernels::half::is_half::<E>()
            && let Some(op) = crate::op::of_halves(O::CODE)
        {
            return spmd_kernels::half::combine::<E>(ours, theirs, op, matches!(side, Side::Left));
        }
        // Two loops with no branch inside, which compile to vector instructions.
        match side {
            Side::Left => combine(ours, theirs, |ours, theirs| self.0.apply(theirs, ours, Inside)),
            Side::Right => combine(ours, theirs, |ours, theirs| self.0.apply(ours, theirs, Inside)),
        }
    }
}
