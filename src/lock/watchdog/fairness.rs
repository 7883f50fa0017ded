//! Keeps the hand-over fair between processes.
//!
//! The releasing process has its next waiter ready, so it would always reacquire first. So if
//! another process received the release message, this one yields until that one has had a turn.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use super::pubsub::{Listeners, PubSub, Releases};
use crate::lock::primitives::Wait;

/// How long another process has to take the lock. It may have timed out, or be paused.
const YIELD_TIMEOUT: Duration = Duration::from_millis(5);
/// How long Redisson counts as waiting after it was last seen. It subscribes only while it waits.
const REDISSON_CONTENTION_TTL: Duration = Duration::from_secs(1);

/// This process's record of the other contenders for one lock.
#[derive(Default)]
pub struct Fairness(Mutex<Contenders>);

#[derive(Default)]
struct Contenders {
    /// The release count that includes this process's own last release.
    own_release_count: u64,
    /// The subscribers to that release, if one is another process that has not had its turn yet.
    awaiting_turn: Option<Listeners>,
    redisson_seen_at: Option<Instant>,
}

impl Fairness {
    /// Records the subscribers to this process's release. `previous_count` is the release count
    /// before it, or `None` if this process was not subscribed.
    pub fn record_release(&self, listeners: Listeners, previous_count: Option<u64>) {
        let own_subscriptions = usize::from(previous_count.is_some());
        let mut contenders = self.0.lock();
        contenders.own_release_count = previous_count.map_or(0, |count| count + 1);
        contenders.awaiting_turn = (listeners.all > own_subscriptions).then_some(listeners);
    }

    /// If another process is awaiting its turn, waits for its release, for up to [`YIELD_TIMEOUT`].
    pub async fn yield_to_contenders(
        &self,
        releases: &Releases,
        pubsub: &PubSub,
        name: &str,
        wait: &Wait,
    ) {
        let (awaiting_turn, target_count) = {
            let mut contenders = self.0.lock();
            (
                contenders.awaiting_turn.take(),
                contenders.own_release_count + 1,
            )
        };
        let Some(listeners) = awaiting_turn.filter(|_| !wait.get_remaining().is_zero()) else {
            return;
        };
        let contender_release = async {
            Some(
                releases
                    .ensure_subscribed(pubsub, name)
                    .await?
                    .wait_for_count(target_count)
                    .await,
            )
        };
        if timeout_at(wait.cap_deadline(YIELD_TIMEOUT), contender_release).await == Ok(Some(true))
            && listeners.all > listeners.stocklock
        {
            self.0.lock().redisson_seen_at = Some(Instant::now());
        }
    }

    /// Redisson serves one holder in a turn, but may take several turns in a row. While it
    /// competes, a fair turn here serves as many holders as it has since our last.
    pub fn get_holder_quota(&self, releases: &Releases) -> Option<u64> {
        let contenders = self.0.lock();
        let is_competing = contenders.redisson_seen_at?.elapsed() < REDISSON_CONTENTION_TTL;
        is_competing.then_some(
            releases
                .get_count()?
                .saturating_sub(contenders.own_release_count)
                .max(1),
        )
    }
}
