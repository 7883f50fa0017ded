//! OpenAPI schemas of the inventory's types, which do not depend on utoipa themselves.

use std::borrow::Cow;
use std::fmt::Display;

use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeOwned};
use utoipa::openapi::schema::{Schema, Type};
use utoipa::openapi::{ObjectBuilder, RefOr};
use utoipa::{PartialSchema, ToSchema};

use crate::inventory::{EventKind, IdempotencyKey, Identifier, OrderStatus};

/// The `value_type` of a [`EventKind`] field.
pub(super) struct KindSchema;

/// The `value_type` of a [`OrderStatus`] field.
pub(super) struct StatusSchema;

impl ToSchema for KindSchema {
    fn name() -> Cow<'static, str> {
        "Kind".into()
    }
}

impl PartialSchema for KindSchema {
    fn schema() -> RefOr<Schema> {
        build_string_enum(list_variant_names::<EventKind>()).into()
    }
}

impl ToSchema for StatusSchema {
    fn name() -> Cow<'static, str> {
        "Status".into()
    }
}

impl PartialSchema for StatusSchema {
    fn schema() -> RefOr<Schema> {
        build_string_enum(list_variant_names::<OrderStatus>()).into()
    }
}

impl ToSchema for IdempotencyKey {}

impl PartialSchema for IdempotencyKey {
    fn schema() -> RefOr<Schema> {
        Identifier::schema()
    }
}

impl ToSchema for Identifier {}

impl PartialSchema for Identifier {
    fn schema() -> RefOr<Schema> {
        ObjectBuilder::new()
            .schema_type(Type::String)
            .pattern(Some(r"^[^\u0000-\u001F\u007F-\u009F]+$"))
            .min_length(Some(1))
            .max_length(Some(Identifier::MAX_BYTES))
            .into()
    }
}

/// The schema of a string that is one of `values`.
pub fn build_string_enum<'a>(values: impl IntoIterator<Item = &'a str>) -> ObjectBuilder {
    ObjectBuilder::new()
        .schema_type(Type::String)
        .enum_values(Some(values))
}

/// The serialized names of an enum's variants. serde reports them when it rejects an unknown one.
fn list_variant_names<T: DeserializeOwned>() -> Vec<&'static str> {
    match T::deserialize(StrDeserializer::new("")) {
        Err(VariantError::Unknown { expected }) => expected.to_vec(),
        _ => panic!("{} is not an enum", std::any::type_name::<T>()),
    }
}

#[derive(Debug, thiserror::Error)]
enum VariantError {
    #[error("expected one of {expected:?}")]
    Unknown { expected: &'static [&'static str] },
    #[error("{0}")]
    Other(String),
}

impl de::Error for VariantError {
    fn custom<T: Display>(message: T) -> Self {
        Self::Other(message.to_string())
    }

    fn unknown_variant(_: &str, expected: &'static [&'static str]) -> Self {
        Self::Unknown { expected }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variant_names_are_the_serialized_ones() {
        let statuses = list_variant_names::<OrderStatus>();
        assert_eq!(statuses, ["held", "sold", "cancelled", "expired"]);
        assert!(list_variant_names::<EventKind>().contains(&"rules_changed"));
    }
}
