//! One order's connection, and the statements that every design shares.
//!
//! In a statement, `?` is the next of its integers. `:item` selects the item's rows, and `:shelf`,
//! `:sku`, `:key` and `:quantity` are the order's. All are sent as parameters.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::OnceCell;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::inventory::Identifier;
use crate::probe::{self, Step};
use crate::store::{Database, Isolation, Reply, Session, SqlError, StoreError, Value};
use crate::strategy::context::Timings;
use crate::strategy::pools::MIN_CHECKOUT_WAIT;
use crate::strategy::stock_store::{Heartbeat, StockStore};
use crate::strategy::{Attempt, Error, Sale, UNKNOWN_SKU};

const MAX_RUN_TIME: Duration = Duration::from_millis(250);
/// The reply timeout, in addition to the time that the server may take.
const REPLY_TIMEOUT: Duration = Duration::from_secs(4);
// It comes first: the unique index then stops a retry before it waits for the stock, or finds it sold out.
const INSERT_ORDER: &str =
    "INSERT INTO stocklock_lab_orders VALUES (:shelf, :sku, :key, :quantity)";

pub(super) type SaleResult = Result<Sale, Abort>;

/// Why a transaction did not commit.
pub(super) enum Abort {
    /// Another transaction wrote first, so this one may be tried again.
    Conflict,
    Deadlock,
    DuplicateKey,
    Failed(Error),
}

/// One strategy's rows in a database.
pub(super) struct Shelf {
    pub database: Database,
    pub namespace: String,
    /// Holds only the heartbeats, and names the locks.
    pub redis_store: StockStore,
    pub timings: Timings,
    pub round_trips: metrics::Counter,
    pub has_tables: OnceCell<()>,
}

pub(super) struct Transaction {
    pub attempt: Attempt,
    /// The item that statements refer to.
    pub sku: Identifier,
    /// Cancelled once the client has gone.
    pub abandoned: CancellationToken,
    pub isolation: Isolation,
    /// When waiting for locks and retrying end.
    pub deadline: Instant,
    /// How long a statement may take, in addition to any wait for a lock.
    pub max_run_time: Duration,
    shelf: Arc<Shelf>,
    session: Box<dyn Session>,
    key: String,
    lock_timeout: Duration,
    begun_at: Instant,
    hold: Option<(Instant, Option<Heartbeat>)>,
}

impl From<Error> for Abort {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<SqlError> for Abort {
    fn from(error: SqlError) -> Self {
        match error {
            SqlError::Conflict => Self::Conflict,
            SqlError::Deadlock => Self::Deadlock,
            SqlError::DuplicateKey => Self::DuplicateKey,
            SqlError::LockTimeout => Error::Busy.into(),
            SqlError::Store(error) => Error::from(error).into(),
        }
    }
}

impl Abort {
    /// For a caller that does not try again.
    pub fn into_error(self) -> Error {
        match self {
            Self::Failed(error) => error,
            Self::Conflict | Self::Deadlock | Self::DuplicateKey => Error::Busy,
        }
    }
}

/// No statement but `COMMIT` sells anything, even if it ran.
fn convert_error(error: SqlError) -> Abort {
    match error {
        SqlError::Store(error) => Error::from(error.without_effect()).into(),
        other => other.into(),
    }
}

impl Shelf {
    async fn create_tables(&self) -> Result<(), Error> {
        if let Database::Postgres(postgres) = &self.database {
            postgres.ensure_migrated().await.map_err(StoreError::from)?;
        }
        let created = self
            .database
            .run_script(include_str!("postgres.sql"), include_str!("mysql.sql"));
        created
            .await
            .map(drop)
            .map_err(|error| convert_error(error).into_error())
    }
}

impl Transaction {
    /// An order needs one connection from start to end, so no pool is too small for it to finish.
    pub async fn open(shelf: &Arc<Shelf>, attempt: Attempt, wait: Duration) -> Result<Self, Error> {
        shelf
            .has_tables
            .get_or_try_init(|| Box::pin(shelf.create_tables()))
            .await?;
        let opened_at = Instant::now();
        let session = timeout(
            wait.max(MIN_CHECKOUT_WAIT),
            shelf.database.open_session(shelf.round_trips.clone()),
        )
        .await;
        let mut transaction = Self {
            session: session.map_err(|_| Error::Busy)??,
            key: attempt.key.as_ref().map_or_else(
                || uuid::Uuid::new_v4().to_string(),
                |key| key.text.to_string(),
            ),
            sku: attempt.sku.clone(),
            attempt,
            abandoned: CancellationToken::new(),
            isolation: Isolation::ReadCommitted,
            deadline: opened_at + wait,
            max_run_time: MAX_RUN_TIME,
            shelf: Arc::clone(shelf),
            lock_timeout: Duration::ZERO,
            begun_at: opened_at,
            hold: None,
        };
        if probe::is_observed() {
            transaction
                .report_session()
                .await
                .map_err(|error| convert_error(error).into_error())?;
        }
        Ok(transaction)
    }

    /// Tells a lesson whose connection this is, so that it can see its statements and its waits.
    async fn report_session(&mut self) -> Result<(), SqlError> {
        let id = self
            .shelf
            .database
            .select("pg_backend_pid()", "connection_id()");
        let buyer = probe::get_role()
            .signs_commands_as
            .filter(char::is_ascii_alphabetic);
        let sql = format!("SELECT {id} AS buyer_{}", buyer.unwrap_or('_'));
        let rows = self
            .session
            .run_script(&sql, self.max_run_time + REPLY_TIMEOUT)
            .await?;
        if let Some(id) = rows.concat().pop().and_then(|it| it.parse().ok()) {
            probe::reach(Step::Connected(id)).await;
        }
        Ok(())
    }

    pub fn get_quantity(&self) -> u64 {
        self.attempt.quantity.into()
    }

    /// The order's items, as the buyer listed them.
    pub fn list_cart(&self) -> Vec<Identifier> {
        let Some(numbers) = probe::get_role().cart else {
            return vec![self.attempt.sku.clone()];
        };
        let build_sku =
            |number| Identifier::new(&probe::format_cart_sku(number)).expect("the SKU is valid");
        numbers.map(build_sku).into()
    }

    /// The level that the database has unless it is configured otherwise.
    pub fn get_default_isolation(&self) -> Isolation {
        self.shelf
            .database
            .select(Isolation::ReadCommitted, Isolation::RepeatableRead)
    }

    pub fn is_overdue(&self) -> bool {
        Instant::now() >= self.deadline || self.abandoned.is_cancelled()
    }

    pub async fn begin(&mut self, isolation: Isolation) -> Result<(), Abort> {
        self.isolation = isolation;
        self.lock_timeout = self.deadline.saturating_duration_since(Instant::now());
        let begun = self.session.begin(
            isolation,
            self.lock_timeout,
            self.max_run_time,
            REPLY_TIMEOUT,
        );
        begun.await.map_err(convert_error)
    }

    /// Begins the transaction, and inserts a row for each line of the order. A repeated key may show
    /// only at the next statement, so an order is refused only after one.
    pub async fn begin_order(&mut self, isolation: Isolation) -> Result<(), Abort> {
        self.begin(isolation).await?;
        for sku in self.list_cart() {
            self.sku = sku;
            let limit = self.get_statement_timeout();
            let (sql, values) = bind_parameters(
                INSERT_ORDER,
                (&self.shelf, &self.sku, &self.key, self.attempt.quantity),
                &[],
            );
            self.session
                .queue_statement(&sql, &values, limit)
                .await
                .map_err(convert_error)?;
        }
        Ok(())
    }

    /// Call this once a lock is held. It ends the order if its client has not waited for that.
    pub fn start_hold(&mut self) -> Result<(), Error> {
        if self.abandoned.is_cancelled() {
            return Err(Error::Busy);
        }
        if self.hold.is_none() {
            self.shelf.timings.wait.record(self.begun_at.elapsed());
            let mut heartbeat = self.shelf.redis_store.create_heartbeat(&self.attempt);
            heartbeat.iter_mut().for_each(Heartbeat::start);
            self.hold = Some((Instant::now(), heartbeat));
        }
        Ok(())
    }

    /// Returns how many rows it changed.
    pub async fn execute(&mut self, sql: &str, integers: &[u64]) -> Result<u64, Abort> {
        Ok(self.run_statement(sql, integers).await?.changed_count)
    }

    pub async fn query(&mut self, sql: &str, integers: &[u64]) -> Result<Vec<Vec<u64>>, Abort> {
        let rows = self.run_statement(sql, integers).await?.rows.into_iter();
        Ok(rows
            .map(|row| row.into_iter().map(i64::cast_unsigned).collect())
            .collect())
    }

    /// The row that `sql` has if the item exists.
    pub async fn query_item(&mut self, sql: &str) -> Result<Vec<u64>, Abort> {
        Ok(self.query(sql, &[]).await?.pop().ok_or(UNKNOWN_SKU)?)
    }

    pub async fn commit_sale(&mut self, remaining: u64) -> SaleResult {
        probe::reach(Step::Committing).await;
        self.end_transaction("COMMIT").await?;
        probe::reach(Step::Wrote(remaining)).await;
        Ok(Sale::with_remaining(remaining))
    }

    /// Commits a transaction that sells nothing.
    pub async fn commit(&mut self) -> Result<(), Abort> {
        self.end_transaction("COMMIT").await.map_err(convert_error)
    }

    pub async fn roll_back(&mut self) {
        if self.session.can_end_transaction() {
            // If this fails, the drop closes the connection, to the same effect.
            _ = self.end_transaction("ROLLBACK").await;
        }
    }

    async fn end_transaction(&mut self, sql: &str) -> Result<(), SqlError> {
        let result = self
            .session
            .end_transaction(sql, self.max_run_time + REPLY_TIMEOUT)
            .await;
        if let Some((held_at, _)) = self.hold.take() {
            self.shelf.timings.hold.record(held_at.elapsed());
        }
        result
    }

    fn get_statement_timeout(&self) -> Duration {
        self.lock_timeout + self.max_run_time + REPLY_TIMEOUT
    }

    async fn run_statement(&mut self, sql: &str, integers: &[u64]) -> Result<Reply, Abort> {
        let limit = self.get_statement_timeout();
        let (sql, values) = bind_parameters(
            sql,
            (&self.shelf, &self.sku, &self.key, self.attempt.quantity),
            integers,
        );
        self.session
            .run_statement(&sql, &values, limit)
            .await
            .map_err(convert_error)
    }
}

/// Returns `sql` with a `?` for each parameter, and their values in order.
fn bind_parameters<'a>(
    sql: &str,
    (shelf, sku, key, quantity): (&'a Shelf, &'a str, &'a str, u32),
    integers: &[u64],
) -> (String, Vec<Value<'a>>) {
    let named = [
        (":shelf", Value::Text(&shelf.namespace)),
        (":sku", Value::Text(sku)),
        (":key", Value::Text(key)),
        (":quantity", Value::Integer(quantity.into())),
    ];
    let mut sql = sql.replace(":item", "shelf = :shelf AND sku = :sku");
    let mut integers = integers.iter().map(|it| Value::Integer(it.cast_signed()));
    let values = sql
        .match_indices(['?', ':'])
        .filter_map(|(index, mark)| match mark {
            "?" => integers.next(),
            _ => Some(named.iter().find(|it| sql[index..].starts_with(it.0))?.1),
        });
    let values = values.collect();
    for (name, _) in named {
        sql = sql.replace(name, "?");
    }
    (sql, values)
}
