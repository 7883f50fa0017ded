//! The table's rows for the SQL designs. Each is listed once for Postgres and once for MySQL.

use super::context::{Context, Variant};
use super::row::BuildError::NoServer;
use super::row::Phase::{self, Acquire, Read, Release, Work, Write};
use super::row::{Accepts, BuildResult, DEFAULTS, Row, Waiting};
use super::server::Server;
use super::sql::{Design, SqlStrategy};
use crate::lock::Properties;
use crate::store::Database;

fn build_strategy(context: &Context, design: Design) -> BuildResult {
    let database = match context.server {
        Server::Mysql => context.backends.mysql.clone().map(Database::Mysql),
        _ => context.backends.postgres.clone().map(Database::Postgres),
    };
    Ok(Box::new(SqlStrategy::new(
        context,
        database.ok_or(NoServer)?,
        design,
    )))
}

/// `design`, with its stock in `server`.
pub(super) const fn define_row(name: &'static str, server: Server, design: Row) -> Row {
    Row {
        name,
        server,
        stock_server: server,
        ..design
    }
}

const READ: (Phase, &str) = (Read, "BEGIN; INSERT the order; SELECT the stock");
const WORK: (Phase, &str) = (Work, "Check it and do the work");
const WRITE: (Phase, &str) = (Write, "UPDATE the row and COMMIT");

const SQL: Row = Row {
    accepts: Accepts {
        key: true,
        lease: false,
        wait: true,
    },
    variants: &[Variant::Keyed],
    has_coupons: false,
    is_in_default_matrix: false,
    ..DEFAULTS
};
pub(super) const NAIVE: Row = Row {
    summary: "In SQL: read the stock, check it and write it, in one transaction. No lock.",
    steps: &[READ, WORK, WRITE],
    variants: &[Variant::RepeatableRead, Variant::Keyed],
    build: |context| build_strategy(context, Design::Naive),
    ..SQL
};
pub(super) const ROW: Row = Row {
    summary: "In SQL: SELECT … FOR UPDATE locks the row until the commit.",
    steps: &[
        (
            Acquire,
            "BEGIN; INSERT the order; SELECT the row FOR UPDATE",
        ),
        (Read, "Read the stock"),
        WORK,
        WRITE,
    ],
    properties: Some(Properties::OWNED.with_reentry()),
    build: |context| build_strategy(context, Design::Row),
    ..SQL
};
pub(super) const UPDATE: Row = Row {
    summary: "In SQL: one conditional UPDATE checks and writes the stock.",
    steps: &[
        (Work, "Do the work"),
        (
            Write,
            "INSERT the order; UPDATE the row where enough remains",
        ),
    ],
    variants: &[Variant::Unsorted, Variant::Keyed],
    build: |context| build_strategy(context, Design::Update),
    ..SQL
};
pub(super) const VERSION: Row = Row {
    summary: "In SQL: a version column, and a retry when somebody else wrote first.",
    steps: &[
        READ,
        WORK,
        (Write, "UPDATE if the version is the same; or start again"),
    ],
    build: |context| build_strategy(context, Design::Version),
    ..SQL
};
pub(super) const SERIALIZABLE: Row = Row {
    summary: "In SQL: read and write under SERIALIZABLE, and a retry when that is refused.",
    steps: &[
        READ,
        WORK,
        (Write, "UPDATE and COMMIT; start again if that is refused"),
    ],
    build: |context| build_strategy(context, Design::Serializable),
    ..SQL
};
pub(super) const SKIP_LOCKED: Row = Row {
    summary: "In SQL: a row for each unit, taken with FOR UPDATE SKIP LOCKED.",
    steps: &[
        (
            Read,
            "BEGIN; INSERT the order; lock a unit's row that is free",
        ),
        (Work, "Do the work"),
        (Write, "DELETE that row and COMMIT"),
    ],
    build: |context| build_strategy(context, Design::SkipLocked),
    ..SQL
};
pub(super) const WATCHDOG: Row = Row {
    summary: "In SQL: read and write, with the watchdog lock in Redis around the transaction.",
    steps: &[
        (Acquire, "Take the lock, and keep renewing it"),
        READ,
        WORK,
        WRITE,
        (Release, "Delete the lock if it is still ours"),
    ],
    accepts: Accepts {
        key: true,
        lease: true,
        wait: true,
    },
    properties: Some(Properties::RENEWED.with_reentry()),
    variants: &[Variant::UnlockBeforeCommit, Variant::Keyed],
    waiting: Waiting::Notified,
    build: |context| build_strategy(context, Design::Watchdog),
    ..SQL
};
