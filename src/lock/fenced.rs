use async_trait::async_trait;

use super::{Claim, Guard, Lock, LockError, Properties, Watchdog};
use crate::store::{Redis, StoreError};

/// [`Watchdog`] with a fencing token, from the counter that Redisson's `RFencedLock` uses.
///
/// No lock can stop a holder that was paused past its lease from waking up and writing. The
/// resource can: each holder gets a greater number than the last, and the resource refuses one that
/// has been overtaken. It must do so **from the read on**. If it checks only writes, holders 1 and
/// 2 can both read 100, then write 99 in that order, and both pass.
///
/// After Redis fails over or restarts empty, tokens can repeat or go back. So the resource must also
/// refuse a read with a token that it has seen before. A holder that is refused asks for
/// [a higher one](Guard::token_above), which only the lock's present holder gets.
///
/// **What breaks it:** a resource that does not check.
pub struct Fenced(Watchdog);

impl Fenced {
    /// A lock on `redis`.
    pub fn new(redis: Redis) -> Self {
        Self::labelled(redis, "fenced")
    }

    /// See [`Watchdog::without_handover`].
    #[must_use]
    pub fn without_handover(self) -> Self {
        Self(self.0.without_handover())
    }

    /// A lock that counts its renewals and lost leases under the label `strategy`.
    #[doc(hidden)]
    pub fn labelled(redis: Redis, strategy: &'static str) -> Self {
        Self(Watchdog::build(redis, strategy, true))
    }
}

#[async_trait]
impl Lock for Fenced {
    fn properties(&self) -> Properties {
        self.0.properties()
    }

    async fn acquire(&self, name: &str, claim: Claim) -> Result<Guard, LockError> {
        self.0.acquire(name, claim).await
    }

    async fn clear(&self, name: &str) -> Result<(), StoreError> {
        self.0.clear(name).await
    }
}
