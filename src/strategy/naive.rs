//! No lock: read the stock, check it, write the new value.
//!
//! **What breaks it:** any two buyers at once. A reads 100, B reads 100, A writes 99, B writes 99.
//! Two units are sold and the stock falls by one: a race condition called a lost update. Near the
//! end of the stock, both buyers get the last unit.

use async_trait::async_trait;
use tokio_util::task::TaskTracker;

use super::context::Context;
use super::coupon::Coupon;
use super::stock_store::{PlainRecord, StockStore};
use super::{Attempt, Counts, Error, SOLD_OUT, Sale, Strategy, run_uncancellable, simulate_work};
use crate::inventory::Identifier;
use crate::probe::{self, Step};

/// The probes are where a lesson can stop a buyer. Outside a lesson they do nothing.
async fn sell(mut record: PlainRecord, attempt: Attempt) -> Result<Sale, Error> {
    let stock = record.get().await?; // HMGET item remaining
    probe::reach(Step::Read(stock)).await;

    let remaining = stock.checked_sub(attempt.quantity.into()).ok_or(SOLD_OUT)?;
    simulate_work(attempt.work).await;
    probe::reach(Step::Writing).await;

    record.set(remaining).await?; // HSET item remaining 99
    probe::reach(Step::Wrote(remaining)).await;
    Ok(Sale::with_remaining(remaining))
}

pub(super) struct Naive {
    store: StockStore,
    tasks: TaskTracker,
}

impl Naive {
    pub fn new(context: &Context) -> Self {
        let store = context.build_stock_store();
        let tasks = context.tasks.clone();
        Self { store, tasks }
    }
}

#[async_trait]
impl Strategy for Naive {
    async fn deduct(&self, attempt: Attempt) -> Result<Sale, Error> {
        let record = self.store.open_plain_record(&attempt.sku);
        let coupon = Coupon::from_role(&self.store, &attempt.sku);
        run_uncancellable(&self.tasks, coupon.wrap_sale(sell(record, attempt))).await
    }

    async fn reset(&self, sku: &Identifier, stock: u64) -> Result<(), Error> {
        self.store.reset(sku, stock, 1).await
    }

    async fn get_counts(&self, sku: &Identifier) -> Result<Counts, Error> {
        Ok(self.store.read_segments(sku).await?.0)
    }
}
