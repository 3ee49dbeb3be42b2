//! Writes a value in the layout of `format`.

use std::cell::Cell;

use serde::Serialize;
use serde::ser::{self, Serializer};

use super::format::{self, Depth, Error, Form, Integer};
use super::format::{
    BYTES, CHAR, END, F32, F64, FALSE, MAP, NEWTYPE, NONE, SEQ, SOME, STR, TRUE, UNIT,
};

type Result<T = ()> = std::result::Result<T, Error>;
type Name = &'static str;

pub(super) struct Encoder {
    out: Vec<u8>,
    form: Form,
    /// Whether any part of the value has asked which form is being written.
    asked: Cell<bool>,
    collections: Depth,
    wrappers: Depth,
}

impl Encoder {
    pub(super) fn new(form: Form) -> Self {
        let (collections, wrappers) = (Depth::COLLECTIONS, Depth::WRAPPERS);
        Self { out: Vec::new(), form, asked: Cell::new(false), collections, wrappers }
    }

    pub(super) fn depends_on_form(&self) -> bool {
        self.asked.get()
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

impl Serializer for &mut Encoder {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    integers! { Integer::Unsigned:
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64)
        serialize_u128(u128)
    }
    integers! { Integer::signed:
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64)
        serialize_i128(i128)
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

    fn serialize_map(self, _: Option<usize>) -> Result<Self> {
        self.open(MAP)
    }

    fn serialize_struct(self, _: Name, _: usize) -> Result<Self> {
        self.open(MAP)
    }

    fn serialize_struct_variant(self, _: Name, _: u32, variant: Name, _: usize) -> Result<Self> {
        self.open_variant(variant)?.open(MAP)
    }

    fn is_human_readable(&self) -> bool {
        self.asked.set(true);
        self.form == Form::Exact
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
parts!(SerializeMap, 1: serialize_key() serialize_value());
parts!(SerializeStruct, 1: serialize_field(name));
parts!(SerializeStructVariant, 2: serialize_field(name));
