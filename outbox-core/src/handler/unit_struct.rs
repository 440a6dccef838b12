//! serde writes a unit struct as `null`. Other languages write an event without fields as `{}`.

use serde::de::value::Error;
use serde::de::{DeserializeOwned, Deserializer, Error as _, Visitor};

/// The value, if the payload is an empty object and `T` is a unit struct.
pub(super) fn from_empty_object<T: DeserializeOwned>(payload: &str) -> Option<T> {
    let inside = payload.trim_ascii().strip_prefix('{')?.strip_suffix('}')?;
    inside.trim_ascii().is_empty().then(|| T::deserialize(OnlyUnitStruct).ok())?
}

/// Reading `null` instead would also make a `None` of `{}`.
struct OnlyUnitStruct;

impl<'de> Deserializer<'de> for OnlyUnitStruct {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(Error::custom("not a unit struct"))
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
        unit newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}
