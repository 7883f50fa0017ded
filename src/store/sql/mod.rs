//! One interface to Postgres and MySQL, so that a transaction is written once for both.

mod mysql;
mod postgres;
mod session;

use std::time::Duration;

pub use self::mysql::Mysql;
use self::mysql::MysqlSession;
pub(crate) use self::mysql::{LIST_TRANSACTIONS, parse_transactions};
use self::postgres::PostgresSession;
pub(crate) use self::session::{
    Isolation, Reply, Session, SessionState, SqlError, TextRows, Value,
};
use super::{Postgres, StoreError};

/// The timeout of a statement that administers the server.
const SCRIPT_TIMEOUT: Duration = Duration::from_secs(60);

/// A cheaply cloned pool.
#[derive(Clone)]
pub(crate) enum Database {
    Postgres(Postgres),
    Mysql(Mysql),
}

impl Database {
    /// This waits while the pool is exhausted, so set a deadline.
    pub async fn open_session(
        &self,
        round_trips: metrics::Counter,
    ) -> Result<Box<dyn Session>, StoreError> {
        Ok(match self {
            Self::Postgres(pool) => Box::new(PostgresSession::new(
                pool.get_connection().await?,
                round_trips,
            )),
            Self::Mysql(pool) => {
                Box::new(MysqlSession::new(pool.get_connection().await?, round_trips))
            }
        })
    }

    /// Runs the text for this kind of server, outside a transaction.
    pub async fn run_script(&self, postgres: &str, mysql: &str) -> Result<TextRows, SqlError> {
        let mut session = self.open_session(metrics::Counter::noop()).await?;
        session
            .run_script(self.select(postgres, mysql), SCRIPT_TIMEOUT)
            .await
    }

    pub fn select<T>(&self, postgres: T, mysql: T) -> T {
        match self {
            Self::Postgres(_) => postgres,
            Self::Mysql(_) => mysql,
        }
    }

    /// The sessions that are in a transaction.
    pub async fn list_transactions(&self) -> Result<Vec<SessionState>, SqlError> {
        let rows = self
            .run_script(postgres::LIST_TRANSACTIONS, LIST_TRANSACTIONS)
            .await?;
        Ok(match self {
            Self::Postgres(_) => postgres::parse_transactions(&rows),
            Self::Mysql(_) => parse_transactions(&rows.concat().pop().unwrap_or_default()),
        })
    }
}
