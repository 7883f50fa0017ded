use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use ring::digest::{SHA256, digest};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout_at};
use tokio_postgres::SimpleQueryMessage;
use tokio_postgres::error::SqlState;

use super::primitives::{KeyedMutex, Renewer, Wait, spawn_detached};
use super::{Claim, Guard, Lock, LockError, Properties, Release};
use crate::probe::{self, Step};
use crate::store::{
    Cause, Checkout, LOCK_WAIT_SLICE, Postgres, StoreError, create_round_trip_counter,
};

const TIMEOUT: Duration = Duration::from_secs(3);
/// Even a caller that will not wait for the lock needs time to connect.
const CONNECT_GRACE: Duration = Duration::from_secs(1);

/// A Postgres advisory lock, held by an open transaction.
///
/// It ends with the transaction, so unlike a session's lock it cannot stay behind on a pooled
/// connection. The lease is the server's timeout for an idle transaction. Postgres knows the lock
/// by a 63-bit hash of its name.
///
/// The fencing token is the id of a transaction that is committed once the lock is held. So it does
/// not repeat after a crash, and each holder costs one write to disk.
///
/// **What breaks it:** ignoring the token, as for any lease. Each holder keeps a connection, so
/// give the lock a pool that the guarded work does not use.
pub struct PostgresAdvisory {
    postgres: Postgres,
    waiters: KeyedMutex,
    renewer: Renewer,
    round_trips: metrics::Counter,
}

/// One attempt's connection, which its renewals and its release share.
struct Transaction {
    checkout: Mutex<Checkout>,
    round_trips: metrics::Counter,
}

impl PostgresAdvisory {
    /// A lock on `postgres`. It needs no table.
    pub fn new(postgres: Postgres) -> Self {
        Self {
            postgres,
            waiters: KeyedMutex::default(),
            renewer: Renewer::new("postgres-advisory"),
            round_trips: create_round_trip_counter("postgres"),
        }
    }

    async fn connect(&self, deadline: Instant) -> Result<Arc<Transaction>, LockError> {
        let client = timeout_at(deadline, self.postgres.get_connection()).await;
        Ok(Arc::new(Transaction {
            checkout: Mutex::new(Checkout::new(client.map_err(|_| LockError::Busy)??)),
            round_trips: self.round_trips.clone(),
        }))
    }
}

/// Opens a transaction and takes lock `id` in it, waiting for up to `lock_timeout`.
async fn try_lock(
    connection: Arc<Transaction>,
    id: i64,
    lease_ms: u64,
    lock_timeout: Duration,
    renewer: Renewer,
) -> Result<Option<Guard>, StoreError> {
    connection.checkout.lock().await.in_transaction = true;
    let lease = format!("SET LOCAL idle_in_transaction_session_timeout = {lease_ms}");
    let lock = match lock_timeout.is_zero() {
        true => format!("SELECT 1 WHERE pg_try_advisory_xact_lock({id})"),
        false => format!(
            "SET LOCAL lock_timeout = {}; SELECT 1 FROM pg_advisory_xact_lock({id})",
            lock_timeout.as_millis().max(1)
        ),
    };
    let granted = connection
        .query_number(&format!("BEGIN; {lease}; {lock}"))
        .await?;
    if granted.is_none() {
        return connection.roll_back().await.map(|_| None);
    }
    let requested_at = Instant::now();
    let token = connection
        .query_number(&build_token_sql(id, &lease))
        .await?;
    let mut guard = Guard::from_unlock(Arc::clone(&connection).roll_back());
    let renew = move || Arc::clone(&connection).check_alive("SELECT 1");
    guard.lease = Some(renewer.start_renewal(Duration::from_millis(lease_ms), requested_at, renew));
    guard.token = token;
    Ok(Some(guard))
}

/// After a crash, Postgres reuses each transaction id that is not in its log on disk. So
/// this commits. A commit waits for the disk only if the transaction wrote to the log, and an empty
/// message is a write that needs no table. A session's lock keeps others out until the next
/// transaction has the lock.
fn build_token_sql(id: i64, set_lease: &str) -> String {
    format!(
        "SET LOCAL synchronous_commit = on;
         SELECT txid_current(), pg_logical_emit_message(true, 'stocklock', ''), pg_advisory_lock({id});
         COMMIT AND CHAIN;
         {set_lease};
         SELECT pg_advisory_xact_lock({id});
         SELECT pg_advisory_unlock({id})"
    )
}

impl Transaction {
    /// The first number in the reply's rows. `None` if it has none, or a wait for a lock timed out.
    async fn query_number(&self, sql: &str) -> Result<Option<u64>, StoreError> {
        self.round_trips.increment(1);
        let mut checkout = self.checkout.lock().await;
        let reply = checkout.exchange(TIMEOUT, async |client| client.simple_query(sql).await);
        match reply.await? {
            Ok(messages) => Ok(messages.iter().find_map(|message| match message {
                SimpleQueryMessage::Row(row) => row.get(0)?.parse().ok(),
                _ => None,
            })),
            Err(error) if error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// A transaction cannot outlive an error or its connection, so any failure is a loss.
    async fn check_alive(self: Arc<Self>, sql: &str) -> Result<bool, StoreError> {
        Ok(self.query_number(sql).await.is_ok())
    }

    async fn roll_back(self: Arc<Self>) -> Result<Release, StoreError> {
        let was_alive = Arc::clone(&self).check_alive("ROLLBACK").await?;
        self.checkout.lock().await.in_transaction = !was_alive;
        Ok(Release::from_owner_check(was_alive))
    }
}

fn compute_lock_id(name: &str) -> i64 {
    let hash = digest(&SHA256, name.as_bytes());
    i64::from_be_bytes(*hash.as_ref().first_chunk().expect("SHA-256 has 32 bytes")) & i64::MAX
}

#[async_trait]
impl Lock for PostgresAdvisory {
    fn properties(&self) -> Properties {
        Properties::FENCED
    }

    async fn acquire(&self, name: &str, claim: Claim) -> Result<Guard, LockError> {
        let mut wait = Wait::new(&claim);
        // Local waiters hold no connection, so they cannot exhaust the pool.
        let _first_waiter = self.waiters.entry(name).lock(&mut wait).await?;
        let mut lock_timeout = Duration::ZERO;
        loop {
            let connection = self
                .connect(wait.deadline.max(Instant::now() + CONNECT_GRACE))
                .await?;
            let attempt = try_lock(
                connection,
                compute_lock_id(name),
                claim.get_lease_ms(),
                lock_timeout,
                self.renewer.clone(),
            );
            if let Some(guard) = spawn_detached(attempt).await? {
                probe::reach(Step::LockWritten).await;
                return Ok(guard);
            }
            wait.check_deadline().await?;
            lock_timeout = wait.get_remaining().min(LOCK_WAIT_SLICE);
        }
    }

    /// Terminates the holder's connection.
    async fn clear(&self, name: &str) -> Result<(), StoreError> {
        let connection = self.connect(Instant::now() + TIMEOUT).await;
        let connection = connection.map_err(|error| match error {
            LockError::Store(error) => error,
            LockError::Busy => StoreError::Unavailable(Cause::from_timeout(
                "the wait for a Postgres connection",
                TIMEOUT,
            )),
        })?;
        let terminate = format!(
            "SELECT pg_terminate_backend(pid, 1000) FROM pg_locks
             WHERE locktype = 'advisory' AND granted AND objsubid = 1
               AND (classid::bigint << 32 | objid::bigint) = {}
               AND database = (SELECT oid FROM pg_database WHERE datname = current_database())",
            compute_lock_id(name)
        );
        connection.query_number(&terminate).await.map(drop)
    }

    /// The advisory lock's id.
    fn key(&self, name: &str) -> String {
        compute_lock_id(name).to_string()
    }
}
