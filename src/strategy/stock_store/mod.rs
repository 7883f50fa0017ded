//! One strategy's stock in Redis.
//!
//! An item is a hash at `PREFIX:lab:STRATEGY:{SKU}:stock`, guarded by the lock `…{SKU}:lock`. Its
//! fields are `stocked`, `remaining` and `sold`, and `generation`, which each reset changes. Where
//! stock is split, further segments add `:1`, `:2` and so on to both keys.

mod fenced;
mod heartbeat;
mod plain;
mod unchecked_read;

pub(super) use self::fenced::FencedRecord;
pub(super) use self::heartbeat::{Heartbeat, RESET_LOCK_TIMEOUT};
pub(super) use self::plain::PlainRecord;
pub(super) use self::unchecked_read::WithoutLossDetection;
use super::{Counts, Error, UNKNOWN_SKU};
use crate::store::{Redis, Script, StoreError};

static RESET: Script = Script::new(include_str!("reset.lua"));
static READ_SEGMENTS: Script = Script::new(include_str!("read_segments.lua"));

pub(super) struct StockStore {
    redis: Redis,
    namespace: String,
}

/// The stock of some of an item's records at one instant.
#[derive(Debug, Clone, Default)]
pub(super) struct Snapshot {
    pub generation: u64,
    pub remaining: Vec<u64>,
}

impl StockStore {
    pub fn new(redis: Redis, namespace: String) -> Self {
        Self { redis, namespace }
    }

    pub fn build_record_key(&self, sku: &str, segment: u16) -> String {
        self.build_key(sku, "stock", segment)
    }

    pub fn redis(&self) -> &Redis {
        &self.redis
    }

    pub fn build_customers_key(&self, sku: &str) -> String {
        self.build_key(sku, "customers", 0)
    }

    pub fn build_lock_name(&self, sku: &str, segment: u16) -> String {
        self.build_key(sku, "lock", segment)
    }

    /// A lock's name that belongs to no item.
    pub fn build_health_check_lock_name(&self) -> String {
        format!("{}:{{spare}}", self.namespace)
    }

    /// The SKU is the Cluster hash tag, so its own braces are escaped.
    fn build_key(&self, sku: &str, kind: &str, segment: u16) -> String {
        let mut key = String::with_capacity(self.namespace.len() + sku.len() + 16);
        key.push_str(&self.namespace);
        key.push_str(":{");
        for character in sku.chars() {
            match character {
                '%' => key.push_str("%25"),
                '{' => key.push_str("%7B"),
                '}' => key.push_str("%7D"),
                other => key.push(other),
            }
        }
        key.push_str("}:");
        key.push_str(kind);
        if segment > 0 {
            key.push(':');
            key.push_str(&segment.to_string());
        }
        key
    }

    /// Spreads `stock` evenly over `segments` new records.
    pub async fn reset(&self, sku: &str, stock: u64, segments: u16) -> Result<(), Error> {
        let segments = u64::from(segments);
        let shares = (0..segments).map(|index| (stock + segments - 1 - index) / segments);
        let call = RESET
            .with_keys(&[self.build_record_key(sku, 0)])
            .arg(fastrand::u32(1..));
        let call = call.arg(shares.collect::<Vec<_>>());
        Ok(self.redis.eval(call).await?)
    }

    /// Reads every segment of the item, without a lock.
    pub async fn read_segments(&self, sku: &str) -> Result<(Counts, Snapshot), Error> {
        let reply = self
            .redis
            .eval(READ_SEGMENTS.with_keys(&[self.build_record_key(sku, 0)]))
            .await;
        let records: Vec<[u64; 4]> = reply.map_err(StoreError::without_effect)?;
        let &[.., generation] = records.first().ok_or(UNKNOWN_SKU)?;
        let column = |index: usize| records.iter().map(move |record| record[index]);
        let counts = Counts {
            stocked: column(0).sum(),
            remaining: column(1).sum(),
            sold: column(2).sum(),
        };
        let snapshot = Snapshot {
            generation,
            remaining: column(1).collect(),
        };
        Ok((counts, snapshot))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn only_the_same_sku_and_segment_share_a_key(
            one in ("[{}%:7BD1a]{1,4}", 0..3_u16),
            other in ("[{}%:7BD1a]{1,4}", 0..3_u16),
        ) {
            let store = StockStore::new(Redis::open("redis://127.0.0.1").unwrap(), "test".into());
            let key = store.build_record_key(&one.0, one.1);
            prop_assert_eq!(key == store.build_record_key(&other.0, other.1), one == other);
            prop_assert_eq!(key.matches(['{', '}']).count(), 2);
        }
    }
}
