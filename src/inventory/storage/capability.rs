//! The capabilities that the other components hold on a partition.

use std::time::Duration;

use super::legacy::LegacyFormat;
use super::operations::{Describe, Description, ItemListing, ListItems};
use super::partition::PartitionStore;
use super::reply::Reply;
use super::script::{Access, Mutation, Query};
use crate::inventory::Error;
use crate::inventory::domain::EntryId;

/// Bounds how long one call blocks Redis.
const ITEMS_PER_PAGE: u16 = 500;

pub trait PartitionReader: Send + Sync + 'static {
    fn number(&self) -> u8;

    fn legacy_format(&self) -> Option<&'static dyn LegacyFormat>;

    fn query<Q: Query>(
        &self,
        query: Q,
    ) -> impl Future<Output = Result<Reply<Q::Output>, Error>> + Send;

    /// Reads the partition's state, even if it is stopped, and whether it has `entry`.
    fn describe(&self, entry: EntryId) -> impl Future<Output = Result<Description, Error>> + Send {
        async move { Ok(self.query(Describe { entry }).await?.output) }
    }

    /// Every item, in at least one page. Each page is read atomically, and no earlier than the one before.
    fn list_all_items(&self) -> impl Future<Output = Result<Vec<ItemListing>, Error>> + Send {
        async move {
            let mut pages = Vec::new();
            let mut next = Some(String::new());
            while let Some(after) = next {
                let limit = ITEMS_PER_PAGE;
                let page = self.query(ListItems { after, limit }).await?.output;
                let last_of_full_page = page.items.get(usize::from(limit) - 1);
                next = last_of_full_page.map(|(sku, _)| sku.to_string());
                pages.push(page);
            }
            Ok(pages)
        }
    }
}

/// Access with which items can be sold.
pub trait PartitionWriter: PartitionReader {
    fn is_cluster(&self) -> bool;

    /// How long an idempotency key is valid.
    fn get_retention(&self) -> Duration;

    /// A hold may last at most the retention, which the trim rule relies on.
    fn get_max_hold_seconds(&self) -> u64 {
        self.get_retention().as_secs()
    }

    fn commit<M: Mutation>(
        &self,
        mutation: M,
    ) -> impl Future<Output = Result<Reply<M::Output>, Error>> + Send;
}

/// Reads a partition in any state and any format. It has no way to write.
pub struct ReadOnlyPartition {
    store: PartitionStore,
    adapter: &'static str,
}

impl ReadOnlyPartition {
    pub fn new(store: PartitionStore, adapter: &'static str) -> Self {
        Self { store, adapter }
    }
}

impl PartitionReader for ReadOnlyPartition {
    fn number(&self) -> u8 {
        self.store.number()
    }

    fn legacy_format(&self) -> Option<&'static dyn LegacyFormat> {
        self.store.legacy_format()
    }

    async fn query<Q: Query>(&self, query: Q) -> Result<Reply<Q::Output>, Error> {
        self.store
            .execute(query, Access::Adapted(self.adapter))
            .await
    }
}
