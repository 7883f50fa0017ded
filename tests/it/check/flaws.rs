//! Each classic flaw is found, and its fix passes.

use serde_json::Value;

use super::{assert_verdicts, build_spec, run_check};

const ALL_SAFE: &str = "none=safe slow=safe pause=safe crash=safe lost-reply=safe";

fn find_event_time(finding: &Value, kind: &str) -> u64 {
    let mut events = finding["events"].as_array().unwrap().iter();
    let event = events.find(|event| event["kind"] == kind).unwrap();
    event["at_ms"].as_u64().unwrap()
}

#[test]
fn a_plain_race_is_shown_with_its_commands_its_fix_and_its_lesson() {
    let output = run_check(&build_spec("racy"), &[]);
    assert_eq!(output.status, 1, "{}", output.stderr);
    let lines = || output.stdout.lines();
    assert_eq!(
        lines().filter(|it| it.contains("GET stock -> 1")).count(),
        2
    );
    let marked = lines().find(|it| it.contains("<== it goes wrong here"));
    assert!(marked.unwrap().contains("SET stock 0 -> OK"));
    for words in ["oversold", "from 1 to 0", "Fix: ", "stocklock lesson race"] {
        assert!(output.stdout.contains(words), "{}", output.stdout);
    }
    assert!(!output.stdout.contains("safe"));
}

#[test]
fn a_pass_says_what_it_covers() {
    let output = run_check(&build_spec("atomic"), &[]);
    assert_eq!(output.status, 0, "{}", output.stderr);
    assert_eq!(output.stdout.matches(" safe ").count(), 5);
    for words in ["no lease was seen", "schedules", "two buyers"] {
        assert!(output.stdout.contains(words), "{}", output.stdout);
    }
}

#[test]
fn a_lease_that_ends_is_found_and_replayed_in_real_time() {
    let expected = "none=safe slow=oversold pause=oversold crash=safe lost-reply=safe";
    let faults = assert_verdicts(&build_spec("leased"), expected);
    for (finding, lesson) in [(&faults[1], "slow-work"), (&faults[2], "pause")] {
        assert!(find_event_time(finding, "lock_gone") >= 990);
        assert_eq!(finding["lesson"], lesson);
    }
}

#[test]
fn a_write_that_tests_the_owner_passes_without_waiting_for_a_long_lease() {
    let spec = build_spec("fenced").replace("python3", "LEASE_MS=3600000 python3");
    let faults = assert_verdicts(&spec, ALL_SAFE);
    assert!(faults[2]["schedules"].as_u64() > Some(10));
}

#[test]
fn a_watchdog_helps_slow_work_but_not_a_pause() {
    let spec = build_spec("watched").replace("python3", "LEASE_MS=2000 python3");
    let faults = assert_verdicts(&spec, "slow=safe pause=oversold");
    assert!(faults[0]["explanation"].to_string().contains("renewed"));
}

#[test]
fn a_plain_race_is_not_safe_under_slow_work_either() {
    assert_verdicts(&build_spec("reads_before_locking"), "slow=oversold");
}

#[test]
fn a_client_that_times_out_within_the_lease_hides_neither_a_flaw_nor_a_watchdog() {
    let with_client_timeout = |strategy| {
        build_spec(strategy).replace("python3", "CLIENT_TIMEOUT=2 LEASE_MS=4000 python3")
    };
    assert_verdicts(&with_client_timeout("leased"), "slow=oversold");
    let slowly_watched = with_client_timeout("watched").replace("=4000", "=10000");
    assert_verdicts(&slowly_watched, "slow=safe");
}

#[test]
fn work_that_always_outlasts_the_lease_fails_with_no_fault() {
    let spec = build_spec("overworked").replace("python3", "LEASE_MS=200 python3");
    assert_eq!(
        assert_verdicts(&spec, "none=oversold")[0]["lesson"],
        "slow-work"
    );
}

#[test]
fn a_lock_that_nothing_frees_is_stuck() {
    let short_wait = |strategy| build_spec(strategy) + "lease = '100ms'";
    let expected = "none=safe slow=safe crash=stuck lost-reply=stuck";
    assert_verdicts(&short_wait("never_expires"), expected);
    assert_verdicts(&short_wait("forgets_to_unlock"), "none=stuck");
}

#[test]
fn a_stock_below_zero_is_wrong_only_if_a_refusal_alone_does_not_leave_it_so() {
    assert_verdicts(&build_spec("counts_down"), "none=safe");
    let faults = assert_verdicts(&build_spec("tests_then_takes"), "none=oversold");
    let events = faults[0]["events"].as_array().unwrap();
    assert_eq!(events.last().unwrap()["remaining"], -1);
}

#[test]
fn a_waiter_that_only_subscribes_counts_as_blocked() {
    assert_verdicts(&build_spec("subscribed"), "none=safe");
}

#[test]
fn an_unlock_before_the_write_is_named() {
    let faults = assert_verdicts(&build_spec("unlocks_early"), "none=oversold");
    assert!(
        faults[0]["explanation"]
            .to_string()
            .contains("released before")
    );
}

#[test]
fn a_race_that_needs_both_buyers_interrupted_is_found() {
    assert_verdicts(&build_spec("overwrites_a_mark"), "none=oversold");
}

#[test]
fn a_write_after_the_response_is_a_part_of_the_order() {
    assert_verdicts(&build_spec("writes_after_answering"), "none=oversold");
}

#[test]
fn a_lost_reply_finds_a_resend_and_a_lock_that_fails_open() {
    assert_verdicts(&build_spec("resends"), "none=safe lost-reply=missing_stock");
    assert_verdicts(
        &build_spec("fails_open"),
        "none=safe lost-reply=lost_update",
    );
}

#[test]
fn background_commands_change_no_schedule() {
    // A lease that ended by itself would add schedules.
    let [quiet, noisy] = ["fenced", "fenced chatters"].map(|it| {
        assert_verdicts(
            &build_spec(it).replace("python3", "LEASE_MS=50000 python3"),
            "none=safe",
        )
    });
    assert_eq!(quiet[0]["schedules"], noisy[0]["schedules"]);
    for timer in ["racy chatters", "racy watches"] {
        assert_verdicts(&build_spec(timer), "none=oversold");
    }
}

#[test]
fn only_the_last_request_of_buy_is_raced() {
    let buy = r#"[{ http = "GET /cart", capture = { cart = { regex = '(?m)^(\d+)$' } } }, { http = "POST /buy/{cart}" }]"#;
    let spec = build_spec("racy needs-cart").replace(r#"{ http = "POST /buy" }"#, buy);
    assert_verdicts(&spec, "none=oversold");
}

#[test]
fn a_sale_may_be_recognised_by_its_body_or_by_the_log() {
    for rule in ["body = '^thanks'", "log = 'answering thanks'"] {
        let spec = |strategy| format!("{}sold = {{ {rule} }}", build_spec(strategy));
        assert_verdicts(&spec("racy always-200"), "none=oversold");
        assert_verdicts(&spec("atomic always-200"), "none=safe");
    }
}

#[test]
fn a_file_from_windows_works() {
    let spec = format!("\u{feff}{}", build_spec("racy").replace('\n', "\r\n"));
    assert_verdicts(&spec, "none=oversold");
}

#[test]
fn a_500_from_the_unlock_does_not_hide_a_late_write() {
    assert_verdicts(
        &build_spec("raises_on_a_lost_lease"),
        "none=safe slow=lost_update pause=lost_update",
    );
    assert_verdicts(&build_spec("fenced_and_raises"), "slow=safe pause=safe");
}

#[test]
fn a_key_that_expires_and_is_no_lock_does_not_hide_the_real_lease() {
    assert_verdicts(
        &(build_spec("ends_by_its_clock") + r#"lease = "1s""#),
        "pause=lost_update",
    );
}
