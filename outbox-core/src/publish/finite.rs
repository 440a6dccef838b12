//! A serializer that writes nothing and fails on NaN and infinity.

use serde::ser::{self, Error as _, Serialize};
use serde_json::Error;

#[derive(Clone, Copy)]
pub(super) struct FiniteFloats;

macro_rules! accept {
    ($result:ty = $value:expr; $($method:ident($($argument:ty),*))+) => {$(
        fn $method(self $(, _: $argument)*) -> Result<$result, Error> {
            Ok($value)
        }
    )+};
}

macro_rules! descend {
    ($($method:ident($receiver:ty $(, $argument:ty)*))+) => {$(
        fn $method<T>(self: $receiver, $(_: $argument,)* value: &T) -> Result<(), Error>
        where
            T: Serialize + ?Sized,
        {
            value.serialize(FiniteFloats)
        }
    )+};
}

impl ser::Serializer for FiniteFloats {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    fn serialize_f32(self, value: f32) -> Result<(), Error> {
        self.serialize_f64(value.into())
    }

    fn serialize_f64(self, value: f64) -> Result<(), Error> {
        if value.is_nan() {
            Err(Error::custom("JSON cannot hold NaN"))
        } else if value.is_infinite() {
            Err(Error::custom("JSON cannot hold infinity"))
        } else {
            Ok(())
        }
    }

    accept! { () = ();
        serialize_bool(bool) serialize_char(char) serialize_str(&str) serialize_bytes(&[u8])
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64)
        serialize_i128(i128) serialize_u128(u128)
        serialize_none() serialize_unit() serialize_unit_struct(&'static str)
        serialize_unit_variant(&'static str, u32, &'static str)
    }

    accept! { Self = Self;
        serialize_seq(Option<usize>) serialize_map(Option<usize>) serialize_tuple(usize)
        serialize_tuple_struct(&'static str, usize) serialize_struct(&'static str, usize)
        serialize_tuple_variant(&'static str, u32, &'static str, usize)
        serialize_struct_variant(&'static str, u32, &'static str, usize)
    }

    descend! {
        serialize_some(Self)
        serialize_newtype_struct(Self, &'static str)
        serialize_newtype_variant(Self, &'static str, u32, &'static str)
    }
}

macro_rules! compounds {
    ($($compound:ident { $($methods:tt)+ })+) => {$(
        impl ser::$compound for FiniteFloats {
            type Ok = ();
            type Error = Error;

            descend! { $($methods)+ }
            accept! { () = (); end() }
        }
    )+};
}

compounds! {
    SerializeSeq { serialize_element(&mut Self) }
    SerializeTuple { serialize_element(&mut Self) }
    SerializeTupleStruct { serialize_field(&mut Self) }
    SerializeTupleVariant { serialize_field(&mut Self) }
    SerializeMap { serialize_key(&mut Self) serialize_value(&mut Self) }
    SerializeStruct { serialize_field(&mut Self, &'static str) }
    SerializeStructVariant { serialize_field(&mut Self, &'static str) }
}
