use std::time::Duration;

use async_trait::async_trait;

use super::polling::Poller;
use super::primitives::Key;
use super::ttl::try_lock;
use super::{Claim, Guard, Lock, LockError, Properties};
use crate::store::{Redis, StoreError};

/// [`Ttl`](super::Ttl), released by a script that checks the owner.
///
/// A late holder finds another's value in the key, and does not delete it.
///
/// **What breaks it:** work that outlasts the lease. The release is right, but by then two holders
/// have overlapped.
pub struct TtlOwner(Poller);

impl TtlOwner {
    /// A lock on `redis`.
    pub fn new(redis: Redis) -> Self {
        Self(Poller::new(redis))
    }

    pub(crate) fn with_retry(self, interval: Option<Duration>) -> Self {
        Self(self.0.with_retry(interval))
    }
}

#[async_trait]
impl Lock for TtlOwner {
    fn properties(&self) -> Properties {
        Properties::OWNED
    }

    async fn acquire(&self, name: &str, claim: Claim) -> Result<Guard, LockError> {
        self.0
            .poll(name, claim, try_lock, Key::delete_if_ours)
            .await
    }

    async fn clear(&self, name: &str) -> Result<(), StoreError> {
        self.0.clear(name).await
    }
}
