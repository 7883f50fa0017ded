//! The retry loop of the locks that are one Redis string.

use std::time::Duration;

use super::poll_scheduler::PollScheduler;
use super::primitives::{Key, spawn_detached};
use super::{Claim, Guard, LockError, Release};
use crate::probe::{self, Step};
use crate::store::{Redis, StoreError};

/// About two sales on a low-latency Redis.
const MIN_POLL_INTERVAL: Duration = Duration::from_micros(400);

pub struct Poller {
    redis: Redis,
    scheduler: PollScheduler,
}

impl Poller {
    pub fn new(redis: Redis) -> Self {
        let scheduler = PollScheduler::new(MIN_POLL_INTERVAL);
        Self { redis, scheduler }
    }

    pub fn with_retry(mut self, interval: Option<Duration>) -> Self {
        self.scheduler.set_retry(interval);
        self
    }

    /// Calls `try_lock` until it succeeds or the wait ends. The guard calls `unlock`.
    pub async fn poll<TryLock, Unlock>(
        &self,
        name: &str,
        claim: Claim,
        try_lock: impl Fn(Key) -> TryLock,
        unlock: fn(Key) -> Unlock,
    ) -> Result<Guard, LockError>
    where
        TryLock: Future<Output = Result<bool, StoreError>> + Send + 'static,
        Unlock: Future<Output = Result<Release, StoreError>> + Send + 'static,
    {
        let mut waiter = self.scheduler.enqueue(name, &claim).await?;
        let key = Key {
            redis: self.redis.clone(),
            name: waiter.turn.name().clone(),
            id: Key::generate_id(),
            lease_ms: claim.get_lease_ms(),
        };
        loop {
            let request = try_lock(key.clone());
            let key = key.clone();
            let turn = waiter.turn.clone();
            let attempt = async move {
                let result = request.await;
                if let Err(StoreError::Unknown(_)) = result {
                    key.clone().undo_acquire();
                }
                let release = async move {
                    unlock(key.clone())
                        .await
                        .inspect_err(|_| key.retry_release())
                };
                Ok(result?.then(|| turn.into_guard(release)))
            };
            if let Some(guard) = spawn_detached(attempt).await? {
                probe::reach(Step::LockWritten).await;
                return Ok(guard);
            }
            waiter.back_off().await?;
        }
    }

    pub async fn clear(&self, name: &str) -> Result<(), StoreError> {
        self.redis.query(name, redis::Cmd::del(name)).await
    }
}
