//! The lessons and the matrix, through the real program.

mod commands;
mod endings;
mod exercises;
mod games;
mod matrix;
mod panels;
mod random_faults;
mod scheduler;
mod verdicts;

use std::path::Path;
use std::process::{Output, Stdio};

use futures_util::future::join_all;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use stocklock::harness::deployment::ServerPool;
use stocklock::history::checkers::Verdict;
use stocklock::lessons::{BuyerState, BuyerStatus, Move, Scheduler, SchedulerError, Subject};
use stocklock::process::wait_for;
use tokio::process::Command;

use crate::support::api::BINARY;

async fn run_stocklock(arguments: &[&str]) -> Output {
    Command::new(BINARY).args(arguments).output().await.unwrap()
}

async fn run_for_text(arguments: &[&str]) -> String {
    let output = run_stocklock(arguments).await;
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

async fn run_for_json(arguments: &[&str]) -> Value {
    serde_json::from_str(&run_for_text(&[arguments, &["--json"]].concat()).await).unwrap()
}

#[tokio::test]
async fn race_shows_five_buyers_leaving_99_and_then_95() {
    let text = run_for_text(&["lesson", "race"]).await;
    let marked: Vec<_> = text.lines().filter(|line| line.contains("<==")).collect();
    assert!(
        matches!(marked[..], [line] if line.contains("writes 99") && line.contains("sold 2")),
        "{text}"
    );
    assert!(
        text.contains("from 100 to 99, not 95") && text.contains("writes 95"),
        "{text}"
    );

    let play = run_for_json(&["lesson", "RACE"]).await;
    let summary = |play: &Value| {
        json!([
            play["strategy"],
            play["verdict"],
            play["sold"],
            play["remaining"]
        ])
    };
    assert_eq!(summary(&play), json!(["naive", "lost_update", 5, 99]));
    assert_eq!(
        summary(&play["then"][0]),
        json!(["local-mutex", "safe", 5, 95])
    );
}

/// "Safe" must not come about because the fault missed, or because nobody could buy.
#[tokio::test]
async fn what_holds_does_so_for_the_reason_that_it_is_taught_for() {
    for (lesson, strategy, reason, sold) in [
        ("crash", "ttl", "A's lock expires", 1),
        ("slow-work", "watchdog", "waits", 2),
        ("wrong-release", "ttl-owner", "unlocks nothing", 3),
        ("wrong-renewal", "watchdog", "learns the lease is lost", 1),
        ("pause", "fenced", "write refused", 1),
        ("failover", "fenced", "write refused", 1),
        ("stale-reader", "fenced", "read refused", 1),
        ("failover", "redlock", "waits", 2),
        ("failover", "etcd", "waits", 2),
        ("failover", "zookeeper", "waits", 2),
        ("redlock-jitter", "redlock", "told: unavailable", 2),
        ("last-unit", "atomic", "told: sold out", 1),
        ("segments", "segmented", "reads 0", 3),
        ("coupon", "ttl-owner", "finds a coupon", 1),
        ("coupon", "atomic", "told: limit reached", 1),
    ] {
        let play = run_for_json(&["lesson", lesson, "--strategy", strategy]).await;
        let events = play["events"].as_array().unwrap();
        assert!(
            events.iter().any(|event| event["text"] == reason),
            "{play:#}"
        );
        assert_eq!(
            (&play["verdict"], &play["sold"]),
            (&json!("safe"), &json!(sold)),
            "{play:#}"
        );
    }
}

#[tokio::test]
async fn a_teacher_copies_a_lesson_and_the_verdict_follows_the_script() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("in turn.lesson");
    let source = run_for_text(&["lesson", "race", "--source"]).await;
    let path = path.to_str().unwrap();
    std::fs::write(
        path,
        source
            .replace("until read", "until wrote")
            .replace('\n', "\r\n"),
    )
    .unwrap();
    let play = run_for_json(&["lesson", path, "--strategy", "naive"]).await;
    assert_eq!(
        json!([play["lesson"], play["verdict"], play["remaining"]]),
        json!(["in turn", "never_met", 95])
    );

    std::fs::write(path, source + "jump A\n").unwrap();
    for (arguments, expected) in [
        (&["lesson", path][..], "`jump A` is no move"),
        (&["lesson", "nap"], "two-instances"),
        (&["lesson", "race", "--strategy", "mutex"], "local-mutex"),
    ] {
        let output = run_stocklock(arguments).await;
        assert!(!output.status.success() && output.stdout.is_empty());
        assert!(
            String::from_utf8_lossy(&output.stderr).contains(expected),
            "{output:?}"
        );
    }
}

/// Plays a lesson file that has this text. Returns the exit status, and all output as one line.
async fn play_file(text: &str, flags: &[&str]) -> (i32, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let output = run_stocklock(&[&["lesson", file.path().to_str().unwrap()], flags].concat()).await;
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), text.replace('\n', " "))
}

#[tokio::test]
async fn each_mutex_and_each_segment_has_a_holder_of_its_own() {
    for lesson in ["two-instances", "segments"] {
        let play = run_for_json(&["lesson", lesson]).await;
        let mut events = play["events"].as_array().unwrap().iter();
        assert!(
            events.any(|it| it["holders"] == json!(["A", "B"])),
            "{play:#}"
        );
    }
}

/// The states and commands of the processes that were started with `directory` for their temporary files.
async fn list_processes(directory: &Path) -> Vec<String> {
    let listing = Command::new("ps")
        .args(["axeww", "-o", "stat=,command="])
        .output()
        .await
        .unwrap();
    let mark = format!("TMPDIR={}", directory.display());
    let listing = String::from_utf8_lossy(&listing.stdout).into_owned();
    listing
        .lines()
        .filter(|line| line.contains(&mark))
        .map(|line| line.trim().to_owned())
        .collect()
}

#[tokio::test]
async fn an_interrupted_lesson_leaves_nothing_behind_not_even_a_stopped_process() {
    let lesson = tempfile::NamedTempFile::new().unwrap();
    let source = run_for_text(&["lesson", "pause", "--source"]).await;
    std::fs::write(&lesson, source.replace("lease 1s", "lease 1m")).unwrap();
    for signal in [Signal::INT, Signal::KILL] {
        let directory = tempfile::tempdir().unwrap();
        let mut command = Command::new(BINARY);
        command
            .arg("lesson")
            .arg(lesson.path())
            .env("TMPDIR", directory.path());
        let mut child = command
            .stdout(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let one_is_stopped = || async {
            list_processes(directory.path())
                .await
                .into_iter()
                .find(|line| line.starts_with('T'))
        };
        wait_for("an instance to be paused", one_is_stopped)
            .await
            .unwrap();
        kill_process(
            Pid::from_raw(child.id().unwrap().cast_signed()).unwrap(),
            signal,
        )
        .unwrap();
        assert!(!child.wait().await.unwrap().success());
        let is_cleaned_up = || async {
            let no_files = directory.path().read_dir().unwrap().next().is_none();
            (no_files && list_processes(directory.path()).await.is_empty()).then_some(())
        };
        wait_for("everything to go", is_cleaned_up).await.unwrap();
    }
}
