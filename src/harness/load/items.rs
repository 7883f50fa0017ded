//! The items of a load, and how popular each is.

use std::sync::Arc;

/// Every SKU ends in this many digits, so that a request keeps its length.
pub(super) const INDEX_DIGITS: usize = 6;

/// Items with unique, random SKUs.
#[derive(Debug, Clone)]
pub struct Items {
    sku_prefix: String,
    /// The running total of the items' weights.
    weights: Arc<[f64]>,
    has_hot_item: bool,
}

impl Items {
    pub const MAX: usize = 10_usize.pow(INDEX_DIGITS as u32);

    /// `count` items, of which the nth is bought in proportion to `1 / n^skew` (Zipf's law).
    ///
    /// # Panics
    /// If `count` is 0 or more than [`Self::MAX`].
    pub fn generate(count: usize, skew: f64) -> Self {
        assert!((1..=Self::MAX).contains(&count));
        let weights = (1..=count).scan(0.0, |total, rank| {
            *total += (rank as f64).powf(-skew);
            Some(*total)
        });
        Self {
            sku_prefix: format!("bench-{:012x}-", uuid::Uuid::new_v4().as_u128() >> 80),
            weights: weights.collect(),
            has_hot_item: false,
        }
    }

    /// Gives the first item this `share` of the orders, from 0 to 1. The others keep their proportions.
    pub fn with_hot_share(mut self, share: f64) -> Self {
        let (first, total) = (self.weights[0], self.weights[self.count() - 1]);
        let scale = |weight: &f64| share + (1.0 - share) * (weight - first) / (total - first);
        self.weights = self.weights.iter().map(scale).collect();
        self.has_hot_item = true;
        self
    }

    pub(super) fn has_hot_item(&self) -> bool {
        self.has_hot_item
    }

    pub fn count(&self) -> usize {
        self.weights.len()
    }

    pub fn format_sku(&self, index: usize) -> String {
        format!("{}{index:0INDEX_DIGITS$}", self.sku_prefix)
    }

    /// Fills `order` with different items. A duplicate is replaced by the next index.
    pub(super) fn fill_order(&self, order: &mut [usize], random: &mut fastrand::Rng) {
        for line in 0..order.len() {
            let first = self.sample_index(random);
            let mut candidates = (first..self.count()).chain(0..first);
            let new = candidates.find(|item| !order[..line].contains(item));
            order[line] = new.unwrap_or(first);
        }
    }

    fn sample_index(&self, random: &mut fastrand::Rng) -> usize {
        let last = self.count() - 1;
        let point = random.f64() * self.weights[last];
        self.weights[..last].partition_point(|&total| total <= point)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cart_has_no_item_twice_whatever_the_skew() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let items = Items::generate(random.usize(1..20), 10.0 * random.f64());
            let mut cart = vec![0; random.usize(1..=items.count())];
            items.fill_order(&mut cart, &mut random);
            cart.sort_unstable();
            assert!(cart.is_sorted_by(|one, next| one < next && *next < items.count()));
        }
    }

    #[test]
    fn the_hot_item_gets_its_share_whatever_the_count_and_the_skew() {
        let mut random = fastrand::Rng::with_seed(24);
        for _ in 0..20 {
            let share = random.f64();
            let items =
                Items::generate(random.usize(2..1000), 3.0 * random.f64()).with_hot_share(share);
            let hot_count = (0..10_000)
                .filter(|_| items.sample_index(&mut random) == 0)
                .count();
            assert!(
                (hot_count as f64 / 10_000.0 - share).abs() < 0.02,
                "{share} {hot_count}"
            );
        }
    }

    #[test]
    fn popularity_follows_the_skew() {
        for (skew, expected) in [(0.0, [11, 11, 11]), (1.0, [18, 9, 6])] {
            let items = Items::generate(3, skew);
            let mut random = fastrand::Rng::with_seed(1);
            let mut picks = [0; 3];
            (0..33_000).for_each(|_| picks[items.sample_index(&mut random)] += 1);
            assert_eq!(picks.map(|count| (count + 500) / 1000), expected);
        }
    }
}
