use stocklock::harness::servers::RedisServer;
use stocklock::harness::wire::{Access, Delivery, Store, Tap};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{lines, pending};

async fn start_tapped_redis() -> (RedisServer, Tap, TcpStream) {
    let server = RedisServer::start().await.unwrap();
    let tap = Tap::start(Store::Redis, server.address()).await.unwrap();
    let client = TcpStream::connect(tap.address()).await.unwrap();
    (server, tap, client)
}

/// Sends `commands`, and reads until the replies end in `suffix`.
async fn send_and_read(client: &mut TcpStream, commands: &str, suffix: &str) -> String {
    client.write_all(commands.as_bytes()).await.unwrap();
    let mut replies = String::new();
    while !replies.ends_with(suffix) {
        replies.push(client.read_u8().await.unwrap().into());
    }
    replies
}

#[tokio::test]
async fn a_pipeline_with_a_transaction_is_recorded_in_order() {
    let (_server, tap, mut client) = start_tapped_redis().await;
    let commands = "setnx k 1\r\n\r\nMULTI\r\nINCR k\r\nGET none\r\nEXEC\r\nINCR\r\n";
    send_and_read(&mut client, commands, "command\r\n").await;
    assert_eq!(
        lines(&tap),
        [
            "SETNX k 1 -> 1",
            "MULTI -> OK",
            "INCR k -> QUEUED",
            "GET none -> QUEUED",
            "EXEC -> [2, (nil)]",
            "INCR -> (error) ERR wrong number of arguments for 'incr' command"
        ]
    );
    send_and_read(&mut client, "MULTI\r\nDECR k\r\nEXEC\r\n", ":1\r\n").await;
    let exchanges = tap.drain_exchanges();
    let access: Vec<_> = exchanges.iter().map(|it| it.request.access).collect();
    assert_eq!(access, [Access::None, Access::None, Access::Write]);
    assert!(exchanges[2].request.has_argument("k"));
}

#[tokio::test]
async fn a_script_is_known_by_its_sha() {
    let (_server, tap, mut client) = start_tapped_redis().await;
    let sha = redis::Script::new("return(7)").get_hash().to_owned();
    let commands = format!("SCRIPT LOAD return(7)\r\nEVALSHA {sha} 0\r\n");
    send_and_read(&mut client, &commands, ":7\r\n").await;
    assert_eq!(
        tap.drain_exchanges()[1].request.script.as_deref(),
        Some("return(7)")
    );
}

#[tokio::test]
async fn published_messages_are_not_taken_for_replies() {
    for version in [2, 3] {
        let (server, tap, mut client) = start_tapped_redis().await;
        let commands = format!("HELLO {version}\r\nSUBSCRIBE a b\r\n");
        send_and_read(&mut client, &commands, "b\r\n:2\r\n").await;
        assert!(tap.has_subscriber());
        assert_eq!(lines(&tap)[1], "SUBSCRIBE a b -> [subscribe, b, 2]");
        let mut publisher = TcpStream::connect(server.address()).await.unwrap();
        send_and_read(&mut publisher, "PUBLISH a news\r\n", ":1\r\n").await;
        let replies = send_and_read(&mut client, "UNSUBSCRIBE\r\n", ":0\r\n").await;
        assert!(replies.contains("news"));
        send_and_read(
            &mut client,
            "RPUSH l message\r\nLRANGE l 0 0\r\n",
            "message\r\n",
        )
        .await;
        assert_eq!(lines(&tap)[2], "LRANGE l 0 0 -> [message]");
        assert!(!tap.has_subscriber());
    }
}

#[tokio::test]
async fn a_command_may_overtake_a_held_one_and_the_replies_keep_their_order() {
    let (server, tap, mut client) = start_tapped_redis().await;
    tap.hold_requests();
    send_and_read(&mut client, "INCR n\r\nINCR n\r\n", "").await;
    let held = pending(&tap, 2).await;
    tap.release(held[1].id, Delivery::Normal);
    pending(&tap, 1).await;
    assert_eq!(server.query::<u8>(&["GET", "n"]).await.unwrap(), 1);
    tap.release_all();
    assert_eq!(
        send_and_read(&mut client, "", ":1\r\n").await,
        ":2\r\n:1\r\n"
    );
}

#[tokio::test]
async fn a_lost_reply_runs_the_command_and_closes_the_connection() {
    let (server, tap, mut client) = start_tapped_redis().await;
    tap.hold_requests();
    send_and_read(&mut client, "INCR n\r\n", "").await;
    tap.release(pending(&tap, 1).await[0].id, Delivery::DropReply);
    assert!(client.read_u8().await.is_err());
    assert_eq!(lines(&tap), ["INCR n -> 1"]);
    assert_eq!(server.query::<u8>(&["GET", "n"]).await.unwrap(), 1);
}

#[tokio::test]
async fn closing_connections_discards_held_data() {
    let (server, tap, mut client) = start_tapped_redis().await;
    tap.hold_requests();
    send_and_read(&mut client, "INCR n\r\n", "").await;
    pending(&tap, 1).await;
    tap.close_connections().await;
    assert!(client.read_u8().await.is_err());
    assert!(tap.list_pending().is_empty());
    assert_eq!(server.query::<u8>(&["EXISTS", "n"]).await.unwrap(), 0);
}

#[tokio::test]
async fn the_client_is_closed_when_the_server_closes_or_refuses_or_the_request_is_malformed() {
    let (server, tap, mut client) = start_tapped_redis().await;
    let mut malformed_client = TcpStream::connect(tap.address()).await.unwrap();
    send_and_read(&mut malformed_client, "*1\r\n$99999999999\r\n", "").await;
    assert!(malformed_client.read_u8().await.is_err());
    assert!(tap.get_protocol_error().is_some());
    send_and_read(&mut client, "PING\r\n", "PONG\r\n").await;
    server.process().kill();
    assert!(client.read_u8().await.is_err());
    let mut late = TcpStream::connect(tap.address()).await.unwrap();
    assert!(late.read_u8().await.is_err());
}
