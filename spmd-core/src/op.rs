//! The operators of reductions.
//!
//! A reduction over ranks `lo..hi` is `op(reduce(lo..mid), reduce(mid..hi))`, where `mid - lo` is
//! the largest power of two below `hi - lo`. Every reducing collective follows that tree, so its
//! bits are the same on every rank, run and backend.

use std::ops;

use sealed::Inside;

/// Combines two elements, the lower ranks' first.
///
/// Besides the types of this module, any closure `|a: E, b: E| -> E` is one. It need not commute,
/// and must not block.
#[doc(alias = "MPI_Op", alias = "ReduceOp")]
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an operator on `{E}`",
    note = "`{E}` must have the operator's trait from std, such as `Add` for `Sum`",
    note = "for each place of an array, use `Each(op)`; or pass a closure `|a: {E}, b: {E}| ..`"
)]
pub trait Op<E>: sealed::Apply<E> {}

#[diagnostic::do_not_recommend]
impl<E, O: sealed::Apply<E>> Op<E> for O {}

/// Combines two elements as a reduction would, with `a` as the lower rank's. It is for code that takes
/// an [`Op`] from its own callers.
///
/// ```
/// use spmd::op::{self, Each, Max};
///
/// assert_eq!(op::apply(&mut Each(Max), [1, 5], [2, 3]), [2, 5]);
/// ```
#[doc(alias = "MPI_Reduce_local")]
#[inline(always)]
pub fn apply<E>(op: &mut impl Op<E>, a: E, b: E) -> E {
    op.apply(a, b, Inside)
}

/// Applies an operator to each place of an array element.
///
/// `Min` on `[f64; 3]` picks one of the arrays; `Each(Min)` gives the least of each coordinate.
#[derive(Clone, Copy, Debug, Default)]
pub struct Each<O>(pub O);

macro_rules! operators {
    ($($(#[$doc:meta])* $name:ident = $code:literal, E: $bound:path, |$a:ident, $b:ident| $body:expr;)*) => {
        $(
            $(#[$doc])*
            #[derive(Clone, Copy, Debug, Default)]
            pub struct $name;

            impl<E: $bound> sealed::Apply<E> for $name {
                const CODE: u8 = $code;

                #[inline(always)]
                fn apply(&mut self, $a: E, $b: E, _: Inside) -> E {
                    $body
                }
            }
        )*

        /// How an operator's code reads in an error.
        pub(crate) fn name(code: u8) -> String {
            match code {
                $($code => stringify!($name).into(),)*
                EACH.. => format!("Each({})", name(code - EACH)),
                _ => "a closure".into(),
            }
        }
    };
}

operators! {
    /// `a + b`. Integers overflow as `+` does in your build.
    #[doc(alias = "MPI_SUM")]
    Sum = 2, E: ops::Add<Output = E>, |a, b| a + b;
    /// `a * b`.
    #[doc(alias = "MPI_PROD")]
    Product = 3, E: ops::Mul<Output = E>, |a, b| a * b;
    /// The least value: NaN if any rank has NaN, and the lower rank's on a tie. Arrays are ordered
    /// lexicographically, so `[value, rank]` is an arg-min.
    #[doc(alias = "MPI_MIN", alias = "MPI_MINLOC")]
    Min = 4, E: PartialOrd, |a, b| if !is_nan(&a) & (is_nan(&b) | (b < a)) { b } else { a };
    /// The greatest value, by the rules of [`Min`]. `[value, -rank]` is an arg-max that gives the
    /// lowest rank on a tie.
    #[doc(alias = "MPI_MAX", alias = "MPI_MAXLOC")]
    Max = 5, E: PartialOrd, |a, b| if !is_nan(&a) & (is_nan(&b) | (b > a)) { b } else { a };
    /// `a & b`.
    #[doc(alias = "MPI_BAND")]
    BitAnd = 6, E: ops::BitAnd<Output = E>, |a, b| a & b;
    /// `a | b`.
    #[doc(alias = "MPI_BOR")]
    BitOr = 7, E: ops::BitOr<Output = E>, |a, b| a | b;
    /// `a ^ b`.
    #[doc(alias = "MPI_BXOR")]
    BitXor = 8, E: ops::BitXor<Output = E>, |a, b| a ^ b;
}

const CLOSURE: u8 = 1;
/// Added to an operator's code by [`Each`].
const EACH: u8 = 0x40;

impl<E, F: FnMut(E, E) -> E> sealed::Apply<E> for F {
    const CODE: u8 = CLOSURE;

    #[inline(always)]
    fn apply(&mut self, a: E, b: E, _: Inside) -> E {
        self(a, b)
    }
}

impl<E: Copy, O: Op<E>, const N: usize> sealed::Apply<[E; N]> for Each<O> {
    const CODE: u8 = O::CODE.saturating_add(EACH);

    #[inline(always)]
    fn apply(&mut self, mut a: [E; N], b: [E; N], _: Inside) -> [E; N] {
        for (a, b) in a.iter_mut().zip(b) {
            *a = self.0.apply(*a, b, Inside);
        }
        a
    }
}

/// The operator with this code, if it has a loop of its own for half-precision numbers.
#[cfg(feature = "half")]
#[inline]
pub(crate) fn of_halves(code: u8) -> Option<spmd_kernels::half::Operator> {
    use sealed::Apply;
    use spmd_kernels::half::Operator;

    match code {
        <Sum as Apply<f32>>::CODE => Some(Operator::Sum),
        <Product as Apply<f32>>::CODE => Some(Operator::Product),
        <Min as Apply<f32>>::CODE => Some(Operator::Min),
        <Max as Apply<f32>>::CODE => Some(Operator::Max),
        _ => None,
    }
}

/// True of whatever is not equal to itself, so it works for any number type and for arrays.
#[inline(always)]
#[allow(clippy::eq_op)]
fn is_nan<E: PartialEq>(value: &E) -> bool {
    value != value
}

pub(crate) mod sealed {
    /// No other crate can name it, so none can call `apply`.
    #[derive(Debug)]
    pub struct Inside;

    pub trait Apply<E> {
        /// What ranks compare to see that they use the same operator.
        #[doc(hidden)]
        const CODE: u8;

        #[doc(hidden)]
        fn apply(&mut self, a: E, b: E, _: Inside) -> E;
    }
}
