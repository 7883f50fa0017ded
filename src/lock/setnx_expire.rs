use std::time::Duration;

use async_trait::async_trait;

use super::polling::Poller;
use super::primitives::Key;
use super::setnx::unlock;
use super::{Claim, Guard, Lock, LockError, Properties};
use crate::probe::{self, Step};
use crate::store::{Redis, StoreError};

/// `SETNX`, then an expiry as a second command; `DEL` to unlock.
///
/// The expiry frees the lock of a holder that crashed during its work.
///
/// **What breaks it:** a holder that dies between the two commands leaves a key that never expires.
/// It also has both faults of [`Ttl`](super::Ttl).
pub struct SetnxExpire(Poller);

async fn try_lock(key: Key) -> Result<bool, StoreError> {
    let is_acquired = key.run_command("SETNX", &*key.id).await?;
    if is_acquired {
        // A crash here leaves the lock stuck.
        probe::reach(Step::LockWritten).await;
        let result = key.run_command::<()>("PEXPIRE", key.lease_ms).await;
        result.inspect_err(|_| key.retry_release())?;
    }
    Ok(is_acquired)
}

impl SetnxExpire {
    /// A lock on `redis`.
    pub fn new(redis: Redis) -> Self {
        Self(Poller::new(redis))
    }

    pub(crate) fn with_retry(self, interval: Option<Duration>) -> Self {
        Self(self.0.with_retry(interval))
    }
}

#[async_trait]
impl Lock for SetnxExpire {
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
