//! The mean over all ranks, and the numbers that have one.

use bytemuck::{Pod, cast_slice_mut};

use super::World;
use super::operator::Operator;
use super::terms::Terms;
use crate::collective::Precision;
use crate::error::Result;
use crate::op::Sum;
use crate::transport::Transport;
use crate::wire::Collective;

/// The elements of [`World::all_reduce_mean`]: `f32` and `f64`, and with the feature `half`,
/// `half::f16` and `half::bf16`.
#[diagnostic::on_unimplemented(
    message = "`all_reduce_mean` does not take `{Self}`",
    note = "it takes `f32` and `f64`, and with spmd's feature `half` also `f16` and `bf16`"
)]
pub trait Float: Pod + sealed::Summed {}

pub(super) mod sealed {
    pub trait Summed {
        /// The type in which the sum is computed.
        #[doc(hidden)]
        type Wide: bytemuck::Pod + std::ops::Add<Output = Self::Wide>;
        #[doc(hidden)]
        const PRECISION: super::Precision;
    }
}

macro_rules! floats {
    ($($type:ty: $wide:ty, $precision:expr;)*) => {$(
        impl Float for $type {}

        impl sealed::Summed for $type {
            type Wide = $wide;
            const PRECISION: Precision = $precision;
        }
    )*};
}

floats! {
    f32: f32, Precision::F32;
    f64: f64, Precision::F64;
}

#[cfg(feature = "half")]
floats! {
    spmd_kernels::half::f16: f32, Precision::Half(spmd_kernels::half::Format::F16);
    spmd_kernels::half::bf16: f32, Precision::Half(spmd_kernels::half::Format::Bf16);
}

impl<T: Transport> World<T> {
    /// Replaces every rank's buffer with the mean of all ranks' buffers, place by place.
    ///
    /// The sum has the bits of [`all_reduce`](Self::all_reduce), and is then divided by the size.
    /// Half-precision numbers are summed and divided in `f32`, and rounded once, so a mean is
    /// right even where their own sum would overflow.
    ///
    /// ```
    /// # spmd::mem::launch(4, |world| {
    /// let mut gradient = [1.0, world.rank() as f32];
    /// world.all_reduce_mean(&mut gradient)?;
    /// assert_eq!(gradient, [1.0, 1.5]);
    /// # Ok(()) }).unwrap();
    /// ```
    #[doc(alias = "AVG", alias = "ncclAvg", alias = "average", alias = "pmean")]
    #[track_caller]
    pub fn all_reduce_mean<E: Float>(&self, buffer: &mut [E]) -> Result<()> {
        let terms = Terms::collective(Collective::AllReduceMean).on(buffer);
        self.collective((terms, &mut Operator::<E::Wide, _>::new(Sum)), async |context, scratch| {
            context.all_reduce_mean(E::PRECISION, cast_slice_mut(buffer), scratch).await;
            Ok(())
        })
    }
}
