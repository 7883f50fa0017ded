//! The load driver: many buyers on keep-alive connections, at little cost in processor time.
//!
//! It runs on one thread of its own. Each request is patched in place and each response parsed in
//! place, so a request allocates nothing unless orders are recorded.

mod buyer;
mod items;
mod pacer;
mod slow;
mod stats;
mod wire;

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use tokio::task::{JoinSet, LocalSet};
use tokio_util::sync::CancellationToken;

use self::buyer::{Buyer, LoadState};
pub use self::items::Items;
use self::pacer::Pacer;
pub use self::slow::SlowOrderConfig;
use self::slow::SlowOrderSampler;
pub use self::stats::{GroupFigures, Latency, LoadStats, ResponseCounts};
use crate::harness::client::ServiceClient;

#[derive(Debug, Clone)]
pub struct Load {
    /// The strategy that they buy through, or [`SHOP`](crate::harness::client::SHOP).
    pub strategy: String,
    pub items: Items,
    /// Units of each item in an order.
    pub quantity: u32,
    /// Makes each order a JSON cart of this many different items. Only the shop takes carts.
    pub cart: Option<usize>,
    /// Business time that each order asks for.
    pub work: Duration,
    pub slow: Option<SlowOrderConfig>,
    /// Fixes which orders are slow.
    pub seed: u64,
    /// Whether each order carries a fresh `Idempotency-Key`.
    pub keys: bool,
    /// Whether to keep each order's key and id. It needs `keys`, and it slows the driver.
    pub records_orders: bool,
    /// Connections, distributed evenly over the service's instances.
    pub connections: usize,
    /// Orders a second, on a fixed schedule. Without it, each buyer orders again after each response.
    pub rate: Option<u32>,
    /// When the buyers stop. Orders in flight still receive their responses.
    pub stop_condition: StopCondition,
    /// An order with no response after this time counts as unknown.
    pub timeout: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StopCondition {
    Requests(u64),
    Elapsed(Duration),
    /// Every item has been refused as sold out. To bound a run against a faulty service, the buyers
    /// also stop after `max_units` were sold, or when nothing has sold for the load's timeout.
    SoldOut {
        /// Enough to prove overselling.
        max_units: u64,
    },
}

impl Load {
    pub fn get_max_work(&self) -> Duration {
        self.work.max(self.slow.map_or(self.work, |slow| slow.work))
    }
}

#[derive(Debug, Default)]
pub struct LiveCounts {
    /// Units. A cart counts as one of its lines.
    pub sold: AtomicU64,
    pub requests: AtomicU64,
}

/// Runs `load`. It fails only if the buyers cannot connect; dropping the future cancels them.
pub async fn run(
    service: &ServiceClient,
    load: &Load,
    live: Arc<LiveCounts>,
) -> io::Result<LoadStats> {
    let service = service.clone();
    let load = load.clone();
    let cancellation = CancellationToken::new();
    let _cancel_on_drop = cancellation.clone().drop_guard();
    let thread = tokio::task::spawn_blocking(move || {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_all().build()?;
        let load_future = cancellation.run_until_cancelled(run_buyers(&service, load, live));
        let stats = LocalSet::new().block_on(&runtime, load_future);
        stats.unwrap_or_else(|| Err(io::ErrorKind::Interrupted.into()))
    });
    thread.await?
}

async fn run_buyers(
    service: &ServiceClient,
    load: Load,
    live: Arc<LiveCounts>,
) -> io::Result<LoadStats> {
    let mut buyers = Vec::with_capacity(load.connections);
    for instance in (0..service.urls().len()).cycle().take(load.connections) {
        buyers.push(Buyer::connect(service, instance, &load).await?);
    }
    let mut stats = LoadStats::new(
        load.items.count(),
        service.urls().len(),
        load.items.has_hot_item(),
    );
    stats.orders = load.records_orders.then(Vec::new);
    let sells_out = matches!(load.stop_condition, StopCondition::SoldOut { .. });
    let state = Rc::new(LoadState {
        on_sale: sells_out.then(|| RefCell::new((0..load.items.count()).collect())),
        slow_orders: RefCell::new(SlowOrderSampler::new(load.slow, load.seed)),
        stats: RefCell::new(stats),
        pacer: Pacer::start(&load)?,
        load,
        live,
    });
    let mut tasks = JoinSet::new();
    for buyer in buyers {
        tasks.spawn_local(buyer.run(Rc::clone(&state)));
    }
    tasks.join_all().await;
    let mut stats = state.stats.replace(LoadStats::new(0, 0, false));
    stats.elapsed = state.pacer.elapsed();
    stats.unsent = state.pacer.count_unsent();
    stats.slow_orders = state.slow_orders.borrow().slow_count;
    Ok(stats)
}
