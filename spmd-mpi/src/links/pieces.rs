//! Decides into which messages a frame is cut.
//!
//! MPI sends a message up to its *eager limit* at once. A longer one waits for a handshake with the
//! receiver, which costs as much as several short messages. The limit depends on the library, its
//! settings and the path to the peer, and no call tells it. But it shows, since a send that needs a
//! handshake hardly ever completes as soon as it is posted.
//!
//! Limits are powers of two that include the library's own header. So lengths fall into *classes*,
//! each of which ends a little below a power of two, and a link keeps a score for each class.

use spmd_core::transport::Frame;

/// More than any library's header.
const HEADROOM: usize = 128;
/// Where the first class ends, which is the limit of Open MPI's shared memory.
const FIRST_LIMIT: usize = 4 << 10;
const CLASSES: usize = class_of(Frame::MAX_BYTES) + 1;
/// Past this many pieces, a handshake is cheaper.
const MOST_PIECES: usize = 5;
/// A full network holds an eager send up too, so one that completes outweighs this many that do not.
const FULL_SCORE: u8 = 4;
/// After this many long frames, every class gets another try.
const RETRY_EVERY: u32 = 1024;

/// What has been seen of the eager limit on one link.
pub(super) struct EagerLimit {
    /// Whether the first class counts as eager unseen. Open MPI's shared memory completes even an eager
    /// send only when the receiver has it. Other libraries may do that too, but with higher limits.
    trusts_first_class: bool,
    /// A class counts as eager while its score is above zero.
    scores: [u8; CLASSES],
    long_frames: u32,
}

impl EagerLimit {
    pub(super) fn new(is_open_mpi: bool) -> Self {
        Self { trusts_first_class: is_open_mpi, scores: [0; CLASSES], long_frames: 0 }
    }

    /// The length of the messages that carry a frame of `len` bytes. The last may be shorter.
    #[inline]
    pub(super) fn piece_for(&mut self, len: usize) -> usize {
        if len <= longest_of(0) {
            return len;
        }
        if self.long_frames.is_multiple_of(RETRY_EVERY) {
            self.scores = self.scores.map(|score| score.max(1));
        }
        self.long_frames = self.long_frames.wrapping_add(1);
        let eager = (1..=class_of(len)).rfind(|&class| self.scores[class] > 0);
        let Some(eager) = eager.or(self.trusts_first_class.then_some(0)) else { return len };
        match len.div_ceil(longest_of(eager)) {
            // Equal pieces, each of whole cache lines.
            pieces @ 2..=MOST_PIECES => len.div_ceil(pieces).next_multiple_of(64),
            _ => len,
        }
    }

    /// Takes in how a send has fared that had the link to itself.
    #[inline]
    pub(super) fn observe(&mut self, len: usize, has_completed: bool) {
        let score = &mut self.scores[class_of(len)];
        *score = if has_completed { FULL_SCORE } else { score.saturating_sub(1) };
    }
}

#[inline]
const fn class_of(len: usize) -> usize {
    (len + HEADROOM).div_ceil(FIRST_LIMIT).next_power_of_two().ilog2() as usize
}

#[inline]
const fn longest_of(class: usize) -> usize {
    (FIRST_LIMIT << class) - HEADROOM
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The pieces of frames of `len` bytes, on a link that completes up to `limit` bytes at once.
    fn pieces(seen: &mut EagerLimit, len: usize, limit: usize, frames: usize) -> Vec<usize> {
        let send = |_| {
            let piece = seen.piece_for(len);
            seen.observe(piece, piece <= limit);
            piece
        };
        (0..frames).map(send).collect()
    }

    #[test]
    fn frames_are_soon_cut_just_enough_to_be_eager_unless_that_takes_many_pieces() {
        let cases = [
            (72, 0, 72),
            (4160, 256, 2112),
            (4160, 65_480, 4160),
            (65_600, 256, 65_600),
            (65_600, 65_480, 32_832),
            (Frame::MAX_BYTES, 256, Frame::MAX_BYTES),
            (Frame::MAX_BYTES, 65_480, 52_480),
            (Frame::MAX_BYTES, usize::MAX, Frame::MAX_BYTES),
        ];
        for (len, limit, piece) in cases {
            let pieces = pieces(&mut EagerLimit::new(true), len, limit, 3000);
            assert!(pieces.iter().filter(|&&it| it == piece).count() > 2980, "{pieces:?}");
        }
    }

    #[test]
    fn only_open_mpi_has_frames_cut_with_no_sign_that_it_helps() {
        assert_eq!(pieces(&mut EagerLimit::new(false), 4160, 256, 10), [4160; 10]);
        assert_eq!(pieces(&mut EagerLimit::new(false), 12_000, 8000, 10)[9], 6016);
    }

    #[test]
    fn neither_a_full_network_nor_a_quick_handshake_misleads_for_long() {
        let mut seen = EagerLimit::new(true);
        assert_eq!(pieces(&mut seen, 4160, 0, 2), [4160, 2112]);
        assert_eq!(pieces(&mut seen, 4160, 65_480, RETRY_EVERY as usize).last(), Some(&4160));
        assert_eq!(pieces(&mut seen, 4160, 256, 5), [4160, 4160, 4160, 4160, 2112]);
    }
}
