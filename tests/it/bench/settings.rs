//! The settings that let `bench` express a workload, and keep its rows comparable.

use serde_json::{Value, json};
use stocklock::bench::BenchReport;
use stocklock::harness::servers::RedisServer;

use crate::bench::{QUICK, build_bench_command, parse_report};
use crate::support::shop::start_shop;

async fn run_bench(arguments: &str) -> Value {
    parse_report(build_bench_command(arguments).output().await)
}

fn format_table(report: &Value) -> String {
    let report: BenchReport = serde_json::from_value(report.clone()).unwrap();
    report.to_document().to_string()
}

fn get_number(run: &Value, name: &str) -> f64 {
    run[name].as_f64().unwrap()
}

#[tokio::test]
async fn fractions_of_a_millisecond_are_worked_and_delayed() {
    let report = run_bench(&format!(
        "--strategies ttl --work 0.3ms --delay 0,0.5ms --repeat 2 {QUICK}"
    ))
    .await;
    let direct = &report["runs"][0];
    let delayed = &report["runs"][1];
    assert_eq!(direct["work_ms"], 0.3);
    assert!(get_number(direct, "hold_ms") >= 0.3, "{direct}");
    assert!(direct["delay_achieved_ms"].is_null());
    assert!(get_number(delayed, "delay_achieved_ms") >= 0.5, "{delayed}");
    // The work, a read and a write.
    assert!(get_number(delayed, "hold_ms") >= 1.3, "{delayed}");

    let table = format_table(&report);
    assert!(table.contains("work 0.3 ms") && table.contains("real delay"));
    let row = table.lines().find(|line| line.starts_with("ttl ")).unwrap();
    assert_eq!(row.matches('(').count(), 2, "sales/s and p99 have ranges");
}

#[tokio::test]
async fn work_ms_takes_a_fraction_and_rejects_invalid_durations() {
    let redis = RedisServer::start().await.unwrap();
    let (_instance, api) = start_shop(&["--lab", "--redis", &redis.url()]).await;
    let put = reqwest::Method::PUT;
    let stock = json!({ "stock": 9 });
    let stock_path = "/stock/product_001?strategy=naive";
    api.send_json(put, stock_path, stock).await.assert_ok();
    let buy = async |work| (api.post(&format!("/deduct_stock/naive?work_ms={work}"))).await;
    for work in ["0", "0.3", "1.25", "2", "1e-9"] {
        buy(work).await.assert_ok();
    }
    for work in ["-0.1", "60000.5", "NaN", "inf", "0,3", "1ms", ""] {
        buy(work).await.assert_problem(400, "invalid_request");
    }
    assert_eq!(api.get(stock_path).await.assert_ok()["sold"], 5);
}

#[tokio::test]
async fn the_stated_share_of_orders_is_slow() {
    let arguments = "--strategies atomic,shop --work 0 --slow 300ms@5% --seed 7 --requests 100 --stock 20 --connections 16 --json";
    let report = run_bench(arguments).await;
    let atomic = &report["runs"][0];
    let shop = &report["runs"][1];
    assert_eq!(atomic["trials"][0]["timed"]["slow_orders"], 5);
    assert!(get_number(atomic, "p99_ms") >= 300.0, "{atomic}");
    assert_eq!(shop["trials"][0]["timed"]["slow_orders"], 0);
    assert!(
        format_table(&report).contains("slow 300 ms for 5%")
            && format_table(&report).contains("seed 7")
    );
}

#[tokio::test]
async fn a_strategy_is_run_again_only_for_a_setting_that_affects_it() {
    let sweep = "--handover on,OFF --retry 1ms,4ms --lease 20s,30s --work 0";
    let strategies = "--strategies atomic,setnx,ttl,watchdog";
    let report = run_bench(&format!("{strategies} {sweep} {QUICK}")).await;
    let runs = report["runs"].as_array().unwrap();
    let row = |run: &Value| {
        assert_eq!(run["trials"].as_array().unwrap().len(), 1);
        json!([
            run["strategy"],
            run["lease_ms"],
            run["handover"],
            run["retry_ms"]
        ])
    };
    let mut rows: Vec<_> = runs.iter().map(row).collect();
    rows.sort_by_key(Value::to_string);
    let expected = json!([
        ["atomic", null, null, null],
        ["setnx", null, null, 1.0],
        ["setnx", null, null, 4.0],
        ["ttl", 20_000.0, null, 1.0],
        ["ttl", 20_000.0, null, 4.0],
        ["ttl", 30_000.0, null, 1.0],
        ["ttl", 30_000.0, null, 4.0],
        ["watchdog", 20_000.0, "off", null],
        ["watchdog", 20_000.0, "on", null],
        ["watchdog", 30_000.0, "off", null],
        ["watchdog", 30_000.0, "on", null],
    ]);
    assert_eq!(Value::from(rows), expected);
    for run in runs.iter().filter(|run| run["handover"] == "off") {
        assert!(get_number(run, "round_trips_per_sale") >= 4.0, "{run}");
    }
    let table = format_table(&report);
    for sentence in [
        "atomic: The work is done outside any lock",
        "setnx, ttl: Only one buyer in each instance polls",
        "setnx, ttl: The pause between polls is --retry",
        "watchdog: With hand-over on",
        "watchdog: With hand-over off",
    ] {
        assert!(table.contains(sentence), "{table}");
    }
}

#[tokio::test]
async fn a_longer_retry_interval_means_fewer_attempts() {
    let two_buyers = "--connections 2 --work 300ms --requests 2 --stock 1 --json";
    let report = run_bench(&format!("--strategies ttl --retry 1ms,200ms {two_buyers}")).await;
    let trips = |run: usize| get_number(&report["runs"][run], "round_trips_per_sale");
    assert!(trips(1) < trips(0) / 2.0, "{} {}", trips(0), trips(1));
}

#[tokio::test]
async fn under_faults_every_item_sells_out_and_is_audited() {
    let faults = "--fault pause --lease 100ms --seed 1 --duration 300ms --json";
    let items = "--skus 5 --skew 1 --stock 40 --connections 4 --work 5ms";
    let report = run_bench(&format!("--strategies fenced,naive,shop {items} {faults}")).await;
    let runs = report["runs"].as_array().unwrap();
    assert_eq!(runs.len(), 3, "{report}");
    for run in runs {
        assert!(run["stock"] == 200 && run["unsold"] == 0, "{run}");
        match run["strategy"] == "naive" {
            true => assert_eq!(run["verdict"], "oversold"),
            false => assert!(
                run["oversold"] == 0
                    && get_number(run, "sold") + get_number(run, "unknown") >= 200.0,
                "{run}"
            ),
        }
    }
}

#[tokio::test]
async fn a_setting_that_would_be_ignored_is_an_error() {
    let assert_rejected = async |command: &mut tokio::process::Command, expected: &str| {
        let output = command.output().await.unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(
            !output.status.success() && stderr.contains(expected),
            "{expected}: {stderr}"
        );
    };
    for name in ["POSTGRES", "REDIS", "ETCD", "PARTITIONS", "POSTGRES_POOL"] {
        let variable = format!("STOCKLOCK_{name}");
        let mut command = build_bench_command(&format!("--strategies atomic {QUICK}"));
        assert_rejected(command.env(&variable, "1"), &format!("{variable} is set")).await;
    }
    for (strategies, flag, value) in [
        ("shop", "--work", "20ms"),
        ("shop", "--slow", "20ms@1%"),
        ("setnx,atomic", "--lease", "1s"),
        ("watchdog", "--segments", "4"),
        ("ttl", "--handover", "off"),
        ("watchdog", "--retry", "1ms"),
        ("shop", "--token", "secret"),
        ("atomic", "--pool-size", "4"),
        ("mysql-row", "--postgres", "postgres://localhost"),
        ("postgres-row", "--mysql", "mysql://localhost"),
        ("postgres-row", "--redis", "redis://localhost"),
    ] {
        let arguments = format!("--strategies {strategies} {flag} {value} {QUICK}");
        let expected = format!("{flag} has no effect");
        assert_rejected(&mut build_bench_command(&arguments), &expected).await;
    }
}
