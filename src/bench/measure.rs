//! Runs one load on fresh items, records its history, and checks it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::report::Measurement;
use crate::harness::client::{Samples, ServiceClient};
use crate::harness::load::{self, LiveCounts, Load, LoadStats};
use crate::history::checkers::{self, Discrepancies, Verdict};
use crate::history::{History, ItemHistory, OrderLog};

const MAX_LISTED_VIOLATIONS: usize = 10;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
/// The concurrency with which items are stocked or read.
const MAX_CONCURRENT_REQUESTS: usize = 32;
const ROUND_TRIPS_PREFIX: &str = "stocklock_store_round_trips_total{store=\"";
const REQUEST_COUNT_PREFIX: &str = "stocklock_request_duration_seconds_count{";
/// Other requests up to this fraction of the load's own do not change a figure visibly.
const MAX_OTHER_REQUEST_RATIO: f64 = 0.01;

/// Stocks the items and runs the load, calling `progress` as it goes.
pub(super) async fn measure_load(
    service: &ServiceClient,
    load: &Load,
    stocked: u64,
    progress: impl Fn(&LiveCounts),
) -> anyhow::Result<Measurement> {
    let strategy = &*load.strategy;
    stock_items(service, load, stocked).await?;

    // Another service need not have our metrics.
    let before = service.get_metrics().await;
    let live = Arc::<LiveCounts>::default();
    let mut load_future = std::pin::pin!(load::run(service, load, Arc::clone(&live)));
    let mut stats = loop {
        progress(&live);
        if let Ok(stats) = tokio::time::timeout(PROGRESS_INTERVAL, &mut load_future).await {
            break stats?;
        }
    };
    progress(&live);
    let (before, after) = before
        .ok()
        .zip(service.get_metrics().await.ok())
        .unwrap_or_default();
    let deltas = compute_deltas(&before, after);
    if stats.responses.sales == 0 && stats.responses.rejected > 0 {
        anyhow::bail!(stats.first_error.unwrap_or_default());
    }
    let history = record_history(service, load, stocked, &mut stats).await?;
    let measurement = evaluate_load(load, stocked, stats, &history);
    let read_count = |name| {
        let series = format!("{name}{{strategy=\"{strategy}\"}}");
        before
            .contains_key(&series)
            .then(|| deltas.get(&series).map_or(0, |it| *it as u64))
    };
    let has_other_load = has_other_load(&deltas, live.requests.load(Relaxed));
    Ok(Measurement {
        // The service counts round trips by store, not by request.
        round_trips: match has_other_load {
            true => BTreeMap::new(),
            false => extract_round_trips(&deltas),
        },
        has_other_load,
        hold_ms: compute_mean_hold_ms(&deltas, strategy),
        retries: read_count("stocklock_transaction_retries_total"),
        deadlocks: read_count("stocklock_deadlocks_total"),
        ..measurement
    })
}

pub(super) async fn stock_items(
    service: &ServiceClient,
    load: &Load,
    units: u64,
) -> anyhow::Result<()> {
    let stock = |sku: String| async move { service.set_stock(&load.strategy, &sku, units).await };
    for_each_item(load, stock).await.map(drop)
}

/// Reads the store's state after a load has ended, and combines it with the responses in `stats`.
pub(super) async fn record_history(
    service: &ServiceClient,
    load: &Load,
    stocked: u64,
    stats: &mut LoadStats,
) -> anyhow::Result<History> {
    let read =
        |sku: String| async move { Ok((service.get_counts(&load.strategy, &sku).await?, sku)) };
    let items = for_each_item(load, read)
        .await?
        .into_iter()
        .zip(&stats.observed);
    let item = |((store, sku), &observed)| ItemHistory {
        sku,
        stocked,
        observed,
        store,
    };
    let mut history = History {
        items: items.map(item).collect(),
        ..History::default()
    };
    if let Some(placed) = stats.orders.take() {
        let read = |sku: String| async move { service.get_order_events(&sku).await };
        let recorded = for_each_item(load, read)
            .await?
            .into_iter()
            .flatten()
            .collect();
        history.orders = Some(OrderLog { placed, recorded });
    }
    Ok(history)
}

/// Checks a recorded load. It reads neither the service nor the clock.
pub(super) fn evaluate_load(
    load: &Load,
    stocked: u64,
    stats: LoadStats,
    history: &History,
) -> Measurement {
    let violations = checkers::check_history(history);
    Measurement {
        stocked,
        sold: stats.responses.sales * u64::from(load.quantity),
        seconds: stats.elapsed.as_secs_f64(),
        answers: stats.responses,
        unsent: stats.unsent,
        slow_orders: stats.slow_orders,
        sale_latency: stats.summarize_sale_latency(),
        refusal_latency: stats.summarize_refusal_latency(),
        groups: stats.summarize_groups(),
        first_error: stats.first_error,
        sales_by_instance: stats.sales_by_instance,
        round_trips: BTreeMap::new(),
        has_other_load: false,
        hold_ms: None,
        retries: None,
        deadlocks: None,
        verdict: Verdict::from_violations(&violations),
        audit: Discrepancies::from_violations(&violations),
        violations: violations.into_iter().take(MAX_LISTED_VIOLATIONS).collect(),
        orders_checked: (history.orders.as_ref())
            .map(|log| log.placed.len() / load.cart.unwrap_or(1)),
    }
}

async fn for_each_item<T, F: Future<Output = anyhow::Result<T>>>(
    load: &Load,
    call: impl Fn(String) -> F,
) -> anyhow::Result<Vec<T>> {
    let calls = stream::iter(0..load.items.count()).map(|index| call(load.items.format_sku(index)));
    calls.buffered(MAX_CONCURRENT_REQUESTS).try_collect().await
}

/// Returns the positive deltas from `before` to `after`.
fn compute_deltas(before: &Samples, mut after: Samples) -> Samples {
    after.retain(|series, value| {
        *value -= before.get(series).unwrap_or(&0.0);
        *value > 0.0
    });
    after
}

fn has_other_load(deltas: &Samples, own_request_count: u64) -> bool {
    let is_counted = |series: &str| {
        series.starts_with(REQUEST_COUNT_PREFIX) && !series.contains("route=\"/metrics\"")
    };
    let counts = deltas.iter().filter(|(series, _)| is_counted(series));
    let request_count: f64 = counts.map(|(_, count)| count).sum();
    request_count > own_request_count as f64 * (1.0 + MAX_OTHER_REQUEST_RATIO)
}

fn extract_round_trips(deltas: &Samples) -> BTreeMap<String, f64> {
    let by_store = deltas.iter().filter_map(|(series, &count)| {
        let store = series
            .strip_prefix(ROUND_TRIPS_PREFIX)?
            .strip_suffix("\"}")?;
        Some((store.to_owned(), count))
    });
    by_store.collect()
}

fn compute_mean_hold_ms(deltas: &Samples, strategy: &str) -> Option<f64> {
    let part = |part| {
        deltas.get(&format!(
            "stocklock_lock_hold_seconds_{part}{{strategy=\"{strategy}\"}}"
        ))
    };
    Some(1000.0 * part("sum")? / part("count")?)
}
