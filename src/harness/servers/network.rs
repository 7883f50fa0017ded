//! A loopback network that can be partitioned without root.
//!
//! Each server announces the address of a [`Proxy`] instead of its own. The proxy identifies a
//! server by its source address and an instance by its password, so it can block single hosts.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::harness::proxy::{PeerId, Proxy};

const PASSWORD_PREFIX: &str = "lab-host-";
/// The harness connects from 127.0.0.1 with no password, and is never partitioned.
const HARNESS_PEER: PeerId = 1;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(60);

/// One machine of a [`Network`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Host(PeerId);

/// Its proxies stop when the last clone is dropped.
#[derive(Debug, Clone, Default)]
pub struct Network(Arc<Mutex<NetworkState>>);

#[derive(Debug, Default)]
struct NetworkState {
    host_count: u8,
    /// Each proxy, with the host of its server.
    proxies: Vec<(Host, Proxy)>,
    /// The pairs that cannot reach each other, in both orders, once for each partition.
    blocked_pairs: Vec<(Host, Host)>,
}

impl Host {
    /// The address that a server on it must connect from. Linux has all of 127.0.0.0/8 on loopback.
    pub(super) fn to_source_address(self) -> Ipv4Addr {
        Ipv4Addr::new(127, 0, 0, self.0)
    }

    /// The password that an instance on it must send. Redis's open `default` user accepts any.
    pub fn to_password(self) -> String {
        format!("{PASSWORD_PREFIX}{}", self.0)
    }
}

impl Network {
    pub fn add_host(&self) -> Host {
        let mut state = self.0.lock();
        state.host_count += 1;
        Host(HARNESS_PEER + state.host_count)
    }

    /// Returns the address at which the other hosts reach `server`, which runs on `host`.
    pub fn expose(&self, host: Host, server: SocketAddr) -> io::Result<SocketAddr> {
        let proxy = Proxy::start_with_peers(server, identify_peer)?;
        let address = proxy.address();
        let mut state = self.0.lock();
        state.proxies.push((host, proxy));
        state.update_proxies();
        Ok(address)
    }

    /// Blocks all traffic between `side` and `other_side`, without closing their connections.
    pub(in crate::harness) fn partition(&self, side: &[Host], other_side: &[Host]) {
        let mut state = self.0.lock();
        state.blocked_pairs.extend(list_pairs(side, other_side));
        state.update_proxies();
    }

    /// Ends one partition. A pair that another partition also separates stays blocked. Bytes sent
    /// on an open connection are then delivered, as over TCP.
    pub(in crate::harness) fn heal(&self, side: &[Host], other_side: &[Host]) {
        let mut state = self.0.lock();
        for pair in list_pairs(side, other_side) {
            if let Some(index) = state.blocked_pairs.iter().position(|&it| it == pair) {
                state.blocked_pairs.swap_remove(index);
            }
        }
        state.update_proxies();
    }
}

impl NetworkState {
    fn update_proxies(&self) {
        for (host, proxy) in &self.proxies {
            let pairs = self
                .blocked_pairs
                .iter()
                .filter(|(server, _)| server == host);
            proxy.set_partitioned_peers(pairs.map(|(_, client)| client.0).collect());
        }
    }
}

fn list_pairs(side: &[Host], other_side: &[Host]) -> Vec<(Host, Host)> {
    let mut pairs = Vec::new();
    for &host in side {
        for &other in other_side {
            pairs.extend([(host, other), (other, host)]);
        }
    }
    pairs
}

fn identify_peer(client: &TcpStream) -> io::Result<PeerId> {
    if let IpAddr::V4(source) = client.peer_addr()?.ip()
        && source != Ipv4Addr::LOCALHOST
    {
        return Ok(source.octets()[3]);
    }
    let mut handshake = [0; 256];
    client.set_read_timeout(Some(HANDSHAKE_TIMEOUT))?;
    let length = client.peek(&mut handshake)?;
    client.set_read_timeout(None)?;
    let handshake = String::from_utf8_lossy(&handshake[..length]);
    let peer = handshake
        .split_once(PASSWORD_PREFIX)
        .and_then(|(_, rest)| rest.lines().next()?.parse().ok());
    Ok(peer.unwrap_or(HARNESS_PEER))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pair_stays_blocked_until_every_partition_that_separates_it_is_healed() {
        let network = Network::default();
        let [a, b, c] = [(); 3].map(|()| network.add_host());
        let is_blocked = |pair| network.0.lock().blocked_pairs.contains(&pair);
        network.partition(&[a], &[b, c]);
        network.partition(&[b], &[a]);

        network.heal(&[a], &[b, c]);
        assert_eq!(
            [(a, b), (b, a), (a, c)].map(is_blocked),
            [true, true, false]
        );
        network.heal(&[b], &[a]);
        assert_eq!([(a, b), (b, a)].map(is_blocked), [false, false]);
    }
}
