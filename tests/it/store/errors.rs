//! Errors from real servers carry their codes.

use stocklock::harness::port::Port;
use stocklock::harness::servers::{PostgresServer, RedisServer};
use stocklock::store::{CauseKind, Postgres, Redis, StoreError};

#[tokio::test]
async fn a_redis_error_carries_its_code() {
    let server = RedisServer::start().await.unwrap();
    let redis = Redis::open(&server.url()).unwrap();
    let error = redis.query::<()>("", redis::cmd("NO-SUCH-COMMAND")).await;
    assert_eq!(error.unwrap_err().server_code(), Some("ERR"));

    let limit_memory = ["CONFIG", "SET", "maxmemory", "1"];
    server.query::<()>(&limit_memory).await.unwrap();
    let error = redis.query::<()>("key", redis::Cmd::set("key", 1)).await;
    let error = error.unwrap_err();
    assert!(matches!(error, StoreError::Unavailable(_)), "{error}");
    assert_eq!(error.server_code(), Some("OOM"));
}

#[tokio::test]
async fn a_refused_connection_has_no_server_code() {
    let port = Port::reserve().unwrap();
    let redis = Redis::open(&port.address().to_string()).unwrap();
    let error = redis.query::<()>("", redis::cmd("PING")).await.unwrap_err();
    assert!(
        matches!(error.cause().kind(), CauseKind::Connect { .. }),
        "{error}"
    );
    assert_eq!(error.server_code(), None);
}

#[tokio::test]
async fn a_postgres_error_carries_its_sqlstate() {
    let server = PostgresServer::start().await.unwrap();
    let url = format!("postgres://postgres@{}/missing", server.address());
    let error = Postgres::open(&url, 1).unwrap().get_connection().await;
    assert_eq!(error.unwrap_err().server_code(), Some("3D000"));
}
