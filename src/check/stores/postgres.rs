//! The check's own Postgres.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use anyhow::{Context, anyhow};
use async_trait::async_trait;
use bytes::Bytes;
use futures_util::SinkExt;
use serde_json::value::RawValue;
use tokio_postgres::SimpleQueryMessage;
use tokio_postgres::error::ErrorPosition;

use super::Change;
use super::schema::{Section, split_postgres_schema};
use super::sessions::name_table;
use super::sql::{Rows, SqlServer};
use crate::harness::servers::PostgresServer;
use crate::harness::wire::Store;

const SESSION_SETTINGS: &str = "SET lock_timeout = '300ms'; SET statement_timeout = '10min'";
/// The data is temporary, and a deadlock is reported at once.
const SERVER_SETTINGS: [&str; 3] = [
    "fsync = off",
    "synchronous_commit = off",
    "deadlock_timeout = 1",
];

pub struct Postgres {
    server: PostgresServer,
    client: deadpool_postgres::Client,
}

impl Postgres {
    pub async fn start(schema: Option<&str>) -> anyhow::Result<Self> {
        let server = PostgresServer::start().await?;
        let pool = crate::store::Postgres::open(&server.url(), 2)?;
        let client = pool.get_connection().await?;
        for setting in SERVER_SETTINGS {
            client
                .batch_execute(&format!("ALTER SYSTEM SET {setting}"))
                .await?;
        }
        client
            .batch_execute(&format!("SELECT pg_reload_conf(); {SESSION_SETTINGS}"))
            .await?;
        if let Some(schema) = schema {
            // It gets a session of its own, since a dump changes its session's settings.
            let session = pool.get_connection().await?;
            for section in split_postgres_schema(schema) {
                let applied = apply_section(&session, &section).await;
                applied
                    .map_err(|error| convert_schema_error(error, &section))
                    .context("`schema` failed")?;
            }
        }
        Ok(Self { server, client })
    }

    async fn has_rows(&self, sql: &str) -> anyhow::Result<bool> {
        Ok(!self.query_rows(sql).await?.is_empty())
    }
}

#[async_trait]
impl SqlServer for Postgres {
    fn get_protocol(&self) -> Store {
        Store::Postgres
    }

    fn address(&self) -> SocketAddr {
        self.server.address()
    }

    fn list_variables(&self, address: SocketAddr) -> Vec<(&'static str, String)> {
        vec![
            // SQLAlchemy takes only the longer name.
            (
                "DATABASE_URL",
                PostgresServer::format_url(address).replacen("postgres:", "postgresql:", 1),
            ),
            ("PGHOST", address.ip().to_string()),
            ("PGPORT", address.port().to_string()),
            ("PGUSER", "postgres".into()),
            ("PGPASSWORD", "postgres".into()),
            ("PGDATABASE", "postgres".into()),
            ("PGSSLMODE", "disable".into()),
        ]
    }

    async fn query_rows(&self, sql: &str) -> anyhow::Result<Rows> {
        let messages = self.client.simple_query(sql).await.map_err(convert_error)?;
        let rows = messages.iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => Some(
                (0..row.len())
                    .map(|it| row.get(it).map(str::to_owned))
                    .collect(),
            ),
            _ => None,
        });
        Ok(rows.collect())
    }

    async fn describe_catalog(&self) -> anyhow::Result<Rows> {
        self.query_rows(include_str!("postgres_catalog.sql")).await
    }

    fn format_digest(&self, columns: &[&str]) -> String {
        format!(
            "sum(hashtextextended(ROW({})::text, 0))",
            columns.join(", ")
        )
    }

    async fn is_blocked(&self, port: u16) -> anyhow::Result<bool> {
        let waiter = format!(
            "SELECT FROM pg_stat_get_activity(NULL) WHERE client_port = {port} AND cardinality(pg_blocking_pids(pid)) > 0"
        );
        self.has_rows(&waiter).await
    }

    async fn has_idle_lock(&self) -> anyhow::Result<bool> {
        let holder = "SELECT FROM pg_locks JOIN pg_stat_get_activity(NULL) USING (pid) \
            WHERE locktype IN ('advisory', 'transactionid') AND granted AND state LIKE 'idle%'";
        self.has_rows(holder).await
    }

    async fn terminate_session(&self, port: u16) -> anyhow::Result<bool> {
        self.has_rows(&format!("SELECT pg_terminate_backend(pid) FROM pg_stat_get_activity(NULL) WHERE client_port = {port}")).await
    }

    async fn start_change_log(&self) -> anyhow::Result<usize> {
        let count = self
            .query_rows(include_str!("postgres_log.sql"))
            .await?
            .concat()
            .pop()
            .flatten();
        Ok(count.unwrap_or_default().parse()?)
    }

    async fn read_changes(&self) -> anyhow::Result<Vec<Change>> {
        let sql =
            "SELECT relname, count, fields FROM stocklock.changes JOIN pg_class ON oid = relation";
        let changes = self.query_rows(sql).await?.into_iter().map(|row| {
            let [table, count, fields] =
                [0, 1, 2].map(|index| row[index].clone().unwrap_or_default());
            let fields = serde_json::from_str::<BTreeMap<String, &RawValue>>(&fields)?
                .into_iter()
                .map(|(name, value)| {
                    // A parsed number would lose its last digits.
                    (
                        name,
                        serde_json::from_str(value.get())
                            .unwrap_or_else(|_| value.get().to_owned()),
                    )
                });
            Ok(Change {
                resource: name_table(&table),
                container: table,
                fields: fields.collect(),
                count: count.parse()?,
            })
        });
        changes.collect()
    }

    async fn undo_changes(&self) -> anyhow::Result<()> {
        self.query_rows("SELECT stocklock.undo_changes()")
            .await
            .map(drop)
            .context("cannot restore the snapshot")
    }
}

async fn apply_section(
    client: &tokio_postgres::Client,
    section: &Section,
) -> Result<(), tokio_postgres::Error> {
    let Some(rows) = &section.rows else {
        return client.batch_execute(&section.sql).await;
    };
    let mut sink = std::pin::pin!(client.copy_in(&section.sql).await?);
    sink.send(Bytes::from(rows.clone())).await?;
    sink.finish().await.map(drop)
}

fn convert_schema_error(error: tokio_postgres::Error, section: &Section) -> anyhow::Error {
    let location = match error.as_db_error().and_then(|it| it.position()) {
        Some(&ErrorPosition::Original(position)) => {
            let before = section
                .sql
                .chars()
                .take((position as usize).saturating_sub(1));
            format!(
                "line {}",
                section.first_line + before.filter(|&it| it == '\n').count()
            )
        }
        _ => format!("the statements from line {}", section.first_line),
    };
    convert_error(error).context(location)
}

fn convert_error(error: tokio_postgres::Error) -> anyhow::Error {
    match error.as_db_error() {
        Some(error) => anyhow!("Postgres error: {}", error.message()),
        None => error.into(),
    }
}
