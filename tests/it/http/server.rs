//! An instance under load: many connections, slow clients, overload, shutdown and public addresses.

use std::net::SocketAddr;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use rustix::process::Signal;
use serde_json::json;
use stocklock::harness::servers::{Instance, RedisServer};
use stocklock::http::Limits;
use stocklock::process::wait_for;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::api::Api;
use crate::support::shop::{expect_startup_failure, start_shop, wait_for_status};

const ORDER: &str =
    "POST /deduct_stock?sku=kettle HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n";
/// Far beyond any of the server's own timeouts.
const READ_TIMEOUT: Duration = Duration::from_secs(60);

async fn start_stocked_shop(stock: u64, flags: &[&str]) -> (RedisServer, Instance, Api) {
    let redis = RedisServer::start().await.unwrap();
    let url = redis.url();
    let (instance, api) = start_shop(&[&["--redis", &url, "--disposable"], flags].concat()).await;
    api.create_item("kettle", json!({ "stock": stock })).await;
    (redis, instance, api)
}

async fn connect_and_send(address: SocketAddr, text: &str) -> TcpStream {
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream.write_all(text.as_bytes()).await.unwrap();
    stream
}

/// Everything that the server sends before it closes the connection.
async fn read_until_closed(mut stream: TcpStream) -> String {
    let mut text = String::new();
    let received = tokio::time::timeout(READ_TIMEOUT, stream.read_to_string(&mut text)).await;
    received.expect("the server closes the connection").unwrap();
    text
}

fn count_containing(responses: &[String], text: &str) -> u64 {
    responses
        .iter()
        .filter(|response| response.contains(text))
        .count() as u64
}

/// Redis runs no script until this is undone with `CLIENT UNPAUSE`.
async fn pause_writes(redis: &RedisServer) {
    let () = redis
        .query(&["CLIENT", "PAUSE", "60000", "WRITE"])
        .await
        .unwrap();
}

/// One test, since two sets of this many connections could exceed this process's open files.
#[tokio::test]
async fn ten_thousand_buyers_all_get_a_response_and_overload_is_shed() {
    const BUYERS: usize = 10_000;
    let max_connections = Limits::fit_to_file_limit(BUYERS + 2000).max_connections;
    assert!(max_connections >= BUYERS + 2000, "raise `ulimit -Hn`");
    let (redis, instance, api) = start_stocked_shop(1000, &[]).await;
    // Everyone is connected before anyone orders.
    let connect = || join_all((0..BUYERS).map(|_| connect_and_send(instance.address(), "")));
    let order = async |mut stream: TcpStream| {
        stream.write_all(ORDER.as_bytes()).await.unwrap();
        read_until_closed(stream).await
    };
    let sold = "200 OK";
    let sold_out = r#""sold_out""#;
    let overloaded = r#""overloaded""#;

    let responses = join_all(connect().await.into_iter().map(order)).await;
    assert_eq!(count_containing(&responses, sold), 1000);
    assert_eq!(
        count_containing(&responses, sold_out) + count_containing(&responses, overloaded),
        9000
    );
    assert_eq!(api.get_counts("kettle").await, [1000, 0, 1000, 0]);

    let restock = json!({ "delta": BUYERS });
    api.post_with_key("/stock/kettle/adjustments", "more", restock)
        .await
        .assert_ok();
    let mut pending: FuturesUnordered<_> = connect().await.into_iter().map(order).collect();
    pause_writes(&redis).await;
    // Load is shed while Redis is paused.
    let mut responses = Vec::new();
    while responses
        .last()
        .is_none_or(|response: &String| !response.contains(overloaded))
    {
        responses.push(pending.next().await.expect("a request is shed"));
    }
    let shed = responses.last().unwrap();
    assert!(
        shed.contains(" 503 ") && shed.contains("retry-after: 1"),
        "{shed}"
    );
    let () = redis.query(&["CLIENT", "UNPAUSE"]).await.unwrap();
    responses.extend(pending.collect::<Vec<_>>().await);

    let sold = count_containing(&responses, sold);
    let unknown = count_containing(&responses, r#""outcome_unknown""#);
    assert_eq!(
        sold + unknown + count_containing(&responses, " 503 "),
        BUYERS as u64
    );
    let taken = api.get_counts("kettle").await[2] - 1000;
    assert!(
        (sold..=sold + unknown).contains(&taken),
        "{taken} taken, {sold} confirmed"
    );
    assert!(
        instance.process().read_log().lines().count() < 100,
        "a log line per sale"
    );
}

#[tokio::test]
async fn slow_clients_time_out_and_take_no_stock() {
    let (_redis, instance, api) = start_stocked_shop(5, &[]).await;
    let unfinished_body =
        "POST /deduct_stock?sku=kettle HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\n{";
    let partial_requests = ["", ORDER.trim_end(), unfinished_body];
    let received = join_all(partial_requests.map(async |text| {
        read_until_closed(connect_and_send(instance.address(), text).await).await
    }))
    .await;
    assert_eq!(received[..2], ["", ""]);
    assert!(received[2].starts_with("HTTP/1.1 408 "), "{}", received[2]);
    drop(api);
    assert_eq!(Api::new(&instance).get_counts("kettle").await, [5, 5, 0, 0]);
}

#[tokio::test]
async fn a_connection_over_the_limit_gets_a_503_until_another_closes() {
    let (_redis, instance, api) = start_stocked_shop(5, &["--max-connections", "4"]).await;
    let open_connections = join_all((0..4).map(|_| connect_and_send(instance.address(), ""))).await;
    let response = read_until_closed(connect_and_send(instance.address(), ORDER).await).await;
    assert!(
        response.contains(" 503 ") && response.contains("overloaded"),
        "{response}"
    );

    drop((open_connections, api));
    let api = Api::new(&instance);
    assert_eq!(
        wait_for_status(200, || api.get("/stock/kettle")).await.json["sold"],
        0
    );
}

#[tokio::test]
async fn sigterm_finishes_the_sales_in_flight_and_takes_no_more() {
    let (redis, instance, _idle) = start_stocked_shop(5, &[]).await;
    let address = instance.address();
    let body = r#"{"sku":"kettle"}"#;
    // The server sends "Continue" once the handler is reading, so the sale is surely in flight.
    let head = format!(
        "POST /deduct_stock HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    let mut buyer = connect_and_send(address, &head).await;
    buyer
        .read_exact(&mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()])
        .await
        .unwrap();
    pause_writes(&redis).await;
    buyer.write_all(body.as_bytes()).await.unwrap();

    instance.process().signal(Signal::TERM);
    let is_refused = || async { TcpStream::connect(address).await.err() };
    wait_for("the port to close", is_refused).await.unwrap();
    assert_eq!(instance.process().get_exit_status(), None);
    let () = redis.query(&["CLIENT", "UNPAUSE"]).await.unwrap();

    let response = read_until_closed(buyer).await;
    assert!(
        response.contains("200 OK") && response.contains(r#""remaining":4"#),
        "{response}"
    );
    assert!(instance.process().terminate().await.unwrap().success());
    let log = instance.process().read_log();
    assert!(
        !log.contains("deadline"),
        "an idle connection delayed the shutdown: {log}"
    );
    for line in log.lines().filter(|line| !line.starts_with("listening on")) {
        serde_json::from_str::<serde_json::Value>(line).expect("each log line is JSON");
    }
}

/// The cases that are allowed are unit tests of `serve`, so that no test listens beyond loopback.
#[tokio::test]
async fn a_public_address_is_refused_without_tokens() {
    for address in ["0.0.0.0:0", "[::]:0"] {
        let message = expect_startup_failure(["--listen", address]).await;
        assert!(
            message.contains("--token") && message.contains("--allow-anonymous"),
            "{message}"
        );
        assert!(
            !message.contains("built-in Redis"),
            "it started Redis first: {message}"
        );
    }
}
