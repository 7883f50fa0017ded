//! ZooKeeper sessions. A session's timeout is its lease, so there is one for each length of lease.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::timeout;
use zookeeper_client::{Client, Error};

use crate::store::{BadAddress, Cause, StoreError, create_round_trip_counter};

const TIMEOUT: Duration = Duration::from_secs(3);
/// The client's connect timeout is the requested session timeout, so this is a lower bound on both.
const MIN_LEASE: Duration = Duration::from_millis(200);
const MAX_CACHED_SESSIONS: usize = 8;

/// The sessions that new callers use. An evicted session closes, which deletes its nodes, when its
/// last caller finishes.
type SessionCache = Arc<Mutex<VecDeque<(Duration, Client)>>>;

pub struct Sessions {
    servers: String,
    cache: SessionCache,
    /// Held while connecting, so that concurrent callers open one session.
    connect_lock: tokio::sync::Mutex<()>,
    round_trips: metrics::Counter,
}

#[derive(Clone)]
pub struct Session {
    pub client: Client,
    cache: SessionCache,
    round_trips: metrics::Counter,
}

impl Sessions {
    pub fn new(servers: &str) -> Result<Self, BadAddress> {
        let servers = servers.trim();
        let hosts = servers.split('/').next().unwrap_or_default();
        let is_address = |address: &str| {
            let (host, port) = address.rsplit_once(':').unwrap_or((address, "2181"));
            !host.is_empty() && !host.contains('@') && port.parse::<u16>().is_ok()
        };
        if !hosts.split(',').all(is_address) {
            return Err(BadAddress(
                "a ZooKeeper address has the form HOST:PORT[,HOST:PORT][/ROOT]".into(),
            ));
        }
        Ok(Self {
            servers: servers.to_owned(),
            cache: SessionCache::default(),
            connect_lock: tokio::sync::Mutex::default(),
            round_trips: create_round_trip_counter("zookeeper"),
        })
    }

    pub async fn get_or_connect(&self, lease: Duration) -> Result<Session, StoreError> {
        let lease = lease.max(MIN_LEASE);
        let client = match self.find(lease) {
            Some(client) => client,
            None => {
                let connected = timeout(TIMEOUT, Box::pin(self.connect(lease))).await;
                connected.unwrap_or(Err(Error::Timeout)).map_err(|error| {
                    let server = format!("ZooKeeper at {}", self.servers);
                    StoreError::Unavailable(Cause::from_connect_error(server, error))
                })?
            }
        };
        let cache = Arc::clone(&self.cache);
        let round_trips = self.round_trips.clone();
        Ok(Session {
            client,
            cache,
            round_trips,
        })
    }

    fn find(&self, lease: Duration) -> Option<Client> {
        let mut cache = self.cache.lock();
        cache.retain(|(_, client)| !client.state().is_terminated());
        let found = cache.iter().find(|(ttl, _)| *ttl == lease);
        found.map(|(_, client)| client.clone())
    }

    async fn connect(&self, lease: Duration) -> Result<Client, Error> {
        let _guard = self.connect_lock.lock().await;
        if let Some(client) = self.find(lease) {
            return Ok(client);
        }
        let connector = Client::connector()
            .with_session_timeout(lease)
            .with_fail_eagerly();
        let client = connector.connect(&self.servers).await?;
        let mut cache = self.cache.lock();
        cache.truncate(MAX_CACHED_SESSIONS - 1);
        cache.push_front((lease, client.clone()));
        Ok(client)
    }
}

impl Session {
    /// Whether the node at `path` exists, as confirmed by a quorum.
    ///
    /// A server serves reads from its own copy, even for a while after it is partitioned from the
    /// others, which may have expired the session. So this is a write, though it changes nothing.
    pub async fn confirm_node(self, path: String) -> Result<bool, StoreError> {
        const ANY_VERSION: i32 = -1;
        let check = async {
            let mut write = self.client.new_multi_writer();
            write.add_check_version(&path, ANY_VERSION)?;
            Ok(write.commit().await?)
        };
        Ok(self.call(check).await?.is_some())
    }

    /// Deletes the node at `path`. Returns false if it has children.
    pub async fn delete_if_empty(&self, path: &str) -> Result<bool, StoreError> {
        let deletion = async {
            match self.client.delete(path, None).await {
                Err(Error::NotEmpty) => Ok(false),
                result => result.map(|()| true),
            }
        };
        Ok(self.call(deletion).await?.unwrap_or(true))
    }

    /// Awaits a request. `None` if its node is missing or the session has expired.
    pub async fn call<T>(
        &self,
        request: impl Future<Output = Result<T, Error>>,
    ) -> Result<Option<T>, StoreError> {
        self.round_trips.increment(1);
        match timeout(TIMEOUT, request)
            .await
            .unwrap_or(Err(Error::Timeout))
        {
            Ok(reply) => Ok(Some(reply)),
            Err(Error::NoNode | Error::SessionExpired) => Ok(None),
            Err(error) => {
                // The request may have left a node behind, which would last as long as the session.
                let id = self.client.session_id();
                self.cache
                    .lock()
                    .retain(|(_, client)| client.session_id() != id);
                Err(StoreError::Unknown(Cause::from_lost_reply(
                    "ZooKeeper",
                    error,
                )))
            }
        }
    }
}
