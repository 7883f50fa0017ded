//! A session on Postgres.

use std::fmt::Write;
use std::pin::pin;
use std::time::Duration;

use async_trait::async_trait;
use deadpool_postgres::Client;
use futures_util::TryStreamExt;
use futures_util::future::{OptionFuture, join, join_all};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{SimpleQueryMessage, Statement};

use super::session::{Isolation, Reply, Session, SessionState, SqlError, TextRows, Value};
use crate::store::{Checkout, StoreError};

pub(super) const LIST_TRANSACTIONS: &str = "SELECT pid, cardinality(pg_blocking_pids(pid)) > 0
    FROM pg_stat_activity WHERE xact_start IS NOT NULL";

type Parameter = Box<dyn ToSql + Send + Sync>;

/// It pipelines: `BEGIN` and the queued statements share a round trip with the next statement.
pub(super) struct PostgresSession {
    checkout: Checkout,
    round_trips: metrics::Counter,
    unsent_begin: Option<String>,
    unsent_statements: Vec<(String, Vec<Type>, Vec<Parameter>)>,
}

impl PostgresSession {
    pub fn new(client: Client, round_trips: metrics::Counter) -> Self {
        Self {
            checkout: Checkout::new(client),
            round_trips,
            unsent_begin: None,
            unsent_statements: Vec::new(),
        }
    }
}

#[async_trait]
impl Session for PostgresSession {
    async fn begin(
        &mut self,
        isolation: Isolation,
        lock_timeout: Duration,
        max_run_time: Duration,
        _: Duration,
    ) -> Result<(), SqlError> {
        // To Postgres, zero would mean no limit.
        let timeout_ms = lock_timeout.as_millis().max(1);
        let total_ms = timeout_ms + max_run_time.as_millis();
        let clause = isolation.get_clause();
        self.unsent_begin = Some(format!(
            "BEGIN {clause}; SET LOCAL lock_timeout = {timeout_ms}; SET LOCAL statement_timeout = {total_ms}"
        ));
        self.checkout.in_transaction = true;
        Ok(())
    }

    async fn queue_statement(
        &mut self,
        sql: &str,
        values: &[Value<'_>],
        _: Duration,
    ) -> Result<(), SqlError> {
        let parameters = values.iter().map(|value| match *value {
            Value::Integer(number) => (Type::INT8, Box::new(number) as Parameter),
            Value::Text(text) => (Type::TEXT, Box::new(text.to_owned()) as _),
        });
        let (types, parameters) = parameters.unzip();
        self.unsent_statements
            .push((number_parameters(sql), types, parameters));
        Ok(())
    }

    async fn run_statement(
        &mut self,
        sql: &str,
        values: &[Value<'_>],
        limit: Duration,
    ) -> Result<Reply, SqlError> {
        self.queue_statement(sql, values, limit).await?;
        let begin = self.unsent_begin.take();
        let statements = std::mem::take(&mut self.unsent_statements);
        self.round_trips.increment(1);
        let replies = self.checkout.exchange(limit, async |client| {
            let mut prepared = Vec::new();
            for (sql, types, parameters) in statements {
                prepared.push(run_prepared(
                    client,
                    client.prepare_typed_cached(&sql, &types).await?,
                    parameters,
                ));
            }
            // The driver sends each request when its future is first polled.
            let begun = OptionFuture::from(begin.as_deref().map(|sql| client.batch_execute(sql)));
            let (begun, replies) = join(begun, join_all(prepared)).await;
            begun.transpose()?;
            replies.into_iter().collect::<Result<Vec<_>, _>>()
        });
        Ok(replies
            .await?
            .map_err(classify_error)?
            .pop()
            .unwrap_or_default())
    }

    async fn run_script(&mut self, sql: &str, limit: Duration) -> Result<TextRows, SqlError> {
        self.round_trips.increment(1);
        let messages = self
            .checkout
            .exchange(limit, async |client| client.simple_query(sql).await);
        let messages = messages.await?.map_err(classify_error)?;
        let rows = messages.iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => Some(
                (0..row.len())
                    .map(|index| row.get(index).unwrap_or_default().to_owned())
                    .collect(),
            ),
            _ => None,
        });
        Ok(rows.collect())
    }

    fn can_end_transaction(&self) -> bool {
        self.checkout.in_transaction && !self.checkout.is_awaiting_reply()
    }

    async fn end_transaction(&mut self, sql: &str, limit: Duration) -> Result<(), SqlError> {
        self.unsent_statements.clear();
        if self.unsent_begin.take().is_none() {
            self.run_script(sql, limit).await?;
        }
        self.checkout.in_transaction = false;
        Ok(())
    }
}

async fn run_prepared(
    client: &Client,
    statement: Statement,
    parameters: Vec<Parameter>,
) -> Result<Reply, tokio_postgres::Error> {
    let mut stream = pin!(client.query_raw(&statement, parameters).await?);
    let mut rows = Vec::new();
    while let Some(row) = stream.try_next().await? {
        rows.push(
            (0..row.len())
                .map(|index| row.try_get(index))
                .collect::<Result<_, _>>()?,
        );
    }
    let changed_count = stream.rows_affected().unwrap_or_default();
    Ok(Reply {
        rows,
        changed_count,
    })
}

fn number_parameters(sql: &str) -> String {
    let mut pieces = sql.split('?');
    let mut numbered = pieces.next().unwrap_or_default().to_owned();
    for (number, piece) in (1..).zip(pieces) {
        _ = write!(numbered, "${number}{piece}");
    }
    numbered
}

/// The codes are those of the manual's appendix "PostgreSQL Error Codes".
fn classify_error(error: tokio_postgres::Error) -> SqlError {
    match error.code() {
        Some(&SqlState::T_R_SERIALIZATION_FAILURE) => SqlError::Conflict,
        Some(&SqlState::T_R_DEADLOCK_DETECTED) => SqlError::Deadlock,
        Some(&SqlState::LOCK_NOT_AVAILABLE | &SqlState::QUERY_CANCELED) => SqlError::LockTimeout,
        Some(&SqlState::UNIQUE_VIOLATION) => SqlError::DuplicateKey,
        // A pooler or a compatible server says so if it lost the outcome of a commit.
        Some(
            &SqlState::T_R_STATEMENT_COMPLETION_UNKNOWN | &SqlState::TRANSACTION_RESOLUTION_UNKNOWN,
        ) => StoreError::from(error).into_unknown().into(),
        _ => StoreError::from(error).into(),
    }
}

pub(super) fn parse_transactions(rows: &TextRows) -> Vec<SessionState> {
    let states = rows.iter().filter_map(|row| {
        Some(SessionState {
            id: row[0].parse().ok()?,
            is_blocked: row[1] == "t",
            has_row_lock: false,
        })
    });
    states.collect()
}
