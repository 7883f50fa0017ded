use std::time::Duration;

use async_trait::async_trait;

use super::polling::Poller;
use super::primitives::Key;
use super::setnx::unlock;
use super::{Claim, Guard, Lock, LockError, Properties};
use crate::store::{Redis, Script, StoreError};

/// `SETNX` and its expiry in one script; `DEL` to unlock.
///
/// Redis runs a script as one step, so no crash can come between the two.
///
/// **What breaks it:** both faults of [`Ttl`](super::Ttl). The key does not even store its owner,
/// so no release could check.
pub struct SetnxLua(Poller);

/// `KEYS[1]` is the lock, and `ARGV[2]` the lease in ms.
static LOCK: Script = Script::new(
    r"
    if redis.call('SETNX', KEYS[1], 1) == 0 then
      return 0
    end
    return redis.call('PEXPIRE', KEYS[1], ARGV[2])",
);

async fn try_lock(key: Key) -> Result<bool, StoreError> {
    key.eval(&LOCK).await
}

impl SetnxLua {
    /// A lock on `redis`.
    pub fn new(redis: Redis) -> Self {
        Self(Poller::new(redis))
    }

    pub(crate) fn with_retry(self, interval: Option<Duration>) -> Self {
        Self(self.0.with_retry(interval))
    }
}

#[async_trait]
impl Lock for SetnxLua {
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
