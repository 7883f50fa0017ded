//! Lets a reset distinguish a slow holder from a dead one, which a lock such as `setnx` cannot.
//!
//! While a slow sale holds an item's lock, it keeps the key `…{SKU}:working` from expiring.

use std::time::Duration;

use async_trait::async_trait;
use tokio_util::task::AbortOnDropHandle;

use super::StockStore;
use crate::lock::Guard;
use crate::store::{Redis, StoreError};
use crate::strategy::{Attempt, Error, Record, Sale};

/// How long a reset waits for a lock before it checks for a heartbeat. A dead holder's last
/// heartbeat has expired by then.
pub const RESET_LOCK_TIMEOUT: Duration = Duration::from_secs(1);
/// A sale with less work than this ends well within [`RESET_LOCK_TIMEOUT`], and sends no heartbeat.
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(250);

/// Refreshes its key from [`start`](Self::start) until it is dropped.
pub struct Heartbeat {
    redis: Redis,
    key: String,
    task: Option<AbortOnDropHandle<()>>,
}

struct WithHeartbeat(Box<dyn Record>, Heartbeat);

impl StockStore {
    /// `None` if the sale is too quick to need one.
    pub fn create_heartbeat(&self, attempt: &Attempt) -> Option<Heartbeat> {
        (attempt.work >= HEARTBEAT_INTERVAL).then(|| Heartbeat {
            redis: self.redis.without_metrics(),
            key: self.build_key(&attempt.sku, "working", 0),
            task: None,
        })
    }

    pub async fn has_heartbeat(&self, sku: &str) -> Result<bool, Error> {
        let key = self.build_key(sku, "working", 0);
        let exists = self.redis.query(&key, redis::Cmd::exists(&key)).await;
        Ok(exists.map_err(StoreError::without_effect)?)
    }
}

impl Heartbeat {
    /// Call this once the lock is held. A waiter's heartbeat would hide that the lock is stuck.
    pub fn start(&mut self) {
        let redis = self.redis.clone();
        let key = self.key.clone();
        let task = tokio::spawn(async move {
            loop {
                let command = redis::Cmd::pset_ex(&key, 1, RESET_LOCK_TIMEOUT.as_millis() as u64);
                _ = redis.query::<()>(&key, command).await;
                tokio::time::sleep(HEARTBEAT_INTERVAL).await;
            }
        });
        self.task = Some(AbortOnDropHandle::new(task));
    }

    /// `record`, whose read starts the heartbeat.
    pub(in crate::strategy) fn wrap_record(self, record: Box<dyn Record>) -> Box<dyn Record> {
        Box::new(WithHeartbeat(record, self))
    }
}

#[async_trait]
impl Record for WithHeartbeat {
    async fn read(&mut self, guard: &Guard) -> Result<u64, Error> {
        self.1.start();
        self.0.read(guard).await
    }

    async fn write(&mut self, guard: &Guard, remaining: u64) -> Result<Sale, Error> {
        self.0.write(guard, remaining).await
    }
}
