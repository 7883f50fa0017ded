//! A route's metadata: its description in `/openapi.json`, and the role that may call it.

use std::collections::BTreeMap;

use axum::http::Method;
use utoipa::ToSchema;
use utoipa::openapi::schema::Schema;
use utoipa::openapi::{Object, Ref, RefOr};

use super::access::Role;
use super::problem::Code;

pub struct Operation {
    pub id: &'static str,
    pub method: Method,
    pub path: &'static str,
    pub summary: &'static str,
    pub(super) role: Role,
    pub changes_state: bool,
    /// The schema of the request struct. [`Api::add`](super::Api::add) sets it.
    pub request: Object,
    /// The request fields that are documented in the query even if the method has a body.
    pub query_fields: Vec<String>,
    /// The schema of the JSON response, or `None` for plain text.
    pub(super) response: Option<RefOr<Schema>>,
    /// The named schemas that `response` refers to.
    pub(super) components: BTreeMap<String, RefOr<Schema>>,
    /// The problems specific to this route, beyond those that any route can return.
    pub problem_codes: &'static [Code],
}

impl Operation {
    /// A route that requires the seller role.
    pub fn new(method: Method, path: &'static str, id: &'static str) -> Self {
        Self {
            id,
            changes_state: method != Method::GET,
            method,
            path,
            summary: "",
            role: Role::Seller,
            request: Object::new(),
            query_fields: Vec::new(),
            response: None,
            components: BTreeMap::new(),
            problem_codes: &[],
        }
    }

    pub fn with_summary(self, summary: &'static str) -> Self {
        Self { summary, ..self }
    }

    pub fn with_response<T: ToSchema>(mut self) -> Self {
        self.set_response::<T>();
        self
    }

    pub fn with_problems(self, problem_codes: &'static [Code]) -> Self {
        Self {
            problem_codes,
            ..self
        }
    }

    pub fn with_role(self, role: Role) -> Self {
        Self { role, ..self }
    }

    pub fn set_response<T: ToSchema>(&mut self) {
        self.response = Some(Ref::from_schema_name(T::name()).into());
        self.components = collect_components::<T>();
    }

    /// The name of the path parameter. No path has more than one.
    pub(super) fn get_path_field(&self) -> Option<&'static str> {
        Some(self.path.split_once('{')?.1.split_once('}')?.0)
    }
}

/// The schema of `T`, and those that it refers to, by name.
pub(super) fn collect_components<T: ToSchema>() -> BTreeMap<String, RefOr<Schema>> {
    let mut schemas = vec![(T::name().into_owned(), T::schema())];
    T::schemas(&mut schemas);
    schemas.into_iter().collect()
}
