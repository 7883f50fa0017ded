//! Reads a request into its route's struct, from the path, the query, the JSON body and a header.
//!
//! Each of axum's extractors reads only one of those. Here a parameter may be in the query or in
//! the body, and an unknown or duplicate one is rejected.

mod parameters;
#[cfg(test)]
mod tests;
mod value;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{FromRequestParts, RawPathParams};
use axum::http::HeaderMap;
use axum::http::request::Parts;
use http_body_util::{BodyExt, LengthLimitError};
use serde::de::DeserializeOwned;
use tower_http::timeout::TimeoutError;

pub(super) use self::parameters::KEY_HEADER;
use self::parameters::Parameters;
pub use self::parameters::{Extended, FromParameters};
pub(super) use self::value::Members;
use self::value::{Parameter, Value};
use super::problem::Problem;
use super::server::{build_body_size_problem, build_body_timeout_problem};

/// The byte order mark that Windows editors put at the start of a file.
const BOM: &[u8] = "\u{feff}".as_bytes();

/// `path_field` is the name of the path parameter, if the route has one.
pub(super) async fn read_request<T: FromParameters>(
    path_field: Option<&'static str>,
    mut parts: Parts,
    body: Body,
) -> Result<T, Problem> {
    let mut path_parameter = None;
    if let Some(name) = path_field {
        let path = RawPathParams::from_request_parts(&mut parts, &())
            .await
            .ok();
        let text = path.and_then(|path| Some(path.iter().next()?.1.to_owned()));
        let text = text.ok_or_else(|| Problem::invalid(name, "must be percent-encoded UTF-8"))?;
        path_parameter = Some((name.into(), Value::Text(text.into())));
    }
    let body = match body.is_end_stream() {
        true => Bytes::new(),
        false => Box::pin(collect_body(body)).await?,
    };
    let mut list = parse_query(parts.uri.query().unwrap_or_default())?;
    list.extend(parse_body(&body)?);
    T::from_parameters(Parameters::new(
        "this route",
        path_parameter,
        &parts.headers,
        list,
    ))
}

/// Reads one object of a list by the same rules as a request.
pub(super) fn read_line<T: DeserializeOwned>(Members(list): Members<'_>) -> Result<T, Problem> {
    T::deserialize(Parameters::new("a line", None, &HeaderMap::new(), list))
}

fn parse_query(query: &str) -> Result<Vec<Parameter<'_>>, Problem> {
    // The parser would replace invalid bytes, and so make distinct SKUs equal.
    if query.contains('%')
        && percent_encoding::percent_decode_str(query)
            .decode_utf8()
            .is_err()
    {
        return Err(Problem::invalid("query", "must be percent-encoded UTF-8"));
    }
    let pairs = form_urlencoded::parse(query.as_bytes());
    Ok(pairs
        .map(|(name, text)| (name, Value::Text(text)))
        .collect())
}

fn parse_body(body: &[u8]) -> Result<Vec<Parameter<'_>>, Problem> {
    let body = body.strip_prefix(BOM).unwrap_or(body);
    if body.trim_ascii().is_empty() {
        return Ok(Vec::new());
    }
    let members = serde_json::from_slice(body).map(|Members(list)| list);
    members.map_err(|error| {
        let reason = format!("must be a JSON object in UTF-8 ({error})");
        Problem::invalid("body", reason)
    })
}

async fn collect_body(body: Body) -> Result<Bytes, Problem> {
    match body.collect().await.map_err(axum::Error::into_inner) {
        Ok(body) => Ok(body.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(build_body_size_problem()),
        Err(error) if error.is::<TimeoutError>() => Err(build_body_timeout_problem()),
        Err(error) => Err(Problem::invalid("body", error)),
    }
}
