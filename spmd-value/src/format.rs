//! The layout of a value, and the rules that the encoder and the decoder share.
//!
//! A value starts with a tag of one byte. A struct is a map from its fields' names, and a tuple is
//! a sequence. A variant is its name, or a map from its name to its contents. Collections end with
//! a tag and state no length, so no peer can make a receiver reserve memory.

use std::fmt::Display;

// Each tag below `UNSIGNED` is that number itself.
/// This plus n - 1 starts a number of n bytes, from 1 to 16, with the lowest first.
const UNSIGNED: u8 = 0x80;
/// As [`UNSIGNED`], for the bitwise complement of a number below zero.
const NEGATIVE: u8 = 0x90;
pub(super) const FALSE: u8 = 0xa0;
pub(super) const TRUE: u8 = 0xa1;
/// The bits of a float follow, with the lowest byte first.
pub(super) const F32: u8 = 0xa2;
pub(super) const F64: u8 = 0xa3;
/// A length follows each of these three, as a number, and then that many bytes.
pub(super) const CHAR: u8 = 0xa4;
pub(super) const STR: u8 = 0xa5;
pub(super) const BYTES: u8 = 0xa6;
pub(super) const UNIT: u8 = 0xa7;
pub(super) const NONE: u8 = 0xa8;
/// These two are the wrappers. One value follows.
pub(super) const SOME: u8 = 0xa9;
pub(super) const NEWTYPE: u8 = 0xaa;
/// Elements follow, or keys and values in turn, up to [`END`].
pub(super) const SEQ: u8 = 0xab;
pub(super) const MAP: u8 = 0xac;
pub(super) const END: u8 = 0xad;

/// Why a value cannot be encoded or decoded.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(Box<str>);

impl Error {
    #[cold]
    pub(super) fn new(why: impl Display) -> Self {
        Self(why.to_string().into())
    }

    #[cold]
    pub(super) fn malformed() -> Self {
        Self::new("it is malformed")
    }
}

impl serde::ser::Error for Error {
    fn custom<T: Display>(why: T) -> Self {
        Self::new(why)
    }
}

impl serde::de::Error for Error {
    fn custom<T: Display>(why: T) -> Self {
        Self::new(why)
    }
}

/// How many more levels may be entered, which bounds the stack that a value takes. Both sides count
/// alike, so what can be sent can be received.
pub(super) struct Depth {
    left: usize,
    limit: usize,
    what: &'static str,
}

impl Depth {
    pub(super) const COLLECTIONS: Self = Self::new(256, "structs, enums and collections");
    /// Enough for an option and two newtypes in each collection.
    pub(super) const WRAPPERS: Self = Self::new(768, "options and newtypes");

    const fn new(limit: usize, what: &'static str) -> Self {
        Self { left: limit, limit, what }
    }

    #[inline]
    pub(super) fn enter(&mut self) -> Result<(), Error> {
        self.left = self.left.checked_sub(1).ok_or_else(|| {
            Error::new(format_args!("its {} are nested more than {} deep", self.what, self.limit))
        })?;
        Ok(())
    }

    #[inline]
    pub(super) fn leave(&mut self) {
        self.left += 1;
    }
}

#[derive(Clone, Copy)]
pub(super) enum Integer {
    Unsigned(u128),
    Negative(i128),
}

impl Integer {
    #[inline]
    pub(super) fn signed(number: i128) -> Self {
        u128::try_from(number).map_or(Self::Negative(number), Self::Unsigned)
    }

    /// The number as a `T`, if it is in that type's range.
    #[inline]
    pub(super) fn to<T: TryFrom<u128> + TryFrom<i128>>(self) -> Option<T> {
        match self {
            Self::Unsigned(number) => T::try_from(number).ok(),
            Self::Negative(number) => T::try_from(number).ok(),
        }
    }

    /// The number as a float with that many significant bits, if none of its own are lost.
    pub(super) fn to_float(self, significant_bits: u32) -> Option<f64> {
        let (size, float) = match self {
            Self::Unsigned(number) => (number, number as f64),
            Self::Negative(number) => (number.unsigned_abs(), number as f64),
        };
        let zeros = size.leading_zeros() + size.trailing_zeros();
        (zeros + significant_bits >= u128::BITS).then_some(float)
    }

    #[inline]
    pub(super) fn write(self, out: &mut Vec<u8>) {
        let (tag, bits) = match self {
            Self::Unsigned(small) if small < UNSIGNED.into() => return out.push(small as u8),
            Self::Unsigned(number) => (UNSIGNED, number),
            Self::Negative(number) => (NEGATIVE, !number as u128),
        };
        let last = (bits | 1).ilog2() as usize / 8;
        out.push(tag + last as u8);
        // Copying a fixed length and cutting it back needs no call to `memcpy`.
        out.extend_from_slice(&bits.to_le_bytes());
        out.truncate(out.len() - (15 - last));
    }
}

impl Display for Integer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Unsigned(number) => number.fmt(f),
            Self::Negative(number) => number.fmt(f),
        }
    }
}

#[inline]
pub(super) fn write_bytes(out: &mut Vec<u8>, tag: u8, bytes: &[u8]) {
    out.push(tag);
    Integer::Unsigned(bytes.len() as u128).write(out);
    out.extend_from_slice(bytes);
}

/// The bytes that have not been read yet. Reading past their end is an error.
pub(super) struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    pub(super) fn rest(&self) -> &'a [u8] {
        self.0
    }

    #[inline]
    pub(super) fn is_at(&self, tag: u8) -> bool {
        self.0.first() == Some(&tag)
    }

    /// Reads the next tag if it is this one, and says whether it was.
    #[inline]
    pub(super) fn skip(&mut self, tag: u8) -> bool {
        self.is_at(tag) && self.0.split_off_first().is_some()
    }

    #[inline]
    pub(super) fn array<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        let (array, rest) = self.0.split_first_chunk().ok_or_else(Error::malformed)?;
        self.0 = rest;
        Ok(*array)
    }

    /// Reads the next value if it is an integer.
    #[inline]
    pub(super) fn integer(&mut self) -> Result<Option<Integer>, Error> {
        let Some(&tag @ ..FALSE) = self.0.first() else { return Ok(None) };
        self.0 = &self.0[1..];
        if tag < UNSIGNED {
            return Ok(Some(Integer::Unsigned(tag.into())));
        }
        let digits = self.take(usize::from(tag % 16) + 1)?.iter().rev();
        let bits = digits.fold(0, |bits, &digit| bits << 8 | u128::from(digit));
        Ok(Some(match tag {
            ..NEGATIVE => Integer::Unsigned(bits),
            _ => Integer::Negative(!i128::try_from(bits).map_err(|_| Error::malformed())?),
        }))
    }

    /// Reads a length, and that many bytes.
    #[inline]
    pub(super) fn bytes(&mut self) -> Result<&'a [u8], Error> {
        let len = self.integer()?.and_then(Integer::to).ok_or_else(Error::malformed)?;
        self.take(len)
    }

    #[inline]
    pub(super) fn text(&mut self) -> Result<&'a str, Error> {
        str::from_utf8(self.bytes()?).map_err(|_| Error::malformed())
    }

    #[inline]
    fn take(&mut self, len: usize) -> Result<&'a [u8], Error> {
        self.0.split_off(..len).ok_or_else(Error::malformed)
    }
}
