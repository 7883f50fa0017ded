//! Routes each request about an order or a key to its partition.

use std::sync::Arc;

use futures_util::future::join_all;

use super::items::ItemService;
use super::partition_orders::PartitionOrders;
use crate::inventory::Error;
use crate::inventory::domain::{
    EventId, IdempotencyKey, Identifier, Order, OrderAction, ShopMetadata,
};
use crate::inventory::durability::GuardedPartition;
use crate::inventory::error::Fault;

pub struct OrderService {
    shop: ShopMetadata,
    partitions: Vec<PartitionOrders>,
    items: Arc<ItemService<GuardedPartition>>,
}

impl OrderService {
    pub(super) fn new(
        shop: ShopMetadata,
        partitions: Vec<PartitionOrders>,
        items: Arc<ItemService<GuardedPartition>>,
    ) -> Self {
        Self {
            shop,
            partitions,
            items,
        }
    }

    /// Waits for the replicas if necessary, so that no failover undoes a status that was returned.
    pub async fn get_order(&self, id: EventId) -> Result<Order, Error> {
        self.get_partition(id)?.get_order(id).await
    }

    /// Applies `action`. Returns the order, and whether the request is a retry of a refund with `key`.
    pub async fn change_order(
        &self,
        id: EventId,
        action: OrderAction,
        key: Option<IdempotencyKey>,
    ) -> Result<(Order, bool), Error> {
        self.get_partition(id)?.change_order(id, &action, key).await
    }

    /// Cancels the orders that were made under `key`, and refuses later requests with it. With `sku`,
    /// this applies only to orders that have that item. Returns the orders, oldest first.
    pub async fn void_key(
        &self,
        key: &IdempotencyKey,
        sku: Option<&Identifier>,
    ) -> Result<Vec<Order>, Error> {
        let mut partitions = &self.partitions[..];
        if let Some(sku) = sku {
            // With a mistyped SKU, "there was no order" would be a wrong response.
            self.items.get_item(sku).await?;
            partitions = std::slice::from_ref(&partitions[self.shop.get_partition_index(sku)]);
        }
        let results = join_all(
            partitions
                .iter()
                .map(|partition| partition.void_key(key, sku)),
        )
        .await;
        let is_partly_applied = results.iter().any(Result::is_ok);
        match results.into_iter().collect::<Result<Vec<_>, _>>() {
            Ok(orders) => {
                let mut orders = orders.concat();
                orders.sort_by_key(|order| order.placed.id.entry);
                Ok(orders)
            }
            Err(error @ (Error::Store(_) | Error::Admission(_))) if is_partly_applied => {
                Err(Fault::PartlyApplied(error).into())
            }
            Err(error) => Err(error),
        }
    }

    pub(super) fn get_queue_depth(&self) -> usize {
        self.partitions
            .iter()
            .map(PartitionOrders::get_queue_depth)
            .sum()
    }

    fn get_partition(&self, order_id: EventId) -> Result<&PartitionOrders, Error> {
        self.partitions
            .get(usize::from(order_id.partition))
            .ok_or(Error::UnknownOrder)
    }
}
