//! A pass needs evidence, and a finding says only what its timeline shows.

use std::net::TcpListener;

use super::errors::assert_check_fails;
use super::{assert_verdicts, build_spec, run_check};

#[test]
fn a_connection_that_bypasses_the_proxy_is_no_pass_until_the_file_names_it() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let spec = build_spec("connects_elsewhere")
        .replace("python3", &format!("OTHER_PORT={} python3", address.port()));
    let line = format!(r#"external = ["{address}"]"#);
    let output = run_check(&spec, &["--json", "--faults=none"]);
    let report: serde_json::Value = serde_json::from_str(&output.stdout).unwrap();
    assert_eq!(output.status, 2);
    assert!(
        report["faults"][0]["explanation"]
            .as_str()
            .unwrap()
            .contains(&line)
    );
    assert_verdicts(&(spec + &line), "none=safe");
}

#[test]
fn a_lock_that_no_store_holds_is_no_pass() {
    for strategy in ["tries_a_file_lock", "waits_for_a_file_lock"] {
        assert_check_fails(
            &build_spec(strategy),
            &["--faults=none"],
            &["unfinished", "cannot see"],
        );
    }
}

#[test]
fn a_count_that_cannot_be_read_is_no_pass() {
    let spec = build_spec("keeps_a_label").replace(
        r#""SET stock {stock}""#,
        r#"["SET stock {stock}", "SET label {stock}-left"]"#,
    );
    assert_check_fails(
        &spec,
        &["--faults=none"],
        &["unfinished", "get_other_stock"],
    );
    assert_verdicts(&(spec + "ignore = 'lab*'"), "none=safe");
}

#[test]
fn a_timer_that_writes_the_stock_is_no_pass() {
    for timer in ["atomic rewrites", "atomic rewrites-in-a-script"] {
        assert_check_fails(
            &build_spec(timer),
            &["--faults=none", "--time-limit=20s"],
            &["a timer writes the stock"],
        );
    }
}

#[test]
fn a_hold_that_a_timers_script_returns_is_a_lease() {
    let spec = build_spec("holds_until_a_timer_returns_it returns-holds") + "lease = '2s'";
    assert_verdicts(&spec, "pause=lost_update");
}

#[test]
fn a_flaw_that_needs_a_third_order_is_found_and_its_replay_repeats_it() {
    let spec = build_spec("loser_unlocks");
    let faults = assert_verdicts(&spec, "none=oversold");
    assert!(
        faults[0]["explanation"]
            .to_string()
            .contains("B removed A's lock")
    );
    let schedule = faults[0]["replay"].as_str().unwrap();
    let replayed = run_check(&spec, &["--replay", schedule]);
    assert_eq!(replayed.status, 1, "{}", replayed.stderr);
    assert!(replayed.stdout.contains("oversold") && replayed.stdout.contains("1 schedule and"));
    assert_eq!(run_check(&spec, &["--replay", "none:1:A5.B4"]).status, 0);
    assert_check_fails(
        &spec,
        &["--replay", "none:1:A99"],
        &["did not send the commands"],
    );
}

#[test]
fn a_retry_loop_that_gives_up_and_goes_on_is_followed() {
    assert_verdicts(&build_spec("gives_up_and_sells"), "none=oversold");
}

#[test]
fn a_process_that_dies_is_reported() {
    let faults = assert_verdicts(&build_spec("exits_on_error"), "lost-reply=safe");
    assert!(
        faults[0]["notes"]
            .to_string()
            .contains("died, with exit status 7")
    );
}

#[test]
fn each_distinct_finding_under_a_fault_is_reported() {
    let spec = build_spec("resends_under_an_endless_lock") + "lease = '100ms'";
    let faults = assert_verdicts(&spec, "lost-reply=stuck");
    assert!(
        faults[0]["other_findings"]
            .to_string()
            .contains("missing_stock")
    );
}

#[test]
fn a_long_order_is_folded_and_fits_120_columns() {
    let output = run_check(&build_spec("racy_with_many_reads"), &[]);
    assert_eq!(output.status, 1, "{}", output.stderr);
    let lines: Vec<_> = output.stdout.lines().collect();
    assert!(
        lines.len() < 40 && output.stdout.contains("… 35 other commands"),
        "{}",
        output.stdout
    );
    assert!(
        lines.iter().all(|it| it.chars().count() <= 120),
        "{}",
        output.stdout
    );
}

#[test]
fn a_cause_that_the_timeline_does_not_show_gets_no_advice() {
    let faults = assert_verdicts(&build_spec("overwrites_a_mark"), "none=oversold");
    assert!(faults[0]["fix"].is_null(), "{:#}", faults[0]);
}

#[test]
fn a_hold_in_an_orders_own_key_is_a_lease() {
    assert_verdicts(&build_spec("holds_a_unit"), "pause=oversold");
}

#[test]
fn a_hold_whose_end_a_script_computes_is_a_lease() {
    assert_verdicts(&build_spec("holds_by_its_own_clock"), "pause=oversold");
}

#[test]
fn an_order_that_reads_its_own_clock_is_played_in_real_time() {
    assert_verdicts(
        &build_spec("refuses_when_late").replace("python3", "LEASE_MS=3000 python3"),
        "slow=missing_stock pause=missing_stock",
    );
}

#[test]
fn a_unit_that_a_flag_keeps_from_sale_is_stuck() {
    let spec = build_spec("keeps_a_sold_out_flag").replace(
        r#""SET stock {stock}""#,
        r#"["SET stock {stock}", "DEL sold-out"]"#,
    );
    assert_verdicts(&(spec + "lease = '100ms'"), "lost-reply=stuck");
}
