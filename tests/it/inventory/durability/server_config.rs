//! A shop does not open on a Redis that could evict or lose its keys.

use futures_util::future::join_all;
use stocklock::harness::servers::RedisServer;
use stocklock::process::wait_for;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::{buy, create_item, get_sold_count, on_redis_and_valkey, retry_until_sold};
use crate::support::api::Reply;
use crate::support::shop::{
    configure_durable_redis, expect_startup_failure, start_shop, wait_for_status,
};

on_redis_and_valkey!(
    each_unsafe_setting_is_rejected_by_name,
    a_redis_that_blocks_config_needs_the_operators_assurance
);

async fn each_unsafe_setting_is_rejected_by_name(program: &str) {
    let unsafe_settings = [
        ("maxmemory-policy", "allkeys-lru"),
        ("appendonly", "no"),
        ("appendfsync", "everysec"),
        ("no-appendfsync-on-rewrite", "yes"),
    ];
    join_all(unsafe_settings.map(async |(setting, value)| {
        let redis = configure_durable_redis(program).args([&format!("--{setting}"), value]);
        let redis = redis.start().await.unwrap();
        let message = expect_startup_failure(["--redis", &redis.url()]).await;
        assert!(
            message.contains(&format!("{setting} is {value}")),
            "{message}"
        );
        assert!(message.contains("--disposable"), "{message}");
        assert_eq!(redis.query::<u32>(&["DBSIZE"]).await.unwrap(), 0);
    }))
    .await;
}

async fn a_redis_that_blocks_config_needs_the_operators_assurance(program: &str) {
    let renamed: &[&str] = &["--rename-command", "CONFIG", "hidden"];
    let forbidden = &[
        "--user", "default", "on", "nopass", "~*", "+@all", "-config",
    ];
    for blocking in [renamed, forbidden] {
        let redis = configure_durable_redis(program).args(blocking.iter().copied());
        let redis = redis.start().await.unwrap();
        assert!(
            redis
                .query::<()>(&["CONFIG", "GET", "appendfsync"])
                .await
                .is_err()
        );
        let message = expect_startup_failure(["--redis", &redis.url()]).await;
        assert!(message.contains("--assume-durable"), "{message}");
        let (_instance, api) = start_shop(&["--redis", &redis.url(), "--assume-durable"]).await;
        create_item(&api, 1).await;
        buy(&api, "key").await.assert_ok();
    }
}

#[tokio::test]
async fn disposable_and_lab_accept_any_redis() {
    let redis = RedisServer::start().await.unwrap();
    for flag in ["--disposable", "--lab"] {
        let (_instance, api) = start_shop(&["--redis", &redis.url(), flag]).await;
        create_item(&api, 2).await;
        buy(&api, flag).await.assert_ok();
    }
}

#[tokio::test]
async fn sales_stop_while_a_running_redis_could_evict_keys() {
    let redis = configure_durable_redis("redis-server")
        .start()
        .await
        .unwrap();
    let (_instance, api) = start_shop(&["--redis", &redis.url()]).await;
    create_item(&api, 5).await;
    let set_policy = async |policy| {
        let () = (redis
            .query(&["CONFIG", "SET", "maxmemory-policy", policy])
            .await)
            .unwrap();
    };

    set_policy("allkeys-random").await;
    let refused = wait_for_status(503, || buy(&api, "a")).await;
    assert!(
        refused.text.contains("maxmemory-policy"),
        "{}",
        refused.text
    );
    // No key of the shop's expires, so this policy cannot evict one.
    set_policy("volatile-lru").await;
    retry_until_sold(&api, "b").await;
}

#[tokio::test]
async fn a_full_redis_refuses_sales_and_loses_none() {
    let redis = configure_durable_redis("redis-server")
        .start()
        .await
        .unwrap();
    let (_instance, api) = start_shop(&["--redis", &redis.url()]).await;
    create_item(&api, 5).await;
    let first = retry_until_sold(&api, "a").await;

    let () = redis
        .query(&["CONFIG", "SET", "maxmemory", "1"])
        .await
        .unwrap();
    buy(&api, "b").await.assert_problem(503, "unavailable");
    assert_eq!(buy(&api, "a").await.assert_ok(), first);
    assert_eq!(get_sold_count(&api).await, 1);
    api.get("/readyz").await.assert_problem(503, "unavailable");

    let () = redis
        .query(&["CONFIG", "SET", "maxmemory", "0"])
        .await
        .unwrap();
    wait_for_status(200, || api.get("/readyz")).await;
}

#[tokio::test]
async fn a_demoted_primary_is_not_ready_and_is_sent_no_sales() {
    let (redis, other) = tokio::try_join!(
        configure_durable_redis("redis-server").start(),
        RedisServer::start()
    )
    .unwrap();
    let (_instance, api) = start_shop(&["--redis", &redis.url()]).await;
    // Otherwise the demoted server would copy it, and lose the shop.
    other.process().kill();
    let replicaof_command = [
        "REPLICAOF",
        "127.0.0.1",
        &other.address().port().to_string(),
    ];
    let () = redis.query(&replicaof_command).await.unwrap();

    let is_refused_unsent = || async {
        let replies = [api.get("/readyz").await, buy(&api, "key").await];
        let reports_cause =
            |reply: &Reply| reply.status == 503 && reply.text.contains("not a primary");
        replies.iter().all(reports_cause).then_some(())
    };
    wait_for("the demotion to be seen", is_refused_unsent)
        .await
        .unwrap();
    redis.promote().await.unwrap();
    wait_for_status(200, || api.get("/readyz")).await;
}

#[tokio::test]
async fn a_config_that_gets_no_reply_is_not_treated_as_blocked() {
    let redis = configure_durable_redis("redis-server").args(["--appendfsync", "everysec"]);
    let redis = redis.start().await.unwrap();
    let relay = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = relay.local_addr().unwrap().to_string();
    let upstream = redis.address();
    tokio::spawn(async move {
        while let Ok((client, _)) = relay.accept().await {
            let server = TcpStream::connect(upstream).await.unwrap();
            tokio::spawn(relay_until_config(client, server));
        }
    });
    let message = expect_startup_failure(["--redis", &address]).await;
    assert!(message.contains("no reply"), "{message}");
}

/// Forwards what was sent before a connection's first `CONFIG`, and then closes it.
async fn relay_until_config(client: TcpStream, server: TcpStream) -> std::io::Result<()> {
    let (mut requests, mut to_client) = client.into_split();
    let (mut replies, mut to_server) = server.into_split();
    tokio::spawn(async move { tokio::io::copy(&mut replies, &mut to_client).await });
    let mut buffer = vec![0; 64 * 1024];
    loop {
        let length = requests.read(&mut buffer).await?;
        let chunk = &buffer[..length];
        if chunk.is_empty() || chunk.windows(6).any(|word| word == b"CONFIG") {
            return Ok(());
        }
        to_server.write_all(chunk).await?;
    }
}

#[tokio::test]
async fn a_redis_that_can_no_longer_be_checked_stops_selling() {
    let redis = configure_durable_redis("redis-server")
        .start()
        .await
        .unwrap();
    let (_instance, api) = start_shop(&["--redis", &redis.url()]).await;
    create_item(&api, 1).await;
    let set_permission = async |rule| {
        redis
            .query::<()>(&["ACL", "SETUSER", "default", rule])
            .await
            .unwrap()
    };

    set_permission("-info").await;
    let reply = wait_for_status(503, || api.get("/readyz")).await;
    assert!(reply.text.contains("cannot be checked"), "{}", reply.text);
    buy(&api, "key").await.assert_problem(503, "unavailable");
    set_permission("+info").await;
    wait_for_status(200, || buy(&api, "key")).await;
}
