//! The Prometheus registry, the count of outcomes and the requests' latency.
//! No metric is labelled by SKU.

use std::sync::OnceLock;
use std::time::Duration;

use axum::http::Method;
use metrics::{Counter, Histogram};
use metrics_exporter_prometheus::{BuildError, Matcher, PrometheusBuilder, PrometheusHandle};
use tokio_util::task::AbortOnDropHandle;

use super::{Code, Problem};
use crate::inventory::BATCH_SIZE_METRIC;

const BUCKETS_ORDERS: [f64; 10] = [1., 2., 4., 8., 16., 32., 64., 128., 256., 512.];
const BUCKETS_SECONDS: [f64; 16] = [
    0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5,
    10.0, 60.0,
];
/// Histograms keep every sample until they are drained.
const DRAIN_INTERVAL: Duration = Duration::from_secs(1);

/// The problems that the shop's `/deduct_stock` can return.
const SHOP_PROBLEMS: [Code; 10] = [
    Code::Conflict,
    Code::InvalidRequest,
    Code::LimitReached,
    Code::SaleClosed,
    Code::UnknownSku,
    Code::SoldOut,
    Code::KeyReused,
    Code::Overloaded,
    Code::Unavailable,
    Code::OutcomeUnknown,
];

/// How a deduction succeeded.
#[derive(Clone, Copy)]
pub enum Success {
    Sold,
    Held,
    Replayed,
}

const OUTCOME_COUNT: usize = Code::COUNT + Success::Replayed as usize + 1;

/// The process's metrics.
pub struct Telemetry {
    registry: PrometheusHandle,
    _drain_task: AbortOnDropHandle<()>,
}

/// One strategy's counters by outcome, kept so that a request need not look one up by name.
pub struct DeductionCounters {
    strategy: &'static str,
    counters: [OnceLock<Counter>; OUTCOME_COUNT],
}

impl Telemetry {
    /// Installs the process's recorder. Call it once, before building anything that is measured.
    pub fn install() -> Result<Self, BuildError> {
        let registry = PrometheusBuilder::new()
            .set_buckets(&BUCKETS_SECONDS)?
            .set_buckets_for_metric(Matcher::Full(BATCH_SIZE_METRIC.into()), &BUCKETS_ORDERS)?
            .install_recorder()?;
        // Prometheus sees no increase in a counter that first appears at 1, so no alert would fire.
        let shop = DeductionCounters::new("shop");
        let successes = [Success::Sold, Success::Held, Success::Replayed].map(Ok);
        for outcome in successes.into_iter().chain(SHOP_PROBLEMS.map(Err)) {
            shop.get_counter(outcome).increment(0);
        }
        let drain_handle = registry.clone();
        let drain_task = tokio::spawn(async move {
            loop {
                tokio::time::sleep(DRAIN_INTERVAL).await;
                drain_handle.run_upkeep();
            }
        });
        Ok(Self {
            registry,
            _drain_task: AbortOnDropHandle::new(drain_task),
        })
    }

    pub(super) fn render(&self) -> String {
        self.registry.render()
    }
}

impl DeductionCounters {
    pub fn new(strategy: &'static str) -> Self {
        let counters = std::array::from_fn(|_| OnceLock::new());
        Self { strategy, counters }
    }

    pub fn record_outcome(&self, outcome: Result<Success, &Problem>) {
        let outcome = outcome.map_err(|problem| problem.code);
        self.get_counter(outcome).increment(1);
    }

    fn get_counter(&self, outcome: Result<Success, Code>) -> &Counter {
        let (index, name) = match outcome {
            Ok(success @ Success::Sold) => (Code::COUNT + success as usize, "sold"),
            Ok(success @ Success::Held) => (Code::COUNT + success as usize, "held"),
            Ok(success @ Success::Replayed) => (Code::COUNT + success as usize, "replayed"),
            Err(code) => (code as usize, code.to_status_and_name().1),
        };
        let register = || metrics::counter!("stocklock_deductions_total", "strategy" => self.strategy, "outcome" => name);
        self.counters[index].get_or_init(register)
    }
}

/// The time from a request's head to its response. `route` is a pattern, such as `/stock/{sku}`.
pub(super) fn register_latency_histogram(method: &Method, route: &'static str) -> Histogram {
    metrics::histogram!("stocklock_request_duration_seconds", "method" => method.to_string(), "route" => route)
}
