//! Writes a value in the layout of `format`.

use serde::Serialize;
use serde::ser::{self, SerializeMap, Serializer};

use super::flatten::Keys;
use super::format::{self, Depth, Error, Integer};
use super::format::{
    BYTES, CHAR, END, F32, F64, FALSE, MAP, NEWTYPE, NONE, SEQ, SOME, STR, TRUE, UNIT,
};

type Result<T = ()> = std::result::Result<T, Error>;
type Name = &'static str;

pub(super) struct Encoder {
    out: Vec<u8>,
    /// How many 128-bit integers have been written, which their bytes do not show.
    wide_integers: usize,
    collections: Depth,
    wrappers: Depth,
}

/// Writes the entries of a map.
pub(super) struct Entries<'a> {
    encoder: &'a mut Encoder,
    /// Only a map that may be a struct with `flatten` has its keys checked.
    keys: Option<Keys>,
}

impl Encoder {
    pub(super) fn new() -> Self {
        let (collections, wrappers) = (Depth::COLLECTIONS, Depth::WRAPPERS);
        Self { out: Vec::new(), wide_integers: 0, collections, wrappers }
    }

    pub(super) fn into_bytes(self) -> Vec<u8> {
        self.out
    }

    #[inline]
    fn put(&mut self, bytes: &[u8]) -> Result {
        self.out.extend_from_slice(bytes);
        Ok(())
    }

    #[inline]
    fn put_counted(&mut self, tag: u8, bytes: &[u8]) -> Result {
        format::write_bytes(&mut self.out, tag, bytes);
        Ok(())
    }

    fn wrap<V: Serialize + ?Sized>(&mut self, tag: u8, value: &V) -> Result {
        self.wrappers.enter()?;
        self.out.push(tag);
        value.serialize(&mut *self)?;
        self.wrappers.leave();
        Ok(())
    }

    #[inline]
    fn open(&mut self, tag: u8) -> Result<&mut Self> {
        self.collections.enter()?;
        self.out.push(tag);
        Ok(self)
    }

    fn open_variant(&mut self, variant: Name) -> Result<&mut Self> {
        self.open(MAP)?.serialize_str(variant)?;
        Ok(self)
    }

    #[inline]
    fn close(&mut self, levels: usize) -> Result {
        for _ in 0..levels {
            self.collections.leave();
            self.out.push(END);
        }
        Ok(())
    }
}

macro_rules! integers {
    ($new:path: $($method:ident($type:ty))*) => {$(
        #[inline]
        fn $method(self, number: $type) -> Result {
            $new(number.into()).write(&mut self.out);
            Ok(())
        }
    )*};
}

// The format is human-readable to types, which is serde's default. Serde says so to whatever it
// reads inside a tagged enum or `flatten`, so a value written in its compact form would be lost.
impl<'a> Serializer for &'a mut Encoder {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Entries<'a>;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    integers! { Integer::Unsigned:
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64)
    }
    integers! { Integer::signed:
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64)
    }

    fn serialize_u128(self, number: u128) -> Result {
        self.wide_integers += 1;
        Integer::Unsigned(number).write(&mut self.out);
        Ok(())
    }

    fn serialize_i128(self, number: i128) -> Result {
        self.wide_integers += 1;
        Integer::signed(number).write(&mut self.out);
        Ok(())
    }

    #[inline]
    fn serialize_bool(self, value: bool) -> Result {
        self.put(&[if value { TRUE } else { FALSE }])
    }

    #[inline]
    fn serialize_f32(self, number: f32) -> Result {
        let mut bytes = [F32; 5];
        bytes[1..].copy_from_slice(&number.to_le_bytes());
        self.put(&bytes)
    }

    #[inline]
    fn serialize_f64(self, number: f64) -> Result {
        let mut bytes = [F64; 9];
        bytes[1..].copy_from_slice(&number.to_le_bytes());
        self.put(&bytes)
    }

    fn serialize_char(self, value: char) -> Result {
        self.put_counted(CHAR, value.encode_utf8(&mut [0; 4]).as_bytes())
    }

    #[inline]
    fn serialize_str(self, text: &str) -> Result {
        self.put_counted(STR, text.as_bytes())
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Result {
        self.put_counted(BYTES, bytes)
    }

    fn serialize_none(self) -> Result {
        self.put(&[NONE])
    }

    fn serialize_some<V: Serialize + ?Sized>(self, value: &V) -> Result {
        self.wrap(SOME, value)
    }

    fn serialize_unit(self) -> Result {
        self.put(&[UNIT])
    }

    fn serialize_unit_struct(self, _: Name) -> Result {
        self.put(&[UNIT])
    }

    fn serialize_unit_variant(self, _: Name, _: u32, variant: Name) -> Result {
        self.serialize_str(variant)
    }

    fn serialize_newtype_struct<V: Serialize + ?Sized>(self, _: Name, value: &V) -> Result {
        self.wrap(NEWTYPE, value)
    }

    fn serialize_newtype_variant<V>(self, _: Name, _: u32, variant: Name, value: &V) -> Result
    where
        V: Serialize + ?Sized,
    {
        value.serialize(self.open_variant(variant)?)?;
        self.close(1)
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Self> {
        self.open(SEQ)
    }

    fn serialize_tuple(self, _: usize) -> Result<Self> {
        self.open(SEQ)
    }

    fn serialize_tuple_struct(self, _: Name, _: usize) -> Result<Self> {
        self.open(SEQ)
    }

    fn serialize_tuple_variant(self, _: Name, _: u32, variant: Name, _: usize) -> Result<Self> {
        self.open_variant(variant)?.open(SEQ)
    }

    /// A struct with `flatten` comes here, as a map of unknown length.
    fn serialize_map(self, len: Option<usize>) -> Result<Entries<'a>> {
        Ok(Entries { encoder: self.open(MAP)?, keys: len.is_none().then(Keys::default) })
    }

    /// What comes here is a real map, even if its length is unknown.
    fn collect_map<K, V, I>(self, entries: I) -> Result
    where
        K: Serialize,
        V: Serialize,
        I: IntoIterator<Item = (K, V)>,
    {
        let mut map = Entries { encoder: self.open(MAP)?, keys: None };
        for (key, value) in entries {
            map.serialize_entry(&key, &value)?;
        }
        map.end()
    }

    fn serialize_struct(self, _: Name, _: usize) -> Result<Self> {
        self.open(MAP)
    }

    fn serialize_struct_variant(self, _: Name, _: u32, variant: Name, _: usize) -> Result<Self> {
        self.open_variant(variant)?.open(MAP)
    }
}

impl SerializeMap for Entries<'_> {
    type Ok = ();
    type Error = Error;

    #[inline]
    fn serialize_key<K: Serialize + ?Sized>(&mut self, key: &K) -> Result {
        let encoder = &mut *self.encoder;
        let (start, wide_before) = (encoder.out.len(), encoder.wide_integers);
        key.serialize(&mut *encoder)?;
        match &mut self.keys {
            Some(keys) => keys.add(&encoder.out, start, encoder.wide_integers > wide_before),
            None => Ok(()),
        }
    }

    #[inline]
    fn serialize_value<V: Serialize + ?Sized>(&mut self, value: &V) -> Result {
        value.serialize(&mut *self.encoder)
    }

    fn end(self) -> Result {
        if let Some(keys) = self.keys {
            keys.check_names(&self.encoder.out)?;
        }
        self.encoder.close(1)
    }
}

/// Implements one of serde's traits for the parts of a collection. Each method writes the part's
/// name if it has one, and then the part. The end closes that many levels.
macro_rules! parts {
    ($trait:ident, $levels:literal: $($method:ident($($name:ident)?))*) => {
        impl ser::$trait for &mut Encoder {
            type Ok = ();
            type Error = Error;

            $(
                #[inline]
                fn $method<V: Serialize + ?Sized>(&mut self, $($name: Name,)? part: &V) -> Result {
                    $(self.serialize_str($name)?;)?
                    part.serialize(&mut **self)
                }
            )*

            #[inline]
            fn end(self) -> Result {
                self.close($levels)
            }
        }
    };
}

parts!(SerializeSeq, 1: serialize_element());
parts!(SerializeTuple, 1: serialize_element());
parts!(SerializeTupleStruct, 1: serialize_field());
parts!(SerializeTupleVariant, 2: serialize_field());
parts!(SerializeStruct, 1: serialize_field(name));
parts!(SerializeStructVariant, 2: serialize_field(name));
