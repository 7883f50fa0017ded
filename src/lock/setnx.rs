use std::time::Duration;

use async_trait::async_trait;

use super::polling::Poller;
use super::primitives::Key;
use super::{Claim, Guard, Lock, LockError, Properties, Release};
use crate::store::{Redis, StoreError};

/// `SETNX` to lock, `DEL` to unlock.
///
/// `SETNX` writes a key only if it is absent, so of many callers exactly one succeeds. The others
/// try again after a short delay.
///
/// **What breaks it:** the key never expires. If its holder dies, nobody gets the lock again.
pub struct Setnx(Poller);

async fn try_lock(key: Key) -> Result<bool, StoreError> {
    key.run_command("SETNX", &*key.id).await
}

/// Deletes the lock, whoever holds it.
pub(super) async fn unlock(key: Key) -> Result<Release, StoreError> {
    key.run_without_arguments("DEL")
        .await
        .map(Release::from_unchecked_delete)
}

impl Setnx {
    /// A lock on `redis`.
    pub fn new(redis: Redis) -> Self {
        Self(Poller::new(redis))
    }

    pub(crate) fn with_retry(self, interval: Option<Duration>) -> Self {
        Self(self.0.with_retry(interval))
    }
}

#[async_trait]
impl Lock for Setnx {
    fn properties(&self) -> Properties {
        Properties::BARE
    }

    async fn acquire(&self, name: &str, claim: Claim) -> Result<Guard, LockError> {
        self.0.poll(name, claim, try_lock, unlock).await
    }

    async fn clear(&self, name: &str) -> Result<(), StoreError> {
        self.0.clear(name).await
    }
}
