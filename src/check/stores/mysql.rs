//! The check's own MySQL or MariaDB.

use std::net::SocketAddr;

use anyhow::{Context, anyhow};
use async_trait::async_trait;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, OptsBuilder, Value};
use tokio::sync::Mutex;

use super::Change;
use super::mysql_log;
use super::schema::split_mysql_schema;
use super::sql::{Rows, SqlServer};
use crate::harness::servers::MysqlServer;
use crate::harness::wire::Store;
use crate::store::{LIST_TRANSACTIONS, SessionState, parse_transactions};

const DEFAULT_DATABASE: &str = "shop";
const SESSION_SETTINGS: &str = "SET lock_wait_timeout = 1, innodb_lock_wait_timeout = 2";
const ER_NO_SUCH_THREAD: u16 = 1094;

pub struct Mysql {
    server: MysqlServer,
    connection: Mutex<Conn>,
    /// The last that the schema uses.
    database: String,
}

impl Mysql {
    pub async fn start(schema: Option<&str>) -> anyhow::Result<Self> {
        let server = MysqlServer::start().await?;
        let options = OptsBuilder::default()
            .ip_or_hostname(server.address().ip().to_string())
            .tcp_port(server.address().port())
            .user(Some("root"))
            .prefer_socket(false);
        // The schema may give root the password that the service's source has.
        let mut connection = Conn::new(options.clone()).await?;
        // It gets a session of its own, since a dump changes its session's settings.
        let mut session = Conn::new(options).await?;
        session
            .query_drop(format!(
                "CREATE DATABASE {DEFAULT_DATABASE}; USE {DEFAULT_DATABASE}"
            ))
            .await?;
        for section in split_mysql_schema(schema.unwrap_or_default()) {
            let applied = session
                .query_drop(&section.sql)
                .await
                .map_err(convert_error);
            applied.with_context(|| format!("`schema` failed: line {}", section.first_line))?;
        }
        let database: Option<Option<String>> = session.query_first("SELECT database()").await?;
        let database = database
            .flatten()
            .context("`schema` dropped its database")?;
        session.disconnect().await?;
        let name = mysql_log::quote_name(&database);
        connection
            .query_drop(format!("USE {name}; {SESSION_SETTINGS}"))
            .await?;
        Ok(Self {
            server,
            connection: Mutex::new(connection),
            database,
        })
    }

    /// The session's id and its state.
    async fn find_session(&self, port: u16) -> anyhow::Result<Option<(String, String)>> {
        let sessions = self.query_rows("SHOW PROCESSLIST").await?;
        let suffix = format!(":{port}");
        let session = sessions
            .iter()
            .find(|row| row[2].as_ref().is_some_and(|host| host.ends_with(&suffix)));
        Ok(session.map(|row| {
            [0, 6]
                .map(|index| row[index].clone().unwrap_or_default())
                .into()
        }))
    }

    async fn list_transactions(&self) -> anyhow::Result<Vec<SessionState>> {
        let rows = self.query_rows(LIST_TRANSACTIONS).await?;
        let status = rows.concat().pop().flatten().unwrap_or_default();
        Ok(parse_transactions(&status))
    }
}

#[async_trait]
impl SqlServer for Mysql {
    fn get_protocol(&self) -> Store {
        Store::Mysql
    }

    fn address(&self) -> SocketAddr {
        self.server.address()
    }

    fn list_variables(&self, address: SocketAddr) -> Vec<(&'static str, String)> {
        vec![
            (
                "DATABASE_URL",
                format!("mysql://root@{address}/{}", self.database),
            ),
            ("MYSQL_HOST", address.ip().to_string()),
            ("MYSQL_PORT", address.port().to_string()),
            ("MYSQL_TCP_PORT", address.port().to_string()),
            ("MYSQL_USER", "root".into()),
            ("MYSQL_PASSWORD", String::new()),
            ("MYSQL_DATABASE", self.database.clone()),
        ]
    }

    async fn query_rows(&self, sql: &str) -> anyhow::Result<Rows> {
        let mut connection = self.connection.lock().await;
        let mut results = connection.query_iter(sql).await.map_err(convert_error)?;
        let mut rows = Vec::<mysql_async::Row>::new();
        while !results.is_empty() {
            rows.extend(results.collect().await.map_err(convert_error)?);
        }
        let to_text = |value| match value {
            Value::Bytes(bytes) => Some(String::from_utf8_lossy(&bytes).into_owned()),
            _ => None,
        };
        Ok(rows
            .into_iter()
            .map(|row| row.unwrap().into_iter().map(to_text).collect())
            .collect())
    }

    async fn describe_catalog(&self) -> anyhow::Result<Rows> {
        self.query_rows(include_str!("mysql_catalog.sql").trim_end())
            .await
    }

    fn format_digest(&self, columns: &[&str]) -> String {
        let values: Vec<_> = columns
            .iter()
            .map(|it| format!("quote(cast({it} AS BINARY))"))
            .collect();
        format!("sum(crc32(concat({})))", values.join(", "))
    }

    async fn is_blocked(&self, port: u16) -> anyhow::Result<bool> {
        let Some((id, state)) = self.find_session(port).await? else {
            return Ok(false);
        };
        if state == "User lock" || (state.starts_with("Waiting for") && state.ends_with(" lock")) {
            return Ok(true);
        }
        let transactions = self.list_transactions().await?;
        Ok(transactions
            .iter()
            .any(|it| it.is_blocked && it.id.to_string() == id))
    }

    async fn has_idle_lock(&self) -> anyhow::Result<bool> {
        let transactions = self.list_transactions().await?;
        Ok(transactions.iter().any(|it| it.has_row_lock))
    }

    async fn terminate_session(&self, port: u16) -> anyhow::Result<bool> {
        let Some((id, _)) = self.find_session(port).await? else {
            return Ok(false);
        };
        match self
            .connection
            .lock()
            .await
            .query_drop(format!("KILL {id}"))
            .await
        {
            Err(mysql_async::Error::Server(error)) if error.code == ER_NO_SUCH_THREAD => Ok(true),
            result => result.map(|()| true).map_err(convert_error),
        }
    }

    async fn start_change_log(&self) -> anyhow::Result<usize> {
        mysql_log::add_triggers(self).await
    }

    async fn read_changes(&self) -> anyhow::Result<Vec<Change>> {
        mysql_log::read_changes(self).await
    }

    async fn undo_changes(&self) -> anyhow::Result<()> {
        mysql_log::undo_changes(self).await
    }
}

fn convert_error(error: mysql_async::Error) -> anyhow::Error {
    match error {
        mysql_async::Error::Server(error) => anyhow!("MySQL error: {}", error.message),
        other => other.into(),
    }
}
