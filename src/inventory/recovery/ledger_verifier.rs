//! Checks that the ledger has each of a partition's events once, and is still being written to.

use std::collections::VecDeque;
use std::time::Duration;

use futures_util::stream::Fuse;
use futures_util::{StreamExt, TryStreamExt};
use tokio::time::{Instant, sleep};

use super::audit_report::AuditReport;
use crate::inventory::Error;
use crate::inventory::domain::{EntryId, Event, to_timestamp};
use crate::inventory::ledger::{EventPages, Ledger};
use crate::inventory::storage::Description;

/// An event that has waited longer than this is a sign that the export has stopped.
const MAX_EXPORT_DELAY_MS: i64 = 10_000;
/// How long the export then has to show progress.
const PROGRESS_TIMEOUT: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Reads the ledger's events one at a time.
pub(super) struct LedgerReader<P> {
    pages: Fuse<P>,
    page: VecDeque<Event>,
}

/// Events that are waiting for the ledger, although they should not be.
pub(super) struct Backlog {
    partition: u8,
    cursor: EntryId,
    oldest_ms: i64,
    export_error: Option<String>,
}

impl Backlog {
    /// `oldest_ms` is the time of the first event after `cursor`.
    pub fn find_overdue(
        partition: u8,
        cursor: EntryId,
        oldest_ms: i64,
        redis: &Description,
    ) -> Option<Self> {
        let export_error = redis.meta.get_export_error().map(str::to_owned);
        (export_error.is_some() || redis.now_ms - oldest_ms > MAX_EXPORT_DELAY_MS).then_some(Self {
            partition,
            cursor,
            oldest_ms,
            export_error,
        })
    }
}

/// Reports each backlog whose cursor does not move.
pub(super) async fn verify_progress(
    ledger: &Ledger,
    backlogs: Vec<Backlog>,
    report: &mut AuditReport,
) -> Result<(), Error> {
    let deadline = Instant::now() + PROGRESS_TIMEOUT;
    for Backlog {
        partition,
        cursor,
        oldest_ms,
        export_error,
    } in backlogs
    {
        while ledger.read_position(partition).await?.cursor == cursor {
            if Instant::now() > deadline {
                let cause = export_error
                    .as_deref()
                    .unwrap_or("no instance is copying them");
                report.add_problem(format!(
                    "the ledger has stopped: it lacks the events of partition {partition} since {}: {cause}",
                    to_timestamp(oldest_ms)
                ));
                break;
            }
            sleep(POLL_INTERVAL).await;
        }
    }
    Ok(())
}

impl<P: EventPages> LedgerReader<P> {
    pub fn new(pages: P) -> Self {
        Self {
            pages: pages.fuse(),
            page: VecDeque::new(),
        }
    }

    /// Checks that the ledger's next events are exactly `expected`. Both are sorted by id.
    pub async fn compare_events(
        &mut self,
        expected: &[Event],
        report: &mut AuditReport,
    ) -> Result<(), Error> {
        for event in expected {
            let id = event.id;
            while let Some(lost) = self.read_next_if(|actual| actual.id < id).await? {
                report.add_lost_event(&lost);
            }
            match self.read_next_if(|actual| actual.id == id).await? {
                Some(actual) if actual == *event => {}
                Some(_) => report.add_history_conflict(format!(
                    "event {id} differs between Redis and the ledger"
                )),
                None => {
                    report.add_history_conflict(format!("event {id} is missing from the ledger"))
                }
            }
        }
        Ok(())
    }

    pub async fn read_next_if(
        &mut self,
        predicate: impl Fn(&Event) -> bool,
    ) -> Result<Option<Event>, Error> {
        if self.page.is_empty() {
            self.page = self.pages.try_next().await?.unwrap_or_default().into();
        }
        Ok(self.page.pop_front_if(|event| predicate(event)))
    }
}
