//! The bytes of a frame that has left its sender's hands.

use super::lending::{Pool, Shared};

/// Up to three numbers travel inside the packet, which saves them a buffer from the pool.
const INLINE_WORDS: usize = 3;

pub(crate) enum Payload {
    /// Words, because a packet is moved several times, and bytes at odd offsets stall each move.
    Inline {
        len: u32,
        words: [u64; INLINE_WORDS],
    },
    Shared(Shared),
}

impl Payload {
    #[inline]
    pub(crate) fn copy(bytes: &[u8], pool: &mut Pool) -> Self {
        Self::inline(bytes).unwrap_or_else(|| Self::Shared(pool.copy(bytes)))
    }

    #[inline]
    fn inline(source: &[u8]) -> Option<Self> {
        let mut words = [0; INLINE_WORDS];
        match source.len() {
            // The commonest lengths need no call to copy.
            0 => {}
            8 => words[0] = bytemuck::pod_read_unaligned(source),
            len => bytemuck::bytes_of_mut(&mut words).get_mut(..len)?.copy_from_slice(source),
        }
        Some(Self::Inline { len: source.len() as u32, words })
    }

    #[inline(always)]
    pub(crate) fn read<R>(&self, reader: impl FnOnce(&[u8]) -> R) -> R {
        match self {
            Self::Inline { len, words } => reader(&bytemuck::bytes_of(words)[..*len as usize]),
            Self::Shared(shared) => shared.read(reader),
        }
    }
}
