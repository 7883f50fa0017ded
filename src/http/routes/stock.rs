//! The shop's items and their stock.

use std::sync::Arc;

use axum::http::Method;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{DEFAULT_PAGE_SIZE, ShopState};
use crate::http::Code::{Conflict, KeyReused, UnknownSku};
use crate::http::access::Role::Admin;

use crate::http::values::{BoundedInteger, MAX_UNITS, PageSize, StockCount, Time};
use crate::http::{Api, HandlerResult, Operation, respond_idempotent, respond_ok};
use crate::inventory::{
    IdempotencyKey, Identifier, Item, RuleChanges, Rules, deserialize_nullable,
};

type BuyerLimit = BoundedInteger<1, MAX_UNITS>;
type Delta = BoundedInteger<{ -MAX_UNITS }, MAX_UNITS>;

pub(super) fn add_routes(api: &mut Api, shop: &Arc<ShopState>) {
    let operation = Operation::new(Method::PUT, "/stock/{sku}", "create_item")
        .with_summary("Create an item. Repeating it changes nothing")
        .with_role(Admin)
        .with_problems(&[Conflict]);
    api.add(operation.with_response::<ItemBody>(), shop, create_item);

    let operation = Operation::new(Method::GET, "/stock/{sku}", "read_item")
        .with_summary("Read an item's counts and rules")
        .with_problems(&[UnknownSku]);
    api.add(operation.with_response::<ItemBody>(), shop, read_item);

    let operation = Operation::new(Method::PATCH, "/stock/{sku}", "change_item")
        .with_summary("Change an item's limit or window. A null lifts the rule")
        .with_role(Admin)
        .with_problems(&[UnknownSku, Conflict]);
    api.add(operation.with_response::<ItemBody>(), shop, change_item);

    let operation = Operation::new(Method::POST, "/stock/{sku}/adjustments", "adjust_stock")
        .with_summary("Restock an item, or write stock off")
        .with_role(Admin)
        .with_problems(&[UnknownSku, Conflict, KeyReused]);
    api.add(
        operation.with_response::<AdjustmentBody>(),
        shop,
        adjust_stock,
    );

    let operation = Operation::new(Method::GET, "/stock", "list_items")
        .with_summary("List the shop's items in the order of their SKUs");
    api.add(operation.with_response::<ItemList>(), shop, list_items);
}

#[derive(Deserialize, ToSchema)]
pub struct CreateRequest {
    /// The item.
    #[schema(inline)]
    pub sku: Identifier,

    /// The units to start with.
    #[schema(inline)]
    pub stock: StockCount,
    /// The most units that one buyer may have.
    #[schema(inline)]
    pub per_buyer_limit: Option<BuyerLimit>,
    /// When the sale opens.
    #[schema(inline)]
    pub opens_at: Option<Time>,
    /// When the sale closes.
    #[schema(inline)]
    pub closes_at: Option<Time>,
}

#[derive(Deserialize, ToSchema)]
pub struct ReadRequest {
    /// The item.
    #[schema(inline)]
    pub sku: Identifier,
}

#[derive(Deserialize, ToSchema)]
struct ChangeRequest {
    /// The item.
    #[schema(inline)]
    sku: Identifier,
    /// The most units that one buyer may have.
    #[serde(default, deserialize_with = "deserialize_nullable")]
    #[schema(inline, value_type = Option<BuyerLimit>)]
    per_buyer_limit: Option<Option<BuyerLimit>>,
    /// When the sale opens.
    #[serde(default, deserialize_with = "deserialize_nullable")]
    #[schema(inline, value_type = Option<Time>)]
    opens_at: Option<Option<Time>>,
    /// When the sale closes.
    #[serde(default, deserialize_with = "deserialize_nullable")]
    #[schema(inline, value_type = Option<Time>)]
    closes_at: Option<Option<Time>>,
}

#[derive(Deserialize, ToSchema)]
struct AdjustRequest {
    /// The item.
    #[schema(inline)]
    sku: Identifier,
    /// Units to add; negative to write off.
    #[schema(inline)]
    delta: Delta,
    /// Refuses the adjustment unless the item's `stocked` is this number.
    #[schema(inline)]
    if_stocked: Option<StockCount>,
    /// A retry with the same key and SKU gets the first answer.
    #[serde(rename = "Idempotency-Key")]
    #[schema(inline)]
    key: Option<IdempotencyKey>,
}

#[derive(Deserialize, ToSchema)]
struct ListRequest {
    /// The `next` of the page before.
    #[schema(inline)]
    after: Option<Identifier>,
    /// The most entries in the page. 100 if not given.
    #[schema(inline)]
    limit: Option<PageSize>,
}

/// An item. Counts are in units.
#[derive(Serialize, ToSchema)]
#[schema(as = Item)]
pub struct ItemBody<'a> {
    sku: &'a str,
    /// Its first stock, plus adjustments.
    stocked: u64,
    remaining: u64,
    /// Net of refunds.
    sold: u64,
    held: u64,
    /// Units that were sold twice after Redis lost data, if any. Units that return reduce it first.
    #[serde(skip_serializing_if = "Option::is_none")]
    shortfall: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    per_buyer_limit: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    opens_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    closes_at: Option<Timestamp>,
}

#[derive(Serialize, ToSchema)]
struct ItemList<'a> {
    items: Vec<ItemBody<'a>>,
    /// The `after` of the next page, or null at the end.
    #[schema(required)]
    next: Option<&'a str>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Adjustment)]
struct AdjustmentBody<'a> {
    sku: &'a str,
    delta: i64,
    /// The stock just after this adjustment.
    remaining: u64,
}

impl<'a> ItemBody<'a> {
    pub fn from_item(sku: &'a str, item: Item) -> Self {
        Self {
            sku,
            stocked: item.stocked,
            remaining: item.remaining,
            sold: item.sold,
            held: item.held,
            shortfall: Some(item.shortfall).filter(|&units| units > 0),
            per_buyer_limit: item.rules.per_buyer_limit,
            opens_at: item.rules.opens_at,
            closes_at: item.rules.closes_at,
        }
    }
}

pub async fn create_item(shop: Arc<ShopState>, request: CreateRequest) -> HandlerResult {
    let sku = &request.sku;
    let stock = request.stock.get();
    let rules = Rules {
        per_buyer_limit: request.per_buyer_limit.map(BoundedInteger::get),
        opens_at: request.opens_at.map(|time| time.0),
        closes_at: request.closes_at.map(|time| time.0),
    };
    let item = shop
        .get_inventory()?
        .items
        .create_item(sku, stock, rules)
        .await?;
    respond_ok(&ItemBody::from_item(sku, item))
}

pub async fn read_item(shop: Arc<ShopState>, ReadRequest { sku }: ReadRequest) -> HandlerResult {
    respond_ok(&ItemBody::from_item(
        &sku,
        shop.get_inventory()?.items.get_item(&sku).await?,
    ))
}

async fn change_item(shop: Arc<ShopState>, request: ChangeRequest) -> HandlerResult {
    let changes = RuleChanges {
        per_buyer_limit: request
            .per_buyer_limit
            .map(|value| value.map(BoundedInteger::get)),
        opens_at: request.opens_at.map(|value| value.map(|time| time.0)),
        closes_at: request.closes_at.map(|value| value.map(|time| time.0)),
    };
    let item = shop
        .get_inventory()?
        .items
        .change_rules(&request.sku, changes)
        .await?;
    respond_ok(&ItemBody::from_item(&request.sku, item))
}

async fn adjust_stock(shop: Arc<ShopState>, request: AdjustRequest) -> HandlerResult {
    let sku = request.sku;
    let delta = request.delta.get();
    let if_stocked = request.if_stocked.map(BoundedInteger::get);
    let receipt = shop
        .get_inventory()?
        .sales
        .adjust_stock(&sku, delta, if_stocked, request.key)
        .await?;
    let body = AdjustmentBody {
        sku: &sku,
        delta,
        remaining: receipt.remaining[0],
    };
    respond_idempotent(&body, receipt.replayed)
}

async fn list_items(
    shop: Arc<ShopState>,
    ListRequest { after, limit }: ListRequest,
) -> HandlerResult {
    let limit = limit.map_or(DEFAULT_PAGE_SIZE, BoundedInteger::get);
    let page = shop
        .get_inventory()?
        .items
        .list_items(after.as_ref(), limit)
        .await?;
    let items = page
        .items
        .iter()
        .map(|(sku, item)| ItemBody::from_item(sku, *item));
    respond_ok(&ItemList {
        items: items.collect(),
        next: page.next.as_deref(),
    })
}
