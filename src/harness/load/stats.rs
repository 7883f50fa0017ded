//! The response counts and latencies of a load.

use std::time::Duration;

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use crate::history::{BuyerCounts, OrderHistory};

/// A load with more orders keeps none of them, and only its counts are checked.
const MAX_RECORDED_ORDERS: usize = 1_000_000;
const MAX_LATENCY_MICROS: u64 = 24 * 3600 * 1_000_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum OrderOutcome {
    Sold,
    SoldOut,
    Busy,
    Unavailable,
    Rejected,
    Unknown,
}

impl OrderOutcome {
    pub fn from_status(status: u16) -> Self {
        match status {
            200..=299 => Self::Sold,
            409 => Self::SoldOut,
            423 => Self::Busy,
            429 | 503 => Self::Unavailable,
            300..=499 => Self::Rejected,
            // A server that failed midway may have taken the stock first.
            _ => Self::Unknown,
        }
    }
}

/// Order counts by outcome.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResponseCounts {
    pub sales: u64,
    pub sold_out: u64,
    /// Refused because the lock was not free in time, or was lost.
    pub busy: u64,
    /// Refused by an overloaded service, or never delivered to it.
    pub unavailable: u64,
    pub rejected: u64,
    /// No response, or an error response that may have taken stock.
    pub unknown: u64,
}

/// Percentiles of the time from an order's start to its end.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Latency {
    pub p50_ms: f64,
    pub p90_ms: f64,
    pub p99_ms: f64,
    pub max_ms: f64,
}

/// The figures of the hot item, or of all the others.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct GroupFigures {
    pub sales_per_second: f64,
    pub p50_ms: Option<f64>,
    pub p99_ms: Option<f64>,
    pub busy: u64,
}

#[derive(Debug)]
pub struct LoadStats {
    pub responses: ResponseCounts,
    pub observed: Vec<BuyerCounts>,
    /// Each line of every order, if the load records them.
    pub orders: Option<Vec<OrderHistory>>,
    pub sales_by_instance: Vec<u64>,
    /// From the first order to the last response.
    pub elapsed: Duration,
    /// Scheduled orders that found no free connection before the end.
    pub unsent: u64,
    pub slow_orders: u64,
    /// The first result that was neither a sale nor an ordinary refusal.
    pub first_error: Option<String>,
    sale_micros: Histogram<u64>,
    refusal_micros: Histogram<u64>,
    /// If one item is hot: its sales and its busy count, and those of the others.
    groups: Option<[(Histogram<u64>, u64); 2]>,
}

impl LoadStats {
    pub(super) fn new(items: usize, instances: usize, has_hot_item: bool) -> Self {
        let micros = Histogram::new_with_max(MAX_LATENCY_MICROS, 3).expect("the bounds are valid");
        Self {
            responses: ResponseCounts::default(),
            observed: vec![BuyerCounts::default(); items],
            orders: None,
            sales_by_instance: vec![0; instances],
            elapsed: Duration::ZERO,
            unsent: 0,
            slow_orders: 0,
            first_error: None,
            groups: has_hot_item.then(|| [(); 2].map(|()| (micros.clone(), 0))),
            sale_micros: micros.clone(),
            refusal_micros: micros,
        }
    }

    pub(super) fn record_outcome(
        &mut self,
        order: &SentOrder,
        outcome: OrderOutcome,
        latency: Duration,
    ) {
        let responses = &mut self.responses;
        *match outcome {
            OrderOutcome::Sold => &mut responses.sales,
            OrderOutcome::SoldOut => &mut responses.sold_out,
            OrderOutcome::Unknown => &mut responses.unknown,
            OrderOutcome::Busy => &mut responses.busy,
            OrderOutcome::Unavailable => &mut responses.unavailable,
            OrderOutcome::Rejected => &mut responses.rejected,
        } += 1;
        self.sales_by_instance[order.instance] += u64::from(outcome == OrderOutcome::Sold);
        for &item in &order.items {
            let observed = &mut self.observed[item];
            match outcome {
                OrderOutcome::Sold => observed.sold += order.units,
                // A load's items run out together wherever it has carts.
                OrderOutcome::SoldOut => observed.smallest_sold_out = Some(order.units),
                OrderOutcome::Unknown => observed.unknown += order.units,
                _ => {}
            }
        }
        if let Some(groups) = &mut self.groups {
            let (micros, busy_count) = &mut groups[usize::from(order.items[0] > 0)];
            *busy_count += u64::from(outcome == OrderOutcome::Busy);
            if outcome == OrderOutcome::Sold {
                micros.saturating_record(latency.as_micros() as u64);
            }
        }
        let micros = match outcome {
            OrderOutcome::Sold => &mut self.sale_micros,
            _ => &mut self.refusal_micros,
        };
        micros.saturating_record(latency.as_micros() as u64);
    }

    pub(super) fn record_order(&mut self, order: OrderHistory) {
        self.orders
            .take_if(|orders| orders.len() == MAX_RECORDED_ORDERS);
        if let Some(orders) = &mut self.orders {
            orders.push(order);
        }
    }

    pub fn summarize_groups(&self) -> Option<[GroupFigures; 2]> {
        Some(self.groups.as_ref()?.each_ref().map(|(micros, busy)| {
            let latency = summarize_latency(micros);
            GroupFigures {
                sales_per_second: micros.len() as f64 / self.elapsed.as_secs_f64(),
                p50_ms: latency.map(|it| it.p50_ms),
                p99_ms: latency.map(|it| it.p99_ms),
                busy: *busy,
            }
        }))
    }

    pub fn summarize_sale_latency(&self) -> Option<Latency> {
        summarize_latency(&self.sale_micros)
    }

    pub fn summarize_refusal_latency(&self) -> Option<Latency> {
        summarize_latency(&self.refusal_micros)
    }
}

/// One order. All of a load's orders are of the same size.
pub(super) struct SentOrder {
    pub items: Vec<usize>,
    pub instance: usize,
    /// Of each item.
    pub units: u64,
    pub is_slow: bool,
}

fn summarize_latency(micros: &Histogram<u64>) -> Option<Latency> {
    let ms = |quantile| micros.value_at_quantile(quantile) as f64 / 1000.0;
    (!micros.is_empty()).then(|| Latency {
        p50_ms: ms(0.5),
        p90_ms: ms(0.9),
        p99_ms: ms(0.99),
        max_ms: ms(1.0),
    })
}
