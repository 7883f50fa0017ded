//! A pool of connections to MySQL or MariaDB, and a session on one of them.

use std::time::Duration;

use async_trait::async_trait;
use deadpool::managed::{Manager, Metrics, Object, Pool, PoolError, RecycleError, RecycleResult};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Opts, OptsBuilder, Row, UrlError, from_value_opt};
use tokio::time::timeout;

use super::session::{Isolation, Reply, Session, SessionState, SqlError, TextRows, Value};
use crate::store::{BadAddress, Cause, Checkout, StoreError};

const SERVER: &str = "MySQL";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// A connection that has been idle for longer is tested, since the server may have closed it.
const MAX_UNTESTED_IDLE_TIME: Duration = Duration::from_millis(500);
/// The tables of `information_schema` are a cache, and lag.
pub(crate) const LIST_TRANSACTIONS: &str = "SHOW ENGINE INNODB STATUS";

/// A cheaply cloned pool that connects on first use.
#[derive(Clone)]
pub struct Mysql(Pool<Connector>);

pub(super) struct Connector(Opts);

pub(super) struct Connection {
    client: Conn,
    /// Its isolation level and its lock timeout in seconds. Setting them costs as much as a statement.
    settings: Option<(Isolation, u128)>,
}

impl Mysql {
    /// A pool of at most `pool_size` connections to `url`, as in `mysql://user@host/database`.
    pub fn open(url: &str, pool_size: usize) -> Result<Self, BadAddress> {
        // The driver's other messages can quote a part of the password.
        let options = Opts::from_url(url.trim()).map_err(|error| {
            BadAddress(match error {
                UrlError::UnknownParameter { .. } if !url.contains('@') => error.to_string(),
                _ => "expected mysql://USER:PASSWORD@HOST:PORT/DATABASE, perhaps with ?require_ssl=true".into(),
            })
        })?;
        // By default the driver leaves a loopback address for the server's socket, past any proxy.
        let options = OptsBuilder::from_opts(options).prefer_socket(false);
        // Otherwise a read would leave a transaction open on a pooled connection.
        let options = options.init(vec!["SET autocommit = 1"]);
        let pool = Pool::builder(Connector(options.into())).max_size(pool_size);
        Ok(Self(pool.build().expect("no timeout is set")))
    }

    /// Whether the URL names a database.
    pub(crate) fn has_database(&self) -> bool {
        self.0
            .manager()
            .0
            .db_name()
            .is_some_and(|it| !it.is_empty())
    }

    pub(super) async fn get_connection(&self) -> Result<Object<Connector>, StoreError> {
        self.0.get().await.map_err(|error| {
            StoreError::Unavailable(match error {
                PoolError::Backend(cause) => cause,
                other => Cause::from_connect_error(SERVER, other),
            })
        })
    }
}

impl Manager for Connector {
    type Type = Connection;
    type Error = Cause;

    async fn create(&self) -> Result<Connection, Cause> {
        let connection = timeout(CONNECT_TIMEOUT, Conn::new(self.0.clone())).await;
        let connection =
            connection.map_err(|_| Cause::from_timeout("connecting to MySQL", CONNECT_TIMEOUT))?;
        let client = connection.map_err(|error| Cause::from_connect_error(SERVER, error))?;
        Ok(Connection {
            client,
            settings: None,
        })
    }

    async fn recycle(
        &self,
        connection: &mut Connection,
        metrics: &Metrics,
    ) -> RecycleResult<Cause> {
        let is_usable = !connection.client.is_disconnected()
            && (metrics.last_used() < MAX_UNTESTED_IDLE_TIME
                || matches!(
                    timeout(CONNECT_TIMEOUT, connection.client.ping()).await,
                    Ok(Ok(()))
                ));
        is_usable
            .then_some(())
            .ok_or(RecycleError::message("it is closed"))
    }
}

pub(super) struct MysqlSession(Checkout<Connector>, metrics::Counter);

impl MysqlSession {
    pub fn new(connection: Object<Connector>, round_trips: metrics::Counter) -> Self {
        Self(Checkout::new(connection), round_trips)
    }
}

#[async_trait]
impl Session for MysqlSession {
    async fn begin(
        &mut self,
        isolation: Isolation,
        lock_timeout: Duration,
        _: Duration,
        limit: Duration,
    ) -> Result<(), SqlError> {
        self.0.in_transaction = true;
        self.1.increment(1);
        let seconds = lock_timeout.as_millis().div_ceil(1000).max(1);
        let begun = self.0.exchange(limit, async |connection| {
            let mut sql = String::new();
            if connection.settings.take() != Some((isolation, seconds)) {
                let clause = isolation.get_clause();
                sql = format!(
                    "SET innodb_lock_wait_timeout = {seconds}; SET SESSION TRANSACTION {clause}; "
                );
            }
            connection.client.query_drop(sql + "BEGIN").await?;
            connection.settings = Some((isolation, seconds));
            Ok(())
        });
        begun.await?.map_err(classify_error)
    }

    async fn queue_statement(
        &mut self,
        sql: &str,
        values: &[Value<'_>],
        limit: Duration,
    ) -> Result<(), SqlError> {
        self.run_statement(sql, values, limit).await.map(drop)
    }

    async fn run_statement(
        &mut self,
        sql: &str,
        values: &[Value<'_>],
        limit: Duration,
    ) -> Result<Reply, SqlError> {
        let rewritten = replace_returning(sql);
        let values = Vec::from_iter(values.iter().map(|value| match *value {
            Value::Integer(number) => mysql_async::Value::from(number),
            Value::Text(text) => text.into(),
        }));
        self.1.increment(1);
        let reply = self.0.exchange(limit, async |connection| {
            let connection = &mut connection.client;
            let rows: Vec<Row> = connection
                .exec(rewritten.as_deref().unwrap_or(sql), values)
                .await?;
            Ok((
                rows,
                connection.affected_rows(),
                connection.last_insert_id(),
            ))
        });
        let (rows, changed_count, returned) = reply.await?.map_err(classify_error)?;
        let rows = rows
            .into_iter()
            .map(|row| row.unwrap().into_iter().map(from_value_opt).collect());
        let mut rows: Vec<_> = (rows.collect::<Result<_, _>>())
            .map_err(|error| StoreError::Unknown(Cause::from_unexpected_reply(SERVER, error)))?;
        if rewritten.is_some() && changed_count > 0 {
            rows.push(vec![returned.unwrap_or(0).cast_signed()]);
        }
        Ok(Reply {
            rows,
            changed_count,
        })
    }

    async fn run_script(&mut self, sql: &str, limit: Duration) -> Result<TextRows, SqlError> {
        self.1.increment(1);
        let rows = self.0.exchange(limit, async |connection| {
            let mut results = connection.client.query_iter(sql).await?;
            let rows: Vec<Row> = results.collect().await?;
            results.drop_result().await.map(|()| rows)
        });
        let format_value = |value| match value {
            mysql_async::Value::Bytes(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            _ => String::new(),
        };
        let rows = rows.await?.map_err(classify_error)?.into_iter();
        Ok(rows
            .map(|row| row.unwrap().into_iter().map(format_value).collect())
            .collect())
    }

    fn can_end_transaction(&self) -> bool {
        self.0.in_transaction && !self.0.is_awaiting_reply()
    }

    async fn end_transaction(&mut self, sql: &str, limit: Duration) -> Result<(), SqlError> {
        self.run_script(sql, limit).await?;
        self.0.in_transaction = false;
        Ok(())
    }
}

/// MySQL has no `RETURNING`. But it assigns from left to right, and its reply has the argument of
/// `LAST_INSERT_ID`.
fn replace_returning(sql: &str) -> Option<String> {
    let (update, column) = sql.rsplit_once(" RETURNING ")?;
    Some(update.replacen(
        "WHERE",
        &format!(", {column} = LAST_INSERT_ID({column}) WHERE"),
        1,
    ))
}

/// The codes are those of the manual's "InnoDB Error Handling" and its error reference.
fn classify_error(error: mysql_async::Error) -> SqlError {
    let mysql_async::Error::Server(reply) = error else {
        return StoreError::Unknown(Cause::from_lost_reply(SERVER, error)).into();
    };
    match reply.code {
        // MariaDB's snapshot isolation, and a commit that Group Replication rolled back.
        1020 | 3101 => SqlError::Conflict,
        1062 => SqlError::DuplicateKey,
        1205 => SqlError::LockTimeout,
        1213 => SqlError::Deadlock,
        // Such as 1180, an error during the commit, or 1053, a shutdown.
        code => StoreError::Unknown(Cause::from_server_reply(
            SERVER,
            &code.to_string(),
            &reply.message,
        ))
        .into(),
    }
}

/// `status` is the last column of [`LIST_TRANSACTIONS`], with a paragraph for each transaction.
pub(crate) fn parse_transactions(status: &str) -> Vec<SessionState> {
    let states = status
        .split("\n---TRANSACTION ")
        .skip(1)
        .filter_map(|text| {
            let (id, _) = text.split_once(" thread id ")?.1.split_once(',')?;
            Some(SessionState {
                id: id.parse().ok()?,
                is_blocked: text.contains("\nLOCK WAIT "),
                has_row_lock: text.contains(" row lock(s)") && !text.contains(" 0 row lock(s)"),
            })
        });
    states.collect()
}

#[cfg(test)]
mod tests {
    use mysql_async::ServerError;

    use super::*;

    #[test]
    fn only_a_code_that_means_a_rollback_is_a_known_outcome() {
        for code in 1000..5000 {
            let reply = ServerError {
                code,
                message: "Deadlock found".into(),
                state: "HY000".into(),
            };
            let is_unknown = matches!(
                classify_error(reply.into()),
                SqlError::Store(StoreError::Unknown(_))
            );
            assert_eq!(
                is_unknown,
                ![1020, 1062, 1205, 1213, 3101].contains(&code),
                "{code}"
            );
        }
    }

    #[test]
    fn an_invalid_url_is_not_quoted() {
        for url in [
            "mysql://ann:secret@host:port/shop",
            "http://ann:secret@host",
            "mysql://ann:1?secret=@host",
        ] {
            let message = Mysql::open(url, 1).err().unwrap().to_string();
            assert!(!message.contains("secret"), "{message}");
        }
    }
}
