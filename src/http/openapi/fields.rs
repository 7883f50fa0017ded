//! Normalizes the schemas that utoipa derives for a struct's fields, so that generated clients
//! get plain types.

use utoipa::PartialSchema;
use utoipa::openapi::schema::{AllOf, OneOf, Schema, SchemaType, Type};
use utoipa::openapi::{Object, RefOr};

/// The schema of struct `T`, with each field flattened.
pub(in crate::http) fn build_struct_schema<T: PartialSchema>() -> Object {
    let mut schema = T::schema();
    flatten_fields(&mut schema);
    match schema {
        RefOr::T(Schema::Object(object)) => object,
        _ => panic!("{} is not a struct", std::any::type_name::<T>()),
    }
}

/// Flattens an object's fields. An optional field may then be absent, but is not null. A field
/// that is both required and nullable stays as it is.
pub(super) fn flatten_fields(schema: &mut RefOr<Schema>) {
    let RefOr::T(Schema::Object(object)) = schema else {
        return;
    };
    for (name, field) in &mut object.properties {
        if !object.required.contains(name) || matches!(field, RefOr::T(Schema::AllOf(_))) {
            unwrap_composite(field);
            remove_null_type(field);
        }
    }
}

/// utoipa derives `oneOf: [T, null]` for an optional field, and `allOf: [T, its description]` for
/// a required one. This leaves `T`, with the field's description.
fn unwrap_composite(field: &mut RefOr<Schema>) {
    let RefOr::T(
        Schema::OneOf(OneOf {
            items, description, ..
        })
        | Schema::AllOf(AllOf {
            items, description, ..
        }),
    ) = field
    else {
        return;
    };
    let description = (description.take()).or_else(|| take_description(items.get_mut(1)?));
    *field = items.swap_remove(0);
    if let Some(description) = description {
        set_description(field, description);
    }
}

fn remove_null_type(field: &mut RefOr<Schema>) {
    if let Some(schema_type) = get_type_mut(field)
        && let SchemaType::Array(types) = schema_type
        && let [value_type, Type::Null] = &types[..]
    {
        *schema_type = SchemaType::Type(value_type.clone());
    }
}

pub(super) fn add_null_type(field: &mut RefOr<Schema>) {
    if let Some(schema_type) = get_type_mut(field)
        && let SchemaType::Type(value_type) = schema_type
    {
        *schema_type = SchemaType::Array(vec![value_type.clone(), Type::Null]);
    }
}

fn get_type_mut(field: &mut RefOr<Schema>) -> Option<&mut SchemaType> {
    match field {
        RefOr::T(Schema::Object(object)) => Some(&mut object.schema_type),
        RefOr::T(Schema::Array(array)) => Some(&mut array.schema_type),
        _ => None,
    }
}

pub(super) fn take_description(field: &mut RefOr<Schema>) -> Option<String> {
    match field {
        RefOr::T(Schema::Object(object)) => object.description.take(),
        RefOr::T(Schema::Array(array)) => array.description.take(),
        _ => None,
    }
}

fn set_description(field: &mut RefOr<Schema>, description: String) {
    match field {
        RefOr::Ref(reference) => reference.description = description,
        RefOr::T(Schema::Object(object)) => object.description = Some(description),
        RefOr::T(Schema::Array(array)) => array.description = Some(description),
        RefOr::T(_) => {}
    }
}
