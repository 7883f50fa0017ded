//! Ends leases when a decision says so, and keeps them from ending otherwise.

use std::time::Duration;

use anyhow::ensure;
use tokio::time::{Instant, sleep};

use super::observe::TICK;
use super::{LeaseResult, Run, Timing};
use crate::check::explorer::ActorId;
use crate::check::stores::{LONGEST_GUESSED_LEASE, Lock};
use crate::history::{EventKind, LossCause};

/// How long a lock with no expiry in Redis is waited for, unless the file gives `lease`.
pub const UNSEEN_LEASE: Duration = Duration::from_secs(10);
/// A service may round its own clock down to whole seconds.
pub const UNSEEN_MARGIN: Duration = Duration::from_millis(1100);
const EXPIRY_MARGIN: Duration = Duration::from_millis(50);
/// The lease of an actor that only waits for its turn is kept from falling below this.
const MIN_PRESERVED_LEASE: Duration = Duration::from_millis(500);

impl Run<'_, '_> {
    pub fn get_unseen_lease(&self) -> Duration {
        self.harness.spec.lease.unwrap_or(UNSEEN_LEASE) + UNSEEN_MARGIN
    }

    /// Notices leases that have ended, and extends those of actors that the schedule holds back.
    pub(super) async fn maintain_locks(&mut self) -> anyhow::Result<()> {
        let now = Instant::now();
        let mut is_outdated = false;
        for lock in self.harness.stores.redis.keyspace.list_locks() {
            let Some(expires) = lock.expires else {
                continue;
            };
            let holder = &self.actors[lock.holder];
            // What an actor has left behind ends when a decision says so, however slow the machine is.
            let is_held_back = match holder.is_active() {
                true => holder.get_next_command().is_some() && self.turn != Some(lock.holder),
                false => self.timing == Timing::Shortened,
            };
            if is_held_back && !self.is_outlasting && expires < now + MIN_PRESERVED_LEASE {
                self.harness
                    .stores
                    .redis
                    .expire_lock(&lock, 2 * MIN_PRESERVED_LEASE)
                    .await?;
                is_outdated = true;
            }
            is_outdated |= expires < now;
        }
        match is_outdated {
            true => self.refresh_locks().await,
            false => Ok(()),
        }
    }

    async fn refresh_locks(&mut self) -> anyhow::Result<()> {
        let redis = &mut self.harness.stores.redis;
        let names: Vec<_> = redis
            .keyspace
            .list_locks()
            .into_iter()
            .map(|it| it.key.name)
            .collect();
        self.effect
            .writes
            .extend(redis.refresh_keys(&names, None).await?);
        self.record_lock_ends();
        Ok(())
    }

    pub(super) fn record_lock_ends(&mut self) {
        for end in self.harness.stores.redis.keyspace.take_lock_ends() {
            self.record.lock_ends.push((self.record.steps.len(), end));
            if end.removed_by.is_none() {
                self.effect.has_lapsed_lease |= !self.is_outlasting;
                self.record.has_lapsed_lease |= !self.is_outlasting;
                let whose = self.actors[end.holder].name;
                self.record_event(
                    None,
                    EventKind::LockGone {
                        whose,
                        cause: LossCause::Expired,
                    },
                );
            }
        }
    }

    fn list_leases(&self, holders: &[ActorId]) -> Vec<Lock> {
        let mut locks = self.harness.stores.redis.keyspace.list_locks();
        locks.retain(|it| it.expires.is_some() && holders.contains(&it.holder));
        locks
    }

    pub(super) fn get_last_expiry(&self, holders: &[ActorId]) -> Option<Instant> {
        self.list_leases(holders)
            .iter()
            .filter_map(|it| it.expires)
            .max()
    }

    /// Lets the present leases of `holders` come to their end, unless they are renewed.
    pub(super) async fn end_leases(&mut self, holders: &[ActorId]) -> anyhow::Result<LeaseResult> {
        let was_outlasting = std::mem::replace(&mut self.is_outlasting, true);
        self.refresh_locks().await?;
        let result = match self.get_last_expiry(holders) {
            None => LeaseResult::HadNone,
            Some(_) if self.timing == Timing::Shortened => self.expire_leases(holders).await?,
            // That expiry only cleans up. The file says when the lock ends.
            Some(end)
                if self.harness.spec.lease.is_some()
                    && end > Instant::now() + self.get_unseen_lease() + LONGEST_GUESSED_LEASE =>
            {
                let end = Instant::now() + self.get_unseen_lease();
                self.ensure_time_for(end)?;
                self.wait_until(end).await?;
                LeaseResult::Ended
            }
            Some(end) => {
                let end = self.lease_due.take().unwrap_or(end);
                self.outlast_leases(holders, end + EXPIRY_MARGIN).await?
            }
        };
        self.is_outlasting = was_outlasting;
        Ok(result)
    }

    async fn expire_leases(&mut self, holders: &[ActorId]) -> anyhow::Result<LeaseResult> {
        // A renewal that was already on its way may undo a try.
        while let leases @ [_, ..] = &self.list_leases(holders)[..] {
            self.ensure_time_for(Instant::now())?;
            for lease in leases {
                // Not deleted, since a client may listen for the expiry.
                self.harness
                    .stores
                    .redis
                    .expire_lock(lease, Duration::from_millis(1))
                    .await?;
            }
            sleep(Duration::from_millis(2)).await;
            self.refresh_locks().await?;
        }
        // A subscriber would sleep until the lease's real end.
        if self
            .actors
            .iter()
            .any(|it| it.is_active() && it.is_contending && it.held.is_empty())
        {
            for command in &self.harness.profile.unlock_notifications {
                self.harness.stores.redis.run_command(command).await?;
            }
            self.wake_subscribers();
        }
        Ok(LeaseResult::Ended)
    }

    async fn outlast_leases(
        &mut self,
        holders: &[ActorId],
        end: Instant,
    ) -> anyhow::Result<LeaseResult> {
        self.ensure_time_for(end)?;
        loop {
            match self.get_last_expiry(holders) {
                None => break,
                // Once a lease has been renewed, it is sure to outlive its first end.
                Some(expiry) if expiry > end => return Ok(LeaseResult::Renewed),
                Some(_) => self.wait_until(Instant::now() + TICK).await?,
            }
            self.refresh_locks().await?;
        }
        self.wake_subscribers();
        Ok(LeaseResult::Ended)
    }

    pub(super) async fn remove_locks(&mut self) -> anyhow::Result<()> {
        let redis = &self.harness.stores.redis;
        for lock in redis.keyspace.list_locks() {
            redis.expire_lock(&lock, Duration::ZERO).await?;
        }
        Ok(())
    }

    pub(super) fn ensure_time_for(&self, end: Instant) -> anyhow::Result<()> {
        ensure!(
            end < self.harness.deadline,
            "a schedule must wait {} s for a lease to end, and the time limit leaves less; \
             shorten the lease, or raise --time-limit",
            (end - Instant::now()).as_secs_f64().round()
        );
        Ok(())
    }
}
