//! How fast each strategy sells under a load that comes from outside.
//!
//! A load may reach several instances, so each adds its sales to a record in Redis. A **burst** is a
//! run of sales without a pause.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::inventory::Identifier;
use crate::store::{Redis, Script, StoreError};

/// A sale is in Redis at most this long after its response.
pub(super) const FLUSH_INTERVAL: Duration = Duration::from_millis(100);
/// A longer pause ends a burst.
const MAX_PAUSE: Duration = Duration::from_secs(1);
/// Fewer sales are not a load. So a lesson or a single order sends no extra command.
const MIN_BURST_SALES: u64 = 6;
/// A load on more items and strategies than this is not timed.
const MAX_BURSTS: usize = 64;

/// ARGV has the sales, how long ago the first began and the last ended, and the longest pause, in µs.
static ADD_SALES: Script = Script::new(
    r"
    local time = redis.call('TIME')
    local now = time[1] * 1000000 + time[2]
    local sales, first, last = tonumber(ARGV[1]), now - ARGV[2], now - ARGV[3]
    local old = redis.call('HMGET', KEYS[1], 'sales', 'first', 'last')
    if old[1] and first <= old[3] + ARGV[4] then
      sales, first, last = sales + old[1], math.min(first, old[2]), math.max(last, old[3])
    end
    redis.call('HSET', KEYS[1], 'sales', sales, 'first', first, 'last', last)
    redis.call('EXPIRE', KEYS[1], 86400)",
);

pub struct SalesRates {
    shared: Arc<Shared>,
    _flush_task: AbortOnDropHandle<()>,
}

struct Shared {
    redis: Redis,
    prefix: String,
    /// By strategy and item.
    bursts: Mutex<HashMap<(&'static str, Identifier), LocalBurst>>,
}

#[derive(Clone, Copy)]
struct LocalBurst {
    sale_count: u64,
    unflushed_count: u64,
    /// When the first unflushed sale was requested.
    started_at: Instant,
    ended_at: Instant,
}

/// The last burst of all instances together.
pub(super) struct Burst {
    pub sale_count: u64,
    pub duration: Duration,
}

impl SalesRates {
    pub fn spawn(redis: &Redis, prefix: &str) -> Self {
        let shared = Arc::new(Shared {
            redis: redis.without_metrics(),
            prefix: prefix.to_owned(),
            bursts: Mutex::default(),
        });
        Self {
            _flush_task: AbortOnDropHandle::new(tokio::spawn(Arc::clone(&shared).run_flush_loop())),
            shared,
        }
    }

    pub(super) fn record_sale(
        &self,
        strategy: &'static str,
        sku: &Identifier,
        requested_at: Instant,
    ) {
        let mut bursts = self.shared.bursts.lock();
        if bursts.len() > MAX_BURSTS {
            return;
        }
        let now = Instant::now();
        let burst = bursts.entry((strategy, sku.clone())).or_insert(LocalBurst {
            sale_count: 0,
            unflushed_count: 0,
            started_at: now,
            ended_at: now,
        });
        if burst.unflushed_count == 0 || requested_at < burst.started_at {
            burst.started_at = requested_at;
        }
        burst.sale_count += 1;
        burst.unflushed_count += 1;
        burst.ended_at = now;
    }

    /// Starts a new count on this instance, without a command to Redis.
    pub(super) fn end_local_burst(&self, strategy: &'static str, sku: &Identifier) {
        self.shared.bursts.lock().remove(&(strategy, sku.clone()));
    }

    pub(super) async fn delete_burst(
        &self,
        strategy: &'static str,
        sku: &Identifier,
    ) -> Result<(), StoreError> {
        self.end_local_burst(strategy, sku);
        let key = self.shared.format_key(strategy, sku);
        self.shared.redis.query(&key, redis::Cmd::del(&key)).await
    }

    pub(super) async fn read_burst(
        &self,
        strategy: &str,
        sku: &Identifier,
    ) -> Result<Option<Burst>, StoreError> {
        let key = self.shared.format_key(strategy, sku);
        let command = redis::Cmd::hmget(&key, &["sales", "first", "last"]);
        Ok(
            match self
                .shared
                .redis
                .query::<[Option<f64>; 3]>(&key, command)
                .await?
            {
                [Some(sales), Some(first_us), Some(last_us)] if last_us > first_us => Some(Burst {
                    sale_count: sales as u64,
                    duration: Duration::from_micros((last_us - first_us) as u64),
                }),
                _ => None,
            },
        )
    }
}

impl Shared {
    fn format_key(&self, strategy: &str, sku: &Identifier) -> String {
        format!("{}:lab-rate:{strategy}:{sku}", self.prefix)
    }

    async fn run_flush_loop(self: Arc<Self>) {
        loop {
            sleep(FLUSH_INTERVAL).await;
            for (key, burst) in self.take_unflushed() {
                let microseconds = [
                    burst.started_at.elapsed(),
                    burst.ended_at.elapsed(),
                    MAX_PAUSE,
                ];
                let call = ADD_SALES.with_keys(&[key]).arg(burst.unflushed_count);
                // A lost write only lowers a figure.
                let _ = self
                    .redis
                    .eval::<()>(call.arg(&microseconds.map(|time| time.as_micros())))
                    .await;
            }
        }
    }

    fn take_unflushed(&self) -> Vec<(String, LocalBurst)> {
        let mut bursts = self.bursts.lock();
        if bursts.len() > MAX_BURSTS {
            bursts.clear();
        }
        let mut unflushed = Vec::new();
        for ((strategy, sku), burst) in bursts.iter_mut() {
            if burst.sale_count >= MIN_BURST_SALES && burst.unflushed_count > 0 {
                unflushed.push((self.format_key(strategy, sku), *burst));
                burst.unflushed_count = 0;
            }
        }
        bursts.retain(|_, burst| burst.ended_at.elapsed() < MAX_PAUSE);
        unflushed
    }
}
