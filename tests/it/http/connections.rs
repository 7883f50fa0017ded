//! How long a client may keep a connection. The limits are the real ones, so the cases run at once.

use std::time::{Duration, Instant};

use stocklock::harness::servers::Instance;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{interval, timeout};

use crate::support::api::BINARY;

const HEALTH_REQUEST: &[u8] = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n";
const OPENAPI_REQUEST: &[u8] = b"GET /openapi.json HTTP/1.1\r\nHost: localhost\r\n\r\n";
/// A common idle timeout of load balancers.
const BALANCER_IDLE_TIMEOUT: Duration = Duration::from_secs(60);

/// How long the server keeps a connection after one response, while the client runs `client_behavior`.
async fn measure_lifetime(
    instance: &Instance,
    client_behavior: impl AsyncFnOnce(TcpStream),
) -> Duration {
    let mut stream = TcpStream::connect(instance.address()).await.unwrap();
    stream.write_all(HEALTH_REQUEST).await.unwrap();
    let mut response = Vec::new();
    while !response.ends_with(b"ok\n") {
        response.push(stream.read_u8().await.unwrap());
    }
    let start = Instant::now();
    let closed = timeout(2 * BALANCER_IDLE_TIMEOUT, client_behavior(stream)).await;
    closed.expect("the server closes the connection");
    start.elapsed()
}

#[tokio::test]
async fn only_an_idle_connection_outlasts_a_load_balancers_timeout() {
    let instance = Instance::start(BINARY, ["--threads", "1"]).await.unwrap();
    let idle = measure_lifetime(&instance, async |mut stream| {
        stream.read_u8().await.unwrap_err();
    });
    let endless_head = measure_lifetime(&instance, async |mut stream| {
        stream.write_all(b"GET /").await.unwrap();
        let mut ticker = interval(Duration::from_secs(1));
        while stream.write_all(b"a").await.is_ok() {
            ticker.tick().await;
        }
    });
    let never_reads = measure_lifetime(&instance, async |mut stream| {
        while stream.write_all(OPENAPI_REQUEST).await.is_ok() {}
    });
    let (idle, endless_head, never_reads) = tokio::join!(idle, endless_head, never_reads);
    assert!(idle > BALANCER_IDLE_TIMEOUT, "{idle:?}");
    assert!(endless_head < Duration::from_secs(30), "{endless_head:?}");
    assert!(never_reads < BALANCER_IDLE_TIMEOUT, "{never_reads:?}");
}
