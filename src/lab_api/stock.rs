//! `?strategy=` on `/stock/{sku}`, which selects a strategy's shelf instead of the shop.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Lab, convert_error};
use crate::http::Code::{Conflict, UnknownSku, UnknownStrategy};
use crate::http::routes::stock::{self, CreateRequest, ItemBody, ReadRequest};
use crate::http::{Api, Extended, HandlerResult, Problem, respond_ok};
use crate::inventory::{Identifier, Item};
use crate::strategy::{Counts, Row, Strategy};

pub(super) fn add_routes(api: &mut Api, lab: &Arc<Lab>) {
    let operation = api.replace_handler("create_item", lab, reset_item);
    operation.summary =
        "Create an item. Repeating it changes nothing; on a lab shelf it resets the item";
    operation.problem_codes = &[Conflict, UnknownStrategy];
    operation.set_response::<ShelfItem>();
    lab.document_strategy_parameter(operation);

    let operation = api.replace_handler("read_item", lab, read_item);
    operation.problem_codes = &[UnknownSku, UnknownStrategy];
    operation.set_response::<ShelfItem>();
    lab.document_strategy_parameter(operation);
}

/// The shop's request `R`, and the lab's own field.
pub(super) type WithShelf<R> = Extended<R, ShelfSelector>;

#[derive(Deserialize)]
pub(super) struct ShelfSelector {
    /// `None` selects the shop.
    pub strategy: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct ShelfItem<'a> {
    #[serde(flatten)]
    #[schema(inline)]
    item: ItemBody<'a>,
    #[serde(flatten)]
    #[schema(inline)]
    errors: ShelfErrors,
    /// On a lab shelf: the full keys of the item's locks, held or not.
    #[schema(required = false)]
    locks: Vec<String>,
}

/// What is wrong with a shelf's counts. The shop's items have neither field.
#[derive(Serialize, ToSchema)]
pub(super) struct ShelfErrors {
    /// On a lab shelf: sold beyond stocked.
    #[schema(required = false)]
    pub oversold: u64,
    /// On a lab shelf: sold + remaining − stocked.
    #[schema(required = false)]
    pub lost_updates: i64,
}

impl ShelfErrors {
    pub fn from_counts(counts: &Counts) -> Self {
        Self {
            oversold: counts.sold.saturating_sub(counts.stocked),
            lost_updates: (counts.sold + counts.remaining).cast_signed()
                - counts.stocked.cast_signed(),
        }
    }
}

async fn reset_item(lab: Arc<Lab>, input: WithShelf<CreateRequest>) -> HandlerResult {
    let Extended { request, extension } = input;
    let Some(name) = &extension.strategy else {
        return stock::create_item(Arc::clone(&lab.shop), request).await;
    };
    let (row, strategy) = lab.find_strategy(name)?;
    let rules = [
        request.per_buyer_limit.map(|_| "per_buyer_limit"),
        request.opens_at.map(|_| "opens_at"),
        request.closes_at.map(|_| "closes_at"),
    ];
    if let Some(rule) = rules.into_iter().flatten().next() {
        let reason = "applies only to the shop's items, not to a lab shelf";
        return Err(Problem::invalid(rule, reason));
    }
    lab.rates.end_local_burst(row.name, &request.sku);
    let reset = strategy.reset(&request.sku, request.stock.get()).await;
    reset.map_err(|error| convert_error(row, error))?;
    read_shelf(row, strategy, &request.sku).await
}

async fn read_item(lab: Arc<Lab>, input: WithShelf<ReadRequest>) -> HandlerResult {
    let Extended { request, extension } = input;
    let Some(name) = &extension.strategy else {
        return stock::read_item(Arc::clone(&lab.shop), request).await;
    };
    let (row, strategy) = lab.find_strategy(name)?;
    read_shelf(row, strategy, &request.sku).await
}

async fn read_shelf(row: &Row, strategy: &dyn Strategy, sku: &Identifier) -> HandlerResult {
    let counts = (strategy.get_counts(sku).await).map_err(|error| convert_error(row, error))?;
    let item = Item {
        stocked: counts.stocked,
        remaining: counts.remaining,
        sold: counts.sold,
        ..Item::default()
    };
    respond_ok(&ShelfItem {
        item: ItemBody::from_item(sku, item),
        errors: ShelfErrors::from_counts(&counts),
        locks: strategy.get_lock_keys(sku),
    })
}
