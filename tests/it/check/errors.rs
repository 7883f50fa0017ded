//! A service that cannot be checked never passes, and the error names the cause.

use super::{build_spec, run_check};

#[track_caller]
pub fn assert_check_fails(spec: &str, flags: &[&str], expected_messages: &[&str]) {
    let result = run_check(spec, flags);
    let output = result.stdout + &result.stderr;
    assert_eq!(result.status, 2, "{output}");
    assert!(
        expected_messages.iter().all(|it| output.contains(it)),
        "{output}"
    );
    assert!(!output.contains("safe"), "{output}");
}

#[test]
fn a_mistyped_key_or_fault_is_named() {
    assert_check_fails(
        &build_spec("atomic").replace("get_", "got_"),
        &[],
        &["got_stock"],
    );
    assert_check_fails(&build_spec("atomic"), &["--faults", "crush"], &["crush"]);
}

#[test]
fn a_service_that_does_not_start_shows_its_log() {
    let spec = build_spec("atomic").replace("python3", "echo no such module; exit 3;");
    assert_check_fails(&spec, &[], &["exited with status 3", "no such module"]);
}

#[test]
fn a_service_that_does_not_sell_shows_its_response_and_its_log() {
    let expected_messages = ["did not sell", "500 ValueError", "answering ValueError"];
    assert_check_fails(&build_spec("broken"), &[], &expected_messages);
    assert_check_fails(
        &build_spec("remembers_selling_out"),
        &[],
        &["did not sell once it had sold out"],
    );
}

#[test]
fn a_sale_must_differ_from_a_refusal() {
    let expected_messages = [
        "cannot distinguish a sale from a refusal",
        "200 thanks",
        "200 sorry",
    ];
    assert_check_fails(&build_spec("atomic always-200"), &[], &expected_messages);
}

#[test]
fn the_stock_must_be_readable() {
    let spec = build_spec("atomic");
    assert_check_fails(
        &spec.replace("GET stock", "GET other"),
        &[],
        &["`get_stock` gave no value"],
    );
    assert_check_fails(&spec.replace("GET stock", "ECHO many"), &[], &["`many`"]);
    assert_check_fails(&spec.replace("GET stock", "ECHO 7"), &[], &["gave 7"]);
    assert_check_fails(
        &spec.replace("GET stock", "HGETALL stock"),
        &[],
        &["`get_stock` failed", "WRONGTYPE"],
    );
}

#[test]
fn the_stock_must_be_in_our_stores() {
    assert_check_fails(&build_spec("in_memory"), &[], &["never reached our Redis"]);
    assert_check_fails(&build_spec("writes_elsewhere"), &[], &["still gives 2"]);
    let spec = build_spec("writes_elsewhere").replace("redis = \"GET stock", "http = \"GET /stock");
    assert_check_fails(&spec, &[], &["where the check cannot see it"]);
}

#[test]
fn reaching_the_time_limit_is_no_pass() {
    assert_check_fails(
        &build_spec("atomic"),
        &["--time-limit", "1ms"],
        &["time limit", "no pass"],
    );
    let spec = build_spec("leased").replace("python3", "LEASE_MS=3600000 python3");
    assert_check_fails(&spec, &["--faults", "pause"], &["unfinished", "3600 s"]);
}
