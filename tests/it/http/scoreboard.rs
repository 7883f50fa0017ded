//! The scoreboard, under a load that reaches two instances.

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};
use stocklock::harness::servers::RedisServer;

use crate::support::api::Api;
use crate::support::shop::start_shop;

async fn read_score(api: &Api, strategy: &str) -> Value {
    let scoreboard = api.get("/scoreboard?sku=tea").await.assert_ok();
    let mut scores = scoreboard["strategies"].as_array().unwrap().iter();
    scores
        .find(|score| score["strategy"] == strategy)
        .unwrap()
        .clone()
}

async fn reset_stock(api: &Api, stock: u64) {
    let body = json!({"sku": "tea", "stock": stock});
    api.send_json(Method::PUT, "/scoreboard", body)
        .await
        .assert_ok();
}

#[tokio::test]
async fn any_instance_shows_the_sales_of_all_and_counts_no_refusal() {
    let redis = RedisServer::start().await.unwrap();
    let flags = ["--lab", "--redis", &redis.url(), "--wait=60s"];
    let ((_first, first), (_second, second)) = tokio::join!(start_shop(&flags), start_shop(&flags));
    assert_eq!(
        first.get("/scoreboard?sku=tea").await.assert_ok()["strategies"],
        json!([])
    );
    reset_stock(&first, 40).await;

    // Each instance has a buyer between its read and its write.
    let naive = "/deduct_stock/naive?sku=tea&quantity=40&work_ms=1500";
    tokio::join!(first.post(naive), second.post(naive));
    let orders = (0..100)
        .map(|index| [&first, &second][index % 2].post("/deduct_stock/setnx?sku=tea&work_ms=10"));
    join_all(orders).await;

    for api in [&first, &second] {
        let expected = json!({"strategy": "naive", "stocked": 40, "sold": 80, "remaining": 0, "oversold": 40, "lost_updates": 40});
        assert_eq!(read_score(api, "naive").await, expected);
        let score = read_score(api, "setnx").await;
        assert!(score["sold"] == 40 && score["lost_updates"] == 0, "{score}");
        // One lock allows 100 sales a second at 10 ms each.
        assert!(
            score["sales_per_second"].as_f64().unwrap() <= 100.0,
            "{score}"
        );
    }
    let table = second.get("/scoreboard.txt?sku=tea").await.text;
    assert!(
        table.contains("naive") && !table.contains("watchdog"),
        "{table}"
    );

    reset_stock(&second, 7).await;
    let expected = json!({"strategy": "setnx", "stocked": 7, "sold": 0, "remaining": 7, "oversold": 0, "lost_updates": 0});
    assert_eq!(read_score(&first, "setnx").await, expected);
}

#[tokio::test]
async fn a_strategy_whose_server_fails_is_listed_as_unavailable() {
    let redis = RedisServer::start().await.unwrap();
    let (_instance, api) = start_shop(&["--lab", "--redis", &redis.url()]).await;
    reset_stock(&api, 5).await;
    redis.process().kill();
    let scoreboard = api.get("/scoreboard?sku=tea").await.assert_ok();
    assert_eq!(scoreboard["strategies"], json!([]));
    assert_eq!(scoreboard["unavailable"][0]["strategy"], "naive");
}
