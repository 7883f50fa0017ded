//! Tells whether a process has a job. A worker that blocks on its queue has one whenever it is not
//! blocked there, however long it stays silent.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::command::Shape;
use super::harness::{Harness, QUIET_POLL_INTERVAL};
use crate::harness::wire::{Access, Request};

impl Harness<'_> {
    pub async fn list_blocked_commands(&self, copy: usize) -> Vec<Arc<Request>> {
        let mut blocked = Vec::new();
        for pending in self.services[copy].list_pending() {
            if pending.request.access != Access::None
                && self.stores.is_blocked(&pending).await.unwrap_or(false)
            {
                blocked.push(pending.request);
            }
        }
        blocked
    }

    /// How many workers of `copy` are not waiting on their queue.
    pub fn count_busy_workers(&self, copy: usize) -> usize {
        let idle_count = self.profile.idle_worker_counts.get(copy).unwrap_or(&0);
        let pending = self.services[copy].list_pending().into_iter();
        let waiting = pending.filter(|it| {
            !it.is_held
                && self
                    .profile
                    .background
                    .contains_key(&Shape::from_request(&it.request))
        });
        idle_count.saturating_sub(waiting.count())
    }

    /// Waits until the store has blocked each worker, which shows that its queue is empty too.
    /// Returns the running processes in which that did not happen within `timeout`.
    pub async fn wait_for_idle_workers(&self, timeout: Duration) -> Vec<usize> {
        let deadline = Instant::now() + timeout;
        let mut busy = Vec::new();
        for (copy, &idle_count) in self.profile.idle_worker_counts.iter().enumerate() {
            while idle_count > 0
                && !self.services[copy].needs_restart
                && self.list_blocked_commands(copy).await.len() < idle_count
            {
                if Instant::now() > deadline {
                    busy.push(copy);
                    break;
                }
                sleep(QUIET_POLL_INTERVAL).await;
            }
        }
        busy
    }
}
