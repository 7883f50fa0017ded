//! The SQL statements that read and write one shop's rows.

use std::sync::Arc;
use std::time::Duration;

use deadpool_postgres::Client;
use tokio::time::timeout;
use tokio_postgres::Row;
use tokio_postgres::types::{ToSql, Type};

use super::rows::{self, COLUMNS, decode_entry_id, decode_events};
use super::writer_rule::{RedisIdentity, Writer, WriterState};
use crate::inventory::domain::{EntryId, Event, EventId, ShopMetadata};
use crate::inventory::error::Fault;
use crate::store::{Checkout, Postgres, StoreError};

const QUERY_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a shop that is starting waits for its ledger.
pub const STARTUP_TIMEOUT: Duration = Duration::from_secs(3);
/// More than the rows of any one entry.
const PAGE_ROWS: usize = 5000;

#[derive(Clone)]
pub struct Ledger {
    postgres: Postgres,
    shop: Arc<str>,
    redis: Arc<RedisIdentity>,
}

/// What the ledger has of a shop and one of its partitions.
pub struct LedgerPosition {
    /// The last entry exported.
    pub cursor: EntryId,
    /// The newest entry that an instance has reported as confirmed.
    pub confirmed_entry: EntryId,
    pub writer: Writer,
    pub registration: Option<Registration>,
    /// Whether any partition has rows.
    pub has_events: bool,
}

pub struct Registration {
    pub shop: ShopMetadata,
    pub ledger_id: String,
    /// Unless 0, some events before this time are lost.
    pub gap_until_ms: i64,
}

impl Ledger {
    pub fn new(postgres: Postgres, shop: &str, redis: &RedisIdentity) -> Self {
        Self {
            postgres,
            shop: shop.into(),
            redis: Arc::new(redis.clone()),
        }
    }

    /// The Redis that this process uses with the ledger.
    pub(super) fn redis_identity(&self) -> &RedisIdentity {
        &self.redis
    }

    /// Has no timeout, since building an index on a large ledger may take longer than any query.
    pub async fn migrate_schema(&self) -> Result<(), StoreError> {
        self.postgres.get_migrated_connection().await.map(drop)
    }

    pub async fn read_position(&self, partition: u8) -> Result<LedgerPosition, StoreError> {
        let sql = "SELECT coalesce(entry_ms, 0), coalesce(entry_seq, 0), shops.*, cursors.*, \
                   EXISTS (SELECT FROM stocklock_cursors WHERE shop = $1 AND entry_ms > 0) AS has_events \
                   FROM (SELECT) AS one \
                   LEFT JOIN stocklock_shops AS shops ON shops.shop = $1 \
                   LEFT JOIN stocklock_cursors AS cursors ON (cursors.shop, partition) = ($1, $2)";
        let row = self
            .query(sql, &[(&i16::from(partition), Type::INT2)])
            .await?
            .remove(0);
        let to_duration = |ms: i64| Duration::from_millis(ms.unsigned_abs());
        let registration = row
            .get::<_, Option<String>>("shop_id")
            .map(|id| Registration {
                shop: ShopMetadata {
                    id,
                    partition_count: row.get::<_, i16>("partitions") as u8,
                    uses_hash_tags: row.get("tags"),
                    retention: to_duration(row.get("retention_ms")),
                    refund_window: row
                        .get::<_, Option<i64>>("refund_window_ms")
                        .map(to_duration),
                    configured_ms: row.try_get("configured_ms").unwrap_or(0),
                },
                ledger_id: row.get("ledger_id"),
                gap_until_ms: row.get("gap_until_ms"),
            });
        // The columns are null without a row, and absent where a reader finds an older schema.
        let writer = row.try_get("writer_epoch").map(|epoch| Writer {
            epoch,
            names: row.get("writer_names"),
            state: WriterState::from_name(row.get("writer_state")),
        });
        let confirmed: Vec<i64> = row.try_get("confirmed").unwrap_or_default();
        Ok(LedgerPosition {
            confirmed_entry: match confirmed[..] {
                [ms, seq] => EntryId { ms, seq },
                _ => EntryId::default(),
            },
            cursor: decode_entry_id(&row),
            writer: writer.unwrap_or_default(),
            registration,
            has_events: row.get("has_events"),
        })
    }

    /// Records that the rows belong to `shop`, unless they are another's, and updates its configuration if that is newer.
    pub async fn register_shop(
        &self,
        shop: &ShopMetadata,
        gap_until_ms: i64,
    ) -> Result<(), StoreError> {
        let sql = "INSERT INTO stocklock_shops AS old VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) ON CONFLICT (shop) \
                   DO UPDATE SET gap_until_ms = greatest(old.gap_until_ms, $8), \
                     retention_ms = CASE WHEN $9 > old.configured_ms THEN $6 ELSE old.retention_ms END, \
                     refund_window_ms = CASE WHEN $9 > old.configured_ms THEN $7 ELSE old.refund_window_ms END, \
                     configured_ms = greatest(old.configured_ms, $9) \
                   WHERE old.shop_id = $2";
        let to_ms = |duration: Duration| duration.as_millis() as i64;
        let ledger_id = uuid::Uuid::new_v4().to_string();
        let partition_count = i16::from(shop.partition_count);
        let retention_ms = to_ms(shop.retention);
        let refund_window_ms = shop.refund_window.map(to_ms);
        let values: [Parameter; _] = [
            (&shop.id, Type::TEXT),
            (&ledger_id, Type::TEXT),
            (&partition_count, Type::INT2),
            (&shop.uses_hash_tags, Type::BOOL),
            (&retention_ms, Type::INT8),
            (&refund_window_ms, Type::INT8),
            (&gap_until_ms, Type::INT8),
            (&shop.configured_ms, Type::INT8),
        ];
        self.query(sql, &values).await.map(drop)
    }

    /// Returns false if the partition's writer is no longer `old`.
    pub async fn replace_writer(
        &self,
        partition: u8,
        old: &Writer,
        new: &Writer,
    ) -> Result<bool, StoreError> {
        let sql = "INSERT INTO stocklock_cursors AS old VALUES ($1, $2, 0, 0, $3, $4, $5) ON CONFLICT (shop, partition) \
                   DO UPDATE SET writer_epoch = $3, writer_names = $4, writer_state = $5, \
                     confirmed = greatest(old.confirmed, ARRAY[old.entry_ms, old.entry_seq]) \
                   WHERE (old.writer_epoch, old.writer_state) = ($6, $7) RETURNING true";
        let partition = i16::from(partition);
        let [old_state, new_state] = [old, new].map(|writer| writer.state.as_str());
        let values: [Parameter; _] = [
            (&partition, Type::INT2),
            (&new.epoch, Type::INT8),
            (&new.names, Type::TEXT_ARRAY),
            (&new_state, Type::TEXT),
            (&old.epoch, Type::INT8),
            (&old_state, Type::TEXT),
        ];
        Ok(!self.query(sql, &values).await?.is_empty())
    }

    /// Records that `entry` was confirmed, so that a restore into any Redis can tell if it is lost.
    pub async fn record_confirmed_entry(
        &self,
        partition: u8,
        shop_id: &str,
        entry: EntryId,
    ) -> Result<(), StoreError> {
        let sql = "UPDATE stocklock_cursors SET confirmed = $4 \
                   WHERE shop = $1 AND partition = $2 AND confirmed < $4 \
                     AND EXISTS (SELECT FROM stocklock_shops WHERE shop = $1 AND shop_id = $3)";
        let (partition, entry) = (i16::from(partition), vec![entry.ms, entry.seq]);
        let values: [Parameter; _] = [
            (&partition, Type::INT2),
            (&shop_id, Type::TEXT),
            (&entry, Type::INT8_ARRAY),
        ];
        self.query(sql, &values).await.map(drop)
    }

    /// Appends complete entries, unless the cursor is no longer `cursor`, or the writer's epoch is no
    /// longer `epoch`. Returns whether it did.
    pub async fn append_events(
        &self,
        cursor: EntryId,
        epoch: i64,
        events: &[Event],
    ) -> Result<bool, StoreError> {
        let Some(Event { id: last, .. }) = events.last() else {
            return Ok(false);
        };
        let shop = &*self.shop;
        let partition = i16::from(last.partition);
        self.run_with_timeout(async |client| {
            let transaction = client.transaction().await?;
            // The stream is trimmed behind this commit, so it must reach the disk. And an instance
            // that freezes here must not keep the cursor's row locked.
            let settings = "SET LOCAL synchronous_commit = on; SET LOCAL statement_timeout = '10s'; \
                            SET LOCAL idle_in_transaction_session_timeout = '10s'";
            transaction.batch_execute(settings).await?;
            let advance = "UPDATE stocklock_cursors SET entry_ms = $3, entry_seq = $4, \
                             confirmed = greatest(confirmed, ARRAY[$3::bigint, $4::bigint]) \
                           WHERE (shop, partition, entry_ms, entry_seq, writer_epoch) = ($1, $2, $5, $6, $7)";
            let new = last.entry.max(cursor);
            let values = [
                &shop as _, &partition as _, &new.ms as _, &new.seq as _, &cursor.ms as _, &cursor.seq as _, &epoch as _,
            ];
            if transaction.execute(advance, &values).await? == 0 {
                return Ok(false);
            }
            rows::insert_events(&transaction, shop, events).await?;
            transaction.commit().await.map(|()| true)
        })
        .await
    }

    /// The first complete entries from `from` to `to`.
    pub async fn read_page(
        &self,
        partition: u8,
        from: EntryId,
        to: EntryId,
    ) -> Result<Vec<Event>, StoreError> {
        // A comparison of rows alone would not end the index scan at `to`.
        let sql = format!(
            "SELECT {COLUMNS} FROM stocklock_events \
             WHERE shop = $1 AND partition = $2 AND entry_ms BETWEEN $3 AND $5 \
               AND (entry_ms, entry_seq) BETWEEN ($3, $4) AND ($5, $6) \
             ORDER BY entry_ms, entry_seq, position LIMIT $7"
        );
        let numbers = [
            partition.into(),
            from.ms,
            from.seq,
            to.ms,
            to.seq,
            PAGE_ROWS as i64,
        ];
        let values = numbers.each_ref().map(|number| (number as _, Type::INT8));
        let mut rows = self.query(&sql, &values).await?;
        // The limit may have truncated the last entry.
        if let Some(truncated) = rows.get(PAGE_ROWS - 1).map(decode_entry_id) {
            rows.retain(|row| decode_entry_id(row) != truncated);
        }
        decode_events(partition, &rows)
    }

    /// The events that changed `order` after it was placed, oldest first.
    pub async fn read_order_changes(&self, order: EventId) -> Result<Vec<Event>, StoreError> {
        // One SELECT for each index.
        let sql = format!(
            "SELECT {COLUMNS} FROM stocklock_events WHERE shop = $1 AND order_id = $2 \
               AND kind IN ('confirmed', 'cancelled', 'refunded', 'expired') \
             UNION ALL SELECT {COLUMNS} FROM stocklock_events WHERE shop = $1 AND order_id = $2 \
               AND kind = 'extended' \
             ORDER BY entry_ms, entry_seq, position"
        );
        decode_events(
            order.partition,
            &self
                .query(&sql, &[(&order.to_string(), Type::TEXT)])
                .await?,
        )
    }

    /// Runs one statement, in which `$1` is the shop. It prepares nothing, so it works through PgBouncer.
    async fn query(&self, sql: &str, values: &[Parameter<'_>]) -> Result<Vec<Row>, StoreError> {
        let shop = &*self.shop;
        let values = [&[(&shop as _, Type::TEXT)], values].concat();
        self.run_with_timeout(async |client| client.query_typed(sql, &values).await)
            .await
    }

    /// No ledger failure takes stock, so none is reported as unknown.
    async fn run_with_timeout<T>(
        &self,
        work: impl AsyncFnOnce(&mut Client) -> Result<T, tokio_postgres::Error>,
    ) -> Result<T, StoreError> {
        let client = timeout(QUERY_TIMEOUT, self.postgres.get_migrated_connection()).await;
        let mut checkout = Checkout::new(client.map_err(|_| Fault::LedgerConnectTimeout {
            timeout: QUERY_TIMEOUT,
        })??);
        let reply = checkout.exchange(QUERY_TIMEOUT, work).await;
        reply
            .and_then(|reply| Ok(reply?))
            .map_err(StoreError::without_effect)
    }
}

type Parameter<'a> = (&'a (dyn ToSql + Sync), Type);

impl LedgerPosition {
    pub fn get_gap_until_ms(&self) -> i64 {
        self.registration
            .as_ref()
            .map_or(0, |registration| registration.gap_until_ms)
    }
}
