//! The sizes, lengths and contents that cases use.

use super::Outcome;

pub(super) const SIZES: [usize; 5] = [1, 2, 3, 5, 8];

pub(super) const HEADER: usize = 64;
pub(super) const SEGMENT: usize = 256 << 10;
pub(super) const WINDOW: usize = 2 << 20;
/// The longest all-reduce that ranks on a few cores send through one of them.
const HUB: usize = 64 << 10;
/// More frames of full length than a kernel takes for a reader that is not reading.
pub(super) const BACKLOG: usize = (12 << 20) / SEGMENT;

/// The lengths in bytes at which the engine changes its algorithm or its way of moving a payload.
const THRESHOLDS: [usize; 10] = [
    24,                  // a payload is inline
    256,                 // all-to-all forwards blocks
    2 << 10,             // a payload is lent
    4 << 10,             // a part rides in a bundle
    8 << 10,             // the same on a crowded core
    (16 << 10) - HEADER, // a frame and its header fill one blind read
    16 << 10,            // a reduction takes few steps
    SEGMENT,
    1 << 20, // a chunk of an all-reduce, and a lap of an all-gather
    WINDOW,
];

/// A prime, so that data which has slipped by a block or a frame does not line up again.
pub(super) const PERIOD: usize = 251;

/// Numbers of elements of `unit` bytes, around every threshold up to `most` bytes.
pub(super) fn lengths(unit: usize, most: usize) -> Vec<usize> {
    let around = |bytes: usize| {
        // Only lending starts at its threshold. All else starts past it.
        let first =
            if [2 << 10, 8 << 10].contains(&bytes) { bytes / unit - 1 } else { bytes / unit };
        first..=bytes / unit + 1
    };
    let thresholds = THRESHOLDS.into_iter().filter(|&bytes| bytes <= most);
    [0, 1].into_iter().chain(thresholds.flat_map(around)).collect()
}

/// Numbers of `u64` for a collective's buffer. The last is past every threshold, those that grow
/// with the ranks included. Larger worlds take the longest thresholds in that one stride, for time.
pub(super) fn buffer_lengths(size: usize) -> Vec<usize> {
    let mut lengths = lengths(8, if size <= 3 { WINDOW } else { SEGMENT });
    lengths.extend([size - 1, size, size + 1, HUB / 8, WINDOW / 8 + 1]);
    lengths.sort_unstable();
    lengths.dedup();
    lengths
}

/// The same where each rank has a block for every other.
pub(super) fn block_lengths(size: usize) -> Vec<usize> {
    let mut lengths = lengths(8, SEGMENT);
    lengths.extend((size <= 3).then_some(WINDOW / 8 + 1));
    lengths
}

/// A number that depends on every bit of both arguments, and on their order and nesting.
pub(super) fn mix(a: u64, b: u64) -> u64 {
    let mixed = (a.rotate_left(23) ^ b).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    mixed ^ mixed >> 29
}

/// Contents that differ with each part of the label, and with the length.
pub(super) fn words(label: &[usize], len: usize) -> Vec<u64> {
    let seed = seed(label, len);
    repeating(len, |place| mix(seed, place as u64))
}

pub(super) fn bytes(label: &[usize], len: usize) -> Vec<u8> {
    let seed = seed(label, len);
    repeating(len, |place| mix(seed, place as u64) as u8)
}

/// Works out one period and copies it, so that megabytes are cheap in a build with no optimisation.
pub(super) fn repeating<E: Copy>(len: usize, element: impl Fn(usize) -> E) -> Vec<E> {
    let mut elements =
        (0..len.min(PERIOD)).map(element).collect::<Vec<_>>().repeat(len / PERIOD + 1);
    elements.truncate(len);
    elements
}

/// Says where the two first differ, since they may be far too long to show.
pub(super) fn same<E: PartialEq>(what: &str, got: &[E], wanted: &[E]) -> Outcome {
    let len = wanted.len();
    ensure!(got.len() == len, "{what} has {} elements, not {len}", got.len());
    ensure!(
        got == wanted,
        "{what} of {len} elements is wrong from element {}",
        got.iter().zip(wanted).take_while(|(got, wanted)| got == wanted).count()
    );
    Ok(())
}

fn seed(label: &[usize], len: usize) -> u64 {
    label.iter().fold(len as u64, |seed, &part| mix(seed, part as u64))
}
