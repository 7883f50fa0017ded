//! Read the stock, check it and write the new value, all in one transaction.
//!
//! **What breaks it:** any two buyers at once. A plain `SELECT` locks nothing, so both read 100 and
//! both write 99. Under `REPEATABLE READ`, Postgres refuses the second write. MySQL accepts it.

use super::transaction::{SaleResult, Transaction};
use crate::probe::{self, Step};
use crate::store::Isolation;
use crate::strategy::{SOLD_OUT, simulate_work};

pub(super) const READ: &str = "SELECT remaining FROM stocklock_lab_stock WHERE :item";
pub(super) const WRITE: &str = "UPDATE stocklock_lab_stock SET remaining = ? WHERE :item";

pub(super) async fn sell(transaction: &mut Transaction, isolation: Isolation) -> SaleResult {
    transaction.begin_order(isolation).await?; // BEGIN; INSERT the order
    let stock = transaction.query_item(READ).await?[0];
    work_and_write(transaction, stock).await
}

pub(super) async fn work_and_write(transaction: &mut Transaction, stock: u64) -> SaleResult {
    probe::reach(Step::Read(stock)).await;

    let remaining = stock
        .checked_sub(transaction.get_quantity())
        .ok_or(SOLD_OUT)?;
    simulate_work(transaction.attempt.work).await;
    probe::reach(Step::Writing).await;

    transaction.execute(WRITE, &[remaining]).await?;
    transaction.commit_sale(remaining).await
}
