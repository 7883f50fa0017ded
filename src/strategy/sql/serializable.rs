//! The statements of `naive.rs` under `SERIALIZABLE`, tried again when the database refuses them.
//!
//! ```sql
//! BEGIN ISOLATION LEVEL SERIALIZABLE;
//! INSERT INTO stocklock_lab_orders …;
//! SELECT remaining FROM stocklock_lab_stock WHERE …;
//! UPDATE stocklock_lab_stock SET remaining = 99 WHERE …;
//! COMMIT;
//! ```
//!
//! **What it costs:** repeated work. Postgres refuses the later of two writes. MySQL makes each read
//! take a shared lock, so two buyers deadlock at their writes, and it ends one of them.

use super::naive;
use super::transaction::{SaleResult, Transaction};
use crate::store::Isolation;

pub(super) async fn sell(transaction: &mut Transaction) -> SaleResult {
    naive::sell(transaction, Isolation::Serializable).await
}
