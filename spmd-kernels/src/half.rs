//! The built-in operators on `half::f16` and `half::bf16`, many elements at a time.
//!
//! Those types' own operators branch, or choose their instructions anew for each element, so a
//! compiler cannot turn a loop of them into vector instructions. These loops give the same bits:
//! a sum or a product is computed in `f32` and then rounded to the nearest even.

use std::any::TypeId;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use fearless_simd::Level;
use half::slice::HalfFloatSliceExt;
pub use half::{bf16, f16};

use crate::combine::combine_at;

/// An operator that has a loop here.
#[derive(Clone, Copy, Debug)]
pub enum Operator {
    /// `a + b`.
    Sum,
    /// `a * b`.
    Product,
    /// The first NaN if there is one, or else the lesser value, or `a` on a tie.
    Min,
    /// As `Min`, with the greater value.
    Max,
}

/// Whether [`combine`] takes elements of this type.
#[inline]
pub fn is_half<E: Pod>() -> bool {
    [TypeId::of::<f16>(), TypeId::of::<bf16>()].contains(&TypeId::of::<E>())
}

/// Replaces each element of `ours` with `op(ours, theirs)`, or with `op(theirs, ours)` if
/// `theirs_first`. Neither buffer need be aligned.
///
/// # Panics
///
/// Unless [`is_half::<E>()`](is_half).
#[inline]
pub fn combine<E: Pod>(ours: &mut [u8], theirs: &[u8], op: Operator, theirs_first: bool) {
    assert!(is_half::<E>());
    let format = if TypeId::of::<E>() == TypeId::of::<f16>() { Format::F16 } else { Format::Bf16 };
    format.combine(Level::new(), ours, theirs, op, theirs_first);
}

/// A half-precision type.
#[derive(Clone, Copy, Debug)]
pub enum Format {
    /// [`struct@f16`].
    F16,
    /// [`bf16`].
    Bf16,
}

/// The numbers that are converted at a time, in an aligned buffer.
const STAGED: usize = 256;

impl Format {
    /// Fills `wide` with the numbers whose bytes are `narrow`, which need not be aligned.
    pub fn widen(self, narrow: &[u8], wide: &mut [f32]) {
        match self {
            Self::F16 => {
                let mut block = [f16::ZERO; STAGED];
                for (narrow, wide) in narrow.chunks(2 * STAGED).zip(wide.chunks_mut(STAGED)) {
                    cast_slice_mut(&mut block[..wide.len()]).copy_from_slice(narrow);
                    block[..wide.len()].convert_to_f32_slice(wide);
                }
            }
            Self::Bf16 => {
                for (&narrow, wide) in narrow.as_chunks().0.iter().zip(wide) {
                    *wide = f32::from_bits(u32::from(u16::from_ne_bytes(narrow)) << 16);
                }
            }
        }
    }

    /// The reverse of [`widen`](Self::widen), which rounds to the nearest even.
    pub fn narrow(self, wide: &[f32], narrow: &mut [u8]) {
        match self {
            Self::F16 => {
                let mut block = [f16::ZERO; STAGED];
                for (narrow, wide) in narrow.chunks_mut(2 * STAGED).zip(wide.chunks(STAGED)) {
                    block[..wide.len()].convert_from_f32_slice(wide);
                    narrow.copy_from_slice(cast_slice(&block[..wide.len()]));
                }
            }
            Self::Bf16 => {
                for (narrow, &wide) in narrow.as_chunks_mut().0.iter_mut().zip(wide) {
                    *narrow = ((round_to_bf16(wide) >> 16) as u16).to_ne_bytes();
                }
            }
        }
    }

    fn combine(
        self,
        level: Level,
        ours: &mut [u8],
        theirs: &[u8],
        op: Operator,
        theirs_first: bool,
    ) {
        let infinity = match self {
            Self::F16 => f16::INFINITY.to_bits(),
            Self::Bf16 => bf16::INFINITY.to_bits(),
        };
        let negation = if matches!(op, Operator::Max) { SIGN } else { 0 };
        let pick = move |a, b| least(a, b, negation, infinity);
        match (op, self) {
            // These commute, but for the payload of a NaN.
            (Operator::Sum, Self::F16) => f16_loop(level, ours, theirs, |a, b| a + b),
            (Operator::Product, Self::F16) => f16_loop(level, ours, theirs, |a, b| a * b),
            (Operator::Sum, Self::Bf16) => bf16_loop(level, ours, theirs, |a, b| a + b),
            (Operator::Product, Self::Bf16) => bf16_loop(level, ours, theirs, |a, b| a * b),
            _ if theirs_first => combine_at(level, ours, theirs, move |a, b| pick(b, a)),
            _ => combine_at(level, ours, theirs, pick),
        }
    }
}

/// The sign bit of both formats.
const SIGN: u16 = 0x8000;

/// [`Operator::Min`] on the bits of either format, or `Max` if `negation` is the sign bit.
#[inline(always)]
fn least(a: u16, b: u16, negation: u16, infinity: u16) -> u16 {
    let is_nan = |bits: u16| bits & !SIGN > infinity;
    // An integer that is ordered as the number is, and is the same for both zeros.
    let order = |bits: u16| {
        let size = (bits & !SIGN) as i16;
        if (bits ^ negation) & SIGN == 0 { size } else { -size }
    };
    if !is_nan(a) & (is_nan(b) | (order(b) < order(a))) { b } else { a }
}

/// The bits of an `f32` that a `bf16` has.
const UPPER: u32 = 0xffff_0000;

/// The nearest `bf16`, in the upper half of the result.
#[inline(always)]
fn round_to_bf16(value: f32) -> u32 {
    let bits = value.to_bits();
    // The upper half goes up if the lower is over 0x8000, or equal to it with an odd upper half.
    let rounded = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
    let quiet_nan = bits | 1 << 22;
    UPPER & if value.is_nan() { quiet_nan } else { rounded }
}

/// A `bf16` is the upper half of an `f32`. Taking two at a time saves moving them between lanes.
#[inline(always)]
fn bf16_loop(level: Level, ours: &mut [u8], theirs: &[u8], op: impl Fn(f32, f32) -> f32 + Copy) {
    let of_upper_halves = move |a: u32, b: u32| {
        round_to_bf16(op(f32::from_bits(a & UPPER), f32::from_bits(b & UPPER)))
    };
    let of_lower_halves = move |a: u32, b: u32| of_upper_halves(a << 16, b << 16) >> 16;

    let paired = ours.len() / 4 * 4;
    let ((ours, our_last), (theirs, their_last)) =
        (ours.split_at_mut(paired), theirs.split_at(paired));
    combine_at(level, ours, theirs, move |a, b| of_upper_halves(a, b) | of_lower_halves(a, b));
    let single = move |a: u16, b: u16| of_lower_halves(a.into(), b.into()) as u16;
    combine_at(Level::baseline(), our_last, their_last, single);
}

#[inline(always)]
#[allow(unused_variables, reason = "only x86-64 has a choice of levels")]
fn f16_loop(level: Level, ours: &mut [u8], theirs: &[u8], op: impl Fn(f32, f32) -> f32 + Copy) {
    #[cfg(target_arch = "x86_64")]
    if let Some(avx2) = level.as_avx2() {
        let ((ours, our_end), (theirs, their_end)) = (ours.as_chunks_mut(), theirs.as_chunks());
        f16_by_f16c(avx2, ours, theirs, op);
        return f16_by_slices(our_end, their_end, op);
    }
    f16_by_slices(ours, theirs, op);
}

// This is several times faster than `f16_by_slices`, because the numbers stay in registers.
#[cfg(target_arch = "x86_64")]
fearless_simd::kernel!(
    fn f16_by_f16c(
        avx2: Avx2,
        ours: &mut [[u8; 16]],
        theirs: &[[u8; 16]],
        op: impl Fn(f32, f32) -> f32,
    ) {
        use std::arch::x86_64::{_MM_FROUND_TO_NEAREST_INT, _mm256_cvtph_ps, _mm256_cvtps_ph};

        use bytemuck::cast;

        for (ours, theirs) in ours.iter_mut().zip(theirs) {
            let mut a: [f32; 8] = cast(_mm256_cvtph_ps(cast(*ours)));
            let b: [f32; 8] = cast(_mm256_cvtph_ps(cast(*theirs)));
            for (a, b) in a.iter_mut().zip(b) {
                *a = op(*a, b);
            }
            *ours = cast(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(cast(a)));
        }
    }
);

/// `half` converts slices with vector instructions, where the processor has them.
fn f16_by_slices(ours: &mut [u8], theirs: &[u8], op: impl Fn(f32, f32) -> f32) {
    const BLOCK: usize = 64;
    let (mut narrow, mut a, mut b) = ([f16::ZERO; BLOCK], [0.0; BLOCK], [0.0; BLOCK]);
    for (ours, theirs) in ours.chunks_mut(2 * BLOCK).zip(theirs.chunks(2 * BLOCK)) {
        let len = ours.len() / 2;
        let (narrow, a, b) = (&mut narrow[..len], &mut a[..len], &mut b[..len]);
        cast_slice_mut(narrow).copy_from_slice(ours);
        narrow.convert_to_f32_slice(a);
        cast_slice_mut(narrow).copy_from_slice(theirs);
        narrow.convert_to_f32_slice(b);
        for (a, b) in a.iter_mut().zip(b) {
            *a = op(*a, *b);
        }
        narrow.convert_from_f32_slice(a);
        ours.copy_from_slice(cast_slice(narrow));
    }
}

#[cfg(test)]
mod tests {
    use std::ops::{Add, Mul};

    use bytemuck::{cast, pod_read_unaligned};

    use super::*;
    use crate::combine::levels;

    trait Number: Pod + PartialOrd + Add<Output = Self> + Mul<Output = Self> {}
    impl Number for f16 {}
    impl Number for bf16 {}

    fn is_nan<E: Number>(value: E) -> bool {
        value.partial_cmp(&value).is_none()
    }

    /// The type's own operator.
    fn scalar<E: Number>(op: Operator, a: E, b: E) -> E {
        match op {
            Operator::Sum => a + b,
            Operator::Product => a * b,
            _ if is_nan(a) => a,
            _ if is_nan(b) => b,
            Operator::Min if b < a => b,
            Operator::Max if b > a => b,
            _ => a,
        }
    }

    /// Compares each operator at each level with [`scalar`], on buffers at odd addresses.
    fn check<E: Number>(format: Format, ours: &[u16], theirs: &[u16], theirs_first: bool) {
        let skewed = |bits: &[u16]| [&[0], cast_slice::<u16, u8>(bits)].concat();
        for op in [Operator::Sum, Operator::Product, Operator::Min, Operator::Max] {
            for level in levels() {
                let mut results = skewed(ours);
                format.combine(level, &mut results[1..], &skewed(theirs)[1..], op, theirs_first);
                let results = results[1..].chunks(2).map(pod_read_unaligned::<u16>);
                for ((&ours, &theirs), found) in ours.iter().zip(theirs).zip(results) {
                    let [a, b]: [E; 2] =
                        cast(if theirs_first { [theirs, ours] } else { [ours, theirs] });
                    // Which of two NaNs comes out of arithmetic is up to the compiler.
                    let either = matches!(op, Operator::Sum | Operator::Product)
                        && [a, b, cast(found)].into_iter().all(is_nan);
                    assert!(
                        either || found == cast::<E, u16>(scalar(op, a, b)),
                        "{format:?} {op:?} of {ours:04x} and {theirs:04x} is {found:04x} at {level:?}"
                    );
                }
            }
        }
    }

    /// Zeros, subnormals, the ends of the normal range, infinities and both kinds of NaN.
    fn edges(least_normal: u16, one: u16, infinity: u16) -> Vec<u16> {
        let sizes = [0, 1, least_normal - 1, least_normal, one, one + 1];
        let sizes = sizes.into_iter().chain([infinity - 1, infinity, infinity + 1, !SIGN]);
        sizes.flat_map(|size| [size, size | SIGN]).collect()
    }

    fn check_format<E: Number>(format: Format, edges: &[u16]) {
        let mut random = fastrand::Rng::with_seed(1);
        let mut every = Vec::from_iter(0..=u16::MAX);
        for &edge in edges {
            check::<E>(format, &every, &vec![edge; every.len()], random.bool());
        }
        for _ in 0..4 {
            let ours = every.clone();
            random.shuffle(&mut every);
            check::<E>(format, &ours, &every, random.bool());
        }
        for len in 0..200 {
            let mut pick = || Vec::from_iter((0..len).map(|_| *random.choice(edges).unwrap()));
            let (ours, theirs) = (pick(), pick());
            check::<E>(format, &ours, &theirs, false);
            check::<E>(format, &ours, &theirs, true);
        }
    }

    #[test]
    fn f16_has_the_bits_of_its_own_operators() {
        let [normal, one, infinity] = cast([f16::MIN_POSITIVE, f16::ONE, f16::INFINITY]);
        check_format::<f16>(Format::F16, &edges(normal, one, infinity));
    }

    #[test]
    fn bf16_has_the_bits_of_its_own_operators() {
        let [normal, one, infinity] = cast([bf16::MIN_POSITIVE, bf16::ONE, bf16::INFINITY]);
        check_format::<bf16>(Format::Bf16, &edges(normal, one, infinity));
    }
}
