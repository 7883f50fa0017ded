//! A SQL database of the check, whichever server it is.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use anyhow::ensure;
use async_trait::async_trait;

use super::sessions::{Sessions, name_table};
use super::statement::Catalog;
use super::{Cell, CellValues, Change, Footprint};
use crate::check::explorer::{ActorId, Write, hash_value};
use crate::harness::wire::{Exchange, PendingRequest, Store};
use crate::process::wait_for;

const ROW_COUNT: &str = "count(*)";
const MAX_DIGESTED_ROWS: usize = 500;

/// Each value is text, or NULL.
pub type Rows = Vec<Vec<Option<String>>>;

/// What differs between the servers. A session is known by its client's port.
#[async_trait]
pub trait SqlServer: Send + Sync {
    fn get_protocol(&self) -> Store;
    fn address(&self) -> SocketAddr;
    /// The environment that makes a client connect to `address`.
    fn list_variables(&self, address: SocketAddr) -> Vec<(&'static str, String)>;
    /// Runs statements, and returns the rows of all of them.
    async fn query_rows(&self, sql: &str) -> anyhow::Result<Rows>;
    /// Rows of a kind, a name and a value, which [`SqlStore::load_catalog`] interprets.
    async fn describe_catalog(&self) -> anyhow::Result<Rows>;
    /// An aggregate that changes when any of `columns` does.
    fn format_digest(&self, columns: &[&str]) -> String;

    async fn is_blocked(&self, port: u16) -> anyhow::Result<bool>;
    async fn has_idle_lock(&self) -> anyhow::Result<bool>;
    /// Returns whether the session still existed.
    async fn terminate_session(&self, port: u16) -> anyhow::Result<bool>;

    /// Adds triggers that log each changed row, to each table that lacks them. Returns how many did.
    async fn start_change_log(&self) -> anyhow::Result<usize>;
    /// The net changes in the table `stocklock.log` that are not marked `is_kept`.
    async fn read_changes(&self) -> anyhow::Result<Vec<Change>>;
    /// Reverses those changes, and removes them from the log.
    async fn undo_changes(&self) -> anyhow::Result<()>;
}

pub struct SqlStore {
    pub server: Box<dyn SqlServer>,
    pub sessions: Sessions,
    /// Each with its column's quoted name, unless it is the count of rows.
    cells: Vec<(Cell, Option<String>)>,
    /// The small tables of stock, by resource. Their version is a digest of their rows, so that two
    /// histories with the same result are one state. Each has its query and its digest at the start.
    digested: BTreeMap<String, (String, Option<String>)>,
}

impl SqlStore {
    pub fn new(server: Box<dyn SqlServer>) -> Self {
        let sessions = Sessions::new(server.get_protocol());
        Self {
            server,
            sessions,
            cells: Vec::new(),
            digested: BTreeMap::new(),
        }
    }

    /// Runs statements. Returns the first value of the last row that has one.
    pub async fn run_sql(&self, sql: &str) -> anyhow::Result<Option<String>> {
        let rows = self.server.query_rows(sql).await?;
        Ok(rows
            .into_iter()
            .rev()
            .find_map(|row| row.into_iter().next()?))
    }

    /// Must be called again after the service has created its tables.
    pub async fn load_catalog(&mut self) -> anyhow::Result<()> {
        let mut catalog = Catalog::default();
        let mut resources = BTreeMap::new();
        let mut cells = Vec::new();
        for row in self.server.describe_catalog().await? {
            let [kind, name, value] = [0, 1, 2].map(|index| row[index].clone().unwrap_or_default());
            match &*kind {
                "table" => {
                    resources.insert(value.clone(), name_table(&name));
                    catalog.parents.entry(name).or_default();
                    cells.push((value, ROW_COUNT.to_owned(), None));
                }
                "parent" => _ = catalog.parents.entry(name).or_default().insert(value),
                "opaque" => _ = catalog.opaque_names.insert(name),
                "cascade" => _ = catalog.cascading_tables.insert(name),
                "commits" => _ = catalog.committing_names.insert(name),
                "number" => cells.push((name, format!("coalesce(sum({value}), 0)"), Some(value))),
                "column" => cells.push((
                    name,
                    format!("concat('#', {})", self.server.format_digest(&[&value])),
                    Some(value),
                )),
                _ => self.sessions.note_settings(&value),
            }
        }
        self.sessions.catalog = catalog;
        self.digested.clear();
        let cells = cells.into_iter().map(|(table, part, column)| {
            let cell = Cell {
                label: format!("{table}.{}", column.as_deref().unwrap_or("*"))
                    .replace(['"', '`'], ""),
                resource: resources.get(&table).cloned().unwrap_or_default(),
                container: table.into(),
                part,
                is_in_redis: false,
            };
            (cell, column)
        });
        self.cells = cells.collect();
        Ok(())
    }

    pub async fn select_digested_tables(
        &mut self,
        resources: &BTreeSet<String>,
    ) -> anyhow::Result<()> {
        for resource in resources {
            let cells = self.cells.iter().filter(|it| it.0.resource == *resource);
            let (tables, columns): (Vec<_>, Vec<_>) = cells.partition(|it| it.1.is_none());
            // Tables of one name in several schemas share a resource.
            let [(cell, _)] = tables[..] else { continue };
            let table = String::from_utf8_lossy(&cell.container);
            let row_count = self
                .run_sql(&format!("SELECT {ROW_COUNT} FROM {table}"))
                .await?;
            if row_count
                .and_then(|it| it.parse().ok())
                .is_some_and(|it: usize| it <= MAX_DIGESTED_ROWS)
            {
                let columns: Vec<_> = columns.iter().filter_map(|it| it.1.as_deref()).collect();
                let query = format!(
                    "SELECT {} FROM {table}",
                    self.server.format_digest(&columns)
                );
                self.digested.insert(resource.clone(), (query, None));
            }
        }
        Ok(())
    }

    pub(super) async fn begin_run(&mut self) -> anyhow::Result<()> {
        self.sessions.forget_locks();
        for (resource, (query, _)) in self.digested.clone() {
            let initial = self.run_sql(&query).await?;
            self.digested.insert(resource, (query, initial));
        }
        Ok(())
    }

    pub(super) async fn observe_command(
        &mut self,
        actor: ActorId,
        pending: &PendingRequest,
        exchange: Option<&Exchange>,
    ) -> Footprint {
        let mut footprint =
            self.sessions
                .observe_statement(actor, pending.port, &pending.request, exchange);
        for write in footprint
            .writes
            .iter_mut()
            .filter(|_| self.sessions.has_content_versions())
        {
            // The query fails if another session has locked the whole table.
            if let Some((query, initial)) = self.digested.get(&write.resource)
                && let Ok(digest) = self.run_sql(query).await
            {
                let content = if digest == *initial {
                    0
                } else {
                    hash_value(&digest)
                };
                footprint.reads.append(&mut write.inputs);
                *write = Write {
                    resource: write.resource.clone(),
                    content,
                    ..Write::default()
                };
            }
        }
        footprint
    }

    pub(super) async fn read_cells(&self, cells: Option<&[Cell]>) -> anyhow::Result<CellValues> {
        let all = self
            .cells
            .iter()
            .map(|it| &it.0)
            .filter(|_| cells.is_none());
        let mut by_table = BTreeMap::<_, Vec<_>>::new();
        for cell in all
            .chain(cells.into_iter().flatten())
            .filter(|it| !it.is_in_redis)
        {
            by_table
                .entry(String::from_utf8_lossy(&cell.container))
                .or_default()
                .push(cell);
        }
        let mut values = CellValues::new();
        for (table, cells) in by_table {
            let parts: Vec<_> = cells.iter().map(|it| it.part.as_str()).collect();
            let rows = self
                .server
                .query_rows(&format!("SELECT {} FROM {table}", parts.join(", ")))
                .await?;
            let texts = rows.into_iter().flatten().map(Option::unwrap_or_default);
            values.extend(cells.into_iter().cloned().zip(texts));
        }
        Ok(values)
    }

    pub(super) async fn end_session(&mut self, port: u16) -> anyhow::Result<Footprint> {
        // A session frees its locks before the server forgets it.
        let has_ended = || async {
            self.server
                .terminate_session(port)
                .await
                .ok()
                .filter(|exists| !exists)
        };
        wait_for("a session of the database to end", has_ended).await?;
        Ok(self.sessions.end_session(port))
    }

    /// Fails if a table has lost its triggers, since its changes would then go unseen.
    pub async fn check_change_log(&self) -> anyhow::Result<()> {
        let count = self.server.start_change_log().await?;
        ensure!(
            count == 0,
            "the service created {count} tables after its start, or again; create them in `setup` only"
        );
        Ok(())
    }

    /// Sets whether the changes so far survive [`SqlServer::undo_changes`].
    pub(super) async fn keep_changes(&self, is_kept: bool) -> anyhow::Result<()> {
        self.run_sql(&format!("UPDATE stocklock.log SET is_kept = {is_kept}"))
            .await
            .map(drop)
    }
}
