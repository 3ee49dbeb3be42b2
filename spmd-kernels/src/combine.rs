//! Combines two buffers, with the widest vectors that the processor has.
//!
//! Programs are built for the oldest processor of their architecture, so each loop is compiled once
//! for each width, and one is chosen at run time. All give the same bits, because each element is
//! still computed by the same operations.

use std::hint::black_box;
use std::ops::BitXorAssign;
use std::slice;

use bytemuck::{Pod, bytes_of, cast_slice_mut, pod_read_unaligned};
use fearless_simd::Level;

/// Below this many bytes, choosing a width takes longer than it saves.
const SHORT: usize = 128;

/// Replaces each element of `ours` with `op(ours, theirs)`. Neither buffer need be aligned.
#[inline]
pub fn combine<E: Pod>(ours: &mut [u8], theirs: &[u8], op: impl FnMut(E, E) -> E) {
    let level = if ours.len() < SHORT { Level::baseline() } else { Level::new() };
    combine_at(level, ours, theirs, op);
}

#[inline]
pub(crate) fn combine_at<E: Pod>(
    level: Level,
    ours: &mut [u8],
    theirs: &[u8],
    mut op: impl FnMut(E, E) -> E,
) {
    vectorize(
        level,
        #[inline(always)]
        move || {
            let (size, zero) = (size_of::<E>(), black_box(0));
            for (ours, theirs) in ours.chunks_exact_mut(size).zip(theirs.chunks_exact(size)) {
                let result =
                    op(disguise(pod_read_unaligned(ours), zero), pod_read_unaligned(theirs));
                ours.copy_from_slice(bytes_of(&result));
            }
        },
    );
}

/// Returns `element`, by way of an exclusive or with a `zero` that the compiler cannot see.
///
/// If LLVM sees that an operator such as `min` may store the very value that it loaded, it uses
/// masked stores. On Zen 4, those made a loop over fresh pages of zeros 80 times slower.
#[inline(always)]
fn disguise<E: Pod>(mut element: E, zero: u64) -> E {
    #[inline(always)]
    fn in_words<E: Pod, W: Pod + BitXorAssign>(element: &mut E, zero: W) {
        for word in cast_slice_mut::<E, W>(slice::from_mut(element)) {
            *word ^= zero;
        }
    }
    match align_of::<E>() {
        1 => in_words(&mut element, zero as u8),
        2 => in_words(&mut element, zero as u16),
        4 => in_words(&mut element, zero as u32),
        _ => in_words(&mut element, zero),
    }
    element
}

/// Runs `work` with the instructions of `level`, which only code that is inlined into it can use.
///
/// Other architectures have one width, which their baseline includes. `fearless_simd::dispatch!`
/// would also compile every loop for SSE4.2, whose vectors are no wider than the baseline's.
#[inline(always)]
#[allow(unused_variables, reason = "only x86 has a choice")]
pub(crate) fn vectorize(level: Level, work: impl FnOnce()) {
    #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
    {
        use fearless_simd::Simd;
        if let Some(avx512) = level.as_avx512() {
            return avx512.vectorize(work);
        } else if let Some(avx2) = level.as_avx2() {
            return avx2.vectorize(work);
        }
    }
    work();
}

/// Each width that this processor can run.
#[cfg(test)]
pub(crate) fn levels() -> Vec<Level> {
    let levels = [Level::baseline(), Level::new()].into_iter();
    #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
    let levels = levels.chain(Level::new().as_avx2().map(Level::Avx2));
    levels.collect()
}

#[cfg(test)]
mod tests {
    use bytemuck::cast_slice;

    use super::*;

    /// Compares every width with one element at a time, on buffers with ragged starts and ends.
    fn check<E: Pod>(values: &[E], op: impl Fn(E, E) -> E + Copy, is_nan: fn(E) -> bool) {
        let mut random = fastrand::Rng::with_seed(1);
        for len in (0..150).chain([1021]) {
            let mut pick = || Vec::from_iter((0..len).map(|_| *random.choice(values).unwrap()));
            let (ours, theirs, skew) = (pick(), pick(), len % 8);
            let skewed = |elements: &[E]| [&vec![0; skew], cast_slice::<E, u8>(elements)].concat();
            for level in levels() {
                let mut results = skewed(&ours);
                combine_at(level, &mut results[skew..], &skewed(&theirs)[skew..], op);
                for (index, found) in results[skew..].chunks(size_of::<E>()).enumerate() {
                    let (a, b) = (ours[index], theirs[index]);
                    // Which of two NaNs comes out is up to the compiler.
                    let either = is_nan(a) && is_nan(b) && is_nan(pod_read_unaligned(found));
                    let expected = op(black_box(a), black_box(b));
                    assert!(either || found == bytes_of(&expected), "{index} of {len}, {level:?}");
                }
            }
        }
    }

    macro_rules! check_floats {
        ($type:ident) => {
            let (least, normal) = ($type::from_bits(1), $type::MIN_POSITIVE);
            let sizes =
                [0.0, least, normal, 0.1, 1.0, 3.0, $type::MAX, $type::INFINITY, $type::NAN];
            let values = [sizes, sizes.map(|size| -size)].concat();
            check(&values, |a, b| a + b, $type::is_nan);
            check(&values, |a, b| a * b, $type::is_nan);
            check(&values, |a, b| if b.is_nan() | (b < a) { b } else { a }, $type::is_nan);
            // A fused multiply-add, which the wider levels have, would round only once.
            check(&values, |a, b| a * 0.1 + b, $type::is_nan);
        };
    }

    #[test]
    fn floats_have_the_same_bits_at_every_width() {
        check_floats!(f32);
        check_floats!(f64);
    }

    #[test]
    fn integers_and_arrays_have_the_same_bits_at_every_width() {
        check(&[0, 1, 127, 128, 255], u8::wrapping_sub, |_| false);
        check(&[i64::MIN, -3, 0, 1 << 40, i64::MAX], i64::wrapping_mul, |_| false);
        check(&[[1_u32, 2, 3], [1, 2, 0], [0, 9, 9]], Ord::min, |_| false);
    }
}
