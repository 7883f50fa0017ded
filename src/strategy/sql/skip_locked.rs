//! A row for each unit. A buyer locks rows that nobody else has locked, so buyers work at the same time.
//!
//! Units get rows in batches of up to a thousand. The rest are a reserve: a number in the item's own row.
//!
//! **What it costs:** a connection for each buyer at work, and an insert and a delete for each unit.

use super::transaction::{Abort, SaleResult, Transaction};
use crate::probe::{self, Step};
use crate::store::Isolation;
use crate::strategy::{Error, SOLD_OUT, simulate_work};

/// Also the largest order, and the deepest recursion that MySQL allows by default.
pub(super) const MAX_BATCH_SIZE: u64 = 1000;
const MIN_BATCH_SIZE: u64 = 32;

// A refill gets lower numbers than all before it, so this scan passes few deleted rows.
const TAKE_FREE: &str = "SELECT unit, remaining FROM stocklock_lab_units WHERE :item
    ORDER BY unit LIMIT :quantity FOR UPDATE SKIP LOCKED";
const TAKE_ANY: &str = "SELECT unit, remaining FROM stocklock_lab_units WHERE :item
    ORDER BY unit LIMIT :quantity FOR UPDATE";
const DELETE: &str = "DELETE FROM stocklock_lab_units WHERE :item AND unit IN";
const LOCK_RESERVE: &str =
    "SELECT remaining, stocked FROM stocklock_lab_stock WHERE :item FOR UPDATE";
const COUNT_UNITS: &str = "SELECT count(*) FROM stocklock_lab_units WHERE :item";
const WRITE_RESERVE: &str = "UPDATE stocklock_lab_stock SET remaining = ? WHERE :item";
const INSERT_UNITS: &str = "INSERT INTO stocklock_lab_units
    WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < ?)
    SELECT :shelf, :sku, ? + n, ? - n FROM numbers";

/// What an order that found too few free rows can expect.
#[derive(PartialEq)]
enum Supply {
    Free,
    /// Other orders have the last rows, which come back if those fail.
    Locked,
    SoldOut,
}

pub(super) async fn sell(transaction: &mut Transaction) -> SaleResult {
    let mut supply = Supply::Free;
    for try_count in 1.. {
        transaction.begin_order(Isolation::ReadCommitted).await?;
        let statement = if supply == Supply::Locked {
            TAKE_ANY
        } else {
            TAKE_FREE
        };
        let units = transaction.query(statement, &[]).await?;
        if units.len() as u64 == transaction.get_quantity() {
            return work_and_delete(transaction, &units).await;
        } else if supply == Supply::SoldOut {
            // Only now, with the order's row: one with the same key may have taken the last unit.
            return Err(SOLD_OUT.into());
        }
        transaction.roll_back().await;
        supply = refill_units(transaction).await?;
        transaction.roll_back().await;
        if try_count > 1 && supply != Supply::SoldOut && transaction.is_overdue() {
            break;
        }
    }
    Err(Error::Busy.into())
}

async fn work_and_delete(transaction: &mut Transaction, units: &[Vec<u64>]) -> SaleResult {
    transaction.start_hold()?;
    let remaining = units.iter().map(|row| row[1]).min().unwrap_or_default();
    probe::reach(Step::Read(remaining + transaction.get_quantity())).await;

    simulate_work(transaction.attempt.work).await;
    probe::reach(Step::Writing).await;

    let numbers = Vec::from_iter(units.iter().map(|row| row[0]));
    let delete = format!("{DELETE} ({})", vec!["?"; numbers.len()].join(", "));
    transaction.execute(&delete, &numbers).await?;
    transaction.commit_sale(remaining).await
}

/// Moves units from the reserve into rows, unless another order has just done so.
async fn refill_units(transaction: &mut Transaction) -> Result<Supply, Abort> {
    let quantity = transaction.get_quantity();
    transaction.begin(Isolation::ReadCommitted).await?;
    let row = transaction.query_item(LOCK_RESERVE).await?;
    let (reserve, stocked) = (row[0], row[1]);
    if transaction.query(TAKE_FREE, &[]).await?.len() as u64 == quantity {
        return Ok(Supply::Free);
    }
    let row_count = transaction.query_item(COUNT_UNITS).await?[0];
    if reserve + row_count < quantity {
        return Ok(Supply::SoldOut);
    } else if reserve == 0 {
        return Ok(Supply::Locked);
    }
    // The rows grow with the sales, so that a quiet item has few.
    let batch_size = stocked
        .saturating_sub(reserve)
        .clamp(MIN_BATCH_SIZE, MAX_BATCH_SIZE);
    let count = batch_size.max(quantity).min(reserve);
    transaction
        .execute(WRITE_RESERVE, &[reserve - count])
        .await?;
    transaction
        .execute(INSERT_UNITS, &[count, reserve - count, reserve + row_count])
        .await?;
    transaction.commit().await?;
    Ok(Supply::Free)
}
