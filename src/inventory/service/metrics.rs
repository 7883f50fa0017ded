//! The shop's counters. Each exists from the start, so that a rate is right from the first sale.

use metrics::{Counter, Histogram, counter, histogram};

use crate::inventory::domain::{Event, EventKind, UnitCounts};

pub const BATCH_SIZE_METRIC: &str = "stocklock_batch_size";

pub(super) struct SalesMetrics {
    /// In the order of [`EventKind::ALL`].
    units: [Counter; EventKind::ALL.len()],
    batch_size: Histogram,
}

impl SalesMetrics {
    pub fn new() -> Self {
        let changes_units = |kind: EventKind| kind.get_unit_delta(1) != UnitCounts::default();
        Self {
            units: EventKind::ALL.map(|kind| match changes_units(kind) {
                true => counter!("stocklock_units_total", "kind" => kind.as_str()),
                false => Counter::noop(),
            }),
            batch_size: histogram!(BATCH_SIZE_METRIC),
        }
    }

    /// For the lab, whose sales are not the shop's.
    pub fn new_disabled() -> Self {
        metrics::with_local_recorder(&metrics::NoopRecorder, Self::new)
    }

    pub fn record_event(&self, event: &Event) {
        let units = event.lines.iter().map(|line| line.quantity.unsigned_abs());
        self.units[event.kind as usize].increment(units.sum());
    }

    pub fn record_batch_size(&self, size: usize) {
        self.batch_size.record(size as f64);
    }
}
