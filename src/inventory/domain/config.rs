//! A shop's configuration, and the rule that assigns each SKU to a partition.

use std::time::Duration;

pub const MAX_PARTITIONS: u8 = 16;
const DEFAULT_RETENTION: Duration = Duration::from_hours(24);

/// The values that an operator has specified. A new shop stores them.
#[derive(Debug, Clone, Copy, Default)]
pub struct ShopConfig {
    pub partition_count: Option<u8>,
    /// How long an idempotency key is valid.
    pub retention: Option<Duration>,
    /// How long a sale can be refunded. Defaults to the retention.
    pub refund_window: Option<Duration>,
}

/// A shop's identity and configuration, which each partition and the ledger store.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ShopMetadata {
    pub id: String,
    pub partition_count: u8,
    /// Whether a SKU's `{tag}` selects its partition.
    pub uses_hash_tags: bool,
    pub retention: Duration,
    pub refund_window: Option<Duration>,
    /// When the retention or the refund window was last changed. 0 if never.
    pub configured_ms: i64,
}

impl ShopConfig {
    /// The retention that a new shop would get.
    pub fn get_retention(self) -> Duration {
        self.retention.unwrap_or(DEFAULT_RETENTION)
    }
}

impl ShopMetadata {
    /// One script call processes a batch of one partition, so only a Cluster gains from several.
    pub fn new(id: String, config: ShopConfig, is_cluster: bool) -> Self {
        let default_partition_count = if is_cluster { MAX_PARTITIONS } else { 1 };
        Self {
            id,
            configured_ms: 0,
            partition_count: config.partition_count.unwrap_or(default_partition_count),
            uses_hash_tags: true,
            retention: config.get_retention(),
            refund_window: config.refund_window,
        }
    }

    pub fn get_refund_window(&self) -> Duration {
        self.refund_window.unwrap_or(self.retention)
    }

    pub fn has_same_config(&self, other: &Self) -> bool {
        self.retention == other.retention && self.get_refund_window() == other.get_refund_window()
    }

    /// For how long a key is valid whose order was held for `hold_ms`: for the retention, and for as
    /// long as the order can change. `get_lifetime_ms` in `storage/prelude/idempotency.lua` applies it.
    pub fn get_key_lifetime_ms(&self, hold_ms: i64) -> i64 {
        let [retention_ms, refund_window_ms] =
            [self.retention, self.get_refund_window()].map(|duration| duration.as_millis() as i64);
        retention_ms.max(hold_ms + refund_window_ms)
    }

    pub fn get_partition_index(&self, sku: &str) -> usize {
        if self.partition_count == 1 {
            return 0;
        }
        let tag = get_hash_tag(sku).filter(|_| self.uses_hash_tags);
        let hash = crc16::State::<crc16::XMODEM>::calculate(tag.unwrap_or(sku).as_bytes());
        usize::from(hash % u16::from(self.partition_count))
    }
}

/// The text between the first braces of `sku`, by the rule that a Cluster applies to keys.
pub fn get_hash_tag(sku: &str) -> Option<&str> {
    let (tag, _) = sku.split_once('{')?.1.split_once('}')?;
    (!tag.is_empty()).then_some(tag)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn create_cluster_shop(uses_hash_tags: bool) -> ShopMetadata {
        ShopMetadata {
            uses_hash_tags,
            ..ShopMetadata::new(String::new(), ShopConfig::default(), true)
        }
    }

    #[test]
    fn numbered_skus_spread_evenly_over_the_partitions() {
        let shop = create_cluster_shop(false);
        let mut counts = [0; 16];
        for number in 0..16_000 {
            counts[shop.get_partition_index(&format!("product_{number}"))] += 1;
        }
        assert!(
            counts.iter().all(|count| (800..1200).contains(count)),
            "{counts:?}"
        );
    }

    #[test]
    fn a_tag_selects_the_partition_only_in_a_shop_that_uses_tags() {
        let count_partitions = |uses_hash_tags| {
            let shop = create_cluster_shop(uses_hash_tags);
            let indexes =
                (0..50).map(|seat| shop.get_partition_index(&format!("{{show}}seat-{seat}")));
            indexes.collect::<HashSet<_>>().len()
        };
        assert_eq!(count_partitions(true), 1);
        assert!(count_partitions(false) > 10);
    }
}
