//! For the `pool-exhaustion` lesson: each waiter keeps a pooled connection while it waits for the
//! lock, and the holder needs one to read. Two waiters leave it none, which is a deadlock.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::pools::Pools;
use super::stock_store::PlainRecord;
use super::{Error, Record, Sale};
use crate::lock::{Claim, Guard, Lock, LockError, Properties};
use crate::probe::{self, Step};
use crate::store::{Redis, StoreError};

const POOL_SIZE: usize = 2;

pub(super) struct SmallPool(Arc<Pools>);

struct Pooled<T>(Arc<Pools>, T);

impl SmallPool {
    pub fn new(redis: &Redis) -> Self {
        Self(Arc::new(Pools::new(redis.clone(), POOL_SIZE)))
    }

    pub fn wrap_lock(&self, lock: Arc<dyn Lock>) -> Arc<dyn Lock> {
        Arc::new(Pooled(Arc::clone(&self.0), lock))
    }

    pub fn wrap_record(&self, record: PlainRecord) -> Box<dyn Record> {
        Box::new(Pooled(Arc::clone(&self.0), record))
    }
}

#[async_trait]
impl Lock for Pooled<Arc<dyn Lock>> {
    fn properties(&self) -> Properties {
        self.1.properties()
    }

    async fn acquire(&self, name: &str, claim: Claim) -> Result<Guard, LockError> {
        let Self(pools, lock) = self;
        let _connection = pools.checkout(name, Duration::ZERO).await?;
        lock.acquire(name, claim).await
    }

    async fn clear(&self, name: &str) -> Result<(), StoreError> {
        self.1.clear(name).await
    }
}

#[async_trait]
impl Record for Pooled<PlainRecord> {
    async fn read(&mut self, _: &Guard) -> Result<u64, Error> {
        let Self(pools, record) = self;
        let connection = pools.checkout(&record.key, Duration::ZERO).await;
        if let Err(LockError::Busy) = connection {
            probe::reach(Step::Starved).await;
        }
        let mut read = redis::pipe();
        read.add_command(record.build_read_command());
        let reply = pools.send(&mut connection?, &read).await;
        let (fields,) = reply.map_err(StoreError::without_effect)?;
        record.apply_read_reply(fields)
    }

    async fn write(&mut self, guard: &Guard, remaining: u64) -> Result<Sale, Error> {
        self.1.write(guard, remaining).await
    }
}
