//! The routes that describe the instance itself.

use std::sync::Arc;

use axum::http::Method;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;

use super::ShopState;
use crate::http::access::Role::Anyone;
use crate::http::{Api, Code, HandlerResult, NoParameters, Operation};
use crate::inventory::Shop;

pub(super) fn add_routes(api: &mut Api, shop: &Arc<ShopState>) {
    let describe_get = |path, id| Operation::new(Method::GET, path, id);
    let operation = describe_get("/healthz", "health").with_summary("Whether the process is up");
    api.add(operation.with_role(Anyone), shop, check_health);

    let operation = describe_get("/readyz", "readiness")
        .with_summary("Whether the shop could sell any item now")
        .with_problems(&[Code::Unavailable]);
    api.add(operation.with_role(Anyone), shop, check_readiness);

    let operation = describe_get("/metrics", "metrics").with_summary("Prometheus metrics");
    api.add(operation, shop, render_metrics);
}

async fn check_health(_: Arc<ShopState>, _: NoParameters) -> HandlerResult {
    Ok("ok\n".into_response())
}

async fn check_readiness(shop: Arc<ShopState>, _: NoParameters) -> HandlerResult {
    shop.get_inventory()?.check_readiness().await?;
    Ok("ready\n".into_response())
}

async fn render_metrics(shop: Arc<ShopState>, _: NoParameters) -> HandlerResult {
    match shop.get_inventory() {
        Ok(inventory) => inventory.update_gauges(),
        Err(_) => Shop::report_unopened(),
    }
    let headers = [(CONTENT_TYPE, "text/plain; version=0.0.4")];
    Ok((headers, shop.telemetry.render()).into_response())
}
