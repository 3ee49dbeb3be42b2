//! Copies whose speed does not depend on where the two buffers lie.
//!
//! From about 2 KiB, glibc's `memcpy` uses `rep movsb`, which is usually the fastest way to copy.
//! But on AMD's Zen 3 and 4 it is up to 15 times slower when the destination lies a few bytes after
//! the source, modulo a page (glibc bug 30994). That is a common case: a large `Vec` starts 16 bytes
//! into a page, and other memory starts on one. At those distances a copy is a loop
//! of vectors. A `Vec` grows instead by pieces that are too short for `rep movsb`.

use std::hint::black_box;
use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut, pod_read_unaligned, try_cast_slice};
use fearless_simd::Level;

use crate::combine::vectorize;

const PAGE: usize = 4096;
/// From the source to the destination, modulo a page. The slow ones that are known end at 31.
const SLOW_DISTANCES: Range<usize> = 1..64;
/// The most bytes that glibc copies without `rep movsb` on every processor.
const PIECE: usize = 2048;

/// Copies `from` into `to`.
///
/// # Panics
///
/// If their lengths differ.
#[inline]
pub fn copy<E: Pod>(to: &mut [E], from: &[E]) {
    if is_slow(to.as_ptr().addr(), from) {
        copy_by_vectors(cast_slice_mut(to), cast_slice(from));
    } else {
        to.copy_from_slice(from);
    }
}

/// Appends the elements whose bytes are `from`, which need not be aligned.
///
/// # Panics
///
/// If `from` is not a whole number of elements.
#[inline]
pub fn append<E: Pod>(to: &mut Vec<E>, from: &[u8]) {
    assert!(from.len().is_multiple_of(size_of::<E>()), "the last element is cut short");
    // Growing may move the vector, so it comes before the look at its address.
    to.reserve(from.len() / size_of::<E>());
    if is_slow(to.as_ptr_range().end.addr(), from) {
        append_in_pieces(to, from);
    } else {
        extend(to, from);
    }
}

#[inline]
fn is_slow<E>(to: usize, from: &[E]) -> bool {
    size_of_val(from) > PIECE
        && SLOW_DISTANCES.contains(&(to.wrapping_sub(from.as_ptr().addr()) % PAGE))
}

#[inline(never)]
fn copy_by_vectors(to: &mut [u8], from: &[u8]) {
    assert_eq!(to.len(), from.len(), "the two sides of a copy differ in length");
    // Without a zero that it cannot see, the compiler would turn the loop into `memcpy` again.
    let zero = black_box(0);
    vectorize(
        Level::new(),
        #[inline(always)]
        move || to.iter_mut().zip(from).for_each(|(to, from)| *to = from ^ zero),
    );
}

#[inline(never)]
fn append_in_pieces<E: Pod>(to: &mut Vec<E>, from: &[u8]) {
    let piece = (PIECE / size_of::<E>()).max(1) * size_of::<E>();
    for from in from.chunks(piece) {
        extend(to, black_box(from));
    }
}

#[inline]
fn extend<E: Pod>(to: &mut Vec<E>, from: &[u8]) {
    match try_cast_slice(from) {
        Ok(aligned) => to.extend_from_slice(aligned),
        Err(_) => to.extend(from.chunks_exact(size_of::<E>()).map(pod_read_unaligned::<E>)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LENGTHS: [usize; 6] = [0, 1, PIECE, PIECE + 1, 3 * PIECE, 3 * PIECE + 7];

    /// Bytes whose period is no divisor of a piece, with a page to spare at the longest length.
    fn source(unit: usize) -> Vec<u8> {
        (0..LENGTHS[5] * unit + PAGE).map(|index| (index % 251) as u8).collect()
    }

    /// The part of `source` that lies `distance` before the address `to`, modulo a page.
    fn before(to: usize, distance: usize, source: &[u8], len: usize) -> &[u8] {
        &source[to.wrapping_sub(source.as_ptr().addr() + distance) % PAGE..][..len]
    }

    #[test]
    fn only_long_copies_at_short_distances_avoid_memcpy() {
        let source = source(1);
        let slow = |distance, len| is_slow(PAGE, before(PAGE, distance, &source, len));
        assert!((1..32).all(|distance| slow(distance, PIECE + 1) && !slow(distance, PIECE)));
        assert!([0, 64, PAGE - 16].iter().all(|&distance| !slow(distance, 3 * PIECE)));
    }

    #[test]
    fn a_copy_is_whole_at_every_distance() {
        let source = source(1);
        for len in LENGTHS {
            for distance in (0..80).chain(PAGE - 16..PAGE) {
                let mut to = vec![255; len];
                let from = before(to.as_ptr().addr(), distance, &source, len);
                copy(&mut to, from);
                assert!(to == from, "{len} bytes at a distance of {distance}");
            }
        }
    }

    #[test]
    fn appending_keeps_the_start_and_needs_no_alignment() {
        fn check<E: Pod>(count: usize) {
            let (unit, source) = (size_of::<E>(), source(size_of::<E>()));
            for distance in 0..80 {
                let mut to = Vec::with_capacity(count + 1);
                to.push(E::zeroed());
                let from = before(to.as_ptr_range().end.addr(), distance, &source, count * unit);
                append(&mut to, from);
                let (first, rest) = cast_slice::<E, u8>(&to).split_at(unit);
                assert!(first.iter().all(|&byte| byte == 0) && rest == from, "at {distance}");
            }
        }
        for count in LENGTHS {
            check::<u8>(count);
            check::<[u32; 3]>(count);
        }
        check::<[u8; PIECE + 1]>(3);
    }
}
