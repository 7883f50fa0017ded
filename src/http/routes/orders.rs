//! Orders after they are placed: reading and changing them.

use std::sync::Arc;

use axum::http::Method;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::ShopState;
use crate::http::Code::{Conflict, KeyReused, UnknownOrder, UnknownSku};
use crate::http::schemas::StatusSchema;
use crate::http::values::{Flag, HoldSeconds, Lines, Quantity};
use crate::http::{Api, HandlerResult, Operation, Problem, respond_idempotent, respond_ok};
use crate::inventory::{
    EventId, IdempotencyKey, Identifier, Line, Order, OrderAction, OrderStatus, Refund, RefundPart,
};

pub(super) fn add_routes(api: &mut Api, shop: &Arc<ShopState>) {
    let operation = Operation::new(Method::GET, "/orders/{order_id}", "read_order")
        .with_summary("Read an order")
        .with_problems(&[UnknownOrder]);
    api.add(operation.with_response::<OrderBody>(), shop, read_order);

    let describe_change = |path, id, summary| {
        let operation = Operation::new(Method::POST, path, id).with_summary(summary);
        operation
            .with_response::<OrderBody>()
            .with_problems(&[UnknownOrder, Conflict])
    };
    let summary = "Turn a hold into a sale. Harmless to repeat";
    api.add(
        describe_change("/orders/{order_id}/confirm", "confirm_order", summary),
        shop,
        confirm_order,
    );
    let summary = "End a hold or refund a sale, whichever it is. Harmless to repeat";
    api.add(
        describe_change("/orders/{order_id}/cancel", "cancel_order", summary),
        shop,
        cancel_order,
    );
    let summary = "End a hold, and never touch a sale. Harmless to repeat";
    api.add(
        describe_change("/orders/{order_id}/release", "release_order", summary),
        shop,
        release_order,
    );
    let summary = "Make a hold last at least so long from now. Harmless to repeat";
    shop.document_hold_limit(api.add(
        describe_change("/orders/{order_id}/extend", "extend_order", summary),
        shop,
        extend_order,
    ));
    let summary = "Return part of a sale, or all that is left. Repeat it only with its key";
    let operation = describe_change("/orders/{order_id}/refund", "refund_order", summary);
    api.add(
        operation.with_problems(&[UnknownOrder, Conflict, KeyReused]),
        shop,
        refund_order,
    );

    let operation = Operation::new(Method::POST, "/orders/void", "void_key")
        .with_summary(
            "Cancel the orders made under a key, if any, and bar the key. Harmless to repeat",
        )
        .with_problems(&[UnknownSku, UnknownOrder, Conflict]);
    api.add(operation.with_response::<VoidBody>(), shop, void_key);
}

#[derive(Deserialize, ToSchema)]
struct OrderRequest {
    /// From the answer to a sale.
    order_id: String,
}

#[derive(Deserialize, ToSchema)]
struct ExtendRequest {
    /// From the answer to a sale.
    order_id: String,
    /// The hold lasts at least so long from now.
    #[schema(inline)]
    hold_seconds: HoldSeconds,
}

#[derive(Deserialize, ToSchema)]
struct RefundRequest {
    /// From the answer to a sale.
    order_id: String,
    /// The units to return, of an order that has one line.
    #[schema(inline)]
    quantity: Option<Quantity>,
    /// The lines to return.
    #[schema(inline)]
    items: Option<Lines>,
    /// If false, the units are written off instead of going on sale again.
    #[schema(inline)]
    restock: Option<Flag>,
    /// A retry with the same key returns nothing more.
    #[serde(rename = "Idempotency-Key")]
    #[schema(inline)]
    key: Option<IdempotencyKey>,
}

#[derive(Deserialize, ToSchema)]
struct VoidRequest {
    /// The Idempotency-Key of the order.
    #[schema(inline)]
    key: IdempotencyKey,
    /// Only the orders that have this item, carts included.
    #[schema(inline)]
    sku: Option<Identifier>,
}

/// A cart has `items`, and any other order has `sku` and `quantity`.
#[derive(Serialize, ToSchema)]
#[schema(as = Order)]
struct OrderBody<'a> {
    #[schema(value_type = String)]
    order_id: EventId,
    #[serde(skip_serializing_if = "Option::is_none")]
    sku: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    quantity: Option<i64>,
    /// The units of `sku` that were returned, if some were and the rest are still sold.
    #[serde(skip_serializing_if = "Option::is_none")]
    refunded: Option<i64>,
    /// In the order of their SKUs.
    #[serde(skip_serializing_if = "Option::is_none")]
    items: Option<Vec<OrderLine<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    buyer: Option<&'a str>,
    /// The key of the request that placed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    idempotency_key: Option<&'a str>,
    /// If it was placed as a hold, when that ends or would have ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    expires_at: Option<Timestamp>,
    #[schema(value_type = StatusSchema)]
    status: OrderStatus,
    #[schema(value_type = String, format = DateTime)]
    placed_at: Timestamp,
}

#[derive(Serialize, ToSchema)]
struct OrderLine<'a> {
    sku: &'a str,
    quantity: i64,
    /// The units that were returned.
    refunded: i64,
}

/// The key is barred.
#[derive(Serialize, ToSchema)]
#[schema(as = VoidedKey)]
struct VoidBody<'a> {
    key: &'a str,
    /// The first order that was made under it, if one was.
    #[serde(skip_serializing_if = "Option::is_none")]
    order: Option<OrderBody<'a>>,
    /// All of them, if there were several.
    #[serde(skip_serializing_if = "Option::is_none")]
    orders: Option<Vec<OrderBody<'a>>>,
}

impl<'a> OrderBody<'a> {
    fn from_order(order: &'a Order) -> Self {
        let placed = &order.placed;
        let refunded = order.refunded.iter().copied().chain(std::iter::repeat(0));
        let lines = placed.lines.iter().zip(refunded);
        let lines: Vec<_> = lines
            .map(|(line, refunded)| OrderLine {
                sku: &line.sku,
                quantity: line.quantity,
                refunded,
            })
            .collect();
        let single_line = lines.first().filter(|_| !placed.is_cart);
        Self {
            order_id: placed.id,
            sku: single_line.map(|line| line.sku),
            quantity: single_line.map(|line| line.quantity),
            refunded: single_line
                .map(|line| line.refunded)
                .filter(|&units| units > 0 && order.status == OrderStatus::Sold),
            items: placed.is_cart.then_some(lines),
            buyer: placed.buyer.as_deref(),
            idempotency_key: placed.key.as_deref(),
            expires_at: order.expires_at,
            status: order.status,
            placed_at: placed.id.get_time(),
        }
    }
}

async fn read_order(shop: Arc<ShopState>, request: OrderRequest) -> HandlerResult {
    respond_ok(&OrderBody::from_order(
        &shop
            .get_inventory()?
            .orders
            .get_order(request.order_id.parse()?)
            .await?,
    ))
}

async fn confirm_order(shop: Arc<ShopState>, request: OrderRequest) -> HandlerResult {
    change_order(&shop, &request.order_id, OrderAction::Confirm, None).await
}

async fn cancel_order(shop: Arc<ShopState>, request: OrderRequest) -> HandlerResult {
    change_order(&shop, &request.order_id, OrderAction::Cancel, None).await
}

async fn release_order(shop: Arc<ShopState>, request: OrderRequest) -> HandlerResult {
    change_order(&shop, &request.order_id, OrderAction::Release, None).await
}

async fn extend_order(shop: Arc<ShopState>, request: ExtendRequest) -> HandlerResult {
    change_order(
        &shop,
        &request.order_id,
        OrderAction::Extend(request.hold_seconds.get()),
        None,
    )
    .await
}

async fn refund_order(shop: Arc<ShopState>, request: RefundRequest) -> HandlerResult {
    let part = match (request.quantity, request.items) {
        (None, None) => RefundPart::Remainder,
        (Some(units), None) => RefundPart::Units(units.get()),
        (None, Some(lines)) => RefundPart::Lines(Line::merge_by_sku(lines.0)),
        (Some(_), Some(_)) => {
            return Err(Problem::invalid(
                "items",
                "cannot be given together with quantity",
            ));
        }
    };
    let refund = Refund {
        part,
        restock: request.restock.is_none_or(|Flag(restock)| restock),
    };
    change_order(
        &shop,
        &request.order_id,
        OrderAction::Refund(refund),
        request.key,
    )
    .await
}

async fn change_order(
    shop: &ShopState,
    order_id: &str,
    action: OrderAction,
    key: Option<IdempotencyKey>,
) -> HandlerResult {
    let (order, replayed) = shop
        .get_inventory()?
        .orders
        .change_order(order_id.parse()?, action, key)
        .await?;
    respond_idempotent(&OrderBody::from_order(&order), replayed)
}

async fn void_key(shop: Arc<ShopState>, VoidRequest { key, sku }: VoidRequest) -> HandlerResult {
    let orders = shop
        .get_inventory()?
        .orders
        .void_key(&key, sku.as_ref())
        .await?;
    respond_ok(&VoidBody {
        key: &key.text,
        order: orders.first().map(OrderBody::from_order),
        orders: (orders.len() > 1).then(|| orders.iter().map(OrderBody::from_order).collect()),
    })
}
