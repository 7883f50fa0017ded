//! The shop's `POST /deduct_stock`.

use std::sync::Arc;

use axum::http::Method;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::ShopState;
use crate::http::Code::{Conflict, KeyReused, LimitReached, SaleClosed, SoldOut, UnknownSku};
use crate::http::values::{BoundedInteger, HoldSeconds, Lines, Quantity};
use crate::http::{Api, HandlerResult, Operation, Problem, Success, respond_idempotent};
use crate::inventory::{EventId, IdempotencyKey, Identifier, Line, Purchase, Receipt};

pub(super) fn add_routes(api: &mut Api, shop: &Arc<ShopState>) {
    let operation = Operation::new(Method::POST, "/deduct_stock", "sell")
        .with_summary("Sell or hold units of one item, or of a cart of items, all or none")
        .with_response::<SaleBody>()
        .with_problems(&[
            UnknownSku,
            SoldOut,
            LimitReached,
            SaleClosed,
            KeyReused,
            Conflict,
        ]);
    shop.document_hold_limit(api.add(operation, shop, sell));
}

#[derive(Deserialize, ToSchema)]
pub struct SellRequest {
    /// The item. Give this or `items`.
    #[schema(inline)]
    pub sku: Option<Identifier>,
    /// The units of `sku` to buy. 1 if not given.
    #[schema(inline)]
    quantity: Option<Quantity>,
    /// A cart. Lines of one SKU add up.
    #[schema(inline)]
    pub items: Option<Lines>,
    /// Who buys. Required where an item has a limit per buyer.
    #[schema(inline)]
    buyer: Option<Identifier>,
    /// Holds the units for so long instead of selling them.
    #[schema(inline)]
    hold_seconds: Option<HoldSeconds>,
    /// A retry with the same key gets the first answer.
    #[serde(rename = "Idempotency-Key")]
    #[schema(inline)]
    key: Option<IdempotencyKey>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Outcome {
    Sold,
    Held,
}

/// Units were taken. A cart's answer has `items`, and any other has `sku`, `quantity` and `remaining`.
#[derive(Serialize, ToSchema)]
#[schema(as = Sale)]
struct SaleBody<'a> {
    outcome: Outcome,
    #[serde(skip_serializing_if = "Option::is_none")]
    sku: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    quantity: Option<i64>,
    /// The stock just after this sale.
    #[serde(skip_serializing_if = "Option::is_none")]
    remaining: Option<u64>,
    /// One for each SKU, in the order of the request.
    #[serde(skip_serializing_if = "Option::is_none")]
    items: Option<Vec<SaleLine<'a>>>,
    #[schema(value_type = String)]
    order_id: EventId,
    /// When the hold ends unless it is confirmed or extended.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    expires_at: Option<Timestamp>,
}

#[derive(Serialize, ToSchema)]
struct SaleLine<'a> {
    sku: &'a str,
    quantity: i64,
    /// The stock just after this sale.
    remaining: u64,
}

pub async fn sell(shop: Arc<ShopState>, request: SellRequest) -> HandlerResult {
    let cart = request.items.map(|lines| lines.0);
    let lines = match (request.sku, request.quantity, &cart) {
        (Some(sku), quantity, None) => vec![Line {
            sku,
            quantity: quantity.map_or(1, BoundedInteger::get),
        }],
        (None, None, Some(cart)) => cart.clone(),
        (None, _, None) => {
            return Err(Problem::invalid(
                "sku",
                "is required, unless items is given",
            ));
        }
        _ => {
            return Err(Problem::invalid(
                "items",
                "cannot be given together with sku or quantity",
            ));
        }
    };
    let purchase = Purchase {
        lines,
        is_cart: cart.is_some(),
        buyer: request.buyer,
        key: request.key,
        hold_seconds: request.hold_seconds.map_or(0, BoundedInteger::get),
    };
    let result = match shop.get_inventory() {
        Ok(inventory) => inventory.sales.purchase(purchase).await,
        Err(error) => Err(error),
    };
    let result = result.map_err(Problem::from);
    let outcome = result.as_ref().map(|receipt| match receipt.expires_at {
        _ if receipt.replayed => Success::Replayed,
        Some(_) => Success::Held,
        None => Success::Sold,
    });
    shop.deductions.record_outcome(outcome);

    let receipt = result?;
    let single_line = list_sale_lines(&receipt).next().filter(|_| cart.is_none());
    let items = cart.map(|cart| {
        let mut items: Vec<_> = list_sale_lines(&receipt).collect();
        items.sort_by_cached_key(|item| cart.iter().position(|line| *line.sku == *item.sku));
        items
    });
    let sale = SaleBody {
        outcome: receipt.expires_at.map_or(Outcome::Sold, |_| Outcome::Held),
        sku: single_line.as_ref().map(|line| line.sku),
        quantity: single_line.as_ref().map(|line| line.quantity),
        remaining: single_line.map(|line| line.remaining),
        items,
        order_id: receipt.id,
        expires_at: receipt.expires_at,
    };
    respond_idempotent(&sale, receipt.replayed)
}

fn list_sale_lines(receipt: &Receipt) -> impl Iterator<Item = SaleLine<'_>> {
    let lines = receipt.lines.iter().zip(&receipt.remaining);
    lines.map(|(line, &remaining)| SaleLine {
        sku: &line.sku,
        quantity: line.quantity,
        remaining,
    })
}
