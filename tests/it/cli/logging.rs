//! An instance whose output is not read.

use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use stocklock::cli::logging;
use stocklock::harness::port::Port;
use stocklock::harness::servers::RedisServer;
use stocklock::process::wait_for;
use tokio::process::{Child, Command};
use tracing::level_filters::LevelFilter;

use crate::support::api::BINARY;

const DROPPED_METRIC: &str = "stocklock_log_lines_dropped_total";

/// The reader's and the writer's end of a stream whose buffer is full.
fn create_full_stream() -> (UnixStream, OwnedFd) {
    let (reader, mut writer) = UnixStream::pair().unwrap();
    writer.set_nonblocking(true).unwrap();
    while writer.write(b"\n").is_ok() {}
    writer.set_nonblocking(false).unwrap();
    (reader, writer.into())
}

/// `serve`, with both its streams going to `output`.
fn spawn_instance(port: &Port, redis: &str, output: OwnedFd) -> Child {
    let listen = port.address().to_string();
    Command::new(BINARY)
        .args([
            "serve",
            "--disposable",
            "--listen",
            &listen,
            "--redis",
            redis,
        ])
        .env_clear()
        .stdout(output.try_clone().unwrap())
        .stderr(output)
        .kill_on_drop(true)
        .spawn()
        .unwrap()
}

/// The body of the first response to `path` that has `status`.
async fn wait_for_status(port: &Port, path: &str, status: u16) -> String {
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let url = format!("http://{}{path}", port.address());
    let try_request = || async {
        let response = client.get(&url).send().await.ok();
        response
            .filter(|response| response.status() == status)?
            .text()
            .await
            .ok()
    };
    wait_for("a status", try_request).await.unwrap()
}

async fn wait_for_exit_code(mut child: Child) -> Option<i32> {
    let timeout = std::time::Duration::from_secs(60);
    let exit_status = tokio::time::timeout(timeout, child.wait()).await;
    exit_status.expect("it exits").unwrap().code()
}

#[tokio::test]
async fn a_blocked_or_closed_log_reader_does_not_affect_the_instance() {
    for is_closed in [false, true] {
        let redis = RedisServer::start().await.unwrap();
        let port = Port::reserve().unwrap();
        let (reader, output) = create_full_stream();
        let _reader = (!is_closed).then_some(reader);
        let instance = spawn_instance(&port, &redis.url(), output.try_clone().unwrap());
        wait_for_status(&port, "/readyz", 200).await;
        let metrics = wait_for_status(&port, "/metrics", 200).await;
        assert!(metrics.contains(DROPPED_METRIC), "{metrics}");
        let is_counted = || async {
            let metrics = wait_for_status(&port, "/metrics", 200).await;
            (metrics.contains(&format!("{DROPPED_METRIC} 0\n")) != is_closed).then_some(())
        };
        wait_for("the count", is_counted).await.unwrap();

        // Every background task logs its failure.
        redis.process().kill();
        wait_for_status(&port, "/readyz", 503).await;
        wait_for_status(&port, "/healthz", 200).await;
        let pid = Pid::from_raw(instance.id().unwrap() as i32).unwrap();
        kill_process(pid, Signal::TERM).unwrap();
        assert_eq!(wait_for_exit_code(instance).await, Some(0));

        assert_eq!(
            wait_for_exit_code(spawn_instance(&port, "http://", output)).await,
            Some(1)
        );
    }
}

/// Runs itself as a child, since a process has one logger and no request makes an instance panic.
#[tokio::test]
async fn a_full_queue_drops_its_oldest_lines_and_keeps_a_panic() {
    const NAME: &str = "cli::logging::a_full_queue_drops_its_oldest_lines_and_keeps_a_panic";
    const LINES: usize = 10_000;
    if std::env::var_os("IS_THE_CHILD").is_some() {
        let _flush = logging::FlushOnDrop;
        logging::start(LevelFilter::INFO).unwrap();
        (0..LINES).for_each(|number| tracing::info!(number));
        println!("flooded");
        panic!("on purpose");
    }

    let (mut reader, output) = create_full_stream();
    let mut child = std::process::Command::new(std::env::current_exe().unwrap())
        .args(["--exact", NAME, "--nocapture"])
        .env("IS_THE_CHILD", "")
        .env("RUST_BACKTRACE", "0")
        .stdout(Stdio::piped())
        .stderr(output)
        .spawn()
        .unwrap();
    let mut stdout_lines =
        std::io::BufRead::lines(std::io::BufReader::new(child.stdout.take().unwrap()));
    assert!(stdout_lines.any(|line| line.unwrap().contains("flooded")));
    let mut log = String::new();
    reader.read_to_string(&mut log).unwrap();
    child.wait().unwrap();

    let lines: Vec<_> = log.trim().lines().collect();
    assert!(lines.len() < LINES / 2, "{}", lines.len());
    let last: serde_json::Value = serde_json::from_str(lines.last().unwrap()).unwrap();
    assert_eq!(
        (&last["level"], &last["error"]),
        (&"ERROR".into(), &"on purpose".into())
    );
}
