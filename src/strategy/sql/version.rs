//! Optimistic locking: the write succeeds only if the row's version is still the one that was read.
//!
//! **What it costs:** a buyer who loses repeats its work, so on a hot item most work is wasted.

use super::transaction::{Abort, SaleResult, Transaction};
use crate::probe::{self, Step};
use crate::store::Isolation;
use crate::strategy::{SOLD_OUT, simulate_work};

const READ: &str = "SELECT remaining, version FROM stocklock_lab_stock WHERE :item";
const WRITE: &str = "UPDATE stocklock_lab_stock SET remaining = ?, version = version + 1
    WHERE :item AND version = ?";

pub(super) async fn sell(transaction: &mut Transaction) -> SaleResult {
    transaction.begin_order(Isolation::ReadCommitted).await?;
    let row = transaction.query_item(READ).await?;
    let (stock, version) = (row[0], row[1]);
    probe::reach(Step::Read(stock)).await;

    let remaining = stock
        .checked_sub(transaction.get_quantity())
        .ok_or(SOLD_OUT)?;
    simulate_work(transaction.attempt.work).await;
    probe::reach(Step::Writing).await;

    match transaction.execute(WRITE, &[remaining, version]).await? {
        0 => Err(Abort::Conflict), // The caller rolls back, and calls this again.
        _ => transaction.commit_sale(remaining).await,
    }
}
