//! No lock: `WATCH` the record, read it, and write in a `MULTI` that Redis refuses if the record
//! has changed. A refused buyer repeats its work, so under contention most work is wasted.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use deadpool_redis::Connection;
use tokio_util::task::TaskTracker;

use super::context::Context;
use super::pools::Pools;
use super::stock_store::StockStore;
use super::{
    Attempt, Counts, Error, SOLD_OUT, Sale, Strategy, UNKNOWN_SKU, run_uncancellable, simulate_work,
};
use crate::inventory::Identifier;
use crate::probe::{self, Step};
use crate::store::StoreError;

/// Also the most buyers of one instance that compete at once. The rest queue for a connection.
const POOL_SIZE: usize = 16;

pub(super) struct Optimistic {
    store: StockStore,
    pools: Arc<Pools>,
    wait: Duration,
    tasks: TaskTracker,
}

impl Optimistic {
    pub fn new(context: &Context) -> Self {
        Self {
            store: context.build_stock_store(),
            pools: Arc::new(Pools::new(context.backends.redis.clone(), POOL_SIZE)),
            wait: context.settings.wait,
            tasks: context.tasks.clone(),
        }
    }
}

#[async_trait]
impl Strategy for Optimistic {
    async fn deduct(&self, attempt: Attempt) -> Result<Sale, Error> {
        let wait = attempt.wait.unwrap_or(self.wait);
        let deadline = Instant::now() + wait;
        let key = self.store.build_record_key(&attempt.sku, 0);
        let mut connection = self.pools.checkout(&key, wait).await?;
        let pools = Arc::clone(&self.pools);
        run_uncancellable(&self.tasks, async move {
            loop {
                if let Some(sale) = try_sell(&pools, &mut connection, &key, &attempt).await? {
                    return Ok(sale);
                }
                probe::reach(Step::Refused).await;
                if Instant::now() >= deadline {
                    return Err(Error::Busy);
                }
            }
        })
        .await
    }

    async fn reset(&self, sku: &Identifier, stock: u64) -> Result<(), Error> {
        self.store.reset(sku, stock, 1).await
    }

    async fn get_counts(&self, sku: &Identifier) -> Result<Counts, Error> {
        Ok(self.store.read_segments(sku).await?.0)
    }
}

/// `None` if another buyer wrote first.
async fn try_sell(
    pools: &Pools,
    connection: &mut Connection,
    key: &str,
    attempt: &Attempt,
) -> Result<Option<Sale>, Error> {
    let mut watch = redis::pipe();
    watch.cmd("WATCH").arg(key).ignore().hget(key, "remaining");
    let reply = pools.send(connection, &watch).await;
    let (stock,): (Option<u64>,) = reply.map_err(StoreError::without_effect)?;
    let stock = stock.ok_or(UNKNOWN_SKU)?;
    probe::reach(Step::Read(stock)).await;
    let remaining = stock.checked_sub(attempt.quantity.into()).ok_or(SOLD_OUT)?;
    simulate_work(attempt.work).await;

    probe::reach(Step::Writing).await;
    let mut write = redis::pipe();
    write.atomic().hset(key, "remaining", remaining);
    write.hincr(key, "sold", attempt.quantity);
    let written: Option<(u64, u64)> = pools.send(connection, &write).await?;
    if written.is_some() {
        probe::reach(Step::Wrote(remaining)).await;
    }
    Ok(written.map(|_| Sale::with_remaining(remaining)))
}
