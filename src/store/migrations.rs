//! Migrates a database to the schema in `migrations/`.
//!
//! The history table is refinery's. That library's runner needs the privilege to create
//! tables even when it has nothing to do, and a session's lock, which PgBouncer would keep.

use std::hash::{Hash, Hasher};

use deadpool_postgres::Client;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;
use tokio_postgres::{Error, IsolationLevel};

use super::{Postgres, PostgresError, StoreError};

macro_rules! migration {
    ($version:literal, $name:literal) => {
        Migration {
            version: $version,
            name: $name,
            sql: include_str!(concat!("../../migrations/V", $version, "__", $name, ".sql")),
        }
    };
}

pub(super) const MIGRATIONS: [Migration; 4] = [
    migration!(1, "ledger"),
    migration!(2, "lab_stock"),
    migration!(3, "shops_and_lines"),
    migration!(4, "writer"),
];
/// The migrations after this one add only columns that a reader can do without.
const LAST_VERSION_FOR_READERS: i32 = 3;

/// An arbitrary advisory lock, under which instances that start together migrate one at a time.
const MIGRATION_LOCK: i64 = i64::from_be_bytes(*b"stockmig");
/// A paused or cancelled instance must leave no backend holding or awaiting the lock.
const TIMEOUTS: &str =
    "SET LOCAL lock_timeout = '5s'; SET LOCAL idle_in_transaction_session_timeout = '10s'";
/// The columns are refinery's, so that existing and new databases have the same table.
const CREATE_HISTORY: &str = "CREATE TABLE IF NOT EXISTS stocklock_migrations \
    (version int4 PRIMARY KEY, name varchar(255), applied_on varchar(255), checksum varchar(255))";
const READ_HISTORY: &str = "SELECT version, checksum FROM stocklock_migrations";
const ADD_TO_HISTORY: &str = "INSERT INTO stocklock_migrations VALUES ($1, $2, $3, $4)";
const READ_ENCODING: &str = "SELECT current_setting('server_encoding')";
/// The encodings that store any Unicode text. `SQL_ASCII` stores the client's UTF-8 unconverted.
const SUPPORTED_ENCODINGS: [&str; 2] = ["UTF8", "SQL_ASCII"];

pub(super) struct Migration {
    version: i32,
    name: &'static str,
    pub sql: &'static str,
}

/// The version and checksum of each applied migration.
type AppliedMigrations = Vec<(i32, String)>;

impl Postgres {
    /// The same pool for a reader: where the schema is not up to date, it fails and changes
    /// nothing.
    pub(crate) fn without_migrating(mut self) -> Self {
        self.may_migrate = false;
        self
    }

    /// A [connection](Self::get_connection) to a database whose schema is up to date.
    pub(crate) async fn get_migrated_connection(&self) -> Result<Client, StoreError> {
        self.ensure_migrated().await?;
        self.get_connection().await
    }

    pub(crate) async fn ensure_migrated(&self) -> Result<(), PostgresError> {
        let migrated = self.migrated.get_or_try_init(|| Box::pin(self.migrate()));
        migrated.await.copied()
    }

    async fn migrate(&self) -> Result<(), PostgresError> {
        // Detached from the pool, since this future may be dropped mid-statement.
        let mut client = Client::take(self.connect().await?);
        if self.may_migrate {
            check_encoding(&client).await?;
        }
        let applied = match read_history(&client).await {
            Err(error) if error.code() == Some(&SqlState::UNDEFINED_TABLE) => {
                AppliedMigrations::new()
            }
            read => read.map_err(|it| {
                PostgresError::from_query_error("cannot read the schema version", it)
            })?,
        };
        let reject = |message: String| Err(PostgresError::Permanent(message.into()));
        if let Some(changed) = MIGRATIONS
            .iter()
            .find(|it| has_checksum_mismatch(it, &applied))
        {
            return reject(format!(
                "the checksum of migration {changed} differs from the one in the database"
            ));
        }
        match list_pending(&applied).first() {
            None => Ok(()),
            Some(_) if self.may_migrate => apply_pending(&mut client, applied.is_empty())
                .await
                .map_err(|it| {
                    PostgresError::from_query_error("cannot create or update the tables", it)
                }),
            Some(next) if next.version > LAST_VERSION_FOR_READERS => Ok(()),
            Some(_) if applied.is_empty() => reject("this database holds no ledger".into()),
            Some(next) => reject(format!(
                "this database lacks the migration {next}, which an instance of this version applies when it starts"
            )),
        }
    }
}

/// Runs in one transaction, whose end releases the lock. A session-level lock would remain on a
/// connection that PgBouncer keeps open.
async fn apply_pending(client: &mut tokio_postgres::Client, is_new: bool) -> Result<(), Error> {
    // At a stricter level, it would not see what the lock's previous holder committed.
    let level = IsolationLevel::ReadCommitted;
    let transaction = client.build_transaction().isolation_level(level);
    let transaction = transaction.start().await?;
    let lock = format!("{TIMEOUTS}; SELECT pg_advisory_xact_lock({MIGRATION_LOCK})");
    transaction.batch_execute(&lock).await?;
    if is_new {
        transaction.batch_execute(CREATE_HISTORY).await?;
    }
    for migration in list_pending(&read_history(transaction.client()).await?) {
        transaction.batch_execute(migration.sql).await?;
        let now = jiff::Timestamp::now().to_string();
        let row = [
            (&migration.version as _, Type::INT4),
            (&migration.name as _, Type::TEXT),
            (&now as _, Type::TEXT),
            (&migration.compute_checksum() as _, Type::TEXT),
        ];
        transaction.execute_typed(ADD_TO_HISTORY, &row).await?;
    }
    transaction.commit().await
}

async fn check_encoding(client: &tokio_postgres::Client) -> Result<(), PostgresError> {
    let row = (client.query_typed_one(READ_ENCODING, &[]).await)
        .map_err(|error| PostgresError::from_query_error("cannot read the encoding", error))?;
    let encoding: &str = row.get(0);
    if SUPPORTED_ENCODINGS.contains(&encoding) {
        return Ok(());
    }
    let message = format!(
        "the database's encoding is {encoding}, which cannot store every buyer or SKU; use one made \
         with CREATE DATABASE name TEMPLATE template0 ENCODING 'UTF8' LOCALE 'C', and move an \
         existing ledger there with pg_dump"
    );
    Err(PostgresError::Permanent(message.into()))
}

async fn read_history(client: &tokio_postgres::Client) -> Result<AppliedMigrations, Error> {
    let rows = client.query_typed(READ_HISTORY, &[]).await?;
    let parse_row = |row: &tokio_postgres::Row| Ok((row.try_get(0)?, row.try_get(1)?));
    rows.iter().map(parse_row).collect()
}

/// Ignores versions that only the database has: a newer instance may run beside this one.
fn list_pending(applied: &AppliedMigrations) -> Vec<&'static Migration> {
    let is_pending = |migration: &&Migration| applied.iter().all(|it| it.0 != migration.version);
    MIGRATIONS.iter().filter(is_pending).collect()
}

fn has_checksum_mismatch(migration: &Migration, applied: &AppliedMigrations) -> bool {
    (applied.iter()).any(|it| it.0 == migration.version && it.1 != migration.compute_checksum())
}

impl Migration {
    fn compute_checksum(&self) -> String {
        let mut hasher = siphasher::sip::SipHasher13::new();
        (self.name, self.version, self.sql).hash(&mut hasher);
        hasher.finish().to_string()
    }
}

impl std::fmt::Display for Migration {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "V{}__{}", self.version, self.name)
    }
}
