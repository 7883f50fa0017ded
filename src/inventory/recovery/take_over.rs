//! Asks the ledger's writer to stop and to export the rest of its events, before another Redis replaces it.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::inventory::Error;
use crate::inventory::ledger::{Ledger, WriterState};

/// A running instance reads the ledger every second.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Returns whether an instance of the writer has confirmed it for each of `partitions`.
pub(super) async fn request_release(ledger: &Ledger, partitions: &[u8]) -> Result<bool, Error> {
    let mut deadline = Instant::now() + RELEASE_TIMEOUT;
    let mut last_cursors = Vec::new();
    loop {
        let mut cursors = Vec::new();
        for &partition in partitions {
            let position = ledger.read_position(partition).await?;
            let writer = &position.writer;
            if writer.state == WriterState::Active {
                ledger
                    .replace_writer(
                        partition,
                        writer,
                        &writer.with_state(WriterState::Releasing),
                    )
                    .await?;
            }
            cursors.extend((writer.state != WriterState::Released).then_some(position.cursor));
        }
        if cursors.is_empty() || cursors == last_cursors && Instant::now() > deadline {
            return Ok(cursors.is_empty());
        }
        // A writer that has been asked has a finite backlog, and gets the time to export it.
        if cursors != last_cursors {
            deadline = Instant::now() + RELEASE_TIMEOUT;
        }
        last_cursors = cursors;
        sleep(POLL_INTERVAL).await;
    }
}
