//! Verdicts and sentences say only what the history shows.

use super::*;

#[tokio::test]
async fn a_timeline_mentions_only_what_the_strategy_has() {
    for (lesson, strategy, expected_text, forbidden_text) in [
        ("pause", "naive", "has no lock,", "The lock expired"),
        (
            "failover",
            "etcd",
            "A still had the lock after",
            "forgotten",
        ),
        ("failover", "fenced", "gets a new token", "read refused"),
        ("stale-reader", "ttl", "A's lock had expired", "fence"),
        ("failover", "ttl", "had forgotten A's lock", "Redisson"),
        ("coupon", "segmented", "Each segment has its own", "expired"),
        ("pause", "setnx", "has no TTL", "a lease later"),
        ("pool-exhaustion", "watchdog", "B waited", "deadlock"),
        (
            "slow-work",
            "local-mutex",
            "no lock that instances share",
            "Lease:",
        ),
        (
            "two-instances",
            "local-mutex",
            "A mutex keeps out",
            "lock: ",
        ),
        (
            "crash-on-acquire",
            "setnx",
            "never expires",
            "second command",
        ),
        (
            "slow-work",
            "watchdog",
            "Lease: 1s on instance 1, 30s",
            "not made",
        ),
        ("redlock-restart", "fenced", "restarts empty", "network"),
    ] {
        let text = run_for_text(&["lesson", lesson, "--strategy", strategy]).await;
        let text = text.replace('\n', " ");
        assert!(
            text.contains(expected_text) && !text.contains(forbidden_text),
            "{text}"
        );
    }
}

#[tokio::test]
async fn a_script_that_does_not_do_what_it_says_is_never_called_safe() {
    let meet = "run A until read\nstep B\nfinish all";
    for (moves, status, expected_text) in [
        ("run A until read", 1, "ends with A in mid-sale"),
        (
            "pause 1\nstep A",
            1,
            "line 6: A cannot move: instance 1 is paused",
        ),
        ("finish A\nfinish B", 0, "Verdict: never_met."),
        (
            "run A until read\nstep B\nkill 1",
            0,
            "Verdict: unfinished.",
        ),
        (
            &format!("retry A\n{meet}"),
            0,
            "`retry A` (line 5) was not made",
        ),
        (
            &format!("{meet}\nretry A"),
            0,
            "`retry A` (line 8) was not made",
        ),
        (
            &format!("{meet}\nlose-reply B"),
            0,
            "Verdict: move_not_made.",
        ),
        (&format!("{meet}\nstep B"), 0, "Verdict: move_not_made."),
        (
            &format!("outlast lease\n{meet}"),
            0,
            "Verdict: move_not_made.",
        ),
        (&format!("resume 1\n{meet}"), 0, "Verdict: move_not_made."),
        (&format!("isolate 2\n{meet}"), 0, "Verdict: move_not_made."),
        (
            &format!("hold-renewal A\n{meet}"),
            0,
            "Verdict: move_not_made.",
        ),
        (
            "lose-reply A\nfinish A\nretry A\nfinish all",
            0,
            "Verdict: double_sale.",
        ),
    ] {
        let script = format!("plays: ttl\ninstance: 1\nbuyer: A on 1\nbuyer: B on 1\n{moves}");
        let (code, text) = play_file(&script, &[]).await;
        assert!(
            code == status && text.contains(expected_text),
            "{moves}: {text}"
        );
        assert!(!text.contains("Verdict: safe"), "{moves}: {text}");
    }
}

#[tokio::test]
async fn a_violation_is_reported_whatever_the_file_judges_and_expect_grades_it() {
    let source = run_for_text(&["lesson", "slow-work", "--source"]).await;
    let source = source.replace("judges: updates", "judges: release");
    for (expected, status) in [("lost-update", 0), ("safe", 1), ("lost_update,stuck", 1)] {
        let (code, text) = play_file(&source, &["--expect", expected]).await;
        assert_eq!(code, status, "{text}");
        // The file's moral is about a release, and no release went wrong.
        assert!(
            text.contains("Verdict: lost_update.") && !text.contains("Redisson"),
            "{text}"
        );
    }
    let (code, text) = play_file(&source, &["--expect", "fine"]).await;
    assert!(code == 2 && text.contains("lost_update"), "{text}");
}

#[tokio::test]
async fn an_unusual_history_gets_its_own_verdict_and_its_own_reason() {
    let two = "instance: 1, lease 1s\ninstance: 2\nbuyer: A on 1\nbuyer: B on 2, waits 300ms";
    let long_lease = two.replace(", lease 1s", "");
    let cases = [
        (
            "setnx",
            two,
            "run A until wrote,isolate 1,finish A,heal,finish all",
            "never_met",
            "is cleaned up",
        ),
        (
            "setnx",
            two,
            "run A until wrote,isolate 1,finish A,kill 1,heal,finish B,finish all",
            "stuck",
            "cannot unlock",
        ),
        (
            "ttl",
            &long_lease,
            "run A until read,kill 1,finish B,finish all",
            "unfinished",
            "A's lock is still there",
        ),
        (
            "ttl",
            two,
            "stock: 1,lose-reply A,finish A,retry A,finish A",
            "missing_stock",
            "its retry was refused",
        ),
        (
            "ttl-owner",
            two,
            "run A until acquired,outlast lease,finish B,finish A",
            "safe",
            "But A wrote after it had lost its lock",
        ),
        (
            "local-mutex",
            two,
            "step A,finish B,finish A",
            "safe",
            "Another order of steps would lose",
        ),
        (
            "fenced",
            &long_lease,
            "step A,restart 1,run B until read,finish A,finish all",
            "safe",
            "although B had the lock",
        ),
        (
            "ttl",
            two,
            "step A,outlast lease,run B until read,finish A,finish all",
            "lost_update",
            "A's lock had expired",
        ),
    ];
    for (strategy, setup, moves, verdict, expected_text) in cases {
        let file = format!("{setup}\n{}", moves.replace(',', "\n"));
        let (code, text) = play_file(&file, &["--strategy", strategy, "--expect", verdict]).await;
        assert!(code == 0 && text.contains(expected_text), "{moves}: {text}");
    }
}
