mod session;

use std::ops::Range;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::{Instant, sleep_until, timeout_at};
use uuid::Uuid;
use zookeeper_client::{Acls, CreateMode, CreateOptions};

use self::session::{Session, Sessions};
use super::primitives::{KeyedMutex, Renewer, Wait, escape, retry_if_failed};
use super::{Claim, Guard, Lock, LockError, Properties, Release};
use crate::probe::{self, Step};
use crate::store::{BadAddress, StoreError};

/// The server deletes a container some time after its last child.
const QUEUE: CreateOptions = CreateMode::Container.with_acls(Acls::anyone_all());
const NODE: CreateOptions = CreateMode::EphemeralSequential.with_acls(Acls::anyone_all());
const CLEAR_LEASE: Duration = Duration::from_secs(10);
const RETRY_DELAY: Duration = Duration::from_millis(50);
/// The numbers that give the order of creation. A queue's counter stays at `i32::MAX` once it gets
/// there: later nodes share that number, or get a negative one if their creations overlap.
const ORDERED_NUMBERS: Range<i64> = 0..i32::MAX as i64;

/// A queue of ephemeral sequential nodes in ZooKeeper. The lowest number holds the lock.
///
/// Each waiter watches only the node ahead of it, so a release wakes one. A node is deleted when
/// its session ends, and the transaction that created it is the fencing token. The lease is the
/// session timeout, which the server keeps between 2 and 20 of its ticks.
///
/// **What breaks it:** ignoring the token. A holder that is paused past its session timeout wakes
/// up believing that it still holds the lock.
pub struct ZooKeeper {
    sessions: Sessions,
    waiters: KeyedMutex,
    renewer: Renewer,
}

/// One caller's node, which is named `<id>_<number>`.
#[derive(Clone)]
struct QueueNode {
    session: Session,
    queue: String,
    id: String,
}

struct CreatedNode {
    path: String,
    number: i64,
    /// The id of the transaction that created it, which is the fencing token.
    zxid: i64,
    requested_at: Instant,
}

/// A node's position in its queue.
enum Position {
    First,
    /// Just after the node at this path.
    Behind(String),
    Missing,
}

impl ZooKeeper {
    /// A lock on the ensemble at `servers`, such as `10.0.0.1:2181,10.0.0.2:2181`.
    pub fn new(servers: &str) -> Result<Self, BadAddress> {
        Ok(Self {
            sessions: Sessions::new(servers)?,
            waiters: KeyedMutex::default(),
            renewer: Renewer::new("zookeeper"),
        })
    }

    /// Joins the queue and waits to be first. `None` if the node was deleted.
    async fn enqueue_and_wait(
        &self,
        name: &str,
        claim: &Claim,
        wait: &mut Wait,
    ) -> Result<Option<Guard>, LockError> {
        let session = self
            .sessions
            .get_or_connect(claim.get_bounded_lease())
            .await?;
        let queue = self.key(name);
        let id = format!("{}_", Uuid::new_v4().simple());
        let node = QueueNode {
            session: session.clone(),
            queue,
            id,
        };
        let own_node = node.clone();
        let mut guard = Guard::from_unlock(retry_if_failed(move || own_node.clone().delete()));

        let Some(CreatedNode {
            path,
            zxid,
            requested_at,
            ..
        }) = node.create_ordered(wait).await?
        else {
            return Ok(None);
        };
        // The client's own pings renew the session. This checks that the session is still alive.
        let ttl = session.client.session_timeout();
        let renew = move || session.clone().confirm_node(path.clone());
        guard.lease = Some(self.renewer.start_renewal(ttl, requested_at, renew));
        probe::reach(Step::LockWritten).await;

        loop {
            let result = match node.get_position().await {
                Ok(Position::First) if !guard.is_lost() => break,
                Ok(Position::First | Position::Missing) => return Ok(None),
                Ok(Position::Behind(predecessor)) => {
                    if let Err(busy) = wait.check_deadline().await {
                        _ = guard.release().await;
                        return Err(busy);
                    }
                    node.wait_for_change(&predecessor, wait.deadline).await
                }
                Err(error) => Err(error),
            };
            // An election closes every connection. The session and its node outlive that.
            if let Err(error) = result {
                if guard.is_lost() || wait.get_remaining().is_zero() {
                    return Err(error.into());
                }
                sleep_until(wait.cap_deadline(RETRY_DELAY)).await;
            }
        }
        guard.token = Some(zxid.cast_unsigned());
        Ok(Some(guard))
    }
}

impl QueueNode {
    /// Creates the node with one of [`ORDERED_NUMBERS`]. A node with any other number never holds
    /// the lock.
    async fn create_ordered(&self, wait: &mut Wait) -> Result<Option<CreatedNode>, LockError> {
        let is_ordered = |created: &CreatedNode| ORDERED_NUMBERS.contains(&created.number);
        match self.create().await? {
            Some(created) if !is_ordered(&created) => {
                self.clone().delete().await?;
                self.delete_exhausted_queue(created.zxid, wait).await?;
                Ok(self.create().await?.filter(is_ordered))
            }
            created => Ok(created),
        }
    }

    /// Waits until the queue that existed at `zxid` is empty and deletes it, which resets its counter.
    /// Callers wait outside the queue, or their nodes would keep it from becoming empty.
    async fn delete_exhausted_queue(&self, zxid: i64, wait: &mut Wait) -> Result<(), LockError> {
        let session = &self.session;
        loop {
            let stat = session.call(session.client.check_stat(&self.queue)).await?;
            let Some(stat) = stat.flatten().filter(|stat| stat.czxid < zxid) else {
                return Ok(());
            };
            if stat.num_children == 0 && session.delete_if_empty(&self.queue).await? {
                return Ok(());
            }
            wait.back_off().await?;
        }
    }

    async fn create(&self) -> Result<Option<CreatedNode>, StoreError> {
        let requested_at = Instant::now();
        let session = &self.session;
        let prefix = format!("{}/{}", self.queue, self.id);
        let create = || session.call(session.client.create(&prefix, &[], &NODE));
        let mut created = create().await?;
        if created.is_none() {
            session
                .call(session.client.mkdir(&self.queue, &QUEUE))
                .await?;
            created = create().await?;
        }
        Ok(created.map(|(stat, number)| CreatedNode {
            path: format!("{prefix}{number}"),
            number: number.into_i64(),
            zxid: stat.czxid,
            requested_at,
        }))
    }

    async fn get_position(&self) -> Result<Position, StoreError> {
        let nodes = list_nodes(&self.session, &self.queue).await?;
        let position = nodes.iter().position(|name| name.starts_with(&self.id));
        Ok(match position {
            None => Position::Missing,
            Some(0) => Position::First,
            Some(position) => Position::Behind(format!("{}/{}", self.queue, nodes[position - 1])),
        })
    }

    async fn wait_for_change(&self, path: &str, deadline: Instant) -> Result<(), StoreError> {
        let watch = self.session.client.check_and_watch_stat(path);
        if let Some((Some(_), watcher)) = self.session.call(watch).await? {
            _ = timeout_at(deadline, watcher.changed()).await;
        }
        Ok(())
    }

    /// Finds the node by its id, as its number is unknown if the reply to its creation was lost.
    async fn delete(self) -> Result<Release, StoreError> {
        let deleted = delete_nodes(&self.session, &self.queue, &self.id).await?;
        Ok(Release::from_owner_check(deleted))
    }
}

/// The queue's nodes, first to last.
async fn list_nodes(session: &Session, queue: &str) -> Result<Vec<String>, StoreError> {
    let nodes = session.call(session.client.list_children(queue)).await?;
    let mut nodes = nodes.unwrap_or_default();
    let parse_number = |node: &String| node.rsplit_once('_')?.1.parse::<i64>().ok();
    // Unsigned, so that every number outside `ORDERED_NUMBERS` sorts last.
    nodes.sort_by_cached_key(|node| parse_number(node).map(i64::cast_unsigned));
    Ok(nodes)
}

/// Deletes the nodes whose names start with `prefix`, and returns whether there were any.
async fn delete_nodes(session: &Session, queue: &str, prefix: &str) -> Result<bool, StoreError> {
    let mut deleted = false;
    // Last first, so that nobody is granted the lock just before losing it.
    for node in list_nodes(session, queue).await?.iter().rev() {
        if node.starts_with(prefix) {
            let deletion = session.client.delete(&format!("{queue}/{node}"), None);
            deleted |= session.call(deletion).await?.is_some();
        }
    }
    Ok(deleted)
}

#[async_trait]
impl Lock for ZooKeeper {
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
        let session = self.sessions.get_or_connect(CLEAR_LEASE).await?;
        delete_nodes(&session, &self.key(name), "").await.map(drop)
    }

    /// The parent of the queue's nodes.
    fn key(&self, name: &str) -> String {
        format!("/stocklock/lock-{}", escape(name))
    }
}
