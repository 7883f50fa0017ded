//! Checks at startup that a database can store the ledger.

use std::time::Duration;

use deadpool_postgres::Client;
use tokio::time::timeout;
use tokio_postgres::types::Type;

use super::{Cause, Postgres, PostgresError, migrations};

const TIMEOUT: Duration = Duration::from_secs(10);
const SERVER_STATE: &str =
    "SELECT pg_is_in_recovery(), current_setting('transaction_read_only')::boolean";
const HAS_PRIVILEGE: &str = "SELECT has_table_privilege($1, $2)";

impl Postgres {
    /// Logs in, migrates if necessary, and checks that this user may read and write the ledger. The
    /// migration first checks the encoding, so that also happens if Postgres is down at startup.
    pub(crate) async fn check_ledger(&self) -> Result<(), PostgresError> {
        let result = timeout(TIMEOUT, self.check_writable()).await;
        result.unwrap_or_else(|_| {
            let cause = Cause::from_timeout("the ledger check in Postgres", TIMEOUT);
            Err(PostgresError::Transient(cause))
        })
    }

    async fn check_writable(&self) -> Result<(), PostgresError> {
        let map_error = |error| PostgresError::from_query_error("cannot check the ledger", error);
        let reject = |message: &str| Err(PostgresError::Permanent(message.into()));

        // Detached from the pool, since this future may be dropped mid-statement.
        let client = Client::take(self.connect().await?);
        let state = client.query_typed_one(SERVER_STATE, &[]).await;
        match state
            .map(|row| (row.get(0), row.get(1)))
            .map_err(map_error)?
        {
            (true, _) => return reject("this Postgres is a read-only standby"),
            (_, true) => return reject("default_transaction_read_only is on for this user"),
            (false, false) => {}
        }
        self.ensure_migrated().await?;

        let mut missing = Vec::new();
        for table in list_ledger_tables() {
            for privilege in get_required_privileges(&table) {
                let parameters = [(&table as _, Type::TEXT), (privilege as _, Type::TEXT)];
                let row = client.query_typed_one(HAS_PRIVILEGE, &parameters).await;
                if !row.map_err(map_error)?.get::<_, bool>(0) {
                    missing.push(format!("{privilege} on {table}"));
                }
            }
        }
        if !missing.is_empty() {
            return reject(&format!("the Postgres user lacks {}", missing.join(", ")));
        }
        Ok(())
    }
}

/// Read from the migrations, so that a new table cannot be left out.
fn list_ledger_tables() -> Vec<String> {
    let mut tables = Vec::new();
    for migration in migrations::MIGRATIONS {
        let definitions = migration.sql.split("CREATE TABLE ");
        let names = definitions.skip(1).filter_map(|definition| {
            let mut words = definition.split([' ', '(', '\n']);
            words.find(|word| word.starts_with("stocklock_"))
        });
        tables.extend(names.map(str::to_owned));
    }
    tables.retain(|table| !table.starts_with("stocklock_lab_"));
    tables
}

fn get_required_privileges(table: &str) -> &'static [&'static str] {
    match table {
        // Events are append-only.
        "stocklock_events" => &["SELECT", "INSERT"],
        _ => &["SELECT", "INSERT", "UPDATE"],
    }
}
