//! The lessons that break each strategy. A test plays the whole matrix, and compares it with this.

use super::row::Row;

const NO_SHARED_LOCK: &str = "naive local-mutex postgres-naive mysql-naive";
const UNRENEWED: &str = "setnx-expire setnx-timestamp setnx-lua ttl ttl-owner";
const UNFENCED: &str = "watchdog postgres-watchdog mysql-watchdog";

const FAILURES: &[(&str, &[&str])] = &[
    ("race", &["naive postgres-naive mysql-naive"]),
    ("last-unit", &["naive postgres-naive mysql-naive"]),
    ("two-instances", &[NO_SHARED_LOCK]),
    ("crash", &["setnx"]),
    ("crash-on-acquire", &["setnx setnx-expire"]),
    ("clock-skew", &[NO_SHARED_LOCK, "setnx-timestamp"]),
    ("slow-work", &[NO_SHARED_LOCK, UNRENEWED]),
    (
        "wrong-release",
        &["setnx-expire setnx-timestamp setnx-lua ttl"],
    ),
    ("pause", &[NO_SHARED_LOCK, UNRENEWED, UNFENCED, "redlock"]),
    ("stale-reader", &[NO_SHARED_LOCK, UNRENEWED]),
    ("failover", &[UNRENEWED, UNFENCED, "setnx"]),
    (
        "reentry",
        &[
            UNRENEWED,
            "local-mutex setnx redlock etcd zookeeper postgres-advisory",
        ],
    ),
    ("redlock-restart", &["redlock"]),
    ("coupon", &["naive local-mutex segmented"]),
    ("transaction", &["postgres-naive mysql-naive"]),
];

impl Row {
    /// With `has_keys`, its orders have idempotency keys. Without them, a lost reply breaks every strategy.
    pub fn list_failures(&self, has_keys: bool) -> Vec<&'static str> {
        let breaks = |names: &[&str]| {
            names
                .iter()
                .flat_map(|it| it.split(' '))
                .any(|it| it == self.name)
        };
        let lessons = FAILURES.iter().filter(|it| breaks(it.1)).map(|it| it.0);
        lessons.chain((!has_keys).then_some("lost-reply")).collect()
    }
}
