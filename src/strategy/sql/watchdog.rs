//! The statements of `naive.rs`, with Redisson's lock around the transaction.
//!
//! **What breaks it:** a holder that is paused for longer than its lease, since the row does not check
//! the lock. The variant `unlock-before-commit` breaks with no fault: the next holder reads the old stock.

use super::naive::{READ, WRITE};
use super::transaction::{SaleResult, Transaction};
use crate::lock::Guard;
use crate::probe::{self, Step};
use crate::strategy::section::release_lock;
use crate::strategy::{Error, SOLD_OUT, simulate_work_while_held};

/// The caller has acquired `lock`, and afterwards releases it if it is still there.
pub(super) async fn sell(
    transaction: &mut Transaction,
    lock: &mut Option<Guard>,
    unlocks_before_commit: bool,
) -> SaleResult {
    let guard = lock.as_ref().ok_or(Error::LeaseLost)?;
    transaction.start_hold()?;
    transaction
        .begin_order(transaction.get_default_isolation())
        .await?;
    let stock = transaction.query_item(READ).await?[0];
    probe::reach(Step::Read(stock)).await;

    let remaining = stock
        .checked_sub(transaction.get_quantity())
        .ok_or(SOLD_OUT)?;
    simulate_work_while_held(transaction.attempt.work, guard).await?;
    probe::reach(Step::Writing).await;

    transaction.execute(WRITE, &[remaining]).await?;
    // The mistake: an unlock at the end of a `@Transactional` method, which commits after it returns.
    if let Some(guard) = lock.take_if(|_| unlocks_before_commit) {
        release_lock(guard).await;
    }
    transaction.commit_sale(remaining).await
}
