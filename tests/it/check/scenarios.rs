//! Scenarios: two requests must end like some serial run of them.

use serde_json::Value;

use super::errors::assert_check_fails;
use super::{assert_verdicts, build_command, run_check};

const SERVICE: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/tests/it/check/coupon_service.py"
);
const SCENARIO: &str = r#"
    [[scenario]]
    name = "one <coupon>"
    before = [
      { sql = "INSERT INTO coupon VALUES (false, 0)" },
      { http = "POST /login", body = '{"user": "ann"}', client = "ann", capture = { ann = "/token" } },
      { http = "POST /login", body = '{"user": "bob"}', client = "bob", capture = { bob = { regex = '": "(\w+)' } } },
      { shell = 'test -n "$URL" && test -n {bob}' },
    ]
    a = { http = "POST /redeem", client = "ann", headers = { X-Token = "{ann}" } }
    b = { http = "POST /redeem", client = "bob", headers = { X-Token = "{bob}" } }
"#;

fn build_spec(strategy: &str, settings: &str) -> String {
    format!(
        r#"run = "python3 -B '{SERVICE}' {strategy}"
        setup = "python3 -B '{SERVICE}' setup"
        {settings}
        {SCENARIO}"#
    )
}

#[test]
fn a_coupon_that_is_used_twice_is_shown_with_its_rows_in_junit_too() {
    let (mut command, directory) =
        build_command(&build_spec("racy", ""), &["--json", "--junit=result.xml"]);
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let finding = &report["faults"][0];
    assert_eq!(finding["verdict"], "not_serializable");
    assert_eq!(finding["scenario"], "one <coupon>");
    assert!(
        finding["differences"][0]
            .as_str()
            .unwrap()
            .starts_with("redemption: only this run has"),
        "{finding:#}"
    );
    let junit = std::fs::read_to_string(directory.path().join("result.xml")).unwrap();
    assert!(
        junit.contains(
            r#"classname="one &#60;coupon&#62;" name="none"><failure type="not_serializable""#
        ),
        "{junit}"
    );
    let replayed = run_check(
        &build_spec("racy", ""),
        &["--replay", finding["replay"].as_str().unwrap()],
    );
    assert_eq!(replayed.status, 1, "{}", replayed.stderr);
}

#[test]
fn a_transaction_passes_under_every_fault_despite_random_columns() {
    let faults = assert_verdicts(
        &build_spec("locked", ""),
        "none=safe slow=safe pause=safe crash=safe lost-reply=safe",
    );
    assert!(faults[0]["notes"].to_string().contains("redemption.code"));
}

#[test]
fn harmless_data_gets_the_ignore_line_that_ends_its_finding() {
    let faults = assert_verdicts(&build_spec("counts_views", ""), "none=not_serializable");
    let line = r#"ignore = ["coupon.views"]"#;
    assert!(
        faults[0]["explanation"].as_str().unwrap().contains(line),
        "{:#}",
        faults[0]
    );
    assert_verdicts(&build_spec("counts_views", line), "none=safe");
}

#[test]
fn a_key_that_lacks_its_expiry_differs() {
    assert_verdicts(
        &build_spec("limits_attempts", ""),
        "none=safe crash=not_serializable",
    );
}

#[test]
fn a_hold_may_end_between_two_requests() {
    let pattern = regex::Regex::new(r#"(?m)\{ http = "POST /redeem"(.*)$"#).unwrap();
    let requests = r#"[{ http = "POST /seat/hold"$1, { http = "POST /seat/confirm"$1]"#;
    let spec = build_spec("locked", "");
    let faults = assert_verdicts(&pattern.replace_all(&spec, requests), "pause=safe");
    assert!(
        faults[0]["notes"]
            .to_string()
            .contains("only made to expire")
    );
}

#[test]
fn an_invariant_holds_for_serial_runs_too() {
    let spec = build_spec("locked", "")
        + r#"invariants = [{ sql = "SELECT count(*) FROM redemption", equals = 2 }]"#;
    assert_verdicts(&spec, "none=invariant_violated");
}

#[test]
fn a_service_that_remembers_is_restarted_for_each_run() {
    assert_verdicts(&build_spec("remembers", ""), "none=not_serializable");
}

#[test]
fn workers_race_behind_the_proxies() {
    let worker = format!(r#""python3 -B '{SERVICE}' worker""#);
    assert_verdicts(
        &build_spec("enqueues", &format!("workers = [{worker}]")),
        "none=safe",
    );
    assert_verdicts(
        &build_spec("enqueues", &format!("workers = [{worker}, {worker}]")),
        "none=not_serializable",
    );
}

#[test]
fn each_scenario_starts_from_the_state_after_setup() {
    let second = SCENARIO.replace("one <coupon>", "again")
        + r#"invariants = [{ sql = "SELECT count(*) FROM coupon", equals = 1 }]"#;
    let spec = build_spec("locked", "") + &second;
    assert_verdicts(&spec, "none=safe none=safe");
    assert_check_fails(&spec, &["--scenario=third"], &["names nothing", "again"]);
}

#[test]
fn requests_that_never_succeed_are_no_pass() {
    let spec = build_spec("locked", "").replace("X-Token", "X-Other");
    assert_check_fails(&spec, &[], &["nothing to race", "401"]);
    assert_check_fails(
        &build_spec("locked", "").replace("' setup", "' setup; exit 4"),
        &[],
        &["`setup` failed", "status 4"],
    );
}

fn build_mysql_spec(strategy: &str) -> String {
    let dump = SERVICE.replace("coupon_service.py", "mysql_dump.sql");
    format!(
        r#"run = "python3 -B '{SERVICE}' {strategy}"
        stores = ["mysql"]
        schema = '{dump}'
        {SCENARIO}"#
    )
}

#[test]
fn in_mysql_a_snapshot_from_before_the_lock_is_named() {
    let faults = assert_verdicts(
        &build_mysql_spec("reads_before_locking"),
        "none=not_serializable",
    );
    let explanation = faults[0]["explanation"].as_str().unwrap();
    assert!(
        explanation.contains("took at `SELECT views FROM coupon`"),
        "{explanation}"
    );
    assert_verdicts(&build_mysql_spec("locked"), "none=safe crash=safe");
}

#[test]
fn in_mysql_the_rows_of_a_cascade_are_restored() {
    let invariant = r#"invariants = [{ sql = "SELECT count(*) FROM line", equals = 0 }]"#;
    assert_verdicts(
        &(build_mysql_spec("empties_a_cart") + invariant),
        "none=safe",
    );
}

#[cfg(target_os = "linux")]
#[test]
fn a_service_with_fixed_ports_runs_in_a_namespace() {
    let fixed = "PORT=8080 REDIS_PORT=6379 PGPORT=5432 python3";
    let spec = build_spec(
        "racy",
        "fixed_ports = { http = 8080, redis = 6379, postgres = 5432 }",
    );
    assert_verdicts(&spec.replace("python3", fixed), "none=not_serializable");
}

#[test]
fn an_action_in_before_that_fails_is_named_by_its_line() {
    let spec = build_spec("racy", "").replace("shell = 'test -n", "shell = 'test -z");
    let line = spec.lines().position(|it| it.contains("test -z")).unwrap() + 1;
    assert_check_fails(&spec, &[], &[&format!("line {line}: `before` failed")]);
}
