//! `GET /`, which identifies the service and links to its OpenAPI document.

use std::sync::Arc;

use axum::http::Method;
use serde::Serialize;
use utoipa::ToSchema;

use super::access::Role;
use super::api::{Api, NoParameters};
use super::operation::Operation;
use super::problem::{HandlerResult, respond_ok};

#[derive(Serialize, ToSchema)]
struct HomeBody {
    service: &'static str,
    version: &'static str,
    description: &'static str,
    /// Where the API is described.
    openapi: &'static str,
}

pub fn add_home(api: &mut Api) {
    let operation = Operation::new(Method::GET, "/", "home")
        .with_summary("What this service is")
        .with_response::<HomeBody>()
        .with_role(Role::Anyone);
    api.add(operation, &Arc::new(()), get_home);
}

async fn get_home(_: Arc<()>, _: NoParameters) -> HandlerResult {
    respond_ok(&HomeBody {
        service: "stocklock",
        version: env!("CARGO_PKG_VERSION"),
        description: "An inventory service for flash sales: it sells, holds and refunds stock.",
        openapi: "/openapi.json",
    })
}
