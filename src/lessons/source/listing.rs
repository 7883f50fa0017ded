//! The code that each strategy and variant runs in each part of a sale.
//!
//! The first excerpt of a part has the lines that decide its result. An excerpt of Lua is marked
//! only at an event that sent its script.

use super::file::*;
use crate::lessons::scheduler::Subject;
use crate::strategy::Variant;

pub(super) type Excerpts = &'static [Excerpt];

/// The excerpts of one subject. A part that it never runs is empty.
#[derive(Clone, Copy)]
pub(super) struct Listing {
    pub lock: LockListing,
    pub stock: StockListing,
}

#[derive(Clone, Copy)]
pub(super) struct LockListing {
    pub acquire: Excerpts,
    /// What an attempt runs if the lock is taken, where that differs from `acquire`.
    pub failed_attempt: Option<Excerpts>,
    /// What has run after the first lock command, where that differs from `acquire`.
    pub first_command: Option<Excerpts>,
    pub reenter: Excerpts,
    pub renew: Excerpts,
    pub release: Excerpts,
}

#[derive(Clone, Copy)]
pub(super) struct StockListing {
    pub read: Excerpts,
    pub work: Excerpts,
    pub write: Excerpts,
    pub sold_out: Excerpts,
    pub limit_reached: Excerpts,
}

pub(super) const PICK_SEGMENT: Excerpt =
    SEGMENTED.quote_lines("let choice = match first_choice", "Step::Picked");
pub(super) const PICK_AGAIN: Excerpt = SEGMENTED.quote_line("if !self.tries_one_segment");
pub(super) const CHECK_COUPON: Excerpt = COUPON.quote_lines("let lookup =", "Step::Checked");
pub(super) const RAISE_TOKEN: Excerpt =
    FENCED_RECORD.quote_lines("let raised =", "create_stamp(Some(token))");
pub(super) const COMPARE_TOKEN: Excerpt =
    FENCED_READ_LUA.quote_lines("local highest =", "table.insert(refusals");
pub(super) const CHECK_OUT_CONNECTION: Excerpt =
    POOLED.quote_lines("let connection = pools.checkout", "Step::Starved");
pub(super) const LOCK_AGAIN: Excerpt = REENTRY.quote_line("Err(GuardError::NotReentrant)");
pub(super) const HOLD_RENEWAL: Excerpt =
    LEASE.quote_lines("sleep_until(next_renewal)", "Step::Renewing");
pub(super) const DETECT_LOSS: Excerpt = LEASE.quote_lines("if self.is_lost() {", "Step::LeaseLost");

const NO_LOCK: LockListing = LockListing {
    acquire: &[],
    failed_attempt: None,
    first_command: None,
    reenter: &[LOCK_AGAIN],
    renew: &[],
    release: &[],
};
const MUTEX_LOCK: LockListing = LockListing {
    acquire: &[MUTEX.quote_lines("let mutex =", "mutex.lock(")],
    release: &[MUTEX.quote_lines("/// Dropping `self`", "}")],
    ..NO_LOCK
};
const SETNX_LOCK: LockListing = LockListing {
    acquire: &[SETNX.quote_lines("async fn try_lock", "}")],
    release: &[SETNX.quote_lines("async fn unlock", "}")],
    ..NO_LOCK
};
const SETNX_EXPIRE_LOCK: LockListing = LockListing {
    acquire: &[SETNX_EXPIRE.quote_lines("let is_acquired =", "\"PEXPIRE\"")],
    failed_attempt: Some(&[SETNX_EXPIRE.quote_line("let is_acquired =")]),
    first_command: Some(&[SETNX_EXPIRE.quote_lines("let is_acquired =", "Step::LockWritten")]),
    ..SETNX_LOCK
};
const SETNX_TIMESTAMP_LOCK: LockListing = LockListing {
    acquire: &[SETNX_TIMESTAMP.quote_lines("let now_ms =", "Ok(replaced")],
    failed_attempt: Some(&[SETNX_TIMESTAMP.quote_lines("let now_ms =", "return Ok(false)")]),
    ..SETNX_LOCK
};
const SETNX_LUA_LOCK: LockListing = LockListing {
    acquire: &[
        SETNX_LUA.quote_lines("redis.call('SETNX'", "'PEXPIRE'"),
        SETNX_LUA.quote_line("key.eval(&LOCK)"),
    ],
    ..SETNX_LOCK
};
const SET_NX_PX: Excerpt = TTL.quote_lines("async fn try_lock", "}");
const TTL_LOCK: LockListing = LockListing {
    acquire: &[SET_NX_PX],
    release: &[TTL.quote_lines("async fn unlock", "}")],
    ..NO_LOCK
};
const CHECK_OWNER: Excerpt = KEY.quote_lines("if redis.call('GET'", "'DEL'");
const TTL_OWNER_LOCK: LockListing = LockListing {
    release: &[CHECK_OWNER, KEY.quote_lines("async fn delete_if_ours", "}")],
    ..TTL_LOCK
};
const WATCHDOG_CHECK: Excerpt = WATCHDOG.quote_lines("if redis.call('EXISTS'", "'PTTL'");
const WATCHDOG_ACQUIRE: Excerpt = WATCHDOG.quote_lines("match self.options.handover", "false =>");
const RUN_RENEWAL: Excerpt = WATCHDOG.quote_line("let watchdog = move");
const WATCHDOG_LOCK: LockListing = LockListing {
    acquire: &[WATCHDOG_CHECK, WATCHDOG_ACQUIRE],
    failed_attempt: Some(&[WATCHDOG_CHECK, WATCHDOG.quote_line("let _first_waiter")]),
    first_command: None,
    reenter: &[
        WATCHDOG_REENTRY.quote_lines("if redis.call('HEXISTS'", "'HSET'"),
        REENTRY.quote_line("guard.reenter()"),
    ],
    renew: &[WATCHDOG.quote_line("-- The lease is lost."), RUN_RENEWAL],
    release: &[
        WATCHDOG.quote_lines("if ARGV[1] ~= 'anyone'", "'DEL'"),
        WATCHDOG.quote_lines("async fn unlock", "}"),
    ],
};
const REDLOCK_LOCK: LockListing = LockListing {
    acquire: &[
        REDLOCK.quote_lines("let requested_at =", "Step::LockWritten"),
        SET_NX_PX,
    ],
    failed_attempt: Some(&[
        REDLOCK.quote_lines("let requested_at =", "Vote::Accepted if"),
        REDLOCK.quote_lines("drop(attempt)", "result => result?"),
        SET_NX_PX,
    ]),
    renew: &[
        REDLOCK.quote_lines("if redis.call('GET'", "'PEXPIRE'"),
        REDLOCK.quote_lines("async fn renew", "}"),
    ],
    release: &[REDLOCK.quote_lines("async fn release", "}"), CHECK_OWNER],
    ..NO_LOCK
};
const ETCD_LOCK: LockListing = LockListing {
    acquire: &[ETCD.quote_lines("let (lease_id, ttl)", "Ok(Some(guard))")],
    failed_attempt: Some(&[ETCD.quote_lines("if !is_oldest", "waiting.await")]),
    first_command: Some(&[ETCD.quote_lines("let (lease_id, ttl)", "Step::LockWritten")]),
    renew: &[ETCD.quote_lines("async fn renew", "keep_alive")],
    release: &[ETCD.quote_lines("async fn delete", "deleted.map")],
    ..NO_LOCK
};
const ZOOKEEPER_LOCK: LockListing = LockListing {
    acquire: &[ZOOKEEPER.quote_lines("let Some(CreatedNode", "Ok(Some(guard))")],
    failed_attempt: Some(&[ZOOKEEPER.quote_lines("Behind(predecessor)", "wait_for_change")]),
    first_command: Some(&[ZOOKEEPER.quote_lines("let Some(CreatedNode", "Step::LockWritten")]),
    renew: &[ZOOKEEPER_SESSION.quote_lines("async fn confirm_node", "self.call(check)")],
    release: &[ZOOKEEPER.quote_lines("async fn delete(self)", "}")],
    ..NO_LOCK
};
const ADVISORY_LOCK: LockListing = LockListing {
    acquire: &[ADVISORY.quote_lines("let lease = format!", "Ok(Some(guard))")],
    failed_attempt: Some(&[ADVISORY.quote_lines("let lease = format!", "roll_back()")]),
    renew: &[ADVISORY.quote_lines("async fn check_alive", "}")],
    release: &[ADVISORY.quote_lines("async fn roll_back", "}")],
    ..NO_LOCK
};
const SELECT_FOR_UPDATE: Excerpt = SQL_ROW.quote_line("const LOCK:");
const ROW_LOCK: LockListing = LockListing {
    acquire: &[
        SQL_ROW.quote_lines("transaction.begin_order", "query_item(LOCK"),
        SELECT_FOR_UPDATE,
    ],
    reenter: &[
        SQL_ROW.quote_lines("get_role().reenters", "Step::Reentered"),
        SELECT_FOR_UPDATE,
    ],
    ..NO_LOCK
};

const SECTION_READ: Excerpt = SECTION.quote_lines("// 2. Read", "Step::Read");
const SECTION_WRITE: Excerpt = SECTION.quote_lines("// 4. Write", "Step::Wrote");
const HMGET: Excerpt = PLAIN_RECORD.quote_lines("pub fn build_read_command", "}");
const HSET: Excerpt = PLAIN_RECORD.quote_lines("let mut write =", "transaction(key");
const PLAIN_STOCK: StockListing = StockListing {
    read: &[SECTION_READ, HMGET],
    work: &[SECTION.quote_lines("// 3. Work", "Step::Writing")],
    write: &[SECTION_WRITE, HSET],
    sold_out: &[SECTION.quote_line("ok_or(SOLD_OUT)")],
    limit_reached: &[COUPON.quote_line("true => Err(LimitReached")],
};
const FENCED_STOCK: StockListing = StockListing {
    read: &[COMPARE_TOKEN, SECTION_READ],
    write: &[FENCED_WRITE_LUA.quote_line("'overtaken'"), SECTION_WRITE],
    ..PLAIN_STOCK
};
const SEGMENTED_STOCK: StockListing = StockListing {
    sold_out: &[SEGMENTED.quote_lines("let (_, stock) =", "ok_or(SOLD_OUT)")],
    ..FENCED_STOCK
};
const NAIVE_STOCK: StockListing = StockListing {
    read: &[NAIVE.quote_lines("record.get()", "Step::Read"), HMGET],
    work: &[NAIVE.quote_lines("let remaining =", "Step::Writing")],
    write: &[NAIVE.quote_lines("record.set(", "Step::Wrote"), HSET],
    sold_out: &[NAIVE.quote_line("ok_or(SOLD_OUT)")],
    ..PLAIN_STOCK
};
const OPTIMISTIC_STOCK: StockListing = StockListing {
    read: &[OPTIMISTIC.quote_lines("let mut watch =", "Step::Read")],
    work: &[OPTIMISTIC.quote_lines("let remaining =", "Step::Writing")],
    write: &[OPTIMISTIC.quote_lines("let mut write =", "written.is_some()")],
    sold_out: &[OPTIMISTIC.quote_line("ok_or(SOLD_OUT)")],
    limit_reached: &[],
};
const SELECT: Excerpt = SQL_NAIVE.quote_line("const READ:");
const UPDATE: Excerpt = SQL_NAIVE.quote_line("const WRITE:");
const SQL_STOCK: StockListing = StockListing {
    read: &[
        SQL_NAIVE.quote_lines("transaction.begin_order", "query_item(READ"),
        SELECT,
    ],
    work: &[SQL_NAIVE.quote_lines("let remaining =", "Step::Writing")],
    write: &[
        SQL_NAIVE.quote_lines("transaction.execute(", "commit_sale"),
        UPDATE,
    ],
    sold_out: &[SQL_NAIVE.quote_line("ok_or(SOLD_OUT)")],
    limit_reached: &[],
};
const ROW_STOCK: StockListing = StockListing {
    read: &[SQL_NAIVE.quote_line("Step::Read"), SELECT_FOR_UPDATE],
    ..SQL_STOCK
};
const CONDITIONAL_UPDATE: Excerpt = SQL_UPDATE.quote_lines("const DEDUCT:", "RETURNING");
const RUN_UPDATE: Excerpt = SQL_UPDATE.quote_lines("for sku in &cart", "query(DEDUCT");
const UPDATE_STOCK: StockListing = StockListing {
    read: &[],
    work: &[SQL_UPDATE.quote_line("/// The caller has done the work")],
    write: &[CONDITIONAL_UPDATE, RUN_UPDATE],
    sold_out: &[CONDITIONAL_UPDATE, RUN_UPDATE],
    limit_reached: &[],
};
const VERSION_STOCK: StockListing = StockListing {
    read: &[
        SQL_VERSION.quote_lines("transaction.begin_order", "Step::Read"),
        SQL_VERSION.quote_line("const READ:"),
    ],
    work: &[SQL_VERSION.quote_lines("let remaining =", "Step::Writing")],
    write: &[
        SQL_VERSION.quote_lines("const WRITE:", "WHERE"),
        SQL_VERSION.quote_lines("match transaction", "commit_sale"),
    ],
    sold_out: &[SQL_VERSION.quote_line("ok_or(SOLD_OUT)")],
    limit_reached: &[],
};
const SKIP_LOCKED_STOCK: StockListing = StockListing {
    read: &[
        SQL_SKIP_LOCKED.quote_lines("const TAKE_FREE:", "SKIP LOCKED"),
        SQL_SKIP_LOCKED.quote_lines("transaction.begin_order", "query(statement"),
    ],
    work: &[SQL_SKIP_LOCKED.quote_lines("simulate_work(transaction", "Step::Writing")],
    write: &[
        SQL_SKIP_LOCKED.quote_lines("let numbers =", "commit_sale"),
        SQL_SKIP_LOCKED.quote_line("const DELETE:"),
    ],
    sold_out: &[SQL_SKIP_LOCKED.quote_lines("let row_count =", "Supply::SoldOut")],
    limit_reached: &[],
};
const SQL_WATCHDOG_STOCK: StockListing = StockListing {
    read: &[
        SQL_WATCHDOG.quote_lines(".begin_order(", "Step::Read"),
        SELECT,
    ],
    work: &[SQL_WATCHDOG.quote_lines("let remaining =", "Step::Writing")],
    write: &[
        SQL_WATCHDOG.quote_line("transaction.execute("),
        SQL_WATCHDOG.quote_line("commit_sale"),
        UPDATE,
    ],
    sold_out: &[SQL_WATCHDOG.quote_line("ok_or(SOLD_OUT)")],
    limit_reached: &[],
};
const PURCHASE: Excerpt = SCRIPTED.quote_lines("let purchase =", "with_inventory(buy)");
const TAKE_UNITS: Excerpt = DEDUCT_LUA.quote_lines("local over_limit =", "remaining - quantity");
const SCRIPTED_STOCK: StockListing = StockListing {
    read: &[],
    work: &[SCRIPTED.quote_lines("simulate_work(attempt", "Step::Writing")],
    write: &[TAKE_UNITS, PURCHASE],
    sold_out: &[TAKE_UNITS, PURCHASE],
    limit_reached: &[TAKE_UNITS, PURCHASE],
};

impl Listing {
    pub fn find(subject: Subject) -> Option<Self> {
        let (lock, stock) = match subject.row.name {
            "naive" => (NO_LOCK, NAIVE_STOCK),
            "local-mutex" => (MUTEX_LOCK, PLAIN_STOCK),
            "setnx" => (SETNX_LOCK, PLAIN_STOCK),
            "setnx-expire" => (SETNX_EXPIRE_LOCK, PLAIN_STOCK),
            "setnx-timestamp" => (SETNX_TIMESTAMP_LOCK, PLAIN_STOCK),
            "setnx-lua" => (SETNX_LUA_LOCK, PLAIN_STOCK),
            "ttl" => (TTL_LOCK, PLAIN_STOCK),
            "ttl-owner" => (TTL_OWNER_LOCK, PLAIN_STOCK),
            "watchdog" => (WATCHDOG_LOCK, PLAIN_STOCK),
            "fenced" => (WATCHDOG_LOCK, FENCED_STOCK),
            "redlock" => (REDLOCK_LOCK, PLAIN_STOCK),
            "segmented" => (WATCHDOG_LOCK, SEGMENTED_STOCK),
            "etcd" => (ETCD_LOCK, FENCED_STOCK),
            "zookeeper" => (ZOOKEEPER_LOCK, FENCED_STOCK),
            "postgres-advisory" => (ADVISORY_LOCK, FENCED_STOCK),
            "postgres-naive" | "mysql-naive" | "postgres-serializable" | "mysql-serializable" => {
                (NO_LOCK, SQL_STOCK)
            }
            "postgres-row" | "mysql-row" => (ROW_LOCK, ROW_STOCK),
            "postgres-update" | "mysql-update" => (NO_LOCK, UPDATE_STOCK),
            "postgres-version" | "mysql-version" => (NO_LOCK, VERSION_STOCK),
            "postgres-skip-locked" | "mysql-skip-locked" => (NO_LOCK, SKIP_LOCKED_STOCK),
            "postgres-watchdog" | "mysql-watchdog" => (WATCHDOG_LOCK, SQL_WATCHDOG_STOCK),
            "optimistic" => (NO_LOCK, OPTIMISTIC_STOCK),
            "atomic" | "batched" => (NO_LOCK, SCRIPTED_STOCK),
            _ => return None,
        };
        let mut listing = Self { lock, stock };
        if let Some(variant) = subject.variant {
            listing.apply_variant(variant, subject.row.stock_server.is_sql());
        }
        Some(listing)
    }

    fn apply_variant(&mut self, variant: Variant, is_sql: bool) {
        const RENEW_UNCHECKED: Excerpt = WATCHDOG_OPTIONS.quote_lines("/// The mistake", "return");
        const READ_UNCHECKED: Excerpt = UNCHECKED_READ.quote_lines("/// The mistake", "}");
        const CHECK_LAST_WRITER: Excerpt = UNCHECKED_READ.quote_line("return 'overtaken'");
        const KEEP_CONNECTION: Excerpt = POOLED.quote_lines("let _connection", "lock.acquire");
        const READ_POOLED: Excerpt = POOLED.quote_lines("let mut read =", "apply_read_reply");
        const RETURN_SOLD_OUT: Excerpt = SEGMENTED.quote_line("sale => return sale");
        const FIND_KEY: Excerpt = DEDUCT_LUA.quote_lines("if records[id] or", "decision = earlier");

        const INSERT_ORDER: Excerpt =
            SQL_TRANSACTION.quote_lines("// It comes first", "const INSERT_ORDER");
        const REPLAY_ORDER: Excerpt =
            SQL_STOCK_FILE.quote_lines("async fn replay_order", "replayed: true");
        const UNLOCK_EARLY: Excerpt =
            SQL_WATCHDOG.quote_lines("// The mistake", "release_lock(guard)");
        const SKIP_SORT: Excerpt = SQL_UPDATE.quote_lines("if sorts_cart", "cart.sort_by");

        let Self { lock, stock } = self;
        match variant {
            Variant::Unfenced => {
                stock.read = &[HMGET, SECTION_READ];
                stock.write = &[HSET, SECTION_WRITE];
            }
            Variant::UncheckedRead => {
                stock.read = &[READ_UNCHECKED, SECTION_READ, HMGET];
                stock.write = &[CHECK_LAST_WRITER, SECTION_WRITE];
            }
            Variant::UncheckedRenewal => lock.renew = &[RENEW_UNCHECKED, RUN_RENEWAL],
            Variant::Pooled => {
                lock.acquire = &[KEEP_CONNECTION, WATCHDOG_CHECK];
                lock.failed_attempt = None;
                stock.read = &[CHECK_OUT_CONNECTION, READ_POOLED, SECTION_READ];
            }
            Variant::OneSegment => stock.sold_out = &[PICK_AGAIN, RETURN_SOLD_OUT],
            Variant::RepeatableRead => {}
            Variant::UnlockBeforeCommit => lock.release = &[UNLOCK_EARLY],
            Variant::Unsorted => stock.write = &[SKIP_SORT, RUN_UPDATE, CONDITIONAL_UPDATE],
            Variant::Keyed if is_sql => stock.write = &[INSERT_ORDER, REPLAY_ORDER],
            Variant::Keyed => stock.write = &[FIND_KEY, PURCHASE],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::strategy::{Phase, TABLE};

    #[test]
    fn every_step_of_every_subject_has_excerpts_that_are_found() {
        let mut excerpts = vec![
            PICK_SEGMENT,
            PICK_AGAIN,
            CHECK_COUPON,
            RAISE_TOKEN,
            HOLD_RENEWAL,
            DETECT_LOSS,
        ];
        for subject in TABLE.iter().flat_map(Subject::list_for_strategy) {
            let Listing { lock, stock } = Listing::find(subject).unwrap();
            for (phase, part) in [
                (Phase::Acquire, lock.acquire),
                (Phase::Read, stock.read),
                (Phase::Work, stock.work),
                (Phase::Write, stock.write),
                (Phase::Release, lock.release),
            ] {
                let has_step = subject.row.find_step_index(phase).is_some();
                assert_eq!(!part.is_empty(), has_step, "{phase:?} of {subject}");
                excerpts.extend(part);
            }
            let renews = subject.row.properties.is_some_and(|it| it.renewal);
            assert_eq!(!lock.renew.is_empty(), renews, "{subject}");
            let other_parts = [
                lock.renew,
                lock.reenter,
                stock.sold_out,
                stock.limit_reached,
            ];
            let optional_parts = lock.failed_attempt.into_iter().chain(lock.first_command);
            excerpts.extend(optional_parts.chain(other_parts).flatten());
        }
        excerpts.retain(|excerpt| excerpt.find_lines().is_none());
        let missing: Vec<_> = excerpts.iter().map(|it| (it.file.path, it.start)).collect();
        assert_eq!(missing, []);
    }
}
