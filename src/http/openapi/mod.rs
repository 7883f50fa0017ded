//! Builds `/openapi.json` from the operations that the router is built from.

mod fields;

use std::collections::{BTreeMap, BTreeSet};

use axum::http::Method;
use utoipa::ToSchema;
use utoipa::openapi::link::LinkBuilder;
use utoipa::openapi::path::{HttpMethod, OperationBuilder, ParameterBuilder, ParameterIn};
use utoipa::openapi::request_body::RequestBodyBuilder;
use utoipa::openapi::schema::{AdditionalProperties, Schema, Type};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{
    Components, Content, HeaderBuilder, InfoBuilder, Object, OpenApi, OpenApiBuilder, Paths, Ref,
    RefOr, Required, ResponseBuilder, Responses, ResponsesBuilder,
};

pub(super) use self::fields::build_struct_schema;
use self::fields::{add_null_type, flatten_fields, take_description};
use super::access::{Access, Role};
use super::input::KEY_HEADER;
use super::operation::{Operation, collect_components};
use super::problem::{APPLICATION_JSON, Code, PROBLEM_JSON, ProblemBody};
use super::schemas::build_string_enum;
use super::values::LineRequest;

const DESCRIPTION: &str = "Sells stock without overselling, selling twice or losing a sale. \
    A parameter shown in a body may be sent in the query instead. \
    The length of a SKU, a buyer or a key is counted in bytes of UTF-8.";
const SECURITY_SCHEME: &str = "token";
const PROBLEM_CODE_SCHEMA: &str = "ProblemCode";
/// UTF-8 is accepted too, but clients differ in how they encode a header beyond ASCII.
const KEY_HEADER_PATTERN: &str = "^[ -~]*[!-~][ -~]*$";
/// The operations that take the `order_id` of a sale's response.
const ORDER_OPERATION_IDS: [&str; 6] = [
    "read_order",
    "confirm_order",
    "cancel_order",
    "release_order",
    "extend_order",
    "refund_order",
];

pub(super) fn build_document(operations: &[&Operation], access: &Access) -> OpenApi {
    let mut paths = Paths::new();
    for operation in operations {
        let security = SecurityRequirement::new(SECURITY_SCHEME, [""; 0]);
        let builder = describe_request(operation)
            .operation_id(Some(operation.id))
            .summary(Some(operation.summary))
            .responses(describe_responses(operation))
            .securities(access.needs_token(operation.role).then_some([security]));
        let methods = vec![convert_method(&operation.method)];
        paths.add_path_operation(operation.path, methods, builder);
    }
    let info = InfoBuilder::new()
        .title("stocklock")
        .version(env!("CARGO_PKG_VERSION"))
        .description(Some(DESCRIPTION));
    OpenApiBuilder::new()
        .info(info)
        .paths(paths)
        .components(Some(build_components(operations)))
        .build()
}

fn convert_method(method: &Method) -> HttpMethod {
    match *method {
        Method::GET => HttpMethod::Get,
        Method::POST => HttpMethod::Post,
        Method::PUT => HttpMethod::Put,
        Method::PATCH => HttpMethod::Patch,
        Method::DELETE => HttpMethod::Delete,
        _ => unreachable!("no route uses {method}"),
    }
}

fn build_components(operations: &[&Operation]) -> Components {
    let mut schemas = collect_components::<ProblemBody>();
    let mut codes = vec![Code::NotFound];
    for operation in operations {
        schemas.extend(operation.components.clone());
        codes.extend(list_problem_codes(operation));
    }
    schemas.values_mut().for_each(flatten_fields);

    let line = deny_unknown_fields(build_struct_schema::<LineRequest>());
    schemas.insert(LineRequest::name().into(), line.into());

    let code_names: BTreeSet<_> = (codes.iter().map(|code| code.to_status_and_name().1)).collect();
    let code = build_string_enum(code_names).description(Some("What went wrong, for programs."));
    schemas.insert(PROBLEM_CODE_SCHEMA.into(), code.into());
    let mut problem = build_struct_schema::<ProblemBody>();
    let code_reference = Ref::from_schema_name(PROBLEM_CODE_SCHEMA);
    (problem.properties).insert("code".into(), code_reference.into());
    schemas.insert(ProblemBody::name().into(), problem.into());

    let mut components = Components::new();
    components.schemas = schemas;
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    components.add_security_scheme(SECURITY_SCHEME, bearer);
    components
}

fn deny_unknown_fields(mut object: Object) -> Object {
    object.additional_properties = Some(Box::new(AdditionalProperties::FreeForm(false)));
    object
}

/// Distributes the fields of the request struct over the path, the header, the query and the body.
fn describe_request(operation: &Operation) -> OperationBuilder {
    let mut parameters = Vec::new();
    let mut body = deny_unknown_fields(Object::new());
    for (name, mut schema) in operation.request.properties.clone() {
        let is_required = operation.request.required.contains(&name);
        let Some(location) = locate_parameter(operation, &name) else {
            match is_required {
                true => body.required.push(name.clone()),
                false => add_null_type(&mut schema),
            }
            body.properties.insert(name, schema);
            continue;
        };
        if let (ParameterIn::Header, RefOr::T(Schema::Object(key))) = (&location, &mut schema) {
            key.pattern = Some(KEY_HEADER_PATTERN.into());
        }
        let parameter = ParameterBuilder::new()
            .name(name)
            .parameter_in(location)
            .required(convert_required(is_required))
            .description(take_description(&mut schema))
            .schema(Some(schema));
        parameters.push(parameter);
    }
    let request_body = (!body.properties.is_empty()).then(|| {
        RequestBodyBuilder::new()
            .required(Some(convert_required(!body.required.is_empty())))
            .content(APPLICATION_JSON, Content::new(Some(body)))
            .build()
    });
    OperationBuilder::new()
        .parameters(Some(parameters))
        .request_body(request_body)
}

/// Where the field `name` is documented, or `None` for the body.
fn locate_parameter(operation: &Operation, name: &String) -> Option<ParameterIn> {
    if operation.get_path_field() == Some(name) {
        Some(ParameterIn::Path)
    } else if name == KEY_HEADER {
        Some(ParameterIn::Header)
    } else if operation.method == Method::GET || operation.query_fields.contains(name) {
        Some(ParameterIn::Query)
    } else {
        None
    }
}

fn convert_required(is_required: bool) -> Required {
    match is_required {
        true => Required::True,
        false => Required::False,
    }
}

fn list_problem_codes(operation: &Operation) -> Vec<Code> {
    let mut codes = vec![
        Code::InvalidRequest,
        Code::RequestTimeout,
        Code::TooLarge,
        Code::Overloaded,
    ];
    if operation.role != Role::Anyone {
        codes.extend([Code::Unauthorized, Code::Unavailable]);
    }
    if operation.changes_state {
        codes.extend([Code::Forbidden, Code::OutcomeUnknown]);
    }
    codes.extend(operation.problem_codes);
    codes
}

fn describe_responses(operation: &Operation) -> Responses {
    let mut names_by_status = BTreeMap::<_, Vec<_>>::new();
    for code in list_problem_codes(operation) {
        let (status, name) = code.to_status_and_name();
        names_by_status.entry(status).or_default().push(name);
    }
    let mut responses = ResponsesBuilder::new().response("200", describe_success(operation));
    for (status, names) in names_by_status {
        let schema = Ref::from_schema_name(ProblemBody::name());
        let response = ResponseBuilder::new()
            .description(names.join(", "))
            .content(PROBLEM_JSON, Content::new(Some(schema)));
        responses = responses.response(status.as_str(), response);
    }
    responses.build()
}

fn describe_success(operation: &Operation) -> ResponseBuilder {
    let (content_type, schema) = match &operation.response {
        Some(schema) => (APPLICATION_JSON, schema.clone()),
        None => ("text/plain", Object::with_type(Type::String).into()),
    };
    let mut response = ResponseBuilder::new()
        .description("Done.")
        .content(content_type, Content::new(Some(schema)));
    if operation.request.properties.contains_key(KEY_HEADER) {
        let header = HeaderBuilder::new()
            .description(Some(
                "Present if this repeats the answer to an earlier request with the same key.",
            ))
            .schema(Some(build_string_enum(["true"])));
        response = response.header("Idempotent-Replayed", header.build());
    }
    if operation.id == "sell" {
        for id in ORDER_OPERATION_IDS {
            let link = LinkBuilder::new()
                .operation_id(id)
                .parameter("order_id", "$response.body#/order_id");
            response = response.link(id, link.build());
        }
    }
    response
}
