//! Services that keep their stock in Postgres, or in both stores.

use super::errors::assert_check_fails;
use super::{assert_verdicts, run_check};

const DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/check");

fn build_spec(arguments: &str) -> String {
    format!(
        r#"run = "python3 -B '{DIRECTORY}/sql_service.py' {arguments}"
        schema = "{DIRECTORY}/schema.sql"
        buy = {{ http = "POST /buy" }}
        set_stock = [{{ sql = "UPDATE item SET stock = {{stock}}" }}, {{ redis = "SET stock {{stock}}" }}]
        get_stock = {{ sql = "SELECT stock FROM item" }}
        "#
    )
}

fn build_lease_spec(seconds: &str, lease: &str) -> String {
    let spec =
        build_spec("leases_a_row").replace("python3", &format!("LEASE_SECONDS={seconds} python3"));
    format!("{spec}lease = '{lease}'")
}

#[test]
fn a_race_within_one_statement_is_found() {
    assert_verdicts(&build_spec("calls_racy_function"), "none=oversold");
    assert_verdicts(
        &build_spec("calls_locking_function"),
        "none=safe lost-reply=safe",
    );
    assert_check_fails(
        &build_spec("commits_in_one_request"),
        &["--faults=none"],
        &["unfinished", "one request"],
    );
}

#[test]
fn a_lease_in_a_row_is_waited_for() {
    assert_verdicts(&build_lease_spec("0.5", "500ms"), "pause=lost_update");
}

#[test]
fn a_lease_that_did_not_end_is_no_pass() {
    assert_check_fails(
        &build_lease_spec("600", "100ms"),
        &["--faults=pause"],
        &["unfinished", "depends on a clock"],
    );
}

#[test]
fn a_deadlock_is_a_finding() {
    let faults = assert_verdicts(&build_spec("upgrades_its_lock"), "none=deadlock");
    assert!(faults[0]["explanation"].to_string().contains("UPDATE item"));
}

#[test]
fn a_5xx_with_no_fault_is_reported() {
    let faults = assert_verdicts(&build_spec("serializable"), "none=safe");
    let notes = faults[0]["notes"].to_string();
    assert!(
        notes.contains("With no fault, a request got 500") && notes.contains("--replay"),
        "{notes}"
    );
}

#[test]
fn the_rows_of_a_copy_are_scheduled() {
    assert_verdicts(&build_spec("copies_its_order"), "pause=safe crash=safe");
}

#[test]
fn a_count_that_get_stock_does_not_read_is_judged_too() {
    let spec = build_spec("writes_both_stores");
    let faults = assert_verdicts(&spec, "none=safe crash=missing_stock");
    assert!(
        faults[1]["explanation"]
            .as_str()
            .unwrap()
            .contains(r#"ignore = ["stock"]"#)
    );
    assert_verdicts(&(spec + r#"ignore = ["stock"]"#), "none=safe");
}

#[test]
fn a_worker_is_an_actor() {
    assert_verdicts(&build_spec("enqueues stalls"), "none=safe");
    let faults = assert_verdicts(&build_spec("enqueues racy"), "none=lost_update");
    assert!(faults[0]["events"].to_string().contains(r#""buyer":"X""#));
}

#[test]
fn an_error_in_the_schema_has_its_line() {
    let directory = tempfile::TempDir::new().unwrap();
    let path = directory.path().join("schema.sql");
    let schema = include_str!("schema.sql").replace("GRANT ALL", "GRUNT ALL");
    let line = schema
        .lines()
        .position(|it| it.starts_with("GRUNT"))
        .unwrap()
        + 1;
    std::fs::write(&path, schema).unwrap();
    let spec = build_spec("conditional_update")
        .replace(&format!("{DIRECTORY}/schema.sql"), path.to_str().unwrap());
    let output = run_check(&spec, &[]);
    assert_eq!(output.status, 2);
    assert!(
        output
            .stderr
            .contains(&format!("line {line}: Postgres error: syntax error")),
        "{}",
        output.stderr
    );
}
