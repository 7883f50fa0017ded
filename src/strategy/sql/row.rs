//! `naive.rs` with a read that locks the row until the commit: pessimistic locking.
//!
//! **What it costs:** an item sells one order at a time, and each waiter keeps a connection.

use super::naive::work_and_write;
use super::transaction::{SaleResult, Transaction};
use crate::probe::{self, Step};
use crate::store::Isolation;

const LOCK: &str = "SELECT remaining FROM stocklock_lab_stock WHERE :item FOR UPDATE";

pub(super) async fn sell(transaction: &mut Transaction) -> SaleResult {
    transaction.begin_order(Isolation::ReadCommitted).await?;
    // The database does not report whether the statement blocks.
    probe::reach(Step::Waiting).await;
    let stock = transaction.query_item(LOCK).await?[0];
    transaction.start_hold()?;
    probe::reach(Step::Acquired(None)).await;

    if probe::get_role().reenters {
        transaction.query_item(LOCK).await?;
        probe::reach(Step::Reentered).await;
    }
    work_and_write(transaction, stock).await
}
