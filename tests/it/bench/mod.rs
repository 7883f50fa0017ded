//! `stocklock bench` and `stocklock demo`, as users run them.

mod settings;
mod sql;
mod target;

use std::path::Path;
use std::process::{Output, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use stocklock::harness::servers::RedisServer;
use stocklock::process::find_program;
use stocklock::process::{Launch, Process, TempDirectory, wait_for};
use stocklock::strategy::TABLE;
use tokio::process::Command;

use crate::support::api::BINARY;
use crate::support::shop::start_shop;

pub const QUICK: &str = "--stock 20 --connections 16 --requests 32 --wait 60s --json";

pub fn build_bench_command(arguments: &str) -> Command {
    let mut command = Command::new(BINARY);
    command
        .arg("bench")
        .args(arguments.split(' '))
        .kill_on_drop(true);
    command
}

pub fn parse_report(output: std::io::Result<Output>) -> Value {
    let output = output.unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    serde_json::from_slice(&output.stdout).unwrap()
}

/// A directory to use as `PATH`, in which Redis is the only server.
fn create_redis_only_path() -> tempfile::TempDir {
    let directory = tempfile::tempdir().unwrap();
    let redis = find_program(&["redis-server", "valkey-server"]).unwrap();
    std::os::unix::fs::symlink(redis, directory.path().join("redis-server")).unwrap();
    directory
}

#[tokio::test]
async fn of_all_strategies_only_those_without_a_shared_lock_oversell() {
    let report = parse_report(
        build_bench_command(&format!("--strategies all,shop {QUICK}"))
            .output()
            .await,
    );
    let runs = report["runs"].as_array().unwrap();
    assert_eq!(runs.len(), TABLE.len() + 1, "{}", report["unavailable"]);
    for run in runs {
        let sold = run["sold"].as_u64().unwrap();
        if run["strategy"].as_str().unwrap().ends_with("naive") || run["strategy"] == "local-mutex"
        {
            assert!(sold > 20 && run["oversold"] == sold - 20, "{run}");
        } else {
            assert!(
                sold == 20 && run["verdict"] == "safe" && run["errors"] == 0,
                "{run}"
            );
        }
        assert!(run["round_trips_per_sale"].as_f64().unwrap() > 0.0, "{run}");
        // 20 sales, and one refusal for each of the 16 buyers.
        let orders = (run["strategy"] == "shop").then_some(36);
        assert_eq!(
            run["trials"][0]["sell_out"]["orders_checked"].as_u64(),
            orders
        );
        if run["strategy"] == "watchdog" {
            assert!(run["hold_ms"].as_f64().unwrap() >= 5.0, "{run}");
        }
    }
    let stores = report["environment"]["stores"].as_array().unwrap();
    assert_eq!(stores.len(), 5);
    assert!(
        stores.iter().all(|store| store["version"].is_string()),
        "{stores:?}"
    );
}

#[tokio::test]
async fn work_that_outlasts_the_lease_breaks_ttl_but_not_watchdog() {
    let slow = "--lease 900ms --work 1500ms --stock 1 --connections 2 --requests 1 --json";
    let report = parse_report(
        build_bench_command(&format!("--strategies TTL,watchdog {slow}"))
            .output()
            .await,
    );
    assert_eq!(report["runs"][0]["verdict"], "oversold");
    assert_eq!(report["runs"][1]["verdict"], "safe");
}

#[tokio::test]
async fn the_shop_is_checked_order_by_order_through_crashes() {
    let crashes =
        "--strategies shop --fault crash --seed 1 --connections 8 --duration 500ms --json";
    let run = &parse_report(build_bench_command(crashes).output().await)["runs"][0];
    assert_eq!(run["verdict"], "safe", "{run}");
    assert!(
        run["orders_checked"].as_u64() > run["sold"].as_u64(),
        "{run}"
    );
}

#[tokio::test]
async fn a_cart_is_one_sale_and_each_of_its_lines_is_audited() {
    let redis = RedisServer::start().await.unwrap();
    let (instance, _) = start_shop(&["--disposable", "--redis", &redis.url()]).await;
    let carts = "--cart 3 --skus 12 --quantity 2 --stock 20 --connections 4 --requests 32 --json";
    let targeted = format!("{carts} --target {}", instance.url());
    // Ten sales, and one refusal for each of the four buyers.
    for (arguments, orders_checked) in [(carts, Some(14)), (&targeted, None)] {
        let run = &parse_report(build_bench_command(arguments).output().await)["runs"][0];
        assert!(run["verdict"] == "safe" && run["sold"] == 20, "{run}");
        let trial = &run["trials"][0];
        assert_eq!(trial["sell_out"]["orders_checked"].as_u64(), orders_checked);
        assert_eq!(trial["timed"]["answers"]["sales"], 32);
    }
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let feed = client.get(format!("{}/orders?limit=1000", instance.url()));
    let feed: Value = feed.send().await.unwrap().json().await.unwrap();
    let sales = (feed["events"].as_array().unwrap().iter()).filter(|it| it["kind"] == "sold");
    let lines = sales.map(|sale| sale["items"].as_array().unwrap().len());
    assert_eq!(lines.collect::<Vec<_>>(), [3; 42]);
}

#[tokio::test]
async fn an_external_redis_is_left_unchanged() {
    let redis = RedisServer::start().await.unwrap();
    redis
        .query::<()>(&["SET", "stocklock:mine", "1"])
        .await
        .unwrap();
    let url = redis.url();
    let arguments =
        format!("--strategies fenced,segmented,shop --redis {url} --delay 0,4ms {QUICK}");
    let report = parse_report(build_bench_command(&arguments).output().await);
    let delayed_shop = &report["runs"][5];
    assert!(
        delayed_shop["p50_ms"].as_f64().unwrap() >= 4.0,
        "{delayed_shop}"
    );
    assert_eq!(
        redis.query::<Vec<String>>(&["KEYS", "*"]).await.unwrap(),
        ["stocklock:mine"]
    );

    let mut endless = build_bench_command(&format!(
        "--strategies shop --redis {url} --duration 10m --connections 1"
    ));
    let endless = endless.stdout(Stdio::null()).spawn().unwrap();
    let has_written = || async { (redis.query::<u32>(&["DBSIZE"]).await.ok()? > 1).then_some(()) };
    wait_for("the first keys", has_written).await.unwrap();
    send(Signal::INT, endless.id().unwrap());
    assert_eq!(
        endless.wait_with_output().await.unwrap().status.code(),
        Some(130)
    );
    assert_eq!(redis.query::<u32>(&["DBSIZE"]).await.unwrap(), 1);
}

#[tokio::test]
async fn a_lab_that_fails_late_still_shows_what_was_measured() {
    let redis = RedisServer::start().await.unwrap();
    let forbid_cleaning_up = ["ACL", "SETUSER", "default", "-scan"];
    redis.query::<()>(&forbid_cleaning_up).await.unwrap();
    for mode in ["--requests 8", "--fault pause --lease 10ms"] {
        let url = redis.url();
        let arguments =
            format!("--strategies atomic --redis {url} --stock 20 --connections 2 --json {mode}");
        let output = build_bench_command(&arguments).output().await.unwrap();
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(report["runs"][0]["sold"], 20, "{report}");
        let failure = report["failure"].as_str().unwrap();
        assert!(String::from_utf8_lossy(&output.stderr).contains(failure));
        assert_eq!(output.status.code(), Some(1));
    }
}

#[tokio::test]
async fn the_lock_flags_read_their_variables_which_a_target_ignores() {
    let variables = [
        ("STOCKLOCK_LEASE", "7s"),
        ("STOCKLOCK_WAIT", "3s"),
        ("STOCKLOCK_SEGMENTS", "4"),
    ];
    let run = async |arguments: &str| {
        build_bench_command(arguments)
            .envs(variables)
            .output()
            .await
    };
    let quick = "--strategies segmented --stock 2 --connections 2 --requests 2 --json";
    let own = parse_report(run(quick).await);
    assert_eq!(own["settings"]["lease_ms"], 7000.0);
    assert_eq!(own["settings"]["wait_ms"], 3000.0);
    assert_eq!(own["runs"][0]["segments"], 4);

    let redis = RedisServer::start().await.unwrap();
    let (instance, _) = start_shop(&["--lab", "--redis", &redis.url()]).await;
    let targeted = format!("{quick} --target {}", instance.url());
    assert_eq!(parse_report(run(&targeted).await)["runs"][0]["sold"], 2);
    let refused = run(&format!("{targeted} --wait 1s")).await.unwrap();
    assert!(String::from_utf8_lossy(&refused.stderr).contains("cannot be used with '--wait'"));
}

#[tokio::test]
async fn a_missing_server_is_named_with_its_fix() {
    let path = create_redis_only_path();
    let mut command = build_bench_command(&format!("--strategies etcd,atomic {QUICK}"));
    let report = parse_report(
        command
            .env("PATH", path.path())
            .env("STOCKLOCK_TOKEN", "x")
            .output()
            .await,
    );
    assert_eq!(report["runs"][0]["strategy"], "atomic");
    assert!(
        report["unavailable"][0]["reason"]
            .as_str()
            .unwrap()
            .contains("install etcd")
    );

    let output = command
        .env("PATH", path.path().join("nothing"))
        .output()
        .await
        .unwrap();
    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("install redis"));
}

#[tokio::test]
async fn bad_options_are_refused_by_name() {
    for (arguments, expected_error) in [
        ("--strategies nave", "naive"),
        ("--connections 8,0", "connections"),
        ("--instances 0", "instances"),
        ("--work 1500ns", "whole microseconds"),
        ("--slow 200ms", "like 200ms@1%"),
        ("--slow 200ms@0.01", "like 200ms@1%"),
        ("--slow 200ms@101%", "percentage"),
        ("--slow 200ms@NaN%", "percentage"),
        ("--slow 2h@1%", "slow order's work"),
        ("--handover on,maybe", "--handover"),
        ("--retry 0ms", "--retry"),
        ("--seed 1", "--slow"),
        ("--fault crash --lease 1s,2s", "not a list"),
        ("--lease 0s", "--lease"),
        ("--segments 4,1025", "--segments"),
        ("--skew NaN", "skew"),
        ("--rate 0", "rate"),
        ("--hot-share 0.8", "as in 80%"),
        ("--hot-share 100%", "hot share"),
        ("--hot-share 80% --skus 1", "--skus 2 or more"),
        ("--mysql localhost", "--mysql: expected mysql://"),
        ("--json --format csv", "--format"),
        ("--cart 0", "cart must be from 1 to 100"),
        ("--cart 3 --skus 2", "--skus 3 or more"),
        ("--cart 1 --strategies ttl", "only the shop"),
        ("--stock 2 --quantity 3", "stock"),
        ("--target localhost", "http://"),
    ] {
        let output = build_bench_command(arguments).output().await.unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(
            !output.status.success() && stderr.contains(expected_error),
            "{arguments}: {stderr}"
        );
    }
}

/// The ids of the processes whose parent is `parent`.
async fn list_children(parent: u32) -> Vec<String> {
    let listing = Command::new("ps")
        .args(["-A", "-o", "ppid=,pid="])
        .output()
        .await;
    let listing = String::from_utf8(listing.unwrap().stdout).unwrap();
    let pairs = listing
        .lines()
        .filter_map(|line| line.trim().split_once(' '));
    let ours = pairs.filter(|(ppid, _)| ppid.parse() == Ok(parent));
    ours.map(|(_, pid)| pid.trim().to_owned()).collect()
}

/// One line of `columns` for each of `pids` that exists.
async fn run_ps(columns: &str, pids: &[String]) -> Vec<String> {
    let listing = Command::new("ps")
        .args(["-ww", "-o", columns, "-p", &pids.join(",")])
        .output()
        .await;
    let listing = String::from_utf8(listing.unwrap().stdout).unwrap();
    listing.lines().map(|line| line.trim().to_owned()).collect()
}

/// A zombie has ended: only whoever adopted it can remove it.
async fn is_any_running(pids: &[String]) -> bool {
    (run_ps("stat=", pids).await.iter()).any(|state| !state.starts_with('Z'))
}

fn send(signal: Signal, pid: u32) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

fn is_empty(directory: &Path) -> bool {
    directory.read_dir().unwrap().next().is_none()
}

#[tokio::test]
async fn the_demo_serves_at_one_address_and_leaves_nothing_when_killed() {
    let temporary = tempfile::tempdir().unwrap();
    // Root runs Postgres as another user.
    std::fs::set_permissions(
        &temporary,
        std::os::unix::fs::PermissionsExt::from_mode(0o755),
    )
    .unwrap();
    let launch = Launch::new("demo", BINARY, "Ctrl-C stops")
        .args(["demo", "--port", "0"])
        .env("TMPDIR", temporary.path());
    let demo = Process::start(TempDirectory::new().unwrap(), launch)
        .await
        .unwrap();
    let log = demo.read_log();
    assert!(
        log.contains("OVERSELLS") && !log.contains("unavailable"),
        "{log}"
    );
    for (strategy, expected) in [
        ("setnx", "books balance STUCK books balance"),
        ("ttl", "books balance books balance LOSES UPDATES"),
        ("watchdog", "books balance books balance books balance"),
    ] {
        let mut rows = log
            .lines()
            .map(|line| Vec::from_iter(line.split_whitespace()));
        let row = rows.find(|row| row.first() == Some(&strategy)).unwrap();
        assert_eq!(row[3..].join(" "), expected);
    }
    let url = log
        .lines()
        .find_map(|line| line.strip_prefix("Open "))
        .unwrap()
        .trim_end_matches('/');

    // Two at once get past local-mutex only if they reach different instances.
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let buy = |origin| {
        let order = client.post(format!("{url}/deduct_stock/local-mutex?work_ms=2000"));
        async move {
            order
                .header("origin", origin)
                .send()
                .await
                .unwrap()
                .status()
                .as_u16()
        }
    };
    assert_eq!(tokio::join!(buy(url), buy(url)), (200, 200));
    assert_eq!(buy("http://elsewhere.example").await, 403);
    let counts = client
        .get(format!("{url}/stock/product_001?strategy=local-mutex"))
        .send();
    let counts: Value = counts.await.unwrap().json().await.unwrap();
    assert_eq!(
        (&counts["sold"], &counts["remaining"]),
        (&2.into(), &99.into())
    );

    let children = list_children(demo.id()).await;
    assert!(children.len() >= 11 && !is_empty(temporary.path()));
    // A stopped process cannot notice that its parent is gone.
    let mut redis_processes = run_ps("pid=,args=", &children).await;
    redis_processes.retain(|line| line.contains(" 127.0.0.1:") && !line.contains(BINARY));
    let redis = redis_processes[0].split_whitespace().next().unwrap();
    send(Signal::STOP, redis.parse().unwrap());
    demo.kill();
    let all_gone =
        || async { (!is_any_running(&children).await && is_empty(temporary.path())).then_some(()) };
    wait_for(
        "the demo's children and directories to be removed",
        all_gone,
    )
    .await
    .unwrap();
}
