//! A page of a feed, and the cursor that marks a consumer's position.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;

use super::{ClockSkew, Event, EventId, InvalidEventId};

/// The last event consumed in each partition. Its text is their ids, joined by dots.
#[derive(Debug, Clone, Default)]
pub struct FeedCursor(BTreeMap<u8, EventId>);

/// Consecutive events, none of which a failover can undo.
#[derive(Debug, Default)]
pub struct FeedPage {
    /// Oldest first within each partition.
    pub events: Vec<Event>,
    /// The cursor for the next request.
    pub next: FeedCursor,
    /// Whether more events may be available now, even if `events` is empty.
    pub has_more: bool,
    /// By partition.
    pub clock_skews: BTreeMap<u8, ClockSkew>,
}

impl FeedPage {
    /// The expiry time of the hold that `event` places or extends, by Redis's clock.
    pub fn get_expiry(&self, event: &Event) -> Option<Timestamp> {
        let clock_skew = self
            .clock_skews
            .get(&event.id.partition)
            .copied()
            .unwrap_or_default();
        Some(clock_skew.to_wall_time(event.get_order_id()?, event.get_expiry()?))
    }
}

impl FeedCursor {
    /// Whether it is at the start of every feed.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get_position(&self, partition: u8) -> Option<EventId> {
        self.0.get(&partition).copied()
    }

    pub fn list_partitions(&self) -> impl Iterator<Item = u8> {
        self.0.keys().copied()
    }

    pub fn advance_to(&mut self, id: EventId) {
        self.0.insert(id.partition, id);
    }
}

impl FromStr for FeedCursor {
    type Err = InvalidEventId;

    fn from_str(text: &str) -> Result<Self, InvalidEventId> {
        let mut cursor = Self::default();
        for id in text.split('.').filter(|_| !text.is_empty()) {
            cursor.advance_to(id.parse()?);
        }
        Ok(cursor)
    }
}

impl fmt::Display for FeedCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ids: Vec<_> = self.0.values().map(EventId::to_string).collect();
        f.write_str(&ids.join("."))
    }
}
