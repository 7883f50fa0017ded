//! `GET /strategies`.

use std::sync::Arc;

use axum::http::Method;
use futures_util::future::join_all;
use serde::Serialize;
use utoipa::ToSchema;

use super::Lab;
use crate::http::{Api, HandlerResult, NoParameters, Operation, respond_ok};
use crate::strategy::{Row, TABLE};

pub(super) fn add_routes(api: &mut Api, lab: &Arc<Lab>) {
    let operation = Operation::new(Method::GET, "/strategies", "list_strategies")
        .with_summary("What each strategy is, and whether its server is there")
        .with_response::<StrategyList>();
    api.add(operation, lab, list_strategies);
}

#[derive(Serialize, ToSchema)]
struct StrategyList {
    #[schema(inline)]
    strategies: Vec<StrategyStatus>,
}

#[derive(Serialize, ToSchema)]
struct StrategyStatus {
    #[serde(flatten)]
    #[schema(value_type = Object)]
    row: &'static Row,
    available: bool,
    /// Why it is not available.
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

async fn list_strategies(lab: Arc<Lab>, _: NoParameters) -> HandlerResult {
    let statuses = TABLE.iter().map(async |row| {
        let reason = lab
            .strategies
            .check(row)
            .await
            .err()
            .map(|error| error.to_string());
        StrategyStatus {
            row,
            available: reason.is_none(),
            reason,
        }
    });
    let strategies = join_all(statuses).await;
    respond_ok(&StrategyList { strategies })
}
