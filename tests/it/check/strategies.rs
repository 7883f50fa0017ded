//! `check`, knowing only a file, agrees with the matrix on our own strategies.

use super::{STOCKLOCK, assert_verdicts_with};

/// Each fault, and the lessons that are about it.
const LESSONS: [(&str, &[&str]); 4] = [
    ("none", &["two-instances"]),
    ("slow", &["slow-work"]),
    ("pause", &["pause"]),
    ("crash", &["crash", "crash-on-acquire"]),
];

fn build_spec(strategy: &str) -> String {
    let (store, flag) = match strategy.split('-').next() {
        Some(store @ ("postgres" | "mysql")) => (store, format!("--{store} $DATABASE_URL")),
        _ => ("redis", String::new()),
    };
    format!(
        r#"run = "'{STOCKLOCK}' serve --lab --listen 127.0.0.1:$PORT --redis $REDIS_URL {flag} --lease 1500ms --segments 2"
        buy = {{ http = "POST /deduct_stock/{strategy}?sku=a" }}
        set_stock = {{ http = "PUT /stock/a?strategy={strategy}", body = '{{"stock": {{stock}}}}' }}
        get_stock = {{ http = "GET /stock/a?strategy={strategy}", json = "/remaining" }}
        stores = ["{store}"]
        lease = "1500ms"
        "#
    )
}

/// The published matrix, which a test of the lessons keeps true.
fn read_matrix_cell(strategy: &str, lesson: &str) -> &'static str {
    let rows = include_str!("../../../docs/lessons.md").lines();
    let rows: Vec<Vec<_>> = rows
        .map(|it| it.split('|').map(str::trim).collect())
        .collect();
    let column = rows
        .iter()
        .find(|row| row.contains(&"two-instances"))
        .unwrap();
    let column = column.iter().position(|it| *it == lesson).unwrap();
    let row = rows.iter().find(|row| row.get(1) == Some(&strategy));
    row.unwrap()[column].trim_matches('*')
}

fn assert_agrees_with_matrix(strategy: &str) {
    let verdicts = LESSONS.into_iter().map(|(fault, lessons)| {
        let mut cells = lessons
            .iter()
            .map(|lesson| read_matrix_cell(strategy, lesson));
        let verdict = match cells.find(|cell| !["ok", "-"].contains(cell)) {
            None => "safe",
            Some("STUCK") => "stuck",
            // The lessons have stock to spare. The check tries the last unit first, except for a
            // lease that it cannot shorten.
            Some("LOST") if strategy == "setnx-timestamp" => "lost_update",
            Some("LOST") => "oversold",
            Some(other) => panic!("{strategy} has {other} for {fault}"),
        };
        format!("{fault}={verdict}")
    });
    // None of these lessons needs a second preemption or a third order. An advisory lock's lease ends
    // only in real time, and the lessons about it need no preemption at all. Nor does a crash, which
    // has many schedules where an order refills its rows.
    let is_slow = |it: &String| {
        (strategy == "postgres-advisory" && (it.starts_with("slow") || it.starts_with("pause")))
            || (strategy.ends_with("skip-locked") && it.starts_with("crash"))
    };
    let (slow, others): (Vec<_>, Vec<_>) = verdicts.partition(is_slow);
    for (verdicts, bound) in [(others, "--preemptions=1"), (slow, "--preemptions=0")] {
        if !verdicts.is_empty() {
            assert_verdicts_with(
                &build_spec(strategy),
                &[bound, "--orders=2", "--time-limit=20m"],
                &verdicts.join(" "),
            );
        }
    }
}

#[test]
fn the_variants_of_the_sql_lessons_agree_too() {
    for (strategy, variant, lesson) in [
        ("postgres-naive", "repeatable-read", "transaction"),
        ("postgres-watchdog", "unlock-before-commit", "early-unlock"),
    ] {
        let expected = match read_matrix_cell(&format!("{strategy} ({variant})"), lesson) {
            "ok" => "none=safe",
            _ => "none=oversold",
        };
        let spec = build_spec(strategy).replace("--lab", &format!("--lab --variant {variant}"));
        assert_verdicts_with(&spec, &["--preemptions=1", "--orders=2"], expected);
    }
}

macro_rules! agree {
    ($($strategy:ident)*) => {$(
        #[test]
        fn $strategy() {
            assert_agrees_with_matrix(&stringify!($strategy).replace('_', "-"));
        }
    )*};
}

agree! {
    naive local_mutex setnx setnx_expire setnx_timestamp setnx_lua ttl ttl_owner watchdog fenced
    segmented optimistic atomic batched postgres_advisory
    postgres_naive postgres_row postgres_update postgres_version postgres_serializable postgres_skip_locked postgres_watchdog
    mysql_naive mysql_row mysql_update mysql_version mysql_serializable mysql_skip_locked mysql_watchdog
}
