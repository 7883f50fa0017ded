use stocklock::harness::servers::PostgresServer;
use stocklock::harness::wire::{Access, Delivery, Store, Tap};
use tokio_postgres::{Client, NoTls};

use super::{lines, pending};

async fn connect(url: &str) -> Client {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

#[tokio::test]
async fn statements_are_recorded_with_their_parameters_and_a_reply_can_be_lost() {
    let server = PostgresServer::start().await.unwrap();
    let tap = Tap::start(Store::Postgres, server.address()).await.unwrap();
    let client = connect(&PostgresServer::format_url(tap.address())).await;
    let schema = "CREATE TABLE t (name text, n int);\n  INSERT INTO t VALUES ('a', 5)";
    client.batch_execute(schema).await.unwrap();
    let update = "UPDATE t SET n = n + $2 WHERE name = $1 RETURNING name, n";
    let update = client.prepare(update).await.unwrap();
    client.batch_execute("SET work_mem = '8MB'").await.unwrap();
    let access: Vec<_> = tap
        .drain_exchanges()
        .iter()
        .map(|it| it.request.access)
        .collect();
    assert_eq!(
        access,
        [Access::None, Access::Write, Access::None, Access::None]
    );

    client.query(&update, &[&"a", &-1]).await.unwrap();
    client.query(&update, &[&"b", &1]).await.unwrap();
    client.simple_query("SELECT 2; SELECT 3").await.unwrap();
    assert_eq!(
        lines(&tap),
        [
            "UPDATE t SET n = n + -1 WHERE name = 'a' RETURNING name, n -> a, 4",
            "UPDATE t SET n = n + 1 WHERE name = 'b' RETURNING name, n -> UPDATE 0",
            "SELECT 2; SELECT 3 -> 2; 3",
        ]
    );

    tap.hold_requests();
    let lose = async { tap.release(pending(&tap, 1).await[0].id, Delivery::DropReply) };
    let (result, ()) = tokio::join!(client.batch_execute("UPDATE t SET n = 0"), lose);
    assert!(result.is_err());
    let direct = connect(&server.url()).await;
    let row = direct.query_one("SELECT n FROM t", &[]).await.unwrap();
    assert_eq!(row.get::<_, i32>(0), 0);
}
