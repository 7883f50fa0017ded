use async_trait::async_trait;
use tokio::time::{Instant, timeout_at};

use super::primitives::{KeyedMutex, Renewer, Wait, escape, retry_in_background};
use super::{Claim, Guard, Lock, LockError, Properties, Release};
use crate::probe::{self, Step};
use crate::store::{BadAddress, EtcdClient, QueuePosition, StoreError};

/// A queue of keys in etcd, each tied to a lease. The oldest key holds the lock.
///
/// The revision at which the key was created is the fencing token. Each caller has a lease of its
/// own, since two callers on one lease would share a key. Leases are whole seconds,
/// and the server raises short ones to about two.
///
/// **What breaks it:** ignoring the token. Consensus keeps the lock through a failover, but cannot
/// stop a paused holder from waking up and writing.
pub struct Etcd {
    client: EtcdClient,
    waiters: KeyedMutex,
    renewer: Renewer,
}

/// One caller's key, and the lease that keeps it.
#[derive(Clone)]
struct QueueKey {
    client: EtcdClient,
    key: String,
    lease_id: u64,
}

impl Etcd {
    /// A lock on the etcd at `urls`, such as `http://10.0.0.1:2379,http://10.0.0.2:2379`. When one
    /// endpoint fails, it uses the next.
    pub fn new(urls: &str) -> Result<Self, BadAddress> {
        Ok(Self {
            client: EtcdClient::open(urls)?,
            waiters: KeyedMutex::default(),
            renewer: Renewer::new("etcd"),
        })
    }

    /// Joins the queue and waits to be first. `None` if the queue key expired.
    async fn enqueue_and_wait(
        &self,
        name: &str,
        claim: &Claim,
        wait: &mut Wait,
    ) -> Result<Option<Guard>, LockError> {
        let client = &self.client;
        let prefix = self.key(name);
        let requested_at = Instant::now();
        let (lease_id, ttl) = client.grant_lease(claim.get_bounded_lease()).await?;
        let key = format!("{prefix}{lease_id:x}");
        let queue_key = QueueKey {
            client: client.clone(),
            key: key.clone(),
            lease_id,
        };
        let mut guard = Guard::from_unlock(queue_key.clone().delete());

        let Some(QueuePosition {
            revision,
            is_oldest,
        }) = client.enqueue(&prefix, &key, lease_id).await?
        else {
            return Ok(None);
        };
        let renew = move || queue_key.clone().renew(revision);
        guard.lease = Some(self.renewer.start_renewal(ttl, requested_at, renew));
        probe::reach(Step::LockWritten).await;

        if !is_oldest {
            if let Err(busy) = wait.check_deadline().await {
                _ = guard.release().await;
                return Err(busy);
            }
            let waiting = timeout_at(wait.deadline, client.wait_until_oldest(&prefix, revision));
            let Ok(still_queued) = waiting.await else {
                _ = guard.release().await;
                return Err(LockError::Busy);
            };
            // A waiter's lease can expire before it reaches the front.
            if !still_queued? || guard.is_lost() {
                return Ok(None);
            }
        }
        guard.token = Some(revision);
        Ok(Some(guard))
    }
}

impl QueueKey {
    async fn renew(self, revision: u64) -> Result<bool, StoreError> {
        if self.client.get_create_revision(&self.key).await? != Some(revision) {
            return Ok(false);
        }
        self.client.keep_alive(self.lease_id).await.map(|()| true)
    }

    async fn delete(self) -> Result<Release, StoreError> {
        let deleted = self.client.delete(&self.key).await;
        // Revoking also deletes the key, if the delete failed or came before the key's creation.
        retry_in_background(move || {
            let queue_key = self.clone();
            async move { queue_key.client.revoke_lease(queue_key.lease_id).await }
        });
        deleted.map(Release::from_owner_check)
    }
}

#[async_trait]
impl Lock for Etcd {
    fn properties(&self) -> Properties {
        Properties::FENCED
    }

    async fn acquire(&self, name: &str, claim: Claim) -> Result<Guard, LockError> {
        let mut wait = Wait::new(&claim);
        let _first_waiter = self.waiters.entry(name).lock(&mut wait).await?;
        loop {
            match self.enqueue_and_wait(name, &claim, &mut wait).await? {
                Some(guard) => return Ok(guard),
                None => wait.back_off().await?,
            }
        }
    }

    async fn clear(&self, name: &str) -> Result<(), StoreError> {
        self.client.delete_prefix(&self.key(name)).await
    }

    /// The prefix of the queue's keys.
    fn key(&self, name: &str) -> String {
        format!("{}/", escape(name))
    }
}
