//! Matches a request's parameters to the fields of one or two structs.

use std::borrow::Cow;
use std::fmt;

use axum::http::{HeaderMap, HeaderName};
use serde::de::value::CowStrDeserializer;
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, MapAccess, Visitor};
use serde::forward_to_deserialize_any;

use super::value::{Parameter, Value};
use crate::http::problem::Problem;
use crate::inventory::InvalidIdentifier;

/// A struct field with this name is read from the header.
pub(in crate::http) const KEY_HEADER: &str = "Idempotency-Key";
/// The same name, already parsed.
static KEY_HEADER_NAME: HeaderName = HeaderName::from_static("idempotency-key");
/// The name that other APIs use. If it were ignored, a retry would sell twice.
const MISSPELT_KEY_HEADER: &str = "X-Idempotency-Key";

/// A type that a handler can take as its request.
pub trait FromParameters: Sized {
    fn from_parameters(parameters: Parameters<'_>) -> Result<Self, Problem>;
}

/// The request `R` of an existing route, and the fields `E` that a wrapping handler adds to it.
/// `E` takes its fields from the query and the body, and `R` must accept all that remain.
pub struct Extended<R, E> {
    pub request: R,
    pub extension: E,
}

/// A request's parameters. Deserializes a struct that must have a field for each.
pub struct Parameters<'a> {
    /// What takes the parameters, for error messages.
    owner: &'static str,
    path_parameter: Option<Parameter<'a>>,
    headers: &'a HeaderMap,
    /// The parameters from the query and the body.
    list: Vec<Parameter<'a>>,
    /// The fields of the extension that has already been read, for error messages.
    extension_fields: &'static [&'static str],
}

/// Deserializes a struct from the parameters that it has fields for, and leaves the others.
struct ExtensionDeserializer<'p, 'a>(&'p mut Parameters<'a>);

/// Presents parameters to serde as a map, starting with the last.
struct ParameterMap<'a>(Vec<Parameter<'a>>);

impl<T: DeserializeOwned> FromParameters for T {
    fn from_parameters(parameters: Parameters<'_>) -> Result<Self, Problem> {
        T::deserialize(parameters)
    }
}

impl<R: DeserializeOwned, E: DeserializeOwned> FromParameters for Extended<R, E> {
    fn from_parameters(mut parameters: Parameters<'_>) -> Result<Self, Problem> {
        let extension = E::deserialize(ExtensionDeserializer(&mut parameters))?;
        let request = R::deserialize(parameters)?;
        Ok(Self { request, extension })
    }
}

impl<'a> Parameters<'a> {
    pub(super) fn new(
        owner: &'static str,
        path_parameter: Option<Parameter<'a>>,
        headers: &'a HeaderMap,
        list: Vec<Parameter<'a>>,
    ) -> Self {
        Self {
            owner,
            path_parameter,
            headers,
            list,
            extension_fields: &[],
        }
    }

    fn reject_unknown(&self, fields: &[&str]) -> Result<(), Problem> {
        let path_field = self.path_parameter.as_ref().map(|(name, _)| &**name);
        let accepted = (fields.iter().copied()).filter(|&field| Some(field) != path_field);
        let is_known =
            |name: &str| name != KEY_HEADER && accepted.clone().any(|field| field == name);
        let Some((unknown, _)) = self.list.iter().find(|(name, _)| !is_known(name)) else {
            return Ok(());
        };
        let labels = (self.extension_fields.iter().copied().chain(accepted))
            .map(|field| match field {
                KEY_HEADER => "the header Idempotency-Key",
                _ => field,
            })
            .collect::<Vec<_>>();
        let labels = match labels.is_empty() {
            true => "none".to_owned(),
            false => labels.join(", "),
        };
        let reason = format!("is not a parameter of {}, which takes {labels}", self.owner);
        Err(Problem::invalid(unknown, reason))
    }

    fn add_key_header(&mut self) -> Result<(), Problem> {
        let keys = self.headers.get_all(&KEY_HEADER_NAME);
        if keys.iter().next().is_none() && self.headers.contains_key(MISSPELT_KEY_HEADER) {
            let reason = "is called Idempotency-Key here";
            return Err(Problem::invalid(MISSPELT_KEY_HEADER, reason));
        }
        for key in keys {
            let key = str::from_utf8(key.as_bytes());
            let key = key.map_err(|_| Problem::invalid(KEY_HEADER, InvalidIdentifier))?;
            self.list.push((KEY_HEADER.into(), Value::Text(key.into())));
        }
        Ok(())
    }
}

/// Implements the methods of a `Deserializer` that supports only `deserialize_struct`.
macro_rules! support_only_structs {
    () => {
        fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Problem> {
            unreachable!("a request is a struct with named fields")
        }

        forward_to_deserialize_any! {
            bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
            unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
        }
    };
}

impl<'de> Deserializer<'de> for Parameters<'de> {
    type Error = Problem;

    fn deserialize_struct<V: Visitor<'de>>(
        mut self,
        _: &str,
        fields: &[&str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        self.reject_unknown(fields)?;
        if fields.contains(&KEY_HEADER) {
            self.add_key_header()?;
        }
        self.list.extend(self.path_parameter);
        visitor.visit_map(ParameterMap(self.list))
    }

    support_only_structs!();
}

impl<'de> Deserializer<'de> for ExtensionDeserializer<'_, 'de> {
    type Error = Problem;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        let Self(parameters) = self;
        parameters.extension_fields = fields;
        let matching = (parameters.list).extract_if(.., |(name, _)| fields.contains(&&**name));
        visitor.visit_map(ParameterMap(matching.collect()))
    }

    support_only_structs!();
}

impl<'de> MapAccess<'de> for ParameterMap<'de> {
    type Error = Problem;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Problem> {
        let name = self.0.last().map(|(name, _)| Cow::Borrowed(&**name));
        name.map(|name| seed.deserialize(CowStrDeserializer::new(name)))
            .transpose()
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Problem> {
        let (name, value) = self.0.pop().expect("serde reads a key before its value");
        (value.parse(seed)).map_err(|reason| Problem::invalid(&name, reason))
    }
}

impl de::Error for Problem {
    fn custom<T: fmt::Display>(reason: T) -> Self {
        Self::invalid("body", reason)
    }

    fn missing_field(field: &'static str) -> Self {
        Self::invalid(field, "is required")
    }

    fn duplicate_field(field: &'static str) -> Self {
        Self::invalid(field, "is given more than once")
    }
}
