//! The bytes of a frame that has left its sender's hands.

use super::parcel::Parcel;

/// Fits three numbers and a `Hello`, in no more room than a `Vec` and the enum's tag take anyway.
const INLINE_WORDS: usize = 3;

pub(crate) enum Payload {
    /// Words, because a packet is moved several times, and bytes at odd offsets stall each move.
    Inline { len: u32, words: [u64; INLINE_WORDS] },
    /// From another thread.
    Parcel(Parcel),
    /// From a byte stream, or from this rank itself.
    Owned(Vec<u8>),
}

impl Payload {
    #[inline]
    pub(crate) fn inline(source: &[u8]) -> Option<Self> {
        let mut words = [0; INLINE_WORDS];
        match source.len() {
            // The commonest lengths need no call to copy.
            0 => {}
            8 => words[0] = bytemuck::pod_read_unaligned(source),
            len => bytemuck::bytes_of_mut(&mut words).get_mut(..len)?.copy_from_slice(source),
        }
        Some(Self::Inline { len: source.len() as u32, words })
    }

    #[inline]
    pub(crate) fn read<R>(&self, reader: impl FnOnce(&[u8]) -> R) -> R {
        match self {
            Self::Inline { len, words } => reader(&bytemuck::bytes_of(words)[..*len as usize]),
            Self::Parcel(parcel) => parcel.read(reader),
            Self::Owned(bytes) => reader(bytes),
        }
    }
}
