//! Reads a value in the layout of `format`, as whichever type asks for it.

use std::fmt::Display;

use serde::de::value::{BorrowedStrDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, Unexpected, Visitor};

use super::format::{
    BYTES, CHAR, END, F32, F64, FALSE, MAP, NEWTYPE, NONE, SEQ, SOME, STR, TRUE, UNIT,
};
use super::format::{Depth, Error, Integer, Reader};

type Result<T> = std::result::Result<T, Error>;
type Name = &'static str;
type Names = &'static [Name];

/// What a type that asks for "any value" is told of the options and newtypes around it. Serde asks
/// so for the inside of a tagged enum or `flatten`, and then converts by rules of its own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wrappers {
    /// The type that was sent needs them all.
    Shown,
    /// Another type may lack them. A `char` is then shown as a string, too.
    Hidden,
}

/// The entries of a struct. A derived type would take an integer key for the index of a field.
struct Fields<'a, 'de>(&'a mut Decoder<'de>);

pub(super) struct Decoder<'de> {
    reader: Reader<'de>,
    shown: Wrappers,
    collections: Depth,
    wrappers: Depth,
}

impl<'de> Decoder<'de> {
    /// The one value that `bytes` hold.
    pub(super) fn read<V: DeserializeOwned>(bytes: &'de [u8], shown: Wrappers) -> Result<V> {
        let (collections, wrappers) = (Depth::COLLECTIONS, Depth::WRAPPERS);
        let mut decoder = Self { reader: Reader::new(bytes), shown, collections, wrappers };
        let value = V::deserialize(&mut decoder)?;
        if decoder.reader.rest().is_empty() { Ok(value) } else { Err(more_parts()) }
    }

    /// Passes the wrappers that the receiving type does not have.
    #[inline]
    fn unwrapped(&mut self) -> &mut Reader<'de> {
        while self.reader.skip(SOME) || self.reader.skip(NEWTYPE) {}
        &mut self.reader
    }

    /// Counts a wrapper of the receiving type, even one that the sender did not have. A recursive
    /// type could otherwise ask for wrappers for ever, without reading a byte.
    fn in_wrapper<T>(&mut self, visit: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.wrappers.enter()?;
        let value = visit(self)?;
        self.wrappers.leave();
        Ok(value)
    }

    /// Reads the rest of a collection whose tag has been read.
    #[inline]
    fn in_collection<T>(&mut self, visit: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.collections.enter()?;
        let value = visit(self)?;
        self.collections.leave();
        if self.reader.skip(END) { Ok(value) } else { Err(more_parts()) }
    }

    /// Reads the next value if it is a string or a `char`.
    #[inline]
    fn text(&mut self) -> Result<Option<&'de str>> {
        let reader = self.unwrapped();
        (reader.skip(STR) || reader.skip(CHAR)).then(|| reader.text()).transpose()
    }

    /// Reads the next value if it is a float, or an integer that the float `name` holds exactly.
    #[inline]
    fn float(&mut self, name: Name, significant_bits: u32) -> Result<Option<f64>> {
        let reader = self.unwrapped();
        if reader.skip(F64) {
            return Ok(Some(f64::from_le_bytes(reader.array()?)));
        }
        let exactly = |n: Integer| n.to_float(significant_bits).ok_or_else(|| unfit(n, name));
        reader.integer()?.map(exactly).transpose()
    }

    /// Fails unless the next value can be the name of a field or a variant.
    #[inline]
    fn expect_name(&mut self) -> Result<()> {
        match self.unwrapped().rest().first() {
            Some(&(STR | CHAR | BYTES)) => Ok(()),
            _ => Err(self.refusal(&"a name")),
        }
    }

    /// The error for a next value that is not what `visitor` wants.
    #[cold]
    fn refusal(&mut self, visitor: &dyn de::Expected) -> Error {
        let found = match self.unwrapped().rest().first() {
            Some(..FALSE) => "an integer",
            Some(&(FALSE | TRUE)) => "a boolean",
            Some(&(F32 | F64)) => "a float",
            Some(&(CHAR | STR)) => "a string",
            Some(&BYTES) => "bytes",
            Some(&UNIT) => "()",
            Some(&NONE) => "None",
            Some(&SEQ) => "a sequence",
            Some(&MAP) => "a map, struct or variant",
            _ => return Error::malformed(),
        };
        de::Error::invalid_type(Unexpected::Other(found), visitor)
    }

    /// Whether the next value is a `Some` that has nothing but wrappers around `None` or `()`.
    /// Leaving that one out would make it a `None`.
    fn is_at_empty_some(&self) -> bool {
        let mut tags = self.reader.rest().iter().skip_while(|tag| [SOME, NEWTYPE].contains(tag));
        self.reader.is_at(SOME) && matches!(tags.next(), Some(&(NONE | UNIT)))
    }
}

macro_rules! integers {
    ($($method:ident $visit:ident $type:ident,)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            let number = self.unwrapped().integer()?.ok_or_else(|| self.refusal(&visitor))?;
            visitor.$visit(number.to().ok_or_else(|| unfit(number, stringify!($type)))?)
        }
    )*};
}

impl<'de> Deserializer<'de> for &mut Decoder<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.shown == Wrappers::Hidden {
            while self.reader.skip(NEWTYPE) {}
            if !self.is_at_empty_some() {
                self.unwrapped();
            }
        }
        if let Some(number) = self.reader.integer()? {
            // Serde cannot keep 128 bits for a tagged enum, so they are used only where needed.
            return match (number.to(), number.to(), number) {
                (Some(unsigned), _, _) => visitor.visit_u64(unsigned),
                (_, Some(signed), _) => visitor.visit_i64(signed),
                (_, _, Integer::Unsigned(wide)) => visitor.visit_u128(wide),
                (_, _, Integer::Negative(wide)) => visitor.visit_i128(wide),
            };
        }
        if self.shown == Wrappers::Shown && self.reader.is_at(CHAR) {
            return self.deserialize_char(visitor);
        }
        match self.reader.array()? {
            [tag @ (FALSE | TRUE)] => visitor.visit_bool(tag == TRUE),
            [F32] => visitor.visit_f32(f32::from_le_bytes(self.reader.array()?)),
            [F64] => visitor.visit_f64(f64::from_le_bytes(self.reader.array()?)),
            [CHAR | STR] => visitor.visit_borrowed_str(self.reader.text()?),
            [BYTES] => visitor.visit_borrowed_bytes(self.reader.bytes()?),
            [UNIT] => visitor.visit_unit(),
            [NONE] => visitor.visit_none(),
            [SOME] => self.in_wrapper(|inner| visitor.visit_some(inner)),
            [NEWTYPE] => self.in_wrapper(|inner| visitor.visit_newtype_struct(inner)),
            [SEQ] => self.in_collection(|parts| visitor.visit_seq(parts)),
            [MAP] => self.in_collection(|parts| visitor.visit_map(parts)),
            _ => Err(Error::malformed()),
        }
    }

    integers! {
        deserialize_u8 visit_u8 u8,
        deserialize_u16 visit_u16 u16,
        deserialize_u32 visit_u32 u32,
        deserialize_u64 visit_u64 u64,
        deserialize_u128 visit_u128 u128,
        deserialize_i8 visit_i8 i8,
        deserialize_i16 visit_i16 i16,
        deserialize_i32 visit_i32 i32,
        deserialize_i64 visit_i64 i64,
        deserialize_i128 visit_i128 i128,
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.unwrapped();
        self.deserialize_any(visitor)
    }

    #[inline]
    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.unwrapped().skip(F32) {
            return visitor.visit_f32(f32::from_le_bytes(self.reader.array()?));
        }
        let wide =
            self.float("f32", f32::MANTISSA_DIGITS)?.ok_or_else(|| self.refusal(&visitor))?;
        let narrow = wide as f32;
        if narrow.is_infinite() != wide.is_infinite() || (narrow == 0.0) != (wide == 0.0) {
            return Err(unfit(format_args!("{wide:e}"), "f32"));
        }
        visitor.visit_f32(narrow)
    }

    #[inline]
    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.float("f64", f64::MANTISSA_DIGITS)? {
            Some(number) => visitor.visit_f64(number),
            None if self.reader.skip(F32) => {
                visitor.visit_f64(f32::from_le_bytes(self.reader.array()?).into())
            }
            None => Err(self.refusal(&visitor)),
        }
    }

    fn deserialize_char<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let text = self.text()?.ok_or_else(|| self.refusal(&visitor))?;
        visitor.visit_char(text.parse().map_err(|_| Error::new("it is not one character"))?)
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let text = self.text()?.ok_or_else(|| self.refusal(&visitor))?;
        visitor.visit_borrowed_str(text)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let text = self.text()?.ok_or_else(|| self.refusal(&visitor))?;
        visitor.visit_string(text.to_owned())
    }

    /// A struct with `flatten` reads every key so, also the integer keys of a flattened map.
    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.text()? {
            Some(name) => visitor.visit_borrowed_str(name),
            None => self.deserialize_any(visitor),
        }
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.unwrapped().skip(BYTES) {
            return visitor.visit_borrowed_bytes(self.reader.bytes()?);
        }
        self.deserialize_seq(visitor)
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.unwrapped().skip(BYTES) {
            return visitor.visit_byte_buf(self.reader.bytes()?.to_vec());
        }
        self.deserialize_seq(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let mut ahead = Reader::new(self.reader.rest());
        while ahead.skip(NEWTYPE) {}
        if ahead.skip(NONE) || ahead.skip(UNIT) {
            self.reader = ahead;
            return visitor.visit_none();
        }
        if ahead.skip(SOME) {
            self.reader = ahead;
        }
        self.in_wrapper(|inner| visitor.visit_some(inner))
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        // `Some(None)` is left out, since a `()` could not tell it from `None`.
        while self.reader.skip(NEWTYPE) {}
        if self.reader.skip(NONE) || self.unwrapped().skip(UNIT) {
            return visitor.visit_unit();
        }
        Err(self.refusal(&visitor))
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: Name, visitor: V) -> Result<V::Value> {
        self.deserialize_unit(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: Name, visitor: V) -> Result<V::Value> {
        self.reader.skip(NEWTYPE);
        self.in_wrapper(|inner| visitor.visit_newtype_struct(inner))
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.unwrapped().skip(SEQ) {
            self.in_collection(|parts| visitor.visit_seq(parts))
        } else if self.reader.skip(BYTES) {
            SeqDeserializer::new(self.reader.bytes()?.iter().copied()).deserialize_any(visitor)
        } else {
            Err(self.refusal(&visitor))
        }
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_tuple_struct<V>(self, _: Name, _: usize, visitor: V) -> Result<V::Value>
    where
        V: Visitor<'de>,
    {
        self.deserialize_seq(visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if !self.unwrapped().skip(MAP) {
            return Err(self.refusal(&visitor));
        }
        self.in_collection(|parts| visitor.visit_map(parts))
    }

    fn deserialize_struct<V>(self, _: Name, _: Names, visitor: V) -> Result<V::Value>
    where
        V: Visitor<'de>,
    {
        if !self.unwrapped().skip(MAP) {
            return Err(self.refusal(&visitor));
        }
        self.in_collection(|parts| visitor.visit_map(Fields(parts)))
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: Name, _: Names, visitor: V) -> Result<V::Value> {
        match self.text()? {
            Some(variant) => visitor.visit_enum(BorrowedStrDeserializer::new(variant)),
            None if self.reader.skip(MAP) => self.in_collection(|parts| visitor.visit_enum(parts)),
            None => Err(self.refusal(&visitor)),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.deserialize_any(visitor)
    }
}

impl<'de> de::SeqAccess<'de> for Decoder<'de> {
    type Error = Error;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        if self.reader.is_at(END) { Ok(None) } else { seed.deserialize(self).map(Some) }
    }
}

impl<'de> de::MapAccess<'de> for Decoder<'de> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        seed.deserialize(self)
    }
}

impl<'de> de::MapAccess<'de> for Fields<'_, 'de> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        if self.0.reader.is_at(END) {
            return Ok(None);
        }
        self.0.expect_name()?;
        seed.deserialize(&mut *self.0).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        seed.deserialize(&mut *self.0)
    }
}

impl<'de> de::EnumAccess<'de> for &mut Decoder<'de> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self)> {
        self.expect_name()?;
        Ok((seed.deserialize(&mut *self)?, self))
    }
}

impl<'de> de::VariantAccess<'de> for &mut Decoder<'de> {
    type Error = Error;

    fn unit_variant(self) -> Result<()> {
        de::Deserialize::deserialize(self)
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value> {
        seed.deserialize(self)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value> {
        self.deserialize_seq(visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, fields: Names, visitor: V) -> Result<V::Value> {
        if self.unwrapped().is_at(MAP) {
            return self.deserialize_struct("", fields, visitor);
        }
        self.deserialize_any(visitor)
    }
}

#[cold]
fn unfit(number: impl Display, wanted: Name) -> Error {
    Error::new(format_args!("{number} does not fit {wanted}"))
}

#[cold]
fn more_parts() -> Error {
    Error::new("it has more parts")
}
