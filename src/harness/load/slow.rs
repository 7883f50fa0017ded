//! The rare order that works much longer than the others.

use std::str::FromStr;
use std::time::Duration;

/// A share of the orders, and how long each of them works.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct SlowOrderConfig {
    pub work: Duration,
    pub percent: f64,
}

/// Decides for each successive order whether it is slow.
///
/// At 1%, one order in each hundred is, at a random index. Independent draws could give a short run
/// no slow order, or twice its share.
pub(super) struct SlowOrderSampler {
    share: f64,
    random: fastrand::Rng,
    order_count: u64,
    pub slow_count: u64,
    /// The offset of the next slow order within its block, from 0 to 1.
    next_offset: f64,
}

impl FromStr for SlowOrderConfig {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let read = || {
            let (work, share) = text.split_once('@')?;
            Some(Self {
                work: humantime::parse_duration(work.trim()).ok()?,
                percent: share.trim().strip_suffix('%')?.trim().parse().ok()?,
            })
        };
        read().ok_or("give a time and a share of the orders, like 200ms@1%")
    }
}

impl SlowOrderSampler {
    pub fn new(slow: Option<SlowOrderConfig>, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self {
            share: slow.map_or(0.0, |slow| slow.percent / 100.0),
            next_offset: random.f64(),
            random,
            order_count: 0,
            slow_count: 0,
        }
    }

    pub fn is_next_slow(&mut self) -> bool {
        self.order_count += 1;
        let is_slow =
            self.order_count as f64 * self.share > self.slow_count as f64 + self.next_offset;
        if is_slow {
            self.slow_count += 1;
            self.next_offset = self.random.f64();
        }
        is_slow
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_share_is_exact_and_the_seed_fixes_the_indexes() {
        let slow_indexes = |slow: &str, seed| {
            let mut orders = SlowOrderSampler::new(Some(slow.parse().unwrap()), seed);
            Vec::from_iter((0..1000).filter(|_| orders.is_next_slow()))
        };
        for seed in 0..50 {
            for (slow, count) in [("1s@1%", 10), (" 1s @ 0.5 % ", 5), ("1s@100%", 1000)] {
                assert_eq!(slow_indexes(slow, seed).len(), count);
            }
            assert_eq!(slow_indexes("1s@1%", seed), slow_indexes("1s@1%", seed));
            assert_ne!(slow_indexes("1s@1%", seed), slow_indexes("1s@1%", seed + 1));
        }
    }
}
