//! The Redis commands in a lesson's timeline.

use super::*;

/// Each command of the first play: its buyer, its words and its reply.
async fn list_commands(arguments: &[&str]) -> Vec<(String, Vec<String>, String)> {
    let play = run_for_json(&[&["lesson"], arguments].concat()).await;
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let events = play["events"].as_array().unwrap().iter();
    let command = |event: &Value| {
        let words = text(&event["command"])
            .split(' ')
            .map(String::from)
            .collect();
        (text(&event["buyer"]), words, text(&event["reply"]))
    };
    (events.filter(|it| it["kind"] == "command").map(command)).collect()
}

#[tokio::test]
async fn a_lock_of_two_commands_shows_both_with_their_replies() {
    let sent = list_commands(&["crash", "--strategy", "setnx-expire"]).await;
    let start: Vec<_> = (sent.iter().take(2))
        .map(|(buyer, words, reply)| format!("{buyer} {} {reply}", words[0]))
        .collect();
    assert_eq!(start, ["A SETNX 1", "A PEXPIRE 1"]);

    let shown = run_for_text(&["lesson", "crash-on-acquire", "--commands"]).await;
    assert!(
        shown.contains("SETNX lock") && !shown.contains("locks  "),
        "{shown}"
    );
    assert!(shown.contains("redis.call('SETNX'"), "{shown}");
    let hidden = run_for_text(&["lesson", "crash-on-acquire"]).await;
    assert!(!hidden.contains("SETNX"), "{hidden}");
}

/// Five buyers poll one key through one connection. Each has a value of its own.
#[tokio::test]
async fn buyers_who_share_a_connection_each_get_their_own_commands() {
    let sent = list_commands(&["race", "--strategy", "ttl-owner"]).await;
    for name in ["A", "B", "C", "D", "E"] {
        let own = || sent.iter().filter(|(buyer, ..)| buyer == name);
        let tries: Vec<_> = own().filter(|(_, words, _)| words[0] == "SET").collect();
        let (_, won, reply) = tries.last().unwrap();
        assert!(tries.len() <= 2 && reply == "OK", "{tries:?}");
        assert!(tries.iter().all(|(_, words, _)| words == won), "{tries:?}");
        let (_, unlock, reply) = own().next_back().unwrap();
        assert!(unlock.contains(&won[2]) && reply == "1", "{unlock:?}");
    }
}

#[tokio::test]
async fn watch_and_a_batch_are_shown_too() {
    for (strategy, expected) in [("optimistic", "WATCH"), ("batched", "EVALSHA")] {
        let sent = list_commands(&["last-unit", "--strategy", strategy]).await;
        for name in ["A", "B"] {
            let first = sent.iter().find(|(buyer, ..)| buyer == name);
            assert_eq!(first.unwrap().1[0], expected, "{sent:?}");
        }
    }
}
