//! The hosts that ranks claim to be on, since long collectives choose their routes by them.

use super::data::{SEGMENT, WINDOW};

/// What each rank's transport is made to say of its host.
pub(super) type Layout = &'static [Option<u64>];

// The numbers do not rise with the ranks, and include both that might pass for "not known".
const A: Option<u64> = Some(u64::MAX);
const B: Option<u64> = Some(0);
const C: Option<u64> = Some(7);

/// Blocks, round-robin, unequal blocks, and ranks that do not know.
pub(super) const LAYOUTS: [Layout; 4] = [
    &[A, A, A, A, B, B, B, B],
    &[A, B, A, B, A],
    &[A, A, A, B, C, C, C, C],
    &[B, None, B, None, C],
];

/// Numbers of `u64`. They are few, to save time, and mostly long. Each length has the next rank as
/// its root, so the long ones have roots that are first on their hosts, and roots that are not.
pub(super) const BUFFER_LENGTHS: [usize; 5] =
    [SEGMENT / 8 + 1, WINDOW / 8 + 1, 9, WINDOW / 16 + 1, SEGMENT / 8 + 3];
pub(super) const BLOCK_LENGTHS: [usize; 4] = [0, 1, (16 << 10) / 8 + 1, SEGMENT / 8 + 1];
