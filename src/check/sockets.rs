//! Finds the TCP connections of some processes in `/proc`, so only on Linux.

use std::collections::HashSet;
use std::fs;
use std::net::{IpAddr, SocketAddr};

const LISTEN_STATE: &str = "0A";

const TIME_WAIT_STATE: &str = " 06 ";

struct Socket {
    local: SocketAddr,
    remote: SocketAddr,
    is_listening: bool,
}

/// The inodes of the processes' sockets.
pub fn list_sockets(process_ids: &[i32]) -> HashSet<String> {
    let descriptors = process_ids
        .iter()
        .flat_map(|id| fs::read_dir(format!("/proc/{id}/fd")))
        .flatten();
    let inodes = descriptors.filter_map(|entry| {
        let target = fs::read_link(entry.ok()?.path()).ok()?;
        Some(
            target
                .to_str()?
                .strip_prefix("socket:[")?
                .strip_suffix(']')?
                .to_owned(),
        )
    });
    inodes.collect()
}

/// The servers that these sockets are connected to, other than those among them. This reads every
/// socket of the machine, which may be slow.
pub fn list_outgoing_connections(inodes: &HashSet<String>) -> Vec<SocketAddr> {
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"]
        .map(|path| fs::read_to_string(path).unwrap_or_default());
    let sockets = tables
        .iter()
        .flat_map(|table| table.lines())
        .filter(|line| !line.contains(TIME_WAIT_STATE))
        .filter_map(|line| {
            let fields: Vec<_> = line.split_whitespace().collect();
            inodes.contains(*fields.get(9)?).then_some(())?;
            Some(Socket {
                local: parse_address(fields[1])?,
                remote: parse_address(fields[2])?,
                is_listening: fields[3] == LISTEN_STATE,
            })
        });
    let (listeners, connections): (Vec<_>, Vec<_>) = sockets.partition(|it| it.is_listening);
    let is_own_port = |port| listeners.iter().any(|it| it.local.port() == port);
    let is_internal = |it: &Socket| {
        is_own_port(it.local.port())
            || (it.remote.ip().is_loopback() && is_own_port(it.remote.port()))
            || connections.iter().any(|other| other.local == it.remote)
    };
    connections
        .iter()
        .filter(|it| !is_internal(it))
        .map(|it| it.remote)
        .collect()
}

/// The kernel prints an address as 32-bit words in its own byte order.
fn parse_address(text: &str) -> Option<SocketAddr> {
    let (host, port) = text.split_once(':')?;
    let words = (0..host.len())
        .step_by(8)
        .map(|at| u32::from_str_radix(host.get(at..at + 8)?, 16).ok());
    let bytes: Vec<_> = words
        .collect::<Option<Vec<_>>>()?
        .into_iter()
        .flat_map(u32::to_ne_bytes)
        .collect();
    let address = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(octets) => IpAddr::from(octets),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?).to_canonical(),
    };
    Some(SocketAddr::new(
        address,
        u16::from_str_radix(port, 16).ok()?,
    ))
}
