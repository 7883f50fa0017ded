use async_trait::async_trait;

use super::guard::{Hold, UnlockFuture};
use super::primitives::{KeyedMutex, NamedMutexGuard, Wait};
use super::{Claim, Guard, Lock, LockError, Properties};
use crate::probe::{self, Step};
use crate::store::StoreError;

/// A mutex for each name, in this process's memory. In Java it would be `synchronized`.
///
/// Buyers get it in FIFO order. There is no lease, and no Redis command.
///
/// **What breaks it:** a second process. It has mutexes of its own, so one buyer in each process
/// can read the same stock.
#[derive(Default)]
pub struct LocalMutex(KeyedMutex);

impl LocalMutex {
    /// A lock that shares nothing with any other.
    pub fn new() -> Self {
        Self::default()
    }
}

#[async_trait]
impl Lock for LocalMutex {
    fn properties(&self) -> Properties {
        Properties::LOCAL
    }

    async fn acquire(&self, name: &str, claim: Claim) -> Result<Guard, LockError> {
        let mutex = self.0.entry(name);
        let locked = mutex.lock(&mut Wait::new(&claim)).await?;
        probe::reach(Step::LockWritten).await;
        Ok(Guard::new(locked))
    }

    async fn clear(&self, name: &str) -> Result<(), StoreError> {
        self.0.remove(name);
        Ok(())
    }
}

impl Hold for NamedMutexGuard {
    /// Dropping `self` unlocks the mutex. No store command is needed.
    fn end(self: Box<Self>) -> Option<UnlockFuture> {
        None
    }
}
