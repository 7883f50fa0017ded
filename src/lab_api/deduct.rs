//! `/deduct_stock/{strategy}`, and the default SKU of the shop's `/deduct_stock`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::Method;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::{Lab, convert_error};
use crate::http::Code::{Busy, KeyReused, LeaseLost, SoldOut, UnknownSku, UnknownStrategy};
use crate::http::routes::sell::{self, SellRequest};
use crate::http::values::{BoundedInteger, Quantity};
use crate::http::{Api, HandlerResult, Operation, Success, respond_idempotent};
use crate::inventory::{IdempotencyKey, Identifier};
use crate::millis::from_ms;
use crate::strategy::{Attempt, TABLE};

pub(super) const DEDUCT_PATH: &str = "/deduct_stock/{strategy}";
const HOUR_MS: i64 = 3_600_000;
const MAX_WORK_MS: f64 = 60_000.0;
type LeaseMs = BoundedInteger<1, HOUR_MS>;
type WaitMs = BoundedInteger<0, HOUR_MS>;

pub(super) fn add_routes(api: &mut Api, lab: &Arc<Lab>) {
    // Load generators send GET by default.
    for (method, id) in [(Method::POST, "deduct"), (Method::GET, "deduct_by_get")] {
        let mut operation = Operation::new(method, DEDUCT_PATH, id)
            .with_summary("Sell from a strategy's own shelf")
            .with_response::<ShelfSale>()
            .with_problems(&[
                UnknownStrategy,
                UnknownSku,
                SoldOut,
                KeyReused,
                Busy,
                LeaseLost,
            ]);
        operation.changes_state = true;
        let operation = api.add(operation, lab, deduct_stock);
        operation.query_fields = operation.request.properties.keys().cloned().collect();
        lab.document_strategy_parameter(operation);
    }
    api.replace_handler("sell", lab, sell_with_default_sku);
}

#[derive(Deserialize, ToSchema)]
struct DeductRequest {
    strategy: String,
    /// The item. `product_001` if not given.
    #[schema(inline)]
    sku: Option<Identifier>,
    /// The units to buy. 1 if not given.
    #[schema(inline)]
    quantity: Option<Quantity>,
    /// Business time between reading and writing the stock. It may have a fraction, like 0.3.
    #[schema(value_type = Option<f64>, minimum = 0, maximum = 60_000)]
    work_ms: Option<WorkMs>,
    /// Replaces the server's --lease, where the strategy `accepts` a lease.
    #[schema(inline)]
    lease_ms: Option<LeaseMs>,
    /// Replaces the server's --wait, where the strategy `accepts` one. 0 tries the lock once.
    #[schema(inline)]
    wait_ms: Option<WaitMs>,
    /// A retry with the same key and SKU gets the first answer, where the strategy `accepts` a key.
    #[serde(rename = "Idempotency-Key")]
    #[schema(inline)]
    key: Option<IdempotencyKey>,
}

/// Milliseconds, with microsecond precision.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
struct WorkMs(Duration);

impl TryFrom<Value> for WorkMs {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let parse_text = || value.as_str()?.trim().parse().ok();
        let ms = (value.as_f64().or_else(parse_text)).filter(|ms| (0.0..=MAX_WORK_MS).contains(ms));
        let ms = ms.ok_or_else(|| format!("must be a number from 0 to {MAX_WORK_MS}, like 0.3"))?;
        Ok(Self(from_ms(ms)))
    }
}

/// Units were taken.
#[derive(Serialize, ToSchema)]
struct ShelfSale<'a> {
    /// Always `sold`.
    outcome: &'a str,
    sku: &'a str,
    quantity: u32,
    /// The stock just after this sale; under `segmented`, in the segments drawn on.
    remaining: u64,
    /// Under `segmented`, the segments drawn on.
    #[serde(skip_serializing_if = "Option::is_none")]
    segments: Option<Vec<u16>>,
}

async fn deduct_stock(lab: Arc<Lab>, request: DeductRequest) -> HandlerResult {
    let (row, strategy) = lab.find_strategy(&request.strategy)?;
    let sku = request.sku.unwrap_or_else(|| lab.default_sku.clone());
    let quantity = request.quantity.map_or(1, BoundedInteger::get);
    let attempt = Attempt {
        sku: sku.clone(),
        quantity,
        key: request.key,
        work: request.work_ms.map(|work| work.0).unwrap_or_default(),
        lease: request
            .lease_ms
            .map(BoundedInteger::get)
            .map(Duration::from_millis),
        wait: request
            .wait_ms
            .map(BoundedInteger::get)
            .map(Duration::from_millis),
    };
    let requested_at = Instant::now();
    let result = (strategy.deduct(attempt).await).map_err(|error| convert_error(row, error));
    let outcome = result.as_ref().map(|sale| match sale.replayed {
        true => Success::Replayed,
        false => Success::Sold,
    });
    let index = TABLE.element_offset(row).expect("the row is in TABLE");
    lab.deductions[index].record_outcome(outcome);

    let sale = result?;
    if !sale.replayed {
        lab.rates.record_sale(row.name, &sku, requested_at);
    }
    let body = ShelfSale {
        outcome: "sold",
        sku: &sku,
        quantity,
        remaining: sale.remaining,
        segments: sale.segments,
    };
    respond_idempotent(&body, sale.replayed)
}

async fn sell_with_default_sku(lab: Arc<Lab>, mut request: SellRequest) -> HandlerResult {
    if request.items.is_none() {
        request.sku.get_or_insert_with(|| lab.default_sku.clone());
    }
    sell::sell(Arc::clone(&lab.shop), request).await
}
