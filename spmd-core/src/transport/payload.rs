//! The bytes of a frame that has left its sender's hands.

use super::parcel::Parcel;

/// Fits three numbers and a `Hello`, in no more room than a `Vec` and the enum's tag take anyway.
const INLINE: usize = 24;

pub(crate) enum Payload {
    Inline {
        len: u8,
        bytes: [u8; INLINE],
    },
    /// From another thread.
    Parcel(Parcel),
    /// From a byte stream, or from this rank itself.
    Owned(Vec<u8>),
}

impl Payload {
    #[inline]
    pub(crate) fn inline(source: &[u8]) -> Option<Self> {
        let mut bytes = [0; INLINE];
        bytes.get_mut(..source.len())?.copy_from_slice(source);
        Some(Self::Inline { len: source.len() as u8, bytes })
    }

    #[inline]
    pub(crate) fn read<R>(&self, reader: impl FnOnce(&[u8]) -> R) -> R {
        match self {
            Self::Inline { len, bytes } => reader(&bytes[..usize::from(*len)]),
            Self::Parcel(parcel) => parcel.read(reader),
            Self::Owned(bytes) => reader(bytes),
        }
    }
}
