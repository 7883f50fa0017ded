//! Order-preserving deduplication.

use std::collections::HashSet;
use std::hash::Hash;

/// Each item once, in order of first occurrence.
pub fn deduplicate<T: Clone + Eq + Hash>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut seen = HashSet::new();
    items.filter(|item| seen.insert(item.clone())).collect()
}
