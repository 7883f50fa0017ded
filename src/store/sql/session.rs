//! What a connection to either database does, and how it fails.

use std::time::Duration;

use async_trait::async_trait;

use crate::store::StoreError;

/// A null is an empty string.
pub(crate) type TextRows = Vec<Vec<String>>;

/// A pooled connection. If it is dropped in a transaction, the server rolls that back.
#[async_trait]
pub(crate) trait Session: Send {
    /// Each statement of the transaction then waits for locks for at most `lock_timeout`. Postgres starts
    /// that anew with each holder, so there a statement also ends after `max_run_time` more.
    async fn begin(
        &mut self,
        isolation: Isolation,
        lock_timeout: Duration,
        max_run_time: Duration,
        limit: Duration,
    ) -> Result<(), SqlError>;

    /// Prepares `sql` once for each connection, with a `?` for each of `values`. Its columns must be
    /// integers. An `UPDATE` of one row may end in `RETURNING column`.
    async fn run_statement(
        &mut self,
        sql: &str,
        values: &[Value<'_>],
        limit: Duration,
    ) -> Result<Reply, SqlError>;

    /// Like `run_statement`. But it may be sent only with the next, which then reports its error.
    async fn queue_statement(
        &mut self,
        sql: &str,
        values: &[Value<'_>],
        limit: Duration,
    ) -> Result<(), SqlError>;

    /// Runs statements that have no parameters.
    async fn run_script(&mut self, sql: &str, limit: Duration) -> Result<TextRows, SqlError>;

    /// Whether a transaction is open, and no statement of it has timed out.
    fn can_end_transaction(&self) -> bool;

    /// `sql` is `COMMIT` or `ROLLBACK`.
    async fn end_transaction(&mut self, sql: &str, limit: Duration) -> Result<(), SqlError>;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Isolation {
    ReadCommitted,
    RepeatableRead,
    Serializable,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Value<'a> {
    Integer(i64),
    Text(&'a str),
}

#[derive(Debug, Default)]
pub(crate) struct Reply {
    pub rows: Vec<Vec<i64>>,
    /// How many rows it changed, if it writes.
    pub changed_count: u64,
}

/// After any of these but `Store`, the transaction has not committed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum SqlError {
    #[error("a concurrent transaction has changed the row")]
    Conflict,
    #[error("the database ended the transaction to break a deadlock")]
    Deadlock,
    #[error("the wait for a lock timed out")]
    LockTimeout,
    #[error("a unique index has that key already")]
    DuplicateKey,
    #[error(transparent)]
    Store(#[from] StoreError),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct SessionState {
    /// `pg_backend_pid()`, or `connection_id()`.
    pub id: u64,
    /// Whether it waits for another transaction's lock.
    pub is_blocked: bool,
    /// Whether it holds or awaits a row lock. Only MySQL reports that.
    pub has_row_lock: bool,
}

impl Isolation {
    /// The clause for `BEGIN` or `SET TRANSACTION`.
    pub(super) fn get_clause(self) -> &'static str {
        match self {
            Self::ReadCommitted => "ISOLATION LEVEL READ COMMITTED",
            Self::RepeatableRead => "ISOLATION LEVEL REPEATABLE READ",
            Self::Serializable => "ISOLATION LEVEL SERIALIZABLE",
        }
    }
}
