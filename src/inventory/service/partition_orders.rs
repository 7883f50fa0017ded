//! Reads and changes the orders of one partition, with optimistic concurrency control.
//!
//! A change reads the order, lets the domain decide, and writes only if the order is unchanged. Of
//! two changes that race, one is written and the other is decided again.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::timeout;

use super::background_tasks::BackgroundTasks;
use super::batcher::{Batcher, Batching};
use super::change_writer::ChangeWriter;
use super::order_loader::load_order;
use super::order_lookup::{Lookup, Snapshot};
use crate::inventory::Error;
use crate::inventory::domain::{
    Event, EventId, EventKind, IdempotencyKey, Identifier, Line, Order, OrderAction,
};
use crate::inventory::durability::GuardedPartition;
use crate::inventory::error::Fault;
use crate::inventory::ledger::Archive;
use crate::inventory::storage::idempotency::{self, KeyUse, RequestId};
use crate::inventory::storage::{
    Change, ChangeResult, IdempotencyUpdate, OrderSources, PartitionReader, PartitionWriter,
    ReadVersion, StoredOrder,
};

/// An attempt fails only because another change to the same order was written.
const MAX_WRITE_ATTEMPTS: usize = 200;
/// An attempt fails only because a failover has undone what it read.
const MAX_READ_ATTEMPTS: usize = 8;
/// Limits how many changes retry at once after a conflict, so that few conflict again.
const RETRY_LOCK_COUNT: usize = 64;
const RETRY_LOCK_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct PartitionOrders {
    partition: Arc<GuardedPartition>,
    archive: Archive,
    lookups: Batcher<Lookup>,
    changes: Batcher<Change>,
    /// By a hash of the order's id.
    retry_locks: [Mutex<()>; RETRY_LOCK_COUNT],
    hasher: RandomState,
}

impl PartitionOrders {
    pub fn spawn(
        partition: Arc<GuardedPartition>,
        archive: Archive,
        writer: Arc<ChangeWriter>,
        tasks: &mut BackgroundTasks,
    ) -> Self {
        Self {
            lookups: Batcher::spawn(Arc::clone(&partition), Batching::Enabled, tasks),
            changes: Batcher::spawn(writer, Batching::Enabled, tasks),
            partition,
            archive,
            retry_locks: std::array::from_fn(|_| Mutex::default()),
            hasher: RandomState::new(),
        }
    }

    pub fn get_queue_depth(&self) -> usize {
        self.changes.get_queue_depth()
    }

    pub async fn get_order(&self, id: EventId) -> Result<Order, Error> {
        for _ in 0..MAX_READ_ATTEMPTS {
            let snapshot = self.read_snapshot(Some(id), None).await?;
            let stored = self.load_order(snapshot.order, snapshot.version).await?;
            if self
                .partition
                .wait_until_durable(snapshot.version.newest_entry)
                .await?
            {
                return Ok(to_wall_time(stored.order, snapshot.version));
            }
        }
        Err(Fault::RetriesExhausted {
            operation: "reading the order",
            attempts: MAX_READ_ATTEMPTS,
        }
        .into())
    }

    pub async fn change_order(
        &self,
        id: EventId,
        action: &OrderAction,
        key: Option<IdempotencyKey>,
    ) -> Result<(Order, bool), Error> {
        let max_seconds = self.partition.get_max_hold_seconds();
        if matches!(*action, OrderAction::Extend(seconds) if u64::from(seconds) > max_seconds) {
            return Err(Error::HoldTooLong { max_seconds });
        }
        // Only a refund needs a key. The other actions are idempotent.
        let keyed_refund = match (action, key) {
            (OrderAction::Refund(refund), Some(key)) => {
                Some((key.text, idempotency::compute_refund_digest(refund)))
            }
            _ => None,
        };
        let request_id = keyed_refund
            .as_ref()
            .map(|(key, _)| idempotency::derive_refund_id(id, key));

        let mut retry_guard = None;
        for _ in 0..MAX_WRITE_ATTEMPTS {
            let snapshot = self.read_snapshot(Some(id), request_id).await?;
            let stored = self.load_order(snapshot.order, snapshot.version).await?;
            // The record of a refund outlasts the refund window, so its age does not matter.
            let is_retry = match (
                idempotency::decode_record(&snapshot.idempotency_record)?.first(),
                &keyed_refund,
            ) {
                (Some(first), Some((_, digest))) if !first.is_refund_with_digest(*digest) => {
                    return Err(Error::KeyReused);
                }
                (first, _) => first.is_some(),
            };
            let action = if is_retry {
                &OrderAction::Expire
            } else {
                action
            };
            let (mut change, order) = Change::from_action(stored, action, snapshot.version);
            let refund_event = change
                .events
                .iter_mut()
                .find(|event| event.kind == EventKind::Refunded);
            if let (Some(event), Some(_)) = (refund_event, request_id) {
                event
                    .detail
                    .get_or_insert_default()
                    .refund
                    .clone_from(&keyed_refund);
                change.idempotency = Some(IdempotencyUpdate::Add {
                    kind: EventKind::Refunded,
                    expected_record: snapshot.idempotency_record,
                });
            }
            if self.write_change(change).await? {
                return Ok((to_wall_time(order?, snapshot.version), is_retry));
            }
            if retry_guard.is_none() {
                let lock = &self.retry_locks[self.hasher.hash_one(id) as usize % RETRY_LOCK_COUNT];
                let guard = timeout(RETRY_LOCK_TIMEOUT, lock.lock()).await;
                retry_guard = Some(guard.map_err(|_| Error::Overloaded)?);
            }
        }
        Err(Error::Overloaded)
    }

    /// Voids `key` under each text that it may be stored as.
    pub async fn void_key(
        &self,
        key: &IdempotencyKey,
        sku: Option<&Identifier>,
    ) -> Result<Vec<Order>, Error> {
        let mut orders = self.void_key_text(&key.text, sku).await?;
        let legacy_format = self.partition.legacy_format();
        if let Some(alias) = legacy_format.and_then(|format| format.get_key_alias(key)) {
            orders.extend(self.void_key_text(alias, sku).await?);
        }
        Ok(orders)
    }

    /// The newest order is cancelled in the step that bars the key. That step needs the key's record
    /// to be unchanged, so no order can be placed unseen.
    async fn void_key_text(
        &self,
        key: &Identifier,
        sku: Option<&Identifier>,
    ) -> Result<Vec<Order>, Error> {
        let request_id = idempotency::derive_order_key_id(key);
        let sku_text = sku.map(|sku| &**sku);
        let mut newest_id = None;
        for _ in 0..MAX_WRITE_ATTEMPTS {
            let snapshot = self.read_snapshot(newest_id, Some(request_id)).await?;
            let version = snapshot.version;
            let uses = idempotency::decode_record(&snapshot.idempotency_record)?;
            let retention_ms = self.partition.get_retention().as_millis() as i64;
            let mut ids = list_voided_orders(
                &uses,
                sku_text,
                self.partition.number(),
                version,
                retention_ms,
            );
            if newest_id != ids.last().copied() {
                // The order must be read atomically with the record.
                newest_id = ids.last().copied();
                continue;
            }
            ids.pop();
            let mut orders = Vec::new();
            for id in ids {
                orders.push(self.change_order(id, &OrderAction::Cancel, None).await?.0);
            }
            let mut change = Change::new(version);
            if newest_id.is_some() {
                let stored = self.load_order(snapshot.order, version).await?;
                let order;
                (change, order) = Change::from_action(stored, &OrderAction::Cancel, version);
                orders.push(to_wall_time(order?, version));
            }
            // A void lasts at least for the retention, so it is renewed after half of that.
            let is_recent = |it: &KeyUse| it.get_time_ms() > version.now_ms - retention_ms / 2;
            if !uses
                .iter()
                .any(|it| it.is_void_of(sku_text) && is_recent(it))
            {
                change.events.push(create_void_event(key, sku, newest_id));
                change.idempotency = Some(IdempotencyUpdate::Add {
                    kind: EventKind::Voided,
                    expected_record: snapshot.idempotency_record,
                });
            }
            if self.write_change(change).await? {
                return Ok(orders);
            }
        }
        Err(Error::Overloaded)
    }

    async fn read_snapshot(
        &self,
        order_id: Option<EventId>,
        request_id: Option<RequestId>,
    ) -> Result<Snapshot, Error> {
        self.lookups
            .submit(Lookup {
                order_id,
                request_id,
            })
            .await
    }

    async fn load_order(
        &self,
        sources: Option<OrderSources>,
        version: ReadVersion,
    ) -> Result<StoredOrder, Error> {
        let result = load_order(sources.ok_or(Error::UnknownOrder)?, version, &self.archive).await;
        if matches!(result, Err(Error::UnknownOrder)) {
            self.partition.require_current_primary().await?;
        }
        result
    }

    /// Returns whether it was applied. For a change without events, that means that what was read is durable.
    async fn write_change(&self, change: Change) -> Result<bool, Error> {
        if change.events.is_empty() && self.partition.admit_write()? == 0 {
            return Ok(true);
        }
        match self.changes.submit(change).await? {
            ChangeResult::Applied => Ok(true),
            ChangeResult::Stale => Ok(false),
            ChangeResult::Damaged => Err(Error::from_damaged("item")),
        }
    }
}

fn to_wall_time(mut order: Order, version: ReadVersion) -> Order {
    order.expires_at = order
        .expires_at
        .map(|time| version.clock_skew.to_wall_time(order.placed.id, time));
    order
}

/// The orders that a void applies to, oldest first. A key that has expired and been used again
/// means only its new orders.
fn list_voided_orders(
    uses: &[KeyUse],
    sku: Option<&str>,
    partition: u8,
    version: ReadVersion,
    retention_ms: i64,
) -> Vec<EventId> {
    let is_valid = |it: &&KeyUse| {
        version.now_ms - it.get_time_ms()
            <= retention_ms.max(it.get_hold_ms() + version.refund_window_ms)
    };
    let orders = uses
        .iter()
        .filter(|it| it.is_order() && sku.is_none_or(|sku| it.has_item(sku)));
    let has_valid_order = orders.clone().any(|it| is_valid(&it));
    let orders = orders.filter(|it| !has_valid_order || is_valid(it));
    let mut ids: Vec<_> = orders.map(|it| it.get_event_id(partition)).collect();
    ids.sort_unstable();
    ids
}

fn create_void_event(
    key: &Identifier,
    sku: Option<&Identifier>,
    order_id: Option<EventId>,
) -> Event {
    let line = sku.map(|sku| Line {
        sku: sku.clone(),
        quantity: 0,
    });
    Event {
        key: Some(key.clone()),
        is_cart: sku.is_none(),
        changed_order: order_id,
        ..Event::new(EventKind::Voided, line.into_iter().collect())
    }
}
