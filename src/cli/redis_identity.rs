//! The addresses by which the ledger recognises its writer after a restart or a failover.

use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::UNIX_EPOCH;

use redis::{ConnectionAddr, ConnectionInfo};

use crate::inventory::RedisIdentity;
use crate::store::{Topology, parse_redis_url};

pub(super) fn identify_servers(topology: &Topology) -> RedisIdentity {
    let (urls, scope) = match topology {
        Topology::Single(url) => (std::slice::from_ref(url), "redis".to_owned()),
        Topology::Sentinel {
            sentinels,
            primary_name,
        } => (&sentinels[..], format!("sentinel {primary_name}")),
        Topology::Cluster(nodes) => (&nodes[..], "cluster".to_owned()),
    };
    let servers: Vec<_> = urls.iter().flat_map(|url| parse_redis_url(url)).collect();
    RedisIdentity {
        addresses: servers
            .iter()
            .map(|server| format!("{scope} {}", format_address(server)))
            .collect(),
        database: servers
            .first()
            .map_or(0, |server| server.redis_settings().db()),
        has_all_addresses: false,
    }
}

/// The path outlasts a directory that is replaced. The inode outlasts a rename or a new container,
/// and a copy has another.
pub(super) fn identify_directory(directory: &Path) -> RedisIdentity {
    let path = directory
        .canonicalize()
        .map(|path| format!("{} on {}", path.display(), get_host_name()));
    let inode = directory.metadata().map(|metadata| {
        let created = metadata
            .created()
            .ok()
            .and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        format!(
            "inode {} of {}",
            metadata.ino(),
            created.unwrap_or_default().as_nanos()
        )
    });
    RedisIdentity {
        addresses: path.into_iter().chain(inode).collect(),
        database: 0,
        has_all_addresses: true,
    }
}

/// A local address leads to another server on each machine.
fn format_address(server: &ConnectionInfo) -> String {
    match server.addr() {
        ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => {
            let host = host.to_lowercase();
            match (host.as_str(), host.parse::<IpAddr>()) {
                ("localhost" | "127.0.0.1" | "::1", _) => {
                    format!("localhost:{port} on {}", get_host_name())
                }
                (_, Ok(address)) if address.is_loopback() => {
                    format!("{host}:{port} on {}", get_host_name())
                }
                _ => format!("{host}:{port}"),
            }
        }
        socket => format!("{socket} on {}", get_host_name()),
    }
}

fn get_host_name() -> String {
    rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned()
}
