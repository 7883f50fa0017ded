//! Reads and resets an item's rows, and finds the order behind a repeated key.

use super::transaction::{Abort, SaleResult, Transaction};
use crate::inventory::Error::KeyReused;
use crate::store::Isolation;
use crate::strategy::{Counts, Error, Sale};

// One statement, so one snapshot. The column `sold` has the sales from before orders had rows.
const COUNTS: &str = "SELECT stocked,
    remaining + (SELECT count(*) FROM stocklock_lab_units WHERE :item),
    sold + (SELECT coalesce(sum(quantity), 0) FROM stocklock_lab_orders WHERE :item)
    FROM stocklock_lab_stock WHERE :item";
const FIND_ORDER: &str = "SELECT abs(quantity - :quantity),
    (SELECT remaining FROM stocklock_lab_stock WHERE :item)
    + (SELECT count(*) FROM stocklock_lab_units WHERE :item)
    FROM stocklock_lab_orders WHERE :item AND order_key = :key";
const RESET: &str = "UPDATE stocklock_lab_stock
    SET stocked = ?, remaining = ?, sold = 0, version = version + 1 WHERE :item";
const CREATE: &str = "INSERT INTO stocklock_lab_stock VALUES (:shelf, :sku, ?, ?, 0, 0)";
const DELETE_UNITS: &str = "DELETE FROM stocklock_lab_units WHERE :item";
const DELETE_ORDERS: &str = "DELETE FROM stocklock_lab_orders WHERE :item";
/// Only for Postgres, which keeps the id of a row's locker in `xmax`.
pub(super) const TERMINATE_HOLDERS: &str =
    "SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
    WHERE backend_xid IN (SELECT xmax FROM stocklock_lab_stock WHERE :item
    UNION ALL SELECT xmax FROM stocklock_lab_units WHERE :item)";

pub(super) async fn read_counts(transaction: &mut Transaction) -> Result<Counts, Abort> {
    let row = transaction.query_item(COUNTS).await?;
    Ok(Counts {
        stocked: row[0],
        remaining: row[1],
        sold: row[2],
    })
}

/// The response to an order whose key is taken.
pub(super) async fn replay_order(transaction: &mut Transaction) -> SaleResult {
    // A reset may have removed the order since.
    let row = transaction
        .query(FIND_ORDER, &[])
        .await?
        .pop()
        .ok_or(Abort::Conflict)?;
    if row[0] != 0 {
        return Err(Error::from(KeyReused).into());
    }
    Ok(Sale {
        replayed: true,
        ..Sale::with_remaining(row[1])
    })
}

/// An order that commits after this takes its units from the new stock.
pub(super) async fn reset_item(transaction: &mut Transaction, stock: u64) -> Result<(), Abort> {
    transaction.begin(Isolation::ReadCommitted).await?;
    if transaction.execute(RESET, &[stock, stock]).await? == 0 {
        transaction.execute(CREATE, &[stock, stock]).await?;
    } else {
        transaction.execute(DELETE_UNITS, &[]).await?;
        transaction.execute(DELETE_ORDERS, &[]).await?;
    }
    transaction.commit().await
}
