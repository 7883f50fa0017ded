use std::time::Duration;

use async_trait::async_trait;

use super::polling::Poller;
use super::primitives::Key;
use super::{Claim, Guard, Lock, LockError, Properties, Release};
use crate::store::{Redis, StoreError};

/// `SET NX PX` with a unique value; `DEL` to unlock.
///
/// One command takes the lock and sets its expiry (its TTL, or lease). If the holder dies, the lock
/// frees itself. Callers who find it taken try again after a short delay.
///
/// **What breaks it:** work that takes longer than the lease. A's lock expires, and B takes it
/// while A is still working. A then deletes B's lock, so C gets in too.
pub struct Ttl(Poller);

pub(super) async fn try_lock(key: Key) -> Result<bool, StoreError> {
    key.run_command("SET", (&*key.id, "NX", "PX", key.lease_ms))
        .await
}

/// Deletes the lock without checking its value, so it may delete another holder's lock.
async fn unlock(key: Key) -> Result<Release, StoreError> {
    key.run_without_arguments("DEL")
        .await
        .map(Release::from_unchecked_delete)
}

impl Ttl {
    /// A lock on `redis`.
    pub fn new(redis: Redis) -> Self {
        Self(Poller::new(redis))
    }

    pub(crate) fn with_retry(self, interval: Option<Duration>) -> Self {
        Self(self.0.with_retry(interval))
    }
}

#[async_trait]
impl Lock for Ttl {
    fn properties(&self) -> Properties {
        Properties::EXPIRING
    }

    async fn acquire(&self, name: &str, claim: Claim) -> Result<Guard, LockError> {
        self.0.poll(name, claim, try_lock, unlock).await
    }

    async fn clear(&self, name: &str) -> Result<(), StoreError> {
        self.0.clear(name).await
    }
}
