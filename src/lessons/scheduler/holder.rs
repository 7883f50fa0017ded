//! Tracks which buyer holds each lock.
//!
//! Many locks do not store their holder's name: `setnx` writes the same value for every holder. So
//! the holder is the buyer who last reported taking the lock, for as long as the store shows that
//! lock.

use super::inspector::{Expiry, HeldLock, get_unix_time_ms};
use super::{BuyerStatus, Result, Scheduler};
use crate::history::{EventKind, LossCause};

pub(super) struct Holder {
    pub buyer: usize,
    pub observed: HeldLock,
}

impl Scheduler {
    pub(super) fn get_holder(&self, lock: usize) -> Option<usize> {
        self.holders.get(lock)?.as_ref().map(|holder| holder.buyer)
    }

    /// The lock that the buyer really has, as the store last showed it.
    pub(super) fn get_held_lock(&self, index: usize) -> Option<&HeldLock> {
        let holder = self.holders.iter().flatten().find(|it| it.buyer == index);
        holder.map(|holder| &holder.observed)
    }

    /// Reads the store, not the cached holder.
    pub(super) async fn still_has_lock(&mut self, index: usize) -> Result<bool> {
        let lock = self.buyers[index].lock_index;
        Ok(self.get_holder(lock) == Some(index) && self.is_still_held(lock).await?)
    }

    /// Returns whether the buyer had its lock.
    pub(super) fn clear_holder(&mut self, index: usize) -> bool {
        let holder = self.holders.get_mut(self.buyers[index].lock_index);
        holder.is_some_and(|holder| holder.take_if(|it| it.buyer == index).is_some())
    }

    /// Makes the buyer the holder. Returns the previous holder, if its lease had not expired.
    pub(super) async fn handle_acquired(&mut self, index: usize) -> Result<Option<char>> {
        self.buyers[index].assumes_lock_held = true;
        let lock = self.buyers[index].lock_index;
        let Some(inspector) = &self.stores.inspector else {
            self.holders[lock] = Some(Holder {
                buyer: index,
                observed: HeldLock::IN_PROCESS,
            });
            return Ok(None);
        };
        let observed = inspector.read_lock(lock).await?;
        let mut displaced = None;
        if let Some(previous) = self.holders[lock].as_ref().filter(|it| it.buyer != index) {
            match previous.observed.expiry {
                // The lock is unchanged, so `check_lock` credited it to the wrong waiter.
                Expiry::WithSession if observed.as_ref() == Some(&previous.observed) => {}
                Expiry::At(end_ms) if end_ms > get_unix_time_ms() => {
                    displaced = Some(self.get_buyer_name(previous.buyer))
                }
                _ => self.record_lock_loss(lock, LossCause::Expired).await?,
            }
        }
        self.holders[lock] = observed.map(|observed| Holder {
            buyer: index,
            observed,
        });
        Ok(displaced)
    }

    /// Whose lock the buyer's release has removed.
    pub(super) async fn handle_released(&mut self, index: usize) -> Result<Option<char>> {
        self.buyers[index].assumes_lock_held = false;
        if self.clear_holder(index) || self.stores.inspector.is_none() {
            return Ok(Some(self.get_buyer_name(index)));
        }
        let lock = self.buyers[index].lock_index;
        if self.is_still_held(lock).await? {
            return Ok(None);
        }
        Ok(self.holders[lock]
            .take()
            .map(|holder| self.get_buyer_name(holder.buyer)))
    }

    /// Another's lock counts as renewed only if the store shows that its expiry moved.
    pub(super) async fn handle_renewed(&mut self, index: usize) -> Result<()> {
        let lock = self.buyers[index].lock_index;
        let Some((holder, previous)) = self.holders[lock]
            .as_ref()
            .map(|it| (it.buyer, it.observed.expiry))
        else {
            return Ok(());
        };
        let is_held = self.is_still_held(lock).await?;
        let moved = (self.holders[lock].as_ref()).is_some_and(|it| it.observed.expiry != previous);
        let what = EventKind::Renewed {
            whose: Some(self.get_buyer_name(holder)),
        };
        if is_held && (holder == index || moved) {
            self.record_renewal(index, what).await?;
        }
        Ok(())
    }

    /// Records an expiry for each held lock that is no longer in the store.
    pub(super) async fn poll_locks(&mut self) -> Result<()> {
        self.poll_locks_with_cause(LossCause::Expired).await
    }

    pub(super) async fn poll_locks_with_cause(&mut self, cause: LossCause) -> Result<()> {
        for lock in 0..self.holders.len() {
            self.poll_lock(lock, cause).await?;
        }
        Ok(())
    }

    async fn poll_lock(&mut self, lock: usize, cause: LossCause) -> Result<()> {
        if !self.is_still_held(lock).await? {
            self.record_lock_loss(lock, cause).await?;
        }
        // etcd, ZooKeeper and Postgres grant the lock to the next waiter even if that waiter is
        // paused, and so cannot report it.
        if self.holders[lock].is_none()
            && let Some(buyer) = self
                .find_oldest_waiter()
                .filter(|&index| !self.is_instance_running(index))
            && let Some(inspector) = &self.stores.inspector
            && let Some(observed) = inspector.read_lock(lock).await?
            && observed.expiry == Expiry::WithSession
        {
            self.holders[lock] = Some(Holder { buyer, observed });
        }
        Ok(())
    }

    fn find_oldest_waiter(&self) -> Option<usize> {
        let waiting_since = |index| {
            let name = self.get_buyer_name(index);
            let last = self.events.iter().rposition(|event| match event.kind {
                EventKind::LockGone { whose, .. } => whose == name,
                EventKind::Paused { .. } | EventKind::Resumed { .. } | EventKind::Killed { .. } => {
                    false
                }
                _ => event.buyer == Some(name),
            })?;
            (self.events[last].kind == EventKind::Waiting).then_some((last, index))
        };
        let waiters = (0..self.buyers.len()).filter_map(waiting_since);
        waiters.min().map(|(_, index)| index)
    }

    async fn is_still_held(&mut self, lock: usize) -> Result<bool> {
        let (Some(holder), Some(inspector)) = (&mut self.holders[lock], &self.stores.inspector)
        else {
            return Ok(true);
        };
        let same = inspector
            .read_lock(lock)
            .await?
            .filter(|now| now.identity == holder.observed.identity);
        Ok(same.map(|now| holder.observed = now).is_some())
    }

    async fn record_lock_loss(&mut self, lock: usize, cause: LossCause) -> Result<()> {
        let Some(Holder { buyer, .. }) = self.holders[lock].take() else {
            return Ok(());
        };
        let cause = match self.buyers[buyer].status {
            BuyerStatus::Done { .. } => LossCause::CleanedUp,
            BuyerStatus::Dead if self.subject.row.get_lock_server().is_sql() => {
                LossCause::Disconnected
            }
            _ => cause,
        };
        let whose = self.get_buyer_name(buyer);
        self.record_event(None, EventKind::LockGone { whose, cause })
            .await
    }
}
