//! A parameter's raw value, which is parsed only when its field's type is known.

use std::borrow::Cow;
use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, Visitor};
use serde::{Deserialize, forward_to_deserialize_any};
use serde_json::value::RawValue;

/// A name and its value.
pub(super) type Parameter<'a> = (Cow<'a, str>, Value<'a>);

pub(super) enum Value<'a> {
    /// From the path, the query or a header, where a number is a string too.
    Text(Cow<'a, str>),
    Json(&'a RawValue),
}

/// A JSON object's members. A map would silently keep only the last of a repeated name.
pub(in crate::http) struct Members<'a>(pub(super) Vec<Parameter<'a>>);

impl<'de> Value<'de> {
    pub(super) fn parse<S: DeserializeSeed<'de>>(self, seed: S) -> serde_json::Result<S::Value> {
        match self {
            Self::Text(text) => seed.deserialize(TextDeserializer(&text)),
            Self::Json(json) => seed.deserialize(json),
        }
    }
}

/// Deserializes a string, or parses it if the field is a number or a boolean.
struct TextDeserializer<'a>(&'a str);

impl<'de> Deserializer<'de> for TextDeserializer<'_> {
    type Error = serde_json::Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> serde_json::Result<V::Value> {
        visitor.visit_str(self.0)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> serde_json::Result<V::Value> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> serde_json::Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    /// An unescaped `+` in a query arrives as a space.
    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> serde_json::Result<V::Value> {
        visitor.visit_i64(self.0.trim().parse().map_err(de::Error::custom)?)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> serde_json::Result<V::Value> {
        visitor.visit_bool(self.0.parse().map_err(de::Error::custom)?)
    }

    forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 u32 u64 f32 char str string bytes byte_buf unit unit_struct
        seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        #[derive(Deserialize)]
        struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

        while let Some((Name(name), json)) = map.next_entry()? {
            self.0.push((name, Value::Json(json)));
        }
        Ok(self)
    }
}
