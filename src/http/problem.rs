//! Responses. Every error response is RFC 9457 problem JSON with a `code`.

use std::borrow::Cow;

use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;

use super::schemas::StatusSchema;
use crate::inventory::{Identifier, OrderStatus};

pub(super) const APPLICATION_JSON: &str = "application/json";
pub(super) const PROBLEM_JSON: &str = "application/problem+json";
const REPLAYED_HEADER: HeaderName = HeaderName::from_static("idempotent-replayed");

pub type HandlerResult = Result<Response, Problem>;

/// The kinds of problem. Only [`OutcomeUnknown`](Self::OutcomeUnknown) may have taken stock.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Code {
    InvalidRequest,
    TooLarge,
    RequestTimeout,
    MethodNotAllowed,
    Unauthorized,
    Forbidden,
    LimitReached,
    SaleClosed,
    NotFound,
    UnknownSku,
    UnknownOrder,
    UnknownStrategy,
    SoldOut,
    Conflict,
    KeyReused,
    Busy,
    LeaseLost,
    Overloaded,
    Unavailable,
    OutcomeUnknown,
}

impl Code {
    pub(super) const COUNT: usize = Self::OutcomeUnknown as usize + 1;

    /// The HTTP status and the body's `code`. The statuses differ so that a load generator's
    /// status histogram distinguishes the outcomes.
    pub(super) fn to_status_and_name(self) -> (StatusCode, &'static str) {
        match self {
            Self::InvalidRequest => (StatusCode::BAD_REQUEST, "invalid_request"),
            Self::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "invalid_request"),
            Self::RequestTimeout => (StatusCode::REQUEST_TIMEOUT, "invalid_request"),
            Self::MethodNotAllowed => (StatusCode::METHOD_NOT_ALLOWED, "invalid_request"),
            Self::Unauthorized => (StatusCode::UNAUTHORIZED, "unauthorized"),
            Self::Forbidden => (StatusCode::FORBIDDEN, "forbidden"),
            Self::LimitReached => (StatusCode::FORBIDDEN, "limit_reached"),
            Self::SaleClosed => (StatusCode::FORBIDDEN, "sale_closed"),
            Self::NotFound => (StatusCode::NOT_FOUND, "not_found"),
            Self::UnknownSku => (StatusCode::NOT_FOUND, "unknown_sku"),
            Self::UnknownOrder => (StatusCode::NOT_FOUND, "unknown_order"),
            Self::UnknownStrategy => (StatusCode::NOT_FOUND, "unknown_strategy"),
            Self::SoldOut => (StatusCode::CONFLICT, "sold_out"),
            Self::Conflict => (StatusCode::CONFLICT, "conflict"),
            Self::KeyReused => (StatusCode::UNPROCESSABLE_ENTITY, "key_reused"),
            Self::Busy => (StatusCode::LOCKED, "busy"),
            Self::LeaseLost => (StatusCode::LOCKED, "lease_lost"),
            Self::Overloaded => (StatusCode::SERVICE_UNAVAILABLE, "overloaded"),
            Self::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
            Self::OutcomeUnknown => (StatusCode::GATEWAY_TIMEOUT, "outcome_unknown"),
        }
    }
}

/// An error response: a rejection or a failure.
#[derive(Debug, thiserror::Error)]
#[error("{detail}")]
pub struct Problem {
    pub code: Code,
    detail: Cow<'static, str>,
    field: Option<Box<str>>,
    sku: Option<Identifier>,
    order_status: Option<OrderStatus>,
}

/// Why the request did not succeed. Only `outcome_unknown` may have changed anything.
#[derive(Serialize, ToSchema)]
#[schema(as = Problem)]
pub(super) struct ProblemBody<'a> {
    /// The status's usual name.
    title: &'a str,
    status: u16,
    /// What went wrong, for programs.
    code: &'a str,
    /// What went wrong, for people.
    detail: &'a str,
    /// The parameter at fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    field: Option<&'a str>,
    /// The item for which a cart was refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    sku: Option<&'a str>,
    /// The status that keeps an order from this change: `expired` for a hold that has lapsed.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<StatusSchema>)]
    order_status: Option<OrderStatus>,
}

impl Problem {
    pub fn detail(&self) -> &str {
        &self.detail
    }

    pub fn new(code: Code, detail: impl Into<Cow<'static, str>>) -> Self {
        Self {
            code,
            detail: detail.into(),
            field: None,
            sku: None,
            order_status: None,
        }
    }

    pub(super) fn with_sku(self, sku: &Identifier) -> Self {
        let detail = format!("{sku:?}: {}", self.detail).into();
        Self {
            detail,
            sku: Some(sku.clone()),
            ..self
        }
    }

    pub(super) fn with_order_status(self, status: OrderStatus) -> Self {
        Self {
            order_status: Some(status),
            ..self
        }
    }

    /// An invalid parameter. `reason` continues a sentence that starts with `field`.
    pub fn invalid(field: &str, reason: impl std::fmt::Display) -> Self {
        Self {
            field: Some(field.into()),
            ..Self::new(Code::InvalidRequest, format!("{field}: {reason}"))
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let (status, code) = self.code.to_status_and_name();
        let title = status.canonical_reason().unwrap_or_default();
        let body = ProblemBody {
            title,
            status: status.as_u16(),
            code,
            detail: &self.detail,
            field: self.field.as_deref(),
            sku: self.sku.as_deref(),
            order_status: self.order_status,
        };
        let mut response = build_json_response(&body, PROBLEM_JSON);
        *response.status_mut() = status;
        let extra_header = match status {
            StatusCode::LOCKED | StatusCode::SERVICE_UNAVAILABLE => Some((RETRY_AFTER, "1")),
            StatusCode::UNAUTHORIZED => Some((WWW_AUTHENTICATE, "Bearer")),
            _ => None,
        };
        if let Some((name, value)) = extra_header {
            response
                .headers_mut()
                .insert(name, HeaderValue::from_static(value));
        }
        response
    }
}

pub fn respond_ok(body: &impl Serialize) -> HandlerResult {
    respond_idempotent(body, false)
}

/// A 200 for a request with an idempotency key. `is_replay` adds `Idempotent-Replayed`.
pub fn respond_idempotent(body: &impl Serialize, is_replay: bool) -> HandlerResult {
    let mut response = build_json_response(body, APPLICATION_JSON);
    if is_replay {
        (response.headers_mut()).insert(REPLAYED_HEADER, HeaderValue::from_static("true"));
    }
    Ok(response)
}

/// A 200 whose body ends in a newline, as a terminal expects.
fn build_json_response(body: &impl Serialize, content_type: &'static str) -> Response {
    let mut bytes = Vec::with_capacity(192);
    serde_json::to_writer(&mut bytes, body).expect("plain data always serialises");
    bytes.push(b'\n');
    let mut response = Response::new(bytes.into());
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
