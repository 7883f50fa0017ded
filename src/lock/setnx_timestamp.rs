use std::time::{Duration, UNIX_EPOCH};

use async_trait::async_trait;

use super::polling::Poller;
use super::primitives::Key;
use super::setnx::unlock;
use super::{Claim, Guard, Lock, LockError, Properties};
use crate::store::{Redis, StoreError};

/// `SETNX` with a deadline as its value; `DEL` to unlock.
///
/// A waiter that finds the deadline past swaps in its own with `GETSET`. Of several that try at
/// once, only the first gets a stale deadline back.
///
/// **What breaks it:** each client judges the deadline by its own clock, so one that runs ahead
/// takes a live lock. It also has both faults of [`Ttl`](super::Ttl).
pub struct SetnxTimestamp {
    poller: Poller,
    clock_ahead: Duration,
}

async fn try_lock(key: Key, clock_ahead: Duration) -> Result<bool, StoreError> {
    let now_ms = || (UNIX_EPOCH.elapsed().unwrap_or_default() + clock_ahead).as_millis();
    let new_deadline = || now_ms() + u128::from(key.lease_ms);
    let is_past = |deadline: u128| deadline < now_ms();

    if key.run_command("SETNX", new_deadline()).await? {
        return Ok(true);
    }
    let stored: Option<u128> = key.run_without_arguments("GET").await?;
    if !stored.is_some_and(is_past) {
        return Ok(false);
    }
    let replaced: Option<u128> = key.run_command("GETSET", new_deadline()).await?;
    Ok(replaced.is_none_or(is_past))
}

impl SetnxTimestamp {
    /// A lock on `redis`.
    pub fn new(redis: Redis) -> Self {
        Self {
            poller: Poller::new(redis),
            clock_ahead: Duration::ZERO,
        }
    }

    pub(crate) fn with_retry(self, interval: Option<Duration>) -> Self {
        let poller = self.poller.with_retry(interval);
        Self { poller, ..self }
    }

    /// Behaves as on a machine whose clock is `clock_ahead` fast.
    #[doc(hidden)]
    #[must_use]
    pub fn with_clock_ahead(self, clock_ahead: Duration) -> Self {
        Self {
            clock_ahead,
            ..self
        }
    }
}

#[async_trait]
impl Lock for SetnxTimestamp {
    fn properties(&self) -> Properties {
        Properties::EXPIRING
    }

    async fn acquire(&self, name: &str, claim: Claim) -> Result<Guard, LockError> {
        let try_lock = |key| try_lock(key, self.clock_ahead);
        self.poller.poll(name, claim, try_lock, unlock).await
    }

    async fn clear(&self, name: &str) -> Result<(), StoreError> {
        self.poller.clear(name).await
    }
}
