//! The one list of strategies. The routes, `bench`, `matrix` and the page all read it.

use std::sync::Arc;

use super::Strategy;
use super::context::{Context, Variant};
use super::locked::Locked;
use super::naive::Naive;
use super::optimistic::Optimistic;
use super::row::BuildError::NoServer;
use super::row::Phase::{self, Acquire, Read, Release, Work, Write};
use super::row::{Accepts, BuildResult, DEFAULTS, Row, Waiting};
use super::scripted::Scripted;
use super::segmented::Segmented;
use super::server::Server::{self, Mysql, Postgres};
use super::sql_rows::{self, define_row};
use crate::inventory::Batching;
use crate::lock::{self, Lock, Properties};

/// The strategy called `name`, whatever its letter case and with `_` for `-`.
pub fn find(name: &str) -> anyhow::Result<&'static Row> {
    let normalize = |byte: u8| match byte {
        b'_' => b'-',
        other => other.to_ascii_lowercase(),
    };
    let has_name = |row: &&Row| row.name.bytes().eq(name.bytes().map(normalize));
    TABLE.iter().find(has_name).ok_or_else(|| {
        let names: Vec<_> = TABLE.iter().map(|row| row.name).collect();
        let name = name.escape_debug();
        let names = names.join(", ");
        anyhow::anyhow!("no strategy is called `{name}`; there are {names}")
    })
}

fn box_strategy(strategy: impl Strategy + 'static) -> BuildResult {
    Ok(Box::new(strategy))
}

/// The section under `lock`.
fn build_locked(context: &Context, lock: impl Lock + 'static) -> BuildResult {
    let declared = find(context.name).ok().and_then(|row| row.properties);
    debug_assert_eq!(declared, Some(lock.properties()), "{}", context.name);
    box_strategy(Locked::new(context, Arc::new(lock)))
}

const READ: (Phase, &str) = (Read, "Read the stock");
const WORK: (Phase, &str) = (Work, "Check it and do the work");
const WRITE: (Phase, &str) = (Write, "Write the new stock");
const FENCED_READ: (Phase, &str) = (Read, "Read the stock, if our token is the highest");
const FENCED_WRITE: (Phase, &str) = (Write, "Write, if our token is still the highest");
const SET_NX: (Phase, &str) = (Acquire, "SET the lock NX PX, to a unique value");
const DEL: (Phase, &str) = (Release, "DEL the lock, whoever holds it");
const DEL_OURS: (Phase, &str) = (Release, "Delete the lock if it is still ours");

const NOTHING: Accepts = Accepts {
    key: false,
    lease: false,
    wait: false,
};
const KEY: Accepts = Accepts {
    key: true,
    ..NOTHING
};
const WAIT: Accepts = Accepts {
    wait: true,
    ..NOTHING
};
const POLLED: Row = Row {
    waiting: Waiting::Polls,
    ..DEFAULTS
};
const NOTIFIED: Row = Row {
    waiting: Waiting::Notified,
    ..DEFAULTS
};

/// Every strategy, from no lock to no need for one.
pub static TABLE: &[Row] = &[
    Row {
        name: "naive",
        summary: "Read the stock, check it, write the new value. No lock.",
        steps: &[READ, WORK, WRITE],
        accepts: NOTHING,
        build: |context| box_strategy(Naive::new(context)),
        ..DEFAULTS
    },
    Row {
        name: "local-mutex",
        summary: "The same under a mutex inside the process.",
        steps: &[
            (Acquire, "Lock this process's mutex"),
            READ,
            WORK,
            WRITE,
            (Release, "Unlock the mutex"),
        ],
        accepts: WAIT,
        properties: Some(Properties::LOCAL),
        build: |context| build_locked(context, lock::LocalMutex::new()),
        ..DEFAULTS
    },
    Row {
        name: "setnx",
        summary: "SETNX with no expiry; a plain DEL.",
        steps: &[(Acquire, "SETNX the lock"), READ, WORK, WRITE, DEL],
        accepts: WAIT,
        properties: Some(Properties::BARE),
        build: |context| {
            let lock = lock::Setnx::new(context.get_lock_redis());
            build_locked(context, lock.with_retry(context.settings.retry))
        },
        ..POLLED
    },
    Row {
        name: "setnx-expire",
        summary: "SETNX, then EXPIRE as a second command; a plain DEL.",
        steps: &[
            (Acquire, "SETNX the lock, then EXPIRE it"),
            READ,
            WORK,
            WRITE,
            DEL,
        ],
        properties: Some(Properties::EXPIRING),
        build: |context| {
            let lock = lock::SetnxExpire::new(context.get_lock_redis());
            build_locked(context, lock.with_retry(context.settings.retry))
        },
        ..POLLED
    },
    Row {
        name: "setnx-timestamp",
        summary: "The lock holds a deadline by the client's clock; a stale one is taken over.",
        steps: &[
            (Acquire, "SETNX a deadline, or GETSET one that has passed"),
            READ,
            WORK,
            WRITE,
            DEL,
        ],
        properties: Some(Properties::EXPIRING),
        build: |context| {
            let lock = lock::SetnxTimestamp::new(context.get_lock_redis());
            let lock = lock.with_clock_ahead(context.settings.clock_offset);
            build_locked(context, lock.with_retry(context.settings.retry))
        },
        ..POLLED
    },
    Row {
        name: "setnx-lua",
        summary: "SETNX and EXPIRE in one script; no owner; a plain DEL.",
        steps: &[
            (Acquire, "SETNX and EXPIRE in one script"),
            READ,
            WORK,
            WRITE,
            DEL,
        ],
        properties: Some(Properties::EXPIRING),
        build: |context| {
            let lock = lock::SetnxLua::new(context.get_lock_redis());
            build_locked(context, lock.with_retry(context.settings.retry))
        },
        ..POLLED
    },
    Row {
        name: "ttl",
        summary: "SET NX PX with a unique value; a plain DEL.",
        steps: &[SET_NX, READ, WORK, WRITE, DEL],
        properties: Some(Properties::EXPIRING),
        build: |context| {
            let lock = lock::Ttl::new(context.get_lock_redis());
            build_locked(context, lock.with_retry(context.settings.retry))
        },
        ..POLLED
    },
    Row {
        name: "ttl-owner",
        summary: "SET NX PX, released by a script that checks the owner.",
        steps: &[SET_NX, READ, WORK, WRITE, DEL_OURS],
        properties: Some(Properties::OWNED),
        build: |context| {
            let lock = lock::TtlOwner::new(context.get_lock_redis());
            build_locked(context, lock.with_retry(context.settings.retry))
        },
        ..POLLED
    },
    Row {
        name: "watchdog",
        summary: "Redisson's lock: re-entrant, renewed while held, waiters woken by pub/sub.",
        steps: &[
            (Acquire, "Take the lock, and keep renewing it"),
            READ,
            WORK,
            WRITE,
            DEL_OURS,
        ],
        properties: Some(Properties::RENEWED.with_reentry()),
        variants: &[Variant::UncheckedRenewal, Variant::Pooled],
        build: |context| {
            let mut lock = context.build_watchdog();
            if context.variant == Some(Variant::UncheckedRenewal) {
                lock = lock.with_unchecked_renewal();
            }
            build_locked(context, lock)
        },
        ..NOTIFIED
    },
    Row {
        name: "fenced",
        summary: "The watchdog lock, with a fencing token that the stock record checks.",
        steps: &[
            (Acquire, "Take the lock and a token, and keep renewing"),
            FENCED_READ,
            WORK,
            FENCED_WRITE,
            DEL_OURS,
        ],
        properties: Some(Properties::FENCED.with_reentry()),
        variants: &[Variant::UncheckedRead],
        build: |context| build_locked(context, context.build_fenced()),
        ..NOTIFIED
    },
    Row {
        name: "redlock",
        summary: "A lock on a majority of independent Redis servers.",
        steps: &[
            (Acquire, "Lock a majority of the servers, and keep renewing"),
            READ,
            WORK,
            WRITE,
            (Release, "Release it on every server"),
        ],
        server: Server::Redlock,
        properties: Some(Properties::RENEWED),
        build: |context| match context.backends.redlock.as_slice() {
            [] => Err(NoServer),
            urls => build_locked(
                context,
                lock::Redlock::new(urls)?.with_retry(context.settings.retry),
            ),
        },
        ..POLLED
    },
    Row {
        name: "segmented",
        summary: "Stock split over segments, each with its own fenced lock.",
        steps: &[
            (Acquire, "Pick a segment; take its lock and a token"),
            FENCED_READ,
            WORK,
            FENCED_WRITE,
            DEL_OURS,
        ],
        properties: Some(Properties::FENCED.with_reentry()),
        variants: &[Variant::OneSegment],
        build: |context| box_strategy(Segmented::new(context)),
        ..NOTIFIED
    },
    Row {
        name: "etcd",
        summary: "An etcd lease and lock, fenced by revision.",
        steps: &[
            (Acquire, "Queue under a lease; the revision is the token"),
            FENCED_READ,
            WORK,
            FENCED_WRITE,
            (Release, "Delete our key and revoke the lease"),
        ],
        server: Server::Etcd,
        properties: Some(Properties::FENCED),
        variants: &[Variant::Unfenced],
        build: |context| {
            let url = context.backends.etcd.as_deref().ok_or(NoServer)?;
            build_locked(context, lock::Etcd::new(url)?)
        },
        ..DEFAULTS
    },
    Row {
        name: "zookeeper",
        summary: "Ephemeral sequential nodes in ZooKeeper, fenced.",
        steps: &[
            (Acquire, "Create an ephemeral node; wait until it is first"),
            FENCED_READ,
            WORK,
            FENCED_WRITE,
            (Release, "Delete the node"),
        ],
        server: Server::ZooKeeper,
        properties: Some(Properties::FENCED),
        variants: &[Variant::Unfenced],
        build: |context| {
            let address = context.backends.zookeeper.as_deref().ok_or(NoServer)?;
            build_locked(context, lock::ZooKeeper::new(address)?)
        },
        ..DEFAULTS
    },
    Row {
        name: "postgres-advisory",
        summary: "A transaction-scoped advisory lock in Postgres, fenced.",
        steps: &[
            (Acquire, "BEGIN; take the advisory lock; commit a token"),
            FENCED_READ,
            WORK,
            FENCED_WRITE,
            (Release, "End the transaction"),
        ],
        server: Postgres,
        properties: Some(Properties::FENCED),
        build: |context| {
            let postgres = context.backends.postgres.clone().ok_or(NoServer)?;
            build_locked(context, lock::PostgresAdvisory::new(postgres))
        },
        ..DEFAULTS
    },
    define_row("postgres-naive", Postgres, sql_rows::NAIVE),
    Row {
        is_in_default_matrix: true,
        ..define_row("postgres-row", Postgres, sql_rows::ROW)
    },
    Row {
        is_in_default_matrix: true,
        ..define_row("postgres-update", Postgres, sql_rows::UPDATE)
    },
    define_row("postgres-version", Postgres, sql_rows::VERSION),
    define_row("postgres-serializable", Postgres, sql_rows::SERIALIZABLE),
    define_row("postgres-skip-locked", Postgres, sql_rows::SKIP_LOCKED),
    define_row("postgres-watchdog", Postgres, sql_rows::WATCHDOG),
    define_row("mysql-naive", Mysql, sql_rows::NAIVE),
    define_row("mysql-row", Mysql, sql_rows::ROW),
    define_row("mysql-update", Mysql, sql_rows::UPDATE),
    define_row("mysql-version", Mysql, sql_rows::VERSION),
    define_row("mysql-serializable", Mysql, sql_rows::SERIALIZABLE),
    define_row("mysql-skip-locked", Mysql, sql_rows::SKIP_LOCKED),
    define_row("mysql-watchdog", Mysql, sql_rows::WATCHDOG),
    Row {
        name: "optimistic",
        summary: "WATCH and MULTI, tried again when somebody else wrote first.",
        steps: &[
            (Read, "WATCH the stock and read it"),
            WORK,
            (Write, "MULTI/EXEC; start again if the stock changed"),
        ],
        accepts: WAIT,
        has_coupons: false,
        build: |context| box_strategy(Optimistic::new(context)),
        ..DEFAULTS
    },
    Row {
        name: "atomic",
        summary: "One Lua script per request checks and writes the stock. No lock.",
        steps: &[
            (Work, "Do the work"),
            (Write, "Check and write the stock in one script"),
        ],
        accepts: KEY,
        variants: &[Variant::Keyed],
        build: |context| box_strategy(Scripted::new(context, Batching::Disabled)),
        ..DEFAULTS
    },
    Row {
        name: "batched",
        summary: "The requests that are waiting share one script call. The shop uses it.",
        steps: &[
            (Work, "Do the work"),
            (
                Write,
                "Join the next batch, which one script checks and writes",
            ),
        ],
        accepts: KEY,
        variants: &[Variant::Keyed],
        build: |context| box_strategy(Scripted::new(context, Batching::Enabled)),
        ..DEFAULTS
    },
];
