//! For the `coupon` lesson: each customer may have one. The sale checks that first, and records the
//! customer afterwards.
//!
//! **What breaks it:** two orders of one customer that both check before either is recorded.
//! So the check and the write must be under the same lock, or in one script. Even a fencing token
//! does not help a holder that has lost its lock here: the stock checks it, but the set of
//! customers does not.

use async_trait::async_trait;
use redis::Cmd;

use super::stock_store::StockStore;
use super::{Error, Record, Sale};
use crate::inventory::Error::LimitReached;
use crate::inventory::Identifier;
use crate::lock::Guard;
use crate::probe::{self, Step};
use crate::store::{Redis, StoreError};

/// The limit on one order. Outside the lesson there is no customer, and it does nothing.
pub(super) struct Coupon(Option<Claimant>);

struct Claimant {
    redis: Redis,
    /// A set of the customers who have a coupon.
    key: String,
    customer: Identifier,
}

/// The customer for whom the lesson's buyer orders.
pub(super) fn get_customer() -> Option<Identifier> {
    Identifier::new(&format!("customer-{}", probe::get_role().customer?)).ok()
}

impl Coupon {
    pub fn from_role(store: &StockStore, sku: &str) -> Self {
        Self(get_customer().map(|customer| Claimant {
            redis: store.redis().clone(),
            key: store.build_customers_key(sku),
            customer,
        }))
    }

    /// For a sale with no lock.
    pub async fn wrap_sale(
        self,
        sale: impl Future<Output = Result<Sale, Error>>,
    ) -> Result<Sale, Error> {
        let Some(claimant) = self.0 else {
            return sale.await;
        };
        claimant.check().await?;
        claimant.record_customer(sale.await?).await
    }

    /// For a sale under a lock: `record`, with a read that checks and a write that records the
    /// customer.
    pub fn wrap_record(self, record: Box<dyn Record>) -> Box<dyn Record> {
        match self.0 {
            Some(claimant) => Box::new((claimant, record)),
            None => record,
        }
    }
}

impl Claimant {
    async fn check(&self) -> Result<(), Error> {
        let lookup = Cmd::sismember(&self.key, &*self.customer);
        let reply = self.redis.query(&self.key, lookup).await;
        let has_coupon: bool = reply.map_err(StoreError::without_effect)?;
        probe::reach(Step::Checked(has_coupon)).await;
        match has_coupon {
            true => Err(LimitReached.into()),
            false => Ok(()),
        }
    }

    async fn record_customer(&self, sale: Sale) -> Result<Sale, Error> {
        let add = Cmd::sadd(&self.key, &*self.customer);
        self.redis.query::<()>(&self.key, add).await?;
        Ok(sale)
    }
}

#[async_trait]
impl Record for (Claimant, Box<dyn Record>) {
    async fn read(&mut self, guard: &Guard) -> Result<u64, Error> {
        self.0.check().await?;
        self.1.read(guard).await
    }

    async fn write(&mut self, guard: &Guard, remaining: u64) -> Result<Sale, Error> {
        let sale = self.1.write(guard, remaining).await?;
        self.0.record_customer(sale).await
    }
}
