//! The critical section: lock, read, work, write, unlock. Every lock in `src/lock/` sells through
//! it.
//!
//! The probes are where a lesson can stop a buyer. Outside a lesson they do nothing.

use std::sync::Arc;

use super::context::Timings;
use super::{
    Attempt, Error, Record, SOLD_OUT, Sale, record_duration, run_uncancellable,
    simulate_work_while_held,
};
use crate::lock::{Claim, Guard, Lock};
use crate::probe::{self, Step};

pub(super) struct Section {
    pub lock: Arc<dyn Lock>,
    pub timings: Timings,
    pub tasks: tokio_util::task::TaskTracker,
}

impl Section {
    pub async fn sell(
        &self,
        lock_name: &str,
        claim: Claim,
        record: Box<dyn Record>,
        attempt: Attempt,
    ) -> Result<Sale, Error> {
        // 1. Lock. If another buyer has it, this waits.
        let guard =
            record_duration(&self.timings.wait, self.lock.acquire(lock_name, claim)).await?;
        probe::reach(Step::Acquired(guard.token())).await;

        let hold_time = self.timings.hold.clone();
        run_uncancellable(&self.tasks, async move {
            let sale = record_duration(&hold_time, read_work_write(record, &guard, &attempt)).await;

            // 5. Unlock, whether it sold or not. A failure here does not undo the sale.
            release_lock(guard).await;
            sale
        })
        .await
    }
}

async fn read_work_write(
    mut record: Box<dyn Record>,
    guard: &Guard,
    attempt: &Attempt,
) -> Result<Sale, Error> {
    // 2. Read: `HMGET item remaining`.
    let stock = record.read(guard).await?;
    probe::reach(Step::Read(stock)).await;

    // 3. Work. If the lease expires now, a second buyer can lock and read the same stock.
    let remaining = stock.checked_sub(attempt.quantity.into()).ok_or(SOLD_OUT)?;
    simulate_work_while_held(attempt.work, guard).await?;
    probe::reach(Step::Writing).await;

    // 4. Write: `HSET item remaining 99`. Only a fenced record checks who is writing.
    let sale = record.write(guard, remaining).await?;
    probe::reach(Step::Wrote(remaining)).await;
    Ok(sale)
}

pub(super) async fn release_lock(guard: Guard) {
    match guard.release().await {
        Ok(_) => probe::reach(Step::Released).await,
        Err(error) => {
            tracing::warn!(%error, "a lock could not be released");
            probe::reach(Step::ReleaseFailed).await;
        }
    }
}
