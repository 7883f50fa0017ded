//! An external Redis, to which the lab writes only under a new prefix.

use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::Context;
use url::Url;

use crate::store::Redis;

/// Enough for a billion keys.
const MAX_SCAN_PAGES: usize = 1_000_000;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct ExternalRedis {
    pub redis: Redis,
    pub prefix: String,
}

impl ExternalRedis {
    pub async fn open(url: &str) -> anyhow::Result<Self> {
        let redis = Redis::open(url)?;
        let () = redis.query("", redis::cmd("PING")).await?;
        Ok(Self {
            redis,
            prefix: format!("stocklock-bench-{}", uuid::Uuid::new_v4().simple()),
        })
    }

    /// Removes the lab's keys. Redisson's key names have the prefix in the middle, hence two stars.
    pub async fn delete_keys(&self) -> anyhow::Result<()> {
        let pattern = format!("*{}*", self.prefix);
        let mut cursor = 0_u64;
        for _ in 0..MAX_SCAN_PAGES {
            let mut scan = redis::cmd("SCAN");
            scan.arg(cursor).arg(&["MATCH", &pattern, "COUNT", "1000"]);
            let (next, keys): (u64, Vec<Vec<u8>>) = self.redis.query("", scan).await?;
            if !keys.is_empty() {
                let mut unlink = redis::cmd("UNLINK");
                unlink.arg(keys);
                let () = self.redis.query("", unlink).await?;
            }
            if next == 0 {
                return Ok(());
            }
            cursor = next;
        }
        anyhow::bail!("SCAN for {pattern} did not finish in {MAX_SCAN_PAGES} pages")
    }
}

/// `url`, with its address replaced by the one that `reroute` gives for it.
pub(super) fn replace_address(
    url: &str,
    reroute: impl FnOnce(SocketAddr) -> anyhow::Result<SocketAddr>,
) -> anyhow::Result<String> {
    let find_default_port = |url: &Url| match url.scheme() {
        // These would take a connection past the proxy.
        _ if url
            .query_pairs()
            .any(|it| ["host", "hostaddr", "port", "socket"].contains(&&*it.0)) =>
        {
            None
        }
        "redis" => Some(6379),
        "postgres" | "postgresql" => Some(5432),
        "mysql" => Some(3306),
        _ => None,
    };
    let plain = Url::parse(url)
        .ok()
        .and_then(|url| Some((find_default_port(&url)?, url)));
    let (default_port, mut url) = plain.context(
        "a delay can be added only to a redis:// URL, or a postgres:// or mysql:// URL with one host, not to TLS or a socket",
    )?;
    // `localhost` may be both ::1 and 127.0.0.1, and the server may listen on only one of them.
    let candidates = url.socket_addrs(|| Some(default_port))?;
    let is_reachable =
        |address: &&SocketAddr| TcpStream::connect_timeout(address, CONNECT_TIMEOUT).is_ok();
    let reachable = candidates.iter().find(is_reachable);
    let address =
        reroute(*reachable.with_context(|| format!("cannot connect to any of {candidates:?}"))?)?;
    url.set_ip_host(address.ip())
        .and_then(|()| url.set_port(Some(address.port())))
        .expect("the URL has a host");
    Ok(url.into())
}
