//! What to measure.

use std::time::Duration;

use anyhow::{bail, ensure};
use serde::{Deserialize, Serialize};

use crate::harness::client::SHOP;
use crate::harness::load::{Items, Load, SlowOrderConfig, StopCondition};
use crate::inventory::{MAX_LINES, MAX_STOCK};
use crate::millis::{from_ms, to_ms};

/// Each point of a sweep takes seconds, so a plan with more than this is probably a mistake.
const MAX_TRIALS: usize = 10_000;
const DEFAULT_ORDERS: u64 = 100;
const MIN_ORDERS: u64 = 10;
/// About how long a sell-out under one lock should take.
const SELL_OUT_MS: f64 = 2000.0;
const MAX_WORK: Duration = Duration::from_secs(60);

/// The shop, with its ledger in Postgres.
pub const SHOP_WITH_LEDGER: &str = "shop-ledger";

/// Whether the row `name` orders through the shop's own route.
pub fn is_shop(name: &str) -> bool {
    name == SHOP || name == SHOP_WITH_LEDGER
}

/// A benchmark: every strategy, at every combination of the listed values.
#[derive(Debug, Clone)]
pub struct Plan {
    /// Strategies' names, [`SHOP`] or [`SHOP_WITH_LEDGER`].
    pub strategies: Vec<String>,
    pub connections: Vec<usize>,
    /// Business times, in whole microseconds. The shop's route has none.
    pub work: Vec<Duration>,
    pub slow: Option<SlowOrderConfig>,
    /// Fixes which orders are slow, and when faults are injected.
    pub seed: u64,
    /// Orders a second in the timed run. With none, each buyer orders again after each response.
    pub rate: Vec<u32>,
    pub skus: Vec<usize>,
    /// Zipf exponents of the items' popularity. 0 is uniform.
    pub skew: Vec<f64>,
    /// The percentage of the orders that is for one item.
    pub hot_percent: Vec<f64>,
    pub quantity: Vec<u32>,
    /// Different items in each order, which is then a cart. Only the shop takes carts.
    pub cart: Vec<usize>,
    /// Units in the sell-out. By default enough for 100 orders, or fewer if work is slow.
    pub stock: Option<u64>,
    pub stop_condition: StopCondition,
    /// Whether the timed run has zero stock, to time refusals.
    pub sold_out: bool,
    /// Whether orders carry idempotency keys. By default only the shop's do.
    pub keys: Option<bool>,
    /// Whether to check the shop's sell-out order by order. That needs its `GET /orders`.
    pub checks_orders: bool,
    pub repeat: usize,
}

/// One combination of a plan's values.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Workload {
    pub connections: usize,
    pub work_ms: f64,
    /// How long the slow orders work, and their share of all orders.
    pub slow_ms: Option<f64>,
    pub slow_percent: Option<f64>,
    /// Orders a second, if they follow a schedule.
    pub rate: Option<u32>,
    /// Items in the timed run.
    pub skus: usize,
    /// The Zipf exponent of their popularity.
    pub skew: f64,
    /// The percentage of the orders that is for the first of them.
    pub hot_percent: Option<f64>,
    pub quantity: u32,
    /// Items in each order, if orders are carts.
    pub cart: Option<usize>,
    /// Units of each item in the sell-out.
    pub stock: u64,
    pub keys: bool,
}

impl Workload {
    /// New items for a timed run.
    pub(super) fn generate_items(&self) -> Items {
        let items = Items::generate(self.skus, self.skew);
        match self.hot_percent {
            Some(percent) => items.with_hot_share(percent / 100.0),
            None => items,
        }
    }

    /// Whether too little is left for another order, once `sold` units of the sell-out are gone.
    pub(super) fn is_sold_out_by(&self, sold: u64) -> bool {
        sold + u64::from(self.quantity) > self.stock
    }
}

impl Plan {
    /// One two-second trial of each of `strategies`: 128 buyers, one item, 5 ms of work.
    pub fn new(strategies: impl IntoIterator<Item: Into<String>>) -> Self {
        Self {
            strategies: strategies.into_iter().map(Into::into).collect(),
            connections: vec![128],
            work: vec![Duration::from_millis(5)],
            slow: None,
            seed: 0,
            rate: Vec::new(),
            skus: vec![1],
            skew: vec![0.0],
            hot_percent: Vec::new(),
            quantity: vec![1],
            cart: Vec::new(),
            stock: None,
            stop_condition: StopCondition::Elapsed(Duration::from_secs(2)),
            sold_out: false,
            keys: None,
            checks_orders: false,
            repeat: 1,
        }
    }

    /// Checks each value's range, and that the plan has at most `MAX_TRIALS` trials on `labs` labs.
    pub(super) fn validate(&self, labs: usize) -> anyhow::Result<()> {
        ensure_in_range("connections", &self.connections, 1, 16_000)?;
        ensure_in_range("work", &self.work, Duration::ZERO, MAX_WORK)?;
        if let Some(slow) = self.slow {
            ensure_in_range(
                "a slow order's work",
                &[slow.work],
                Duration::ZERO,
                MAX_WORK,
            )?;
            ensure_in_range("the percentage of slow orders", &[slow.percent], 0.0, 100.0)?;
        }
        ensure_in_range("skus", &self.skus, 1, Items::MAX)?;
        ensure_in_range("skew", &self.skew, 0.0, 10.0)?;
        ensure_in_range("quantity", &self.quantity, 1, 1_000_000)?;
        ensure_in_range("repeat", &[self.repeat], 1, 100)?;
        if !self.hot_percent.is_empty() {
            ensure_in_range("the hot share, in percent,", &self.hot_percent, 1.0, 99.0)?;
            ensure!(
                !self.skus.contains(&1),
                "a hot share needs other items too: use --skus 2 or more"
            );
        }
        if !self.rate.is_empty() {
            ensure_in_range("rate", &self.rate, 1, 10_000_000)?;
        }
        if let Some(&lines) = self.cart.iter().max() {
            ensure_in_range("cart", &self.cart, 1, MAX_LINES)?;
            ensure!(
                self.strategies.iter().all(|name| is_shop(name)),
                "only the shop takes carts: use --strategies {SHOP}"
            );
            ensure!(
                self.skus.iter().all(|&skus| skus >= lines),
                "a cart of {lines} different items needs --skus {lines} or more"
            );
        }
        if let Some(stock) = self.stock {
            let largest_order = self.quantity.iter().max().copied().unwrap_or(1);
            ensure_in_range("stock", &[stock], largest_order.into(), MAX_STOCK)?;
        }
        match self.stop_condition {
            StopCondition::Requests(count) => {
                ensure_in_range("requests", &[count], 1, 1_000_000_000)?
            }
            StopCondition::Elapsed(time) => {
                let min = Duration::from_millis(1);
                let max = Duration::from_secs(3600);
                ensure_in_range("duration", &[time], min, max)?;
            }
            StopCondition::SoldOut { .. } => bail!("a timed run cannot sell out"),
        }
        let is_whole = |work: &Duration| work.subsec_nanos().is_multiple_of(1000);
        ensure!(
            self.work.iter().all(is_whole),
            "work must be whole microseconds"
        );
        let factors = [self.strategies.len(), self.repeat, labs];
        let trials =
            (self.get_axis_lengths().into_iter().chain(factors)).fold(1, usize::saturating_mul);
        ensure_in_range("the number of trials", &[trials], 1, MAX_TRIALS)
    }

    fn get_axis_lengths(&self) -> [usize; 8] {
        [
            self.connections.len(),
            self.work.len(),
            self.rate.len().max(1),
            self.skus.len(),
            self.skew.len(),
            self.hot_percent.len().max(1),
            self.quantity.len(),
            self.cart.len().max(1),
        ]
    }

    /// Each strategy with each workload, once.
    pub(super) fn list_cases(&self) -> Vec<(&str, Workload)> {
        let mut cases = Vec::new();
        for [connections, work, rate, skus, skew, hot, quantity, cart] in
            enumerate_combinations(self.get_axis_lengths())
        {
            for strategy in &self.strategies {
                let is_shop = is_shop(strategy);
                let work_ms = if is_shop { 0.0 } else { to_ms(self.work[work]) };
                let slow = self.slow.filter(|_| !is_shop);
                let extra_ms =
                    |slow: SlowOrderConfig| (to_ms(slow.work) - work_ms) * slow.percent / 100.0;
                let mean_ms = work_ms + slow.map_or(0.0, extra_ms);
                let orders = ((SELL_OUT_MS / mean_ms) as u64).clamp(MIN_ORDERS, DEFAULT_ORDERS);
                let quantity = self.quantity[quantity];
                let workload = Workload {
                    connections: self.connections[connections],
                    work_ms,
                    slow_ms: slow.map(|slow| to_ms(slow.work)),
                    slow_percent: slow.map(|slow| slow.percent),
                    rate: self.rate.get(rate).copied(),
                    skus: self.skus[skus],
                    skew: self.skew[skew],
                    hot_percent: self.hot_percent.get(hot).copied(),
                    quantity,
                    cart: self.cart.get(cart).copied(),
                    stock: self.stock.unwrap_or(orders * u64::from(quantity)),
                    keys: self.keys.unwrap_or(is_shop),
                };
                if !cases.contains(&(&**strategy, workload)) {
                    cases.push((strategy, workload));
                }
            }
        }
        cases
    }

    /// Builds a load that orders one new item, or one cart of new items, until `stop_condition`.
    /// `timeout` excludes the work.
    pub(super) fn build_load(
        &self,
        strategy: &str,
        workload: Workload,
        stop_condition: StopCondition,
        timeout: Duration,
    ) -> Load {
        let mut load = Load {
            strategy: if is_shop(strategy) { SHOP } else { strategy }.to_owned(),
            items: Items::generate(workload.cart.unwrap_or(1), 0.0),
            quantity: workload.quantity,
            cart: workload.cart,
            work: from_ms(workload.work_ms),
            slow: workload.slow_ms.and(self.slow),
            seed: self.seed,
            keys: workload.keys,
            records_orders: false,
            connections: workload.connections,
            rate: None,
            stop_condition,
            timeout,
        };
        load.timeout += load.get_max_work();
        load
    }

    /// Only the shop has orders, and only a key links an order to its buyer.
    pub(super) fn records_orders(&self, strategy: &str, workload: Workload) -> bool {
        self.checks_orders && is_shop(strategy) && workload.keys
    }

    /// Units of each item in the timed run.
    pub(super) fn get_timed_stock(&self) -> u64 {
        if self.sold_out { 0 } else { MAX_STOCK }
    }
}

/// Enumerates the Cartesian product of the axes' indexes. The last axis varies fastest.
pub(super) fn enumerate_combinations<const N: usize>(
    lengths: [usize; N],
) -> impl Iterator<Item = [usize; N]> {
    (0..lengths.iter().product()).map(move |mut number: usize| {
        let mut indexes = [0; N];
        for (index, length) in indexes.iter_mut().zip(lengths).rev() {
            *index = number % length;
            number /= length;
        }
        indexes
    })
}

pub(super) fn ensure_in_range<T: PartialOrd + std::fmt::Debug>(
    name: &str,
    values: &[T],
    min: T,
    max: T,
) -> anyhow::Result<()> {
    let is_within = |value: &T| *value >= min && *value <= max;
    ensure!(
        !values.is_empty() && values.iter().all(is_within),
        "{name} must be from {min:?} to {max:?}, not {values:?}"
    );
    Ok(())
}
