//! Redis connections that one buyer uses exclusively, from a pool for each primary.

use std::collections::HashMap;
use std::time::Duration;

use deadpool_redis::{Connection, Manager, Pool, PoolError, Runtime, Timeouts};
use parking_lot::Mutex;
use redis::{FromRedisValue, Pipeline};

use crate::lock::LockError;
use crate::store::{self, Cause, Redis, StoreError};

/// Even a buyer who will not wait for a lock waits this long for a pooled connection.
pub(super) const MIN_CHECKOUT_WAIT: Duration = Duration::from_secs(1);

pub(super) struct Pools {
    redis: Redis,
    size: usize,
    by_address: Mutex<HashMap<String, Pool>>,
    round_trips: metrics::Counter,
}

impl Pools {
    pub fn new(redis: Redis, size: usize) -> Self {
        Self {
            redis,
            size,
            by_address: Mutex::default(),
            round_trips: store::create_round_trip_counter("redis"),
        }
    }

    /// A connection to the primary that owns `key`, or [`LockError::Busy`] if the wait times out.
    pub async fn checkout(&self, key: &str, wait: Duration) -> Result<Connection, LockError> {
        let client = self.redis.get_client(key).await?;
        let server = client.get_connection_info();
        let new_pool = || {
            let manager =
                Manager::new_with_config(server.clone(), store::build_connection_config());
            let pool = Pool::builder(manager.expect("the address is already parsed"));
            let pool = pool.runtime(Runtime::Tokio1).max_size(self.size);
            pool.build().expect("a runtime is set")
        };
        let address = server.addr().to_string();
        let pool = (self
            .by_address
            .lock()
            .entry(address)
            .or_insert_with(new_pool))
        .clone();
        let timeouts = Timeouts {
            wait: Some(wait.max(MIN_CHECKOUT_WAIT)),
            ..pool.timeouts()
        };
        // The pool tests a connection, and ends any `WATCH` on it, at each checkout.
        self.round_trips.increment(1);
        pool.timeout_get(&timeouts).await.map_err(|error| {
            if matches!(error, PoolError::Timeout(_)) {
                return LockError::Busy;
            }
            self.redis.invalidate_routes();
            StoreError::Unavailable(Cause::from_connect_error("Redis", error)).into()
        })
    }

    pub async fn send<T: FromRedisValue>(
        &self,
        connection: &mut Connection,
        commands: &Pipeline,
    ) -> Result<T, StoreError> {
        self.round_trips.increment(1);
        commands.query_async(connection).await.map_err(|error| {
            self.redis.invalidate_routes();
            StoreError::Unknown(match error.code() {
                Some(code) => {
                    Cause::from_server_reply("Redis", code, error.detail().unwrap_or_default())
                }
                None => Cause::from_lost_reply("Redis", error),
            })
        })
    }
}
