//! A stream entry: one field, whose name is the encoding and whose value is the concatenated events.

use serde::Deserialize;

use crate::inventory::Error;
use crate::inventory::domain::{EntryId, Event, EventId, InvalidEventId};
use crate::inventory::storage::legacy::LegacyFormat;

/// The field that `append_entry` in `prelude/stream.lua` writes.
const ENCODING: &str = "v2";

/// An entry as a script returns it.
#[derive(Deserialize)]
pub struct StreamEntry<'a> {
    id: &'a str,
    encoding: &'a str,
    bytes: &'a [u8],
}

impl StreamEntry<'_> {
    pub fn decode_events(
        &self,
        partition: u8,
        legacy_format: Option<&dyn LegacyFormat>,
    ) -> Result<Vec<Event>, Error> {
        let entry =
            EntryId::parse(self.id).ok_or_else(|| Error::from_unreadable(InvalidEventId))?;
        let mut events = Vec::new();
        if let Some(format) = legacy_format.filter(|_| self.encoding != ENCODING) {
            events = format.decode_entry(self.encoding, self.bytes)?;
        } else {
            let mut values = rmp_serde::Deserializer::new(self.bytes);
            while !values.get_ref().is_empty() {
                events.push(Event::deserialize(&mut values).map_err(Error::from_unreadable)?);
            }
        }
        let mut position = 0;
        for event in &mut events {
            event.id = EventId {
                partition,
                entry,
                position,
            };
            position += event.get_row_count();
        }
        Ok(events)
    }
}
