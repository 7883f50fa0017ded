//! Feeds: the whole shop's events, or one item's, from a cursor.

use std::sync::Arc;

use futures_util::future::join_all;

use super::items::ItemService;
use crate::inventory::Error;
use crate::inventory::domain::{
    Conflict, EntryId, Event, EventId, EventKind, FeedCursor, FeedPage, Identifier, MAX_LINES,
    ShopMetadata, to_timestamp,
};
use crate::inventory::durability::GuardedPartition;
use crate::inventory::ledger::{Archive, EventLog, get_next_entry};
use crate::inventory::storage::{MAX_PAGE_BYTES, PartitionReader, ReadStream, StreamPage};

/// The approximate size of one event in the stream.
const EVENT_BYTES: usize = 64;
/// An item's events are filtered from its partition's. This bounds the work of one request.
const MAX_SCANNED_EVENTS: usize = 200_000;
/// Bounds the memory of one request, whose events may be large carts.
const MAX_PAGE_LINES: usize = 4000;

pub struct FeedService {
    shop: ShopMetadata,
    partitions: Vec<PartitionFeed>,
    items: Arc<ItemService<GuardedPartition>>,
}

struct PartitionFeed {
    partition: Arc<GuardedPartition>,
    archive: Archive,
}

impl FeedService {
    pub(super) fn new(
        shop: ShopMetadata,
        partitions: Vec<(Arc<GuardedPartition>, Archive)>,
        items: Arc<ItemService<GuardedPartition>>,
    ) -> Self {
        let partitions = partitions
            .into_iter()
            .map(|(partition, archive)| PartitionFeed { partition, archive });
        Self {
            shop,
            partitions: partitions.collect(),
            items,
        }
    }

    /// Up to `limit` events of the orders that include `sku`.
    pub async fn read_item_feed(
        &self,
        sku: &Identifier,
        cursor: FeedCursor,
        limit: u16,
    ) -> Result<FeedPage, Error> {
        let index = self.shop.get_partition_index(sku);
        if cursor
            .list_partitions()
            .any(|number| usize::from(number) != index)
        {
            return Err(Conflict::ForeignCursor.into());
        }
        self.items.get_item(sku).await?;
        self.partitions[index]
            .read_page(&cursor, limit.into(), MAX_PAGE_LINES, Some(sku))
            .await
    }

    /// Up to `limit` events of the whole shop.
    pub async fn read_shop_feed(&self, cursor: FeedCursor, limit: u16) -> Result<FeedPage, Error> {
        if cursor
            .list_partitions()
            .any(|number| number >= self.shop.partition_count)
        {
            return Err(Conflict::ForeignCursor.into());
        }
        let limit = usize::from(limit);
        let reads = self
            .partitions
            .iter()
            .map(|feed| self.read_unless_unreachable(feed, &cursor, limit));
        let mut merged = FeedPage::default();
        let mut failure = None;
        for result in join_all(reads).await {
            match result {
                Ok(mut page) => {
                    merged.events.append(&mut page.events);
                    merged.has_more |= page.has_more;
                    merged.clock_skews.append(&mut page.clock_skews);
                }
                Err(error) => failure = Some(error),
            }
        }
        // A failed shard does not block the others' events, but the feed never reports its end.
        if let Some(error) = failure.clone().filter(|_| merged.events.is_empty()) {
            return Err(error);
        }
        merged.has_more |= failure.is_some() || merged.events.len() > limit;
        merged.events.sort_by_key(|event| event.id.entry);
        merged.events.truncate(limit);
        merged.next = cursor;
        merged
            .events
            .iter()
            .for_each(|event| merged.next.advance_to(event.id));
        Ok(merged)
    }

    async fn read_unless_unreachable(
        &self,
        feed: &PartitionFeed,
        cursor: &FeedCursor,
        limit: usize,
    ) -> Result<FeedPage, Error> {
        match feed.partition.get_last_failure() {
            Some(error @ Error::Store(_)) if self.partitions.len() > 1 => Err(error),
            _ => {
                feed.read_page(
                    cursor,
                    limit,
                    (MAX_PAGE_LINES / self.partitions.len()).max(limit + MAX_LINES),
                    None,
                )
                .await
            }
        }
    }
}

impl PartitionFeed {
    /// Fails unless the shop has `last_consumed` and every later event. `first_page` starts at its entry.
    /// For a new consumer, returns the entry to start at, if earlier events are lost.
    async fn check_cursor(
        &self,
        last_consumed: Option<EventId>,
        first_page: &StreamPage,
    ) -> Result<Option<EntryId>, Error> {
        let from = last_consumed.map(|id| id.entry).unwrap_or_default();
        let mut has_entry = first_page.has_first_entry && from.ms > 0;
        if from.ms < first_page.trimmed_ms {
            let mut gap_until_ms = first_page.trimmed_ms;
            if let Some(ledger) = self.archive.get_ledger()? {
                let position = ledger.read_position(self.partition.number()).await?;
                gap_until_ms = gap_until_ms.min(position.get_gap_until_ms());
            }
            if from.ms < gap_until_ms {
                return match last_consumed {
                    Some(_) => Err(Conflict::CursorBeforeGap(to_timestamp(gap_until_ms)).into()),
                    None => Ok(Some(EntryId::from_ms(gap_until_ms))),
                };
            }
            has_entry = first_page
                .events
                .first()
                .is_some_and(|event| event.id.entry == from);
        }
        match last_consumed {
            Some(id) if !has_entry => {
                self.partition.require_current_primary().await?;
                Err(Conflict::UnknownCursor(id).into())
            }
            _ => Ok(None),
        }
    }

    async fn read_page(
        &self,
        cursor: &FeedCursor,
        limit: usize,
        max_lines: usize,
        sku: Option<&Identifier>,
    ) -> Result<FeedPage, Error> {
        let log = EventLog {
            partition: &*self.partition,
            ledger: self.archive.get_ledger(),
        };
        let last_consumed = cursor.get_position(self.partition.number());
        let mut feed = FeedPage {
            events: Vec::new(),
            next: cursor.clone(),
            has_more: true,
            clock_skews: [(
                self.partition.number(),
                self.partition.get_status().clock_skew,
            )]
            .into(),
        };
        let mut from = last_consumed.map(|id| id.entry).unwrap_or_default();
        let mut is_cursor_checked = false;
        let mut line_count = 0;
        let mut scanned_count = 0;
        let mut has_waited_for_replicas = false;
        while scanned_count < MAX_SCANNED_EVENTS {
            let to = self.partition.get_confirmed_entry();
            // A busy item fills its page from the first few entries, so reads start small and double.
            let max_bytes = MAX_PAGE_BYTES.min((limit + scanned_count) * EVENT_BYTES);
            let page = log
                .read_page(ReadStream {
                    from,
                    to,
                    max_bytes,
                    sku: sku.cloned(),
                })
                .await?;
            if !std::mem::replace(&mut is_cursor_checked, true)
                && let Some(start) = self.check_cursor(last_consumed, &page).await?
            {
                from = start;
                continue;
            }
            from = get_next_entry(&page.events).unwrap_or(from);
            let is_at_end = page.events.is_empty() || from > to;
            // Redis has also scanned the entries that it omitted.
            scanned_count += page.events.len().max(max_bytes / EVENT_BYTES);
            for event in page
                .events
                .into_iter()
                .filter(|event| Some(event.id) > last_consumed)
            {
                let is_match = sku.is_none_or(|sku| is_order_event_for(sku, &event));
                line_count += if is_match { event.lines.len() } else { 0 };
                if is_match && (feed.events.len() == limit || line_count > max_lines) {
                    return Ok(feed);
                }
                feed.next.advance_to(event.id);
                feed.events.extend(is_match.then_some(event));
            }
            if is_at_end && (has_waited_for_replicas || page.newest_entry <= to) {
                return Ok(FeedPage {
                    has_more: false,
                    ..feed
                });
            }
            if is_at_end {
                // Another instance wrote the rest, and the replicas may not have it yet.
                self.partition.wait_until_durable(page.newest_entry).await?;
                has_waited_for_replicas = true;
            }
        }
        Ok(feed)
    }
}

fn is_order_event_for(sku: &Identifier, event: &Event) -> bool {
    event.get_order_id().is_some()
        && event.kind != EventKind::Voided
        && event.lines.iter().any(|line| line.sku == *sku)
}
