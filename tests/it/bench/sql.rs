//! The SQL designs in `bench`: the user's own servers, the report's figures, and random faults.

use std::collections::BTreeMap;

use mysql_async::prelude::Queryable;
use stocklock::harness::servers::{MysqlServer, PostgresServer};
use tokio::io::{AsyncBufReadExt, BufReader};

use super::*;
use crate::support::shop::query_rows;
use crate::support::wait_until;

async fn count_schemas(postgres: &PostgresServer, mysql: &MysqlServer) -> (usize, usize) {
    let sql = "SELECT table_schema FROM information_schema.tables WHERE table_name = 'stocklock_lab_orders' \
               UNION SELECT schema_name FROM information_schema.schemata WHERE schema_name LIKE 'stocklock%'";
    let mut connection = mysql_async::Conn::from_url(mysql.url()).await.unwrap();
    let in_mysql: Vec<String> = connection.query(sql).await.unwrap();
    (
        query_rows(postgres, sql).await.unwrap().len(),
        in_mysql.len(),
    )
}

#[tokio::test]
async fn own_servers_are_measured_under_faults_too_and_left_as_they_were() {
    let (postgres, mysql) =
        tokio::try_join!(PostgresServer::start(), MysqlServer::start()).unwrap();
    let servers = format!("--postgres {} --mysql {}", postgres.url(), mysql.url());

    let faults = "--fault crash --seed 24 --duration 300ms --connections 8 --work 2ms --json";
    let report = parse_report(
        build_bench_command(&format!("{servers} {faults}"))
            .output()
            .await,
    );
    let runs = report["runs"].as_array().unwrap();
    assert_eq!(runs.len(), 14, "{report}");
    for run in runs {
        let is_naive = run["strategy"].as_str().unwrap().ends_with("naive");
        let expected = if is_naive {
            &["oversold"][..]
        } else {
            &["safe", "no_fault"]
        };
        assert!(
            expected.contains(&run["verdict"].as_str().unwrap()),
            "{run}"
        );
    }
    assert!(runs.iter().any(|run| run["unknown"].as_u64() > Some(0)));

    let load = "--strategies postgres-version,mysql-serializable --hot-share 80% --pool-size 4 --delay 1ms";
    let arguments = format!(
        "{servers} {load} --stock 20 --connections 16 --requests 200 --wait 60s --format csv"
    );
    let output = build_bench_command(&arguments).output().await.unwrap();
    let mut reader = csv::Reader::from_reader(&output.stdout[..]);
    let headers = reader.headers().unwrap().clone();
    let rows = reader.records().map(|row| {
        let row = row.unwrap();
        let cells = headers
            .iter()
            .zip(&row)
            .map(|(name, it)| (name, serde_json::from_str(it).unwrap_or(Value::from(it))));
        Value::from_iter(cells)
    });
    let [version, serializable] = &Vec::from_iter(rows)[..] else {
        panic!("{output:?}");
    };
    assert!(
        version["stock_in"] == "Postgres" && version["syncs"] == true && version["deadlocks"] == 0,
        "{version}"
    );
    assert!(
        serializable["syncs"] == false && serializable["deadlocks"].as_u64() > Some(0),
        "{serializable}"
    );
    for row in [version, serializable] {
        let get_number = |name| row[name].as_f64().unwrap();
        let (hot, rest) = (
            get_number("hot_sales_per_second"),
            get_number("rest_sales_per_second"),
        );
        assert!(
            hot > 2.0 * rest && (hot + rest - get_number("sales_per_second")).abs() < 0.01,
            "{row}"
        );
        assert!(
            get_number("retries") > 0.0 && get_number("delay_achieved_ms") >= 1.0,
            "{row}"
        );
        assert!(
            row["work_inside_lock"] == true && row["matrix_failures"] == "lost-reply",
            "{row}"
        );
    }
    assert_eq!(count_schemas(&postgres, &mysql).await, (0, 0));

    let mut command = build_bench_command(&format!(
        "{servers} --strategies postgres-row,mysql-row --duration 60s"
    ));
    let mut child = command
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    wait_until("both schemas", async || {
        count_schemas(&postgres, &mysql).await == (1, 1)
    })
    .await;
    kill_process(
        Pid::from_raw(child.id().unwrap().cast_signed()).unwrap(),
        Signal::INT,
    )
    .unwrap();
    assert_eq!(child.wait().await.unwrap().code(), Some(130));
    assert_eq!(count_schemas(&postgres, &mysql).await, (0, 0));
}

#[tokio::test]
async fn only_the_row_that_says_so_gives_the_shop_a_ledger() {
    let postgres = PostgresServer::start().await.unwrap();
    let count_ledgers = async || {
        let sql = "SELECT 1 FROM pg_stat_user_tables WHERE relname = 'stocklock_events'";
        query_rows(&postgres, sql).await.unwrap().len()
    };
    let arguments = format!(
        "--postgres {} --strategies shop-ledger,shop --events --connections 4 --duration 1s",
        postgres.url()
    );
    let mut child = build_bench_command(&arguments)
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
    let mut table_counts = BTreeMap::new();
    while let Some(line) = lines.next_line().await.unwrap() {
        let event: Value = serde_json::from_str(&line).unwrap();
        if let Some(name) = event["strategy"]
            .as_str()
            .filter(|it| !table_counts.contains_key(*it))
        {
            table_counts.insert(name.to_owned(), count_ledgers().await);
        }
    }
    assert_eq!(
        serde_json::json!(table_counts),
        serde_json::json!({ "shop": 0, "shop-ledger": 1 })
    );
}
