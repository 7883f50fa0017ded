//! The fault proxy, between two sockets of the test's own.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use stocklock::harness::faults::Fault;
use stocklock::harness::proxy::{Direction, Flow, Proxy};
use stocklock::harness::servers::{Host, Network};
use stocklock::process::wait_for;

struct Link {
    proxy: Proxy,
    client: TcpStream,
    server: TcpStream,
    listener: TcpListener,
}

fn connect_through_proxy() -> Link {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy = Proxy::start(listener.local_addr().unwrap()).unwrap();
    let client = TcpStream::connect(proxy.address()).unwrap();
    let (server, _) = listener.accept().unwrap();
    Link {
        proxy,
        client,
        server,
        listener,
    }
}

/// The next byte, or `None` if the connection has ended.
fn read_byte(mut stream: &TcpStream) -> Option<u8> {
    let mut byte = [0];
    stream.read_exact(&mut byte).ok().map(|()| byte[0])
}

impl Link {
    async fn send_request_with_flow(&mut self, flow: Flow, byte: u8) {
        self.proxy.set_flow(Direction::Requests, flow);
        self.client.write_all(&[byte]).unwrap();
        let is_intercepted =
            || async { (self.proxy.intercepted_bytes(Direction::Requests) == 1).then_some(()) };
        wait_for("the byte to reach the proxy", is_intercepted)
            .await
            .unwrap();
    }
}

#[tokio::test]
async fn held_bytes_arrive_later_and_dropped_bytes_never() {
    let mut link = connect_through_proxy();
    link.send_request_with_flow(Flow::Drop, 1).await;
    link.send_request_with_flow(Flow::Hold, 2).await;
    link.server.write_all(&[9]).unwrap();
    assert_eq!(
        read_byte(&link.client),
        Some(9),
        "the other way still flows"
    );
    link.proxy.heal();
    assert_eq!(read_byte(&link.server), Some(2));
}

#[tokio::test]
async fn closing_connections_discards_held_data() {
    let mut link = connect_through_proxy();
    link.send_request_with_flow(Flow::Hold, 1).await;
    link.proxy.close_connections();
    assert_eq!(
        (read_byte(&link.server), read_byte(&link.client)),
        (None, None)
    );
}

#[tokio::test]
async fn a_delay_postpones_bytes_and_keeps_their_order() {
    let mut link = connect_through_proxy();
    let delay = Duration::from_millis(50);
    let start = Instant::now();
    link.send_request_with_flow(Flow::Delay(delay), 1).await;
    link.send_request_with_flow(Flow::Pass, 2).await;
    assert_eq!(read_byte(&link.server), Some(1));
    assert!(start.elapsed() >= delay);
    assert_eq!(read_byte(&link.server), Some(2));
}

#[test]
fn refusing_keeps_open_connections_and_ends_when_healed() {
    let mut link = connect_through_proxy();
    link.proxy.refuse_connections();
    assert_eq!(
        read_byte(&TcpStream::connect(link.proxy.address()).unwrap()),
        None
    );
    link.client.write_all(&[1]).unwrap();
    assert_eq!(read_byte(&link.server), Some(1));
    link.proxy.heal();
    TcpStream::connect(link.proxy.address())
        .unwrap()
        .write_all(&[2])
        .unwrap();
    assert_eq!(read_byte(&link.listener.accept().unwrap().0), Some(2));
}

#[tokio::test]
async fn a_partition_holds_the_bytes_of_only_the_partitioned_host() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let network = Network::default();
    let [server_host, isolated_host, other_host] = [(); 3].map(|()| network.add_host());
    let address = network
        .expose(server_host, listener.local_addr().unwrap())
        .unwrap();
    let connect = |host: Host| {
        let mut handshake = format!("{}\r\n", host.to_password()).into_bytes();
        let mut client = TcpStream::connect(address).unwrap();
        client.write_all(&handshake).unwrap();
        let (mut server, _) = listener.accept().unwrap();
        server.read_exact(&mut handshake).unwrap();
        (client, server)
    };
    let (mut isolated_client, isolated_server) = connect(isolated_host);
    let (mut other_client, other_server) = connect(other_host);

    let sides = [[server_host], [isolated_host]];
    let partition = Fault::Partition(&network, &sides[0], &sides[1]);
    partition.inject().await.unwrap();
    isolated_client.write_all(&[1]).unwrap();
    other_client.write_all(&[2]).unwrap();
    assert_eq!(read_byte(&other_server), Some(2));
    isolated_server
        .set_read_timeout(Some(Duration::from_millis(200)))
        .unwrap();
    assert_eq!(read_byte(&isolated_server), None);

    partition.heal().await.unwrap();
    isolated_server
        .set_read_timeout(Some(Duration::from_secs(30)))
        .unwrap();
    assert_eq!(read_byte(&isolated_server), Some(1));
}
