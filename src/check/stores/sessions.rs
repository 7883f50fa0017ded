//! Follows the service's SQL transactions, to give each statement its footprint.
//!
//! `table T` is the committed rows of T. `locks T` is its row locks and uncommitted writes, which a
//! plain read does not depend on.

use std::collections::{BTreeMap, BTreeSet};

use super::Footprint;
use super::statement::{Catalog, SESSION_STATE, is_unchanged};
use crate::check::explorer::{ActorId, Write, hash_value};
use crate::harness::wire::{Exchange, Request, SessionStatus, Store};

const SESSION_TIMEOUTS: [&str; 3] = [
    "idle_session_timeout",
    "idle_in_transaction_session_timeout",
    "transaction_timeout",
];

#[derive(Debug, Default)]
pub struct Sessions {
    pub catalog: Catalog,
    /// The strictest level that any session has used.
    isolation: Isolation,
    /// Whether a statement that matches no row still locks the gap that the row would be in.
    has_gap_locks: bool,
    /// Whether the server ends a session that is idle for too long, and so frees its locks.
    pub has_session_timeout: bool,
    /// By the client's port.
    sessions: BTreeMap<u16, Session>,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Isolation {
    #[default]
    ReadCommitted,
    /// A transaction reads from a snapshot, which is the resource `snapshot ACTOR`.
    RepeatableRead,
    /// Reads take locks too, so every statement conflicts with every other.
    Serializable,
}

#[derive(Debug, Default)]
struct Session {
    actor: ActorId,
    status: SessionStatus,
    has_snapshot: bool,
    /// The tables in which its transaction has locks, and whether it has modified each.
    locked: BTreeMap<String, bool>,
    may_hold_advisory_lock: bool,
}

pub fn name_table(table: &str) -> String {
    format!("table {}", table.to_lowercase())
}

fn name_locks(table: &str) -> String {
    format!("locks {table}")
}

fn name_snapshot(actor: ActorId) -> String {
    format!("snapshot {actor}")
}

fn build_write(resource: String, author: Option<ActorId>, mut inputs: Vec<String>) -> Write {
    inputs.push(resource.clone());
    Write {
        resource,
        author,
        inputs,
        ..Write::default()
    }
}

impl Sessions {
    pub fn new(store: Store) -> Self {
        match store {
            Store::Mysql => Self {
                isolation: Isolation::RepeatableRead,
                has_gap_locks: true,
                ..Self::default()
            },
            _ => Self::default(),
        }
    }

    pub fn get_revision(&self) -> usize {
        self.isolation as usize
    }

    /// In a snapshot of Postgres, a write fails if its row has changed and changed back.
    pub fn has_content_versions(&self) -> bool {
        self.isolation == Isolation::ReadCommitted
            || (self.has_gap_locks && self.isolation != Isolation::Serializable)
    }

    /// Between two runs. Only whether a session has turned autocommit off still matters.
    pub fn forget_locks(&mut self) {
        self.sessions.retain(|_, session| {
            *session = Session {
                status: session.status,
                ..Session::default()
            };
            session.status.needs_commit
        });
    }

    pub fn list_holders(&self) -> impl Iterator<Item = (u16, ActorId)> {
        let holders = self.sessions.iter().filter(|(_, it)| {
            it.may_hold_advisory_lock || it.has_snapshot || !it.locked.is_empty()
        });
        holders.map(|(&port, session)| (port, session.actor))
    }

    /// The committed data that `request` may read.
    pub fn list_reads(&self, request: &Request) -> Vec<String> {
        let statement = self.catalog.classify_request(request);
        let tables = if statement.is_opaque {
            self.catalog.list_all_tables()
        } else {
            statement.tables
        };
        tables.iter().map(|it| name_table(it)).collect()
    }

    /// Whether `request` reads, writes and commits with no pause, unless the proxy defers the commit.
    pub fn should_defer_commit(&self, port: u16, request: &Request) -> bool {
        let statement = self.catalog.classify_request(request);
        statement.is_compound
            && !(statement.controls_transaction || statement.commits_inside)
            && request.is_complete_batch()
            && !request.name().starts_with('(')
            && !self
                .sessions
                .get(&port)
                .is_some_and(|it| it.status.is_in_transaction || it.status.needs_commit)
    }

    pub fn note_settings(&mut self, text: &str) {
        let text = text.to_lowercase();
        for (word, level) in [
            ("repeatable", Isolation::RepeatableRead),
            ("serializable", Isolation::Serializable),
        ] {
            if text.contains("isolation") && text.contains(word) {
                self.isolation = self.isolation.max(level);
            }
        }
        self.has_session_timeout |= SESSION_TIMEOUTS.iter().any(|it| text.contains(it));
    }

    pub fn observe_settings(&mut self, exchange: &Exchange) {
        self.note_settings(&exchange.request.tokens.join(" "));
        self.note_settings(&String::from_utf8_lossy(
            &exchange.request.raw_tokens.join(&b' '),
        ));
        self.sessions.entry(exchange.port).or_default().status = exchange.status;
    }

    pub fn observe_statement(
        &mut self,
        actor: ActorId,
        port: u16,
        request: &Request,
        exchange: Option<&Exchange>,
    ) -> Footprint {
        let was_in_transaction = self
            .sessions
            .get(&port)
            .is_some_and(|it| it.status.is_in_transaction);
        exchange.inspect(|it| self.observe_settings(it));
        let reply = exchange.map(|it| it.reply.as_str());
        let mut statement = self.catalog.classify_request(request);
        let session = self.sessions.entry(port).or_default();
        session.actor = actor;
        let mut footprint = Footprint::default();
        // The rows of a COPY and the end of a pipeline continue the statements before them.
        if request.name().starts_with("(rows") || request.name().starts_with("(end") {
            statement.is_opaque = false;
            statement.tables = session.locked.keys().cloned().collect();
        }
        // A trigger runs when the rows of a COPY arrive, and the proxy cannot defer that commit.
        let is_opaque_copy = statement.is_opaque && statement.is_copy && !was_in_transaction;
        footprint.is_unschedulable =
            (statement.is_compound && statement.commits_inside) || is_opaque_copy;
        let is_serializable = self.isolation == Isolation::Serializable;
        let is_unknown = statement.is_opaque || is_serializable;
        let is_refused_lock = !statement.modifies
            && statement.tables.contains(SESSION_STATE)
            && matches!(reply, Some("f" | "0"));
        let is_noop = is_refused_lock
            || (!statement.is_compound
                && !(self.has_gap_locks && session.status.is_in_transaction)
                && reply.is_some_and(is_unchanged));
        let has_effect = is_serializable || (statement.takes_locks && !is_noop);
        if statement.modifies && has_effect {
            footprint.modified = statement.tables.iter().map(|it| name_table(it)).collect();
        }
        session.may_hold_advisory_lock |=
            statement.is_opaque || statement.tables.contains(SESSION_STATE);
        let tables = if is_unknown {
            self.catalog.list_all_tables()
        } else {
            statement.tables
        };
        let mut sources: Vec<_> = tables.iter().map(|it| name_table(it)).collect();
        footprint.reads.clone_from(&sources);
        if statement.only_inserts && !statement.is_compound {
            sources.clear();
        }
        if self.isolation == Isolation::RepeatableRead && session.status.is_in_transaction {
            let snapshot = name_snapshot(actor);
            footprint.reads.push(snapshot.clone());
            // Postgres takes it at the first statement, and MySQL at the first plain read.
            if !session.has_snapshot
                && !(self.has_gap_locks && statement.takes_locks && !statement.is_opaque)
            {
                session.has_snapshot = true;
                let tables = self.catalog.list_all_tables();
                footprint.writes.push(build_write(
                    snapshot,
                    None,
                    tables.iter().map(|it| name_table(it)).collect(),
                ));
            }
        }
        let mut examined = BTreeSet::new();
        for table in &tables {
            if statement.takes_locks {
                examined.extend(
                    self.catalog
                        .list_related(table, statement.only_inserts)
                        .chain([table]),
                );
            } else if session.locked.contains_key(table) {
                examined.insert(table);
            }
            if has_effect {
                *session.locked.entry(table.clone()).or_default() |=
                    statement.modifies || is_serializable;
                let write = build_write(name_locks(table), Some(actor), sources.clone());
                footprint.writes.push(Write {
                    content: hash_value(&reply.is_none()),
                    ..write
                });
            }
        }
        footprint.reads.extend(
            examined
                .iter()
                .flat_map(|it| [name_table(it), name_locks(it)]),
        );
        if has_effect && tables.contains(SESSION_STATE) {
            footprint.writes.push(build_write(
                name_table(SESSION_STATE),
                Some(actor),
                Vec::new(),
            ));
        }
        let Some((exchange, reply)) = exchange.zip(reply) else {
            return footprint;
        };
        let has_failed = reply.contains("(error) ");
        let is_rolled_back = has_failed || reply.ends_with("ROLLBACK");
        // Under `SERIALIZABLE`, a deadlock is how MySQL refuses a stale write, as Postgres does with 40001.
        let is_conflict = self.has_gap_locks && self.isolation == Isolation::Serializable;
        footprint.is_deadlock = exchange.status.is_deadlock && !is_conflict;
        let has_ended =
            !session.status.is_in_transaction || reply.split("; ").any(|it| it == "COMMIT");
        if statement.notifies || (has_ended && !session.locked.is_empty()) {
            // A trigger may notify too. Listeners hear of it at the commit.
            footprint.notifications.push(Vec::new());
        }
        if has_ended {
            self.end_transaction(port, !is_rolled_back, &mut footprint);
            // After a `COMMIT` in its middle, a request may take locks for the next transaction.
            if exchange.status.is_in_transaction && has_effect {
                let session = self.sessions.entry(port).or_default();
                for table in tables {
                    let write = build_write(name_locks(&table), Some(actor), sources.clone());
                    footprint.writes.push(write);
                    session.locked.insert(table, statement.modifies);
                }
            }
        } else if is_rolled_back {
            // An error or a rollback to a savepoint frees some locks.
            let locks = session.locked.keys().map(|it| name_locks(it));
            footprint
                .writes
                .extend(locks.map(|it| build_write(it, Some(actor), Vec::new())));
        }
        footprint
    }

    /// The footprint of closing the session at `port`.
    pub fn end_session(&mut self, port: u16) -> Footprint {
        let mut footprint = Footprint::default();
        self.end_transaction(port, false, &mut footprint);
        if let Some(session) = self
            .sessions
            .remove(&port)
            .filter(|it| it.may_hold_advisory_lock)
        {
            footprint.writes.push(build_write(
                name_table(SESSION_STATE),
                Some(session.actor),
                Vec::new(),
            ));
        }
        footprint
    }

    fn end_transaction(&mut self, port: u16, is_committed: bool, footprint: &mut Footprint) {
        let session = self.sessions.entry(port).or_default();
        let actor = session.actor;
        if std::mem::take(&mut session.has_snapshot) {
            footprint.writes.push(Write {
                resource: name_snapshot(actor),
                ..Write::default()
            });
        }
        for (table, is_modified) in std::mem::take(&mut session.locked) {
            let locks = name_locks(&table);
            if is_committed && is_modified {
                footprint.writes.push(build_write(
                    name_table(&table),
                    Some(actor),
                    vec![locks.clone()],
                ));
                // Deferred foreign keys are checked now.
                let related = self.catalog.list_related(&table, true);
                footprint
                    .reads
                    .extend(related.flat_map(|it| [name_table(it), name_locks(it)]));
            }
            footprint.writes.push(
                match self
                    .sessions
                    .values()
                    .any(|it| it.locked.contains_key(&table))
                {
                    true => build_write(locks, Some(actor), Vec::new()),
                    false => Write {
                        resource: locks,
                        ..Write::default()
                    },
                },
            );
        }
    }
}
