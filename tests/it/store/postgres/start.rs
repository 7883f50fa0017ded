//! Which ledger failures abort an instance's startup, and which privileges each command needs.

use serde_json::json;
use stocklock::harness::port::Port;
use stocklock::store::Postgres;

use super::Stores;
use crate::support::api::BINARY;
use crate::support::shop::{
    FIRST_RELEASE, run_clean_audit, start_disposable_instance, wait_for_status,
};
use crate::support::wait_until;

/// Before version 15, Postgres let everyone create tables.
const USERS: &str = "REVOKE CREATE ON SCHEMA public FROM public; CREATE USER shop";

#[tokio::test]
async fn a_database_of_the_first_release_opens() {
    let stores = Stores::start().await;
    stores.execute_sql(FIRST_RELEASE).await;
    let (_instance, api) = stores.open(&stores.postgres.url()).await;
    stores.sell_into_the_ledger(&api, "kettle").await;

    let newer = "INSERT INTO stocklock_migrations VALUES (999, 'newer', '', '1')";
    stores.execute_sql(newer).await;
    stores.open(&stores.postgres.url()).await;
    let changed = "UPDATE stocklock_migrations SET checksum = '1'";
    stores.execute_sql(changed).await;
    (stores.assert_refused(&stores.postgres.url(), "V1__ledger")).await;
}

#[tokio::test]
async fn a_permanent_ledger_failure_aborts_startup() {
    let stores = Stores::start().await;
    stores.execute_sql(USERS).await;
    let admin = stores.build_url("postgres:hunter2");
    let shop = stores.build_url("shop");
    let read_only = format!("{admin}?options=-c%20default_transaction_read_only%3Don");
    for (url, cause) in [
        (&stores.build_url("stranger:hunter2"), "does not exist"),
        (&format!("{admin}_typo"), "\"postgres_typo\" does not exist"),
        (&format!("{admin}?sslmode=require"), "does not support TLS"),
        (&read_only, "default_transaction_read_only"),
        (&shop, "permission denied for schema public"),
    ] {
        stores.assert_refused(url, cause).await;
    }

    stores.open(&admin).await;
    (stores.assert_refused(&shop, "permission denied for table stocklock_migrations")).await;
    (stores.execute_sql("GRANT SELECT ON stocklock_migrations, stocklock_cursors TO shop")).await;
    for missing in ["SELECT on stocklock_events", "UPDATE on stocklock_cursors"] {
        stores.assert_refused(&shop, missing).await;
    }

    stores.write_files(&[("standby.signal", "")]);
    let refusals = async {
        let standby = "pg_is_in_recovery() AS standby WHERE standby";
        wait_until("a standby", async || {
            stores.count_rows(standby).await == Some(1)
        })
        .await;
        stores.assert_refused(&admin, "read-only standby").await;
        let read_write_url = format!("{admin}?target_session_attrs=read-write");
        stores
            .assert_refused(&read_write_url, "does not allow writes")
            .await;
    };
    tokio::select! {
        ended = stores.postgres.process().restart() => panic!("a standby is never ready for writes: {ended:?}"),
        () = refusals => {}
    }
}

#[tokio::test]
async fn a_transient_ledger_failure_does_not_abort_startup() {
    let stores = Stores::start().await;
    let closed = Port::reserve().unwrap();
    let start_instance = async |ledger: &str| {
        start_disposable_instance(&stores.redis, &["--postgres", ledger]).await
    };
    start_instance(&format!("postgres://shop@{}/shop", closed.address())).await;

    let no_connections =
        "CREATE USER shop CONNECTION LIMIT 0; GRANT CREATE ON SCHEMA public TO shop";
    stores.execute_sql(no_connections).await;
    let (instance, api) = start_instance(&stores.build_url("shop")).await;
    let log = instance.process().read_log();
    assert!(log.contains("too many connections"), "{log}");
    stores
        .execute_sql("ALTER USER shop CONNECTION LIMIT -1")
        .await;
    wait_for_status(200, || api.get("/readyz")).await;
    stores.sell_into_the_ledger(&api, "kettle").await;
}

#[tokio::test]
async fn selling_needs_no_create_privilege_and_an_audit_only_select() {
    let stores = Stores::start().await;
    stores.execute_sql(USERS).await;
    let redis = stores.redis.url();
    let audit = [
        "audit",
        "--redis",
        &redis,
        "--postgres",
        &stores.postgres.url(),
    ];
    let audit = tokio::process::Command::new(BINARY).args(audit).output();
    assert!(!audit.await.unwrap().status.success());
    let tables = "pg_tables WHERE schemaname = 'public'";
    assert_eq!(stores.count_rows(tables).await, Some(0));

    stores.open(&stores.postgres.url()).await;
    let grants = "GRANT SELECT, INSERT, UPDATE ON ALL TABLES IN SCHEMA public TO shop; \
                  REVOKE UPDATE ON stocklock_events FROM shop; \
                  REVOKE INSERT, UPDATE ON stocklock_migrations FROM shop; \
                  REVOKE ALL ON stocklock_lab_stock FROM shop; \
                  CREATE USER auditor; GRANT SELECT ON ALL TABLES IN SCHEMA public TO auditor";
    stores.execute_sql(grants).await;
    let (_instance, api) = stores.open(&stores.build_url("shop")).await;
    stores.sell_into_the_ledger(&api, "kettle").await;
    let report = run_clean_audit(&[
        "--redis",
        &redis,
        "--postgres",
        &stores.build_url("auditor"),
    ])
    .await;
    assert_eq!(report["sold"], 1);
}

/// Creates a database, and returns its URL and a connection to it.
async fn create_database(stores: &Stores, encoding: &str) -> (String, deadpool_postgres::Client) {
    let sql = format!(
        "CREATE DATABASE \"{encoding}\" TEMPLATE template0 ENCODING '{encoding}' LOCALE 'C'"
    );
    stores.execute_sql(&sql).await;
    let url = format!(
        "postgres://postgres@{}/{encoding}",
        stores.postgres.address()
    );
    let client = Postgres::open(&url, 1).unwrap().get_connection().await;
    (url, client.unwrap())
}

#[tokio::test]
async fn an_encoding_that_lacks_characters_is_refused_before_any_migration() {
    let stores = Stores::start().await;
    for encoding in ["LATIN1", "EUC_JP"] {
        let (url, client) = create_database(&stores, encoding).await;
        for expected in [&format!("encoding is {encoding}"), "ENCODING 'UTF8'"] {
            stores.assert_refused(&url, expected).await;
        }
        let tables = "SELECT FROM pg_tables WHERE schemaname = 'public'";
        assert_eq!(client.query(tables, &[]).await.unwrap().len(), 0);
    }
}

#[tokio::test]
async fn an_encoding_is_also_refused_if_postgres_was_unreachable_at_startup() {
    let stores = Stores::start().await;
    let (url, client) = create_database(&stores, "LATIN1").await;
    let user = "CREATE USER shop CONNECTION LIMIT 0; GRANT CREATE ON SCHEMA public TO shop";
    client.batch_execute(user).await.unwrap();
    let url = url.replace("//postgres@", "//shop@");
    // Without a shop in Redis, the instance would wait for the ledger, and then exit.
    drop(start_disposable_instance(&stores.redis, &[]).await);
    let _instance = start_disposable_instance(&stores.redis, &["--postgres", &url]).await;
    (stores.execute_sql("ALTER USER shop CONNECTION LIMIT -1")).await;
    // Each attempt to migrate opens a session.
    let retried = "pg_stat_database WHERE datname = 'LATIN1' AND sessions > 4";
    wait_until("several attempts to migrate", async || {
        stores.count_rows(retried).await == Some(1)
    })
    .await;
    let tables = "SELECT FROM pg_tables WHERE schemaname = 'public'";
    assert_eq!(client.query(tables, &[]).await.unwrap().len(), 0);
}

#[tokio::test]
async fn a_sql_ascii_ledger_stores_any_buyer() {
    const BUYER: &str = "Łukasz 李 🛒";
    let stores = Stores::start().await;
    let (url, client) = create_database(&stores, "SQL_ASCII").await;
    let (_instance, api) = stores.open(&url).await;
    api.create_item("kettle", json!({ "stock": 1 })).await;
    (api.buy(json!({ "sku": "kettle", "buyer": BUYER })).await).assert_ok();
    let sql = "SELECT buyer FROM stocklock_events WHERE kind = 'sold'";
    let query_sale = async || client.query_opt(sql, &[]).await.unwrap();
    wait_until("the ledger", async || query_sale().await.is_some()).await;
    assert_eq!(query_sale().await.unwrap().get::<_, &str>(0), BUYER);
    let report = run_clean_audit(&["--redis", &stores.redis.url(), "--postgres", &url]).await;
    assert_eq!(report["sold"], 1);
}
