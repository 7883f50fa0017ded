//! For the `reentry` lesson: the holder calls code that takes the same lock again.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::{Error, Record, Sale};
use crate::lock::{Claim, Guard, GuardError, Lock};
use crate::probe::{self, Step};
use crate::store::StoreError;

/// Well under a lease, or the holder would succeed because its first lock expired.
const MAX_WAIT: Duration = Duration::from_millis(500);

struct ReentrantRecord {
    record: Box<dyn Record>,
    lock: Arc<dyn Lock>,
    name: String,
    claim: Claim,
}

/// `record`, with a read that first locks again if the lesson's buyer is one that does.
pub(super) fn wrap_record(
    record: Box<dyn Record>,
    lock: &Arc<dyn Lock>,
    name: &str,
    claim: Claim,
) -> Box<dyn Record> {
    if !probe::get_role().reenters {
        return record;
    }
    Box::new(ReentrantRecord {
        record,
        lock: Arc::clone(lock),
        name: name.to_owned(),
        claim,
    })
}

#[async_trait]
impl Record for ReentrantRecord {
    async fn read(&mut self, guard: &Guard) -> Result<u64, Error> {
        lock_again(guard, &*self.lock, &self.name, self.claim).await?;
        self.record.read(guard).await
    }

    async fn write(&mut self, guard: &Guard, remaining: u64) -> Result<Sale, Error> {
        self.record.write(guard, remaining).await
    }
}

/// Takes and releases the lock `name`, which `guard` holds already.
pub(super) async fn lock_again(
    guard: &Guard,
    lock: &dyn Lock,
    name: &str,
    mut claim: Claim,
) -> Result<(), Error> {
    claim.wait = MAX_WAIT.min(claim.lease / 4);
    let inner_guard = match guard.reenter().await {
        // The holder of such a lock can only queue like any other buyer.
        Err(GuardError::NotReentrant) => lock.acquire(name, claim).await?,
        Err(GuardError::LeaseLost) => return Err(Error::LeaseLost),
        Err(GuardError::Store(error)) => return Err(error.without_effect().into()),
        Err(GuardError::Acquire(error)) => return Err(error.into()),
        Ok(guard) => guard,
    };
    probe::reach(Step::Reentered).await;
    inner_guard
        .release()
        .await
        .map_err(StoreError::without_effect)?;
    Ok(())
}
