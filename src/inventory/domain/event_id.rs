//! The ids of stream entries, and of the events in them.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::MAX_PARTITIONS;

/// A stream entry's id: Redis's clock, and a sequence number within that millisecond.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
pub struct EntryId {
    pub ms: i64,
    pub seq: i64,
}

impl EntryId {
    pub const MAX: Self = Self {
        ms: 99_999_999_999_999,
        seq: i64::MAX,
    };

    pub fn from_ms(ms: i64) -> Self {
        Self { ms, seq: 0 }
    }

    /// The smallest id that is greater than this one.
    pub fn get_successor(self) -> Self {
        Self {
            seq: self.seq + 1,
            ..self
        }
    }

    /// `None` for the id that precedes all entries.
    pub fn get_time(self) -> Option<Timestamp> {
        (self.ms > 0).then(|| to_timestamp(self.ms))
    }

    pub fn parse(id: &str) -> Option<Self> {
        let (ms, seq) = id.split_once('-')?;
        let (ms, seq) = (ms.parse().ok()?, seq.parse::<u32>().ok()?);
        (0..=Timestamp::MAX.as_millisecond())
            .contains(&ms)
            .then_some(Self {
                ms,
                seq: seq.into(),
            })
    }
}

impl fmt::Display for EntryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&join_with_dashes(&[self.ms, self.seq]))
    }
}

/// An event's position. An order's id is that of the event that placed it, so no index is needed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EventId {
    pub partition: u8,
    pub entry: EntryId,
    /// The number of lines that precede it in the entry.
    pub position: u16,
}

impl EventId {
    /// When the event happened, by the shop's clock.
    pub fn get_time(self) -> Timestamp {
        to_timestamp(self.entry.ms)
    }
}

pub fn to_timestamp(ms: i64) -> Timestamp {
    Timestamp::from_millisecond(ms).unwrap_or(Timestamp::MAX)
}

impl fmt::Display for EventId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let EntryId { ms, seq } = self.entry;
        f.write_str(&join_with_dashes(&[
            self.partition.into(),
            ms,
            seq,
            self.position.into(),
        ]))
    }
}

/// Every sale writes an id. `write!` would pass it to the JSON writer in seven pieces.
fn join_with_dashes(numbers: &[i64]) -> String {
    let mut text = String::with_capacity(32);
    for &number in numbers {
        text.push_str(itoa::Buffer::new().format(number));
        text.push('-');
    }
    text.pop();
    text
}

/// The error for text that is not an [`EventId`].
#[derive(Debug, thiserror::Error)]
#[error("not an event id of the form PARTITION-MS-SEQ-POSITION")]
pub struct InvalidEventId;

impl FromStr for EventId {
    type Err = InvalidEventId;

    fn from_str(id: &str) -> Result<Self, InvalidEventId> {
        let parse = || {
            let (partition, rest) = id.split_once('-')?;
            let (entry, position) = rest.rsplit_once('-')?;
            Some(Self {
                partition: partition
                    .parse()
                    .ok()
                    .filter(|&number| number < MAX_PARTITIONS)?,
                entry: EntryId::parse(entry)?,
                position: position.parse().ok()?,
            })
        };
        parse().ok_or(InvalidEventId)
    }
}

impl Serialize for EventId {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for EventId {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let id = String::deserialize(deserializer)?;
        id.parse().map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_round_trips_through_text() {
        let id = EventId {
            partition: 15,
            entry: EntryId {
                ms: 1_800_000_000_000,
                seq: 2,
            },
            position: 9,
        };
        assert_eq!(id.to_string(), "15-1800000000000-2-9");
        assert_eq!(id.to_string().parse::<EventId>().unwrap(), id);
    }

    #[test]
    fn malformed_ids_are_rejected() {
        for id in [
            "",
            "1",
            "1-2-3",
            "16-1-0-0",
            "1--1-0-0",
            "1-1-0-70000",
            "1-1-9223372036854775807-0",
            "a-b-c-d",
        ] {
            assert!(id.parse::<EventId>().is_err(), "{id}");
        }
    }
}
