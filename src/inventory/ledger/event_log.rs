//! Reads a partition's events in order: from the ledger where the stream is trimmed, then from the stream.

use futures_util::FutureExt;
use futures_util::stream::{self, Stream};

use super::client::Ledger;
use crate::inventory::domain::{EntryId, Event};
use crate::inventory::prefetch::start_request;
use crate::inventory::storage::{PartitionReader, ReadStream, StreamPage};
use crate::inventory::{AdmissionError, Error};

pub struct EventLog<'a, R> {
    pub partition: &'a R,
    /// The error is reported only if a read needs trimmed events. A shop without a ledger has lost those.
    pub ledger: Result<Option<&'a Ledger>, AdmissionError>,
}

/// Events, oldest first, in pages of complete entries. No page is empty.
pub trait EventPages: Stream<Item = Result<Vec<Event>, Error>> + Unpin {}

impl<S: Stream<Item = Result<Vec<Event>, Error>> + Unpin> EventPages for S {}

impl<R: PartitionReader> EventLog<'_, R> {
    /// The events of the entries from `from` to `to`.
    pub fn read_pages(&self, from: EntryId, to: EntryId) -> impl EventPages {
        paginate(from, to, move |from| async move {
            Ok(self.read_page(ReadStream::new(from, to)).await?.events)
        })
    }

    /// The first entries that `query` selects, from either store. Empty only if there is none.
    pub async fn read_page(&self, mut query: ReadStream) -> Result<StreamPage, Error> {
        // Repeats only to skip a trimmed range that had no event, so `query.from` increases.
        loop {
            let mut page = self.partition.query(query.clone()).await?.output;
            if query.from.ms >= page.trimmed_ms || query.from > query.to {
                return Ok(page);
            }
            let last_trimmed = EntryId {
                ms: page.trimmed_ms - 1,
                ..EntryId::MAX
            };
            if let Some(ledger) = self.ledger.clone()? {
                let to = query.to.min(last_trimmed);
                page.events = ledger
                    .read_page(self.partition.number(), query.from, to)
                    .await?;
            }
            if !page.events.is_empty() {
                return Ok(page);
            }
            query.from = EntryId::from_ms(page.trimmed_ms);
        }
    }
}

/// The ledger's events of the entries from `from` to `to`.
pub fn read_ledger_pages(
    ledger: &Ledger,
    partition: u8,
    from: EntryId,
    to: EntryId,
) -> impl EventPages {
    paginate(from, to, move |from| async move {
        Ok(ledger.read_page(partition, from, to).await?)
    })
}

/// Iterates from `from` to `to` with `read_page`, which returns the first entries from an id on. The
/// store reads each page while the caller processes the previous one.
fn paginate<'a, F: Future<Output = Result<Vec<Event>, Error>> + Send + 'a>(
    from: EntryId,
    to: EntryId,
    read_page: impl Fn(EntryId) -> F + Copy + Send + 'a,
) -> impl EventPages + 'a {
    let first_request = (from <= to).then(|| read_page(from).boxed());
    Box::pin(stream::try_unfold(
        first_request,
        move |request| async move {
            let Some(request) = request else {
                return Ok(None);
            };
            let page = request.await?;
            Ok(match get_next_entry(&page) {
                Some(next) if next <= to => {
                    Some((page, Some(start_request(read_page(next)).await)))
                }
                Some(_) => Some((page, None)),
                None => None,
            })
        },
    ))
}

/// The entry id at which the page after `events` starts. `None` if there are no events.
pub fn get_next_entry(events: &[Event]) -> Option<EntryId> {
    events.last().map(|event| event.id.entry.get_successor())
}
