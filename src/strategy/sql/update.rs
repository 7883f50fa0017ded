//! One `UPDATE` checks and writes the stock. It comes last, so the row is locked only for the commit.
//!
//! **What it costs:** no work can come between the check and the write.

use super::naive::READ;
use super::transaction::{SaleResult, Transaction};
use crate::probe::{self, Step};
use crate::store::Isolation;
use crate::strategy::SOLD_OUT;

const DEDUCT: &str = "UPDATE stocklock_lab_stock SET remaining = remaining - :quantity
    WHERE :item AND remaining >= :quantity RETURNING remaining";

/// The caller has done the work, with no connection. Only a lesson orders a cart of several items.
pub(super) async fn sell(transaction: &mut Transaction, sorts_cart: bool) -> SaleResult {
    let mut cart = transaction.list_cart();
    if sorts_cart {
        // Two carts that lock their rows in the same order cannot deadlock.
        cart.sort_by(|one, other| str::cmp(one, other));
    }
    transaction.begin_order(Isolation::ReadCommitted).await?;
    let mut remaining = 0;
    for sku in &cart {
        transaction.sku = sku.clone();
        let Some(row) = transaction.query(DEDUCT, &[]).await?.pop() else {
            transaction.query_item(READ).await?; // Fails if there is no such item.
            return Err(SOLD_OUT.into());
        };
        remaining = row[0];
        transaction.start_hold()?;
        if cart.len() > 1 {
            probe::reach(Step::Updated(sku.to_string())).await;
        }
    }
    transaction.commit_sale(remaining).await
}
