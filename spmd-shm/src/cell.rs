//! The format of a cell, the cache line that a ring carries for each piece of a frame.
//!
//! The first word is the [`Control`]. Then come those words of the header that differ from the
//! ring's last header. Then comes either the payload, or the offset of the payload in the data.

use std::fmt;

/// The most words that a header has. A shorter header takes the last of these places.
pub(crate) const HEADER_WORDS: usize = 8;

const ELSEWHERE: u8 = 1 << 6;
const CONTINUED: u8 = 1 << 7;

/// The first word of a cell, which is written last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Control {
    /// How often the writer has come to this cell. It tells a new cell from an old one.
    pub(crate) lap: u16,
    /// One bit for each word of the header that the cell holds.
    pub(crate) changed: u8,
    /// The length of the header that comes before this payload, or 0 if none does.
    pub(crate) header_words: u8,
    /// Whether the payload is in the data, and not in the cell.
    pub(crate) elsewhere: bool,
    /// Whether more of the same frame follows.
    pub(crate) continued: bool,
    /// The bytes of payload.
    pub(crate) len: u32,
}

/// Shared memory holds something that no correct peer writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Corrupt;

impl Control {
    #[inline]
    pub(crate) fn encode(self) -> u64 {
        let flags = self.header_words
            | (u8::from(self.elsewhere) * ELSEWHERE)
            | (u8::from(self.continued) * CONTINUED);
        u64::from(self.lap)
            | u64::from(self.changed) << 16
            | u64::from(flags) << 24
            | u64::from(self.len) << 32
    }

    #[inline]
    pub(crate) fn decode(word: u64) -> Self {
        let flags = (word >> 24) as u8;
        Self {
            lap: word as u16,
            changed: (word >> 16) as u8,
            header_words: flags & !(ELSEWHERE | CONTINUED),
            elsewhere: flags & ELSEWHERE != 0,
            continued: flags & CONTINUED != 0,
            len: (word >> 32) as u32,
        }
    }
}

impl fmt::Display for Corrupt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the shared memory holds nonsense")
    }
}

impl std::error::Error for Corrupt {}
