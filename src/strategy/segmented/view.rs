//! This instance's cached view of an item's segments, and the choice of segments for an order.
//!
//! A view is only a hint. A sale relies on a read under the lock, and "sold out" on a snapshot of
//! all segments.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::inventory::Identifier;
use crate::strategy::stock_store::Snapshot;

/// Views are only hints, so past this many they are all dropped.
const MAX_VIEWS: usize = 20_000;

#[derive(Default)]
pub(super) struct Views(Mutex<HashMap<Identifier, Arc<Mutex<View>>>>);

#[derive(Default)]
pub(super) struct View {
    generation: u64,
    /// The units last seen in each segment. Empty when a new snapshot is needed.
    remaining: Vec<u64>,
    /// This instance's buyers at each segment, holding or waiting.
    buyer_counts: Vec<u64>,
}

/// The segments that a buyer has picked, in ascending order. It counts there until this is dropped.
pub(super) struct Choice {
    pub segments: Vec<u16>,
    view: Arc<Mutex<View>>,
}

impl Views {
    pub fn get_or_insert(&self, sku: &Identifier) -> Arc<Mutex<View>> {
        let mut views = self.0.lock();
        if views.len() >= MAX_VIEWS {
            views.clear();
        }
        Arc::clone(views.entry(sku.clone()).or_default())
    }

    pub fn refresh(&self, sku: &Identifier, snapshot: Snapshot) {
        self.get_or_insert(sku).lock().replace_all(snapshot);
    }

    pub fn invalidate(&self, sku: &Identifier) {
        self.get_or_insert(sku).lock().remaining.clear();
    }

    pub fn get_segment_count(&self, sku: &Identifier) -> Option<u16> {
        let count = self.get_or_insert(sku).lock().remaining.len();
        u16::try_from(count).ok().filter(|&count| count > 0)
    }
}

impl Choice {
    /// `None` if the view has less than `quantity`. A given `snapshot` refreshes the view first.
    pub fn new(
        view: &Arc<Mutex<View>>,
        snapshot: Option<Snapshot>,
        quantity: u64,
        take_all: bool,
    ) -> Option<Self> {
        let mut state = view.lock();
        if let Some(snapshot) = snapshot {
            state.replace_all(snapshot);
        }
        let segments = state.join(quantity, take_all)?;
        let view = Arc::clone(view);
        Some(Self { segments, view })
    }

    /// This one segment, regardless of its cached stock.
    pub fn with_segment(view: &Arc<Mutex<View>>, segment: u16) -> Self {
        let buyers = &mut view.lock().buyer_counts;
        let index = usize::from(segment);
        buyers.resize(buyers.len().max(index + 1), 0);
        buyers[index] += 1;
        let segments = vec![segment];
        let view = Arc::clone(view);
        Self { segments, view }
    }

    pub fn record_reading(&self, stock: &Snapshot) {
        self.view.lock().update_segments(&self.segments, stock);
    }
}

impl Drop for Choice {
    fn drop(&mut self) {
        let mut view = self.view.lock();
        for &segment in &self.segments {
            view.buyer_counts[usize::from(segment)] -= 1;
        }
    }
}

impl View {
    fn replace_all(&mut self, snapshot: Snapshot) {
        self.generation = snapshot.generation;
        self.remaining = snapshot.remaining;
        // Never shrunk: buyers may still be at segments that a reset has removed.
        let length = self.buyer_counts.len().max(self.remaining.len());
        self.buyer_counts.resize(length, 0);
    }

    fn update_segments(&mut self, segments: &[u16], after: &Snapshot) {
        if after.generation != self.generation {
            self.remaining.clear();
        }
        for (&segment, &units) in segments.iter().zip(&after.remaining) {
            if let Some(cached) = self.remaining.get_mut(usize::from(segment)) {
                *cached = units.min(*cached);
            }
        }
    }

    /// Picks ascending segments whose cached stock covers `quantity`, and joins their queues. With
    /// `take_all`, an order that fits no single segment gets all that are not empty.
    fn join(&mut self, quantity: u64, take_all: bool) -> Option<Vec<u16>> {
        let chosen = match self.find_least_contended(quantity) {
            Some(segment) => vec![segment],
            None => self.find_fullest(quantity, take_all)?,
        };
        for &segment in &chosen {
            self.buyer_counts[segment] += 1;
        }
        Some(chosen.into_iter().map(|segment| segment as u16).collect())
    }

    /// The shortest queue among the segments that hold enough, preferring one that its queue will
    /// not drain. Ties are broken at random, so that instances do not all choose alike.
    fn find_least_contended(&self, quantity: u64) -> Option<usize> {
        let count = self.remaining.len();
        let start = fastrand::usize(..count.max(1));
        (start..count)
            .chain(0..start)
            .filter(|&segment| self.remaining[segment] >= quantity)
            .min_by_key(|&segment| {
                let queue = self.buyer_counts[segment];
                (self.remaining[segment] < (queue + 1) * quantity, queue)
            })
    }

    fn find_fullest(&self, quantity: u64, take_all: bool) -> Option<Vec<usize>> {
        let mut candidates: Vec<_> = (0..self.remaining.len()).collect();
        candidates.retain(|&segment| self.remaining[segment] > 0);
        candidates.sort_by_key(|&segment| std::cmp::Reverse(self.remaining[segment]));
        let mut units = 0;
        let last_needed = candidates.iter().position(|&segment| {
            units += self.remaining[segment];
            units >= quantity
        })?;
        if !take_all {
            candidates.truncate(last_needed + 1);
        }
        candidates.sort_unstable();
        Some(candidates)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn build_view(remaining: Vec<u64>) -> View {
        let mut view = View::default();
        view.replace_all(Snapshot {
            generation: 1,
            remaining,
        });
        view
    }

    #[test]
    fn buyers_spread_evenly_over_the_segments_that_have_stock() {
        let mut view = build_view(vec![100, 0, 100, 100]);
        for _ in 0..12 {
            view.join(1, false).unwrap();
        }
        assert_eq!(view.buyer_counts, [4, 0, 4, 4]);
    }

    #[test]
    fn a_reset_by_another_instance_invalidates_the_view() {
        let mut view = build_view(vec![0, 1]);
        let after = Snapshot {
            generation: 2,
            remaining: vec![49],
        };
        view.update_segments(&[1], &after);
        assert_eq!(view.join(1, false), None);
    }

    proptest! {
        #[test]
        fn a_choice_ascends_and_exists_whenever_there_is_enough(
            remaining in prop::collection::vec(0..6_u64, 1..20),
            quantity in 1..40_u64,
            take_all: bool,
        ) {
            let chosen = build_view(remaining.clone()).join(quantity, take_all);
            prop_assert_eq!(chosen.is_some(), remaining.iter().sum::<u64>() >= quantity);
            if let Some(chosen) = chosen {
                prop_assert!(chosen.is_sorted_by(|a, b| a < b));
                let units = chosen.iter().map(|&segment| remaining[usize::from(segment)]);
                prop_assert!(units.sum::<u64>() >= quantity);
            }
        }
    }
}
