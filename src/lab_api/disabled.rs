//! Without `--lab`, a request that names a strategy gets `unknown_strategy`.

use std::sync::Arc;

use axum::routing::any;

use super::deduct::DEDUCT_PATH;
use super::stock::{ShelfSelector, WithShelf};
use crate::http::routes::ShopState;
use crate::http::routes::stock::{self, CreateRequest, ReadRequest};
use crate::http::{Api, Code, HandlerResult, Problem};

/// Call this after [`ShopState::add_routes`], instead of [`add_routes`](super::add_routes).
pub fn add_disabled_routes(api: &mut Api, shop: &Arc<ShopState>) {
    api.add_undocumented(DEDUCT_PATH, any(async || build_problem()));
    api.replace_handler("create_item", shop, create_item);
    api.replace_handler("read_item", shop, read_item);
}

async fn create_item(shop: Arc<ShopState>, input: WithShelf<CreateRequest>) -> HandlerResult {
    reject_strategy(&input.extension)?;
    stock::create_item(shop, input.request).await
}

async fn read_item(shop: Arc<ShopState>, input: WithShelf<ReadRequest>) -> HandlerResult {
    reject_strategy(&input.extension)?;
    stock::read_item(shop, input.request).await
}

fn reject_strategy(selector: &ShelfSelector) -> Result<(), Problem> {
    match selector.strategy {
        Some(_) => Err(build_problem()),
        None => Ok(()),
    }
}

fn build_problem() -> Problem {
    let detail = "strategies exist only under --lab; the shop sells at POST /deduct_stock";
    Problem::new(Code::UnknownStrategy, detail)
}
