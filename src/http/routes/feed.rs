//! `GET /orders`: the feed of the whole shop's events, or of one item's.

use std::sync::Arc;

use axum::http::Method;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{DEFAULT_PAGE_SIZE, ShopState};
use crate::http::Code::{Conflict, UnknownSku};
use crate::http::schemas::KindSchema;
use crate::http::values::{BoundedInteger, PageSize};
use crate::http::{Api, HandlerResult, Operation, Problem, respond_ok};
use crate::inventory::{Event, EventId, EventKind, Identifier};

pub(super) fn add_routes(api: &mut Api, shop: &Arc<ShopState>) {
    let operation = Operation::new(Method::GET, "/orders", "list_order_events")
        .with_summary("Follow the shop's events, or one item's order events, oldest first")
        .with_problems(&[UnknownSku, Conflict]);
    api.add(operation.with_response::<FeedPage>(), shop, list_events);
}

#[derive(Deserialize, ToSchema)]
struct FeedRequest {
    /// Only the events of orders that have this item.
    #[schema(inline)]
    sku: Option<Identifier>,
    /// The `next` of the page before.
    #[schema(
        pattern = r"^((1[0-5]|[0-9])-[0-9]{1,14}-[0-9]{1,9}-[0-9]{1,4}(\.(1[0-5]|[0-9])-[0-9]{1,14}-[0-9]{1,9}-[0-9]{1,4})*)?$"
    )]
    after: Option<String>,
    /// The most entries in the page. 100 if not given.
    #[schema(inline)]
    limit: Option<PageSize>,
}

/// One change. In the whole shop's feed it always has `items`.
#[derive(Serialize, ToSchema)]
#[schema(as = Event)]
struct EventBody<'a> {
    #[schema(value_type = String)]
    id: EventId,
    #[schema(value_type = KindSchema)]
    kind: EventKind,
    #[schema(value_type = String, format = DateTime)]
    at: Timestamp,
    /// The order that it places or changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    order_id: Option<EventId>,
    /// The item of the feed, or else the event's one item if it is not a cart's.
    #[serde(skip_serializing_if = "Option::is_none")]
    sku: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    quantity: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    items: Option<Vec<EventLine<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    buyer: Option<&'a str>,
    /// The key of the request that placed its order, or of its adjustment.
    #[serde(skip_serializing_if = "Option::is_none")]
    idempotency_key: Option<&'a str>,
    /// The end of the hold that it places or extends.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    expires_at: Option<Timestamp>,
}

#[derive(Serialize, ToSchema)]
struct EventLine<'a> {
    sku: &'a str,
    /// Units. Negative only for a write-off.
    quantity: i64,
}

#[derive(Serialize, ToSchema)]
struct FeedPage<'a> {
    events: Vec<EventBody<'a>>,
    /// The `after` to ask with next, now or later. Null until there has been an event.
    #[schema(required)]
    next: Option<String>,
    /// Whether to ask again at once, even if `events` is empty.
    more: bool,
}

impl<'a> EventBody<'a> {
    fn from_event(
        event: &'a Event,
        sku: Option<&Identifier>,
        expires_at: Option<Timestamp>,
    ) -> Self {
        let line = event
            .lines
            .iter()
            .find(|line| sku.map_or(!event.is_cart, |sku| *sku == line.sku));
        let items = event.lines.iter().map(|line| EventLine {
            sku: &line.sku,
            quantity: line.quantity,
        });
        Self {
            id: event.id,
            kind: event.kind,
            at: event.id.get_time(),
            order_id: event.get_order_id(),
            sku: line.map(|line| &*line.sku),
            quantity: line.map(|line| line.quantity),
            items: (event.is_cart || sku.is_none()).then(|| items.collect()),
            buyer: event.buyer.as_deref(),
            idempotency_key: event.key.as_deref(),
            expires_at,
        }
    }
}

async fn list_events(
    shop: Arc<ShopState>,
    FeedRequest { sku, after, limit }: FeedRequest,
) -> HandlerResult {
    let after = (after.unwrap_or_default().parse())
        .map_err(|_| Problem::invalid("after", "must be the `next` of an earlier page"))?;
    let limit = limit.map_or(DEFAULT_PAGE_SIZE, BoundedInteger::get);
    let feed = match &sku {
        Some(sku) => {
            shop.get_inventory()?
                .feed
                .read_item_feed(sku, after, limit)
                .await?
        }
        None => {
            shop.get_inventory()?
                .feed
                .read_shop_feed(after, limit)
                .await?
        }
    };
    respond_ok(&FeedPage {
        events: feed
            .events
            .iter()
            .map(|event| EventBody::from_event(event, sku.as_ref(), feed.get_expiry(event)))
            .collect(),
        next: (!feed.next.is_empty()).then(|| feed.next.to_string()),
        more: feed.has_more,
    })
}
