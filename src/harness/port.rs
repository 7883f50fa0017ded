//! Loopback ports that stay reserved for a server, so that it can restart on the same one.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;

use tokio::net::TcpSocket;

/// Below the ports that Linux and macOS assign as ephemeral ports, so that no outgoing connection
/// takes a killed server's port before it restarts.
const PORT_RANGE: Range<u16> = 12_000..32_000;
const MAX_RESERVE_ATTEMPTS: usize = 200;
const MAX_START_ATTEMPTS: usize = 3;

/// A TCP port that was free, and that no other lab on this machine will pick while this lives.
#[derive(Debug)]
pub struct Port {
    address: SocketAddr,
    /// Binding the UDP port of the same number stops other labs from choosing this TCP port. The
    /// system frees it when we exit.
    _reservation: UdpSocket,
}

/// A server failed to start, and another socket was then bound to its port.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("another program is bound to {address}")]
pub struct PortInUse {
    pub address: SocketAddr,
}

impl Port {
    pub fn reserve() -> io::Result<Self> {
        let reserve_random = || Self::try_reserve(fastrand::u16(PORT_RANGE));
        let mut attempts = std::iter::repeat_with(reserve_random).take(MAX_RESERVE_ATTEMPTS);
        attempts.find(Result::is_ok).unwrap_or_else(reserve_random)
    }

    fn try_reserve(number: u16) -> io::Result<Self> {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, number));
        let reservation = UdpSocket::bind(address)?;
        probe_bind(address)?;
        Ok(Self {
            address,
            _reservation: reservation,
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn to_argument(&self) -> String {
        self.address.port().to_string()
    }
}

/// Runs `start` on a free port, and retries on another if a different program bound it first.
pub async fn start_on_free_port<T, F: Future<Output = anyhow::Result<T>>>(
    start: impl Fn(Port) -> F,
) -> anyhow::Result<T> {
    start_on_free_ports(1, |mut servers: Vec<[Port; 1]>| {
        let [port] = servers.remove(0);
        start(port)
    })
    .await
}

/// [`start_on_free_port`] for `server_count` servers that need `N` ports each, and must know each
/// other's. If every attempt has a conflict, the error is a [`PortInUse`].
pub async fn start_on_free_ports<const N: usize, T, F: Future<Output = anyhow::Result<T>>>(
    server_count: usize,
    start: impl Fn(Vec<[Port; N]>) -> F,
) -> anyhow::Result<T> {
    let mut attempt_count = 0;
    loop {
        attempt_count += 1;
        let servers: Vec<[Port; N]> = (0..server_count)
            .map(|_| reserve_ports())
            .collect::<io::Result<_>>()?;
        let addresses: Vec<_> = servers.as_flattened().iter().map(Port::address).collect();
        let error = match start(servers).await {
            Ok(started) => return Ok(started),
            Err(error) => error,
        };
        // The failed servers have been killed, so a port that is still bound is another program's.
        match find_port_in_use(&addresses) {
            Some(_) if attempt_count < MAX_START_ATTEMPTS => {}
            Some(conflict) => return Err(error.context(conflict)),
            None => return Err(error),
        }
    }
}

fn reserve_ports<const N: usize>() -> io::Result<[Port; N]> {
    let ports: Vec<_> = (0..N).map(|_| Port::reserve()).collect::<io::Result<_>>()?;
    Ok(ports.try_into().expect("N ports were reserved"))
}

fn find_port_in_use(addresses: &[SocketAddr]) -> Option<PortInUse> {
    let is_in_use = |address: &SocketAddr| {
        probe_bind(*address).is_err_and(|error| error.kind() == io::ErrorKind::AddrInUse)
    };
    let address = addresses.iter().copied().find(is_in_use)?;
    Some(PortInUse { address })
}

fn probe_bind(address: SocketAddr) -> io::Result<()> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)
}

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};
    use std::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn a_port_conflict_is_retried_and_then_reported_by_type() {
        let listeners = RefCell::new(Vec::new());
        let result = start_on_free_port(|port| {
            listeners
                .borrow_mut()
                .push(TcpListener::bind(port.address()).unwrap());
            async { anyhow::Result::<()>::Err(anyhow::anyhow!("the server exited")) }
        });
        let error = result.await.unwrap_err();
        let listeners = listeners.into_inner();
        assert_eq!(listeners.len(), MAX_START_ATTEMPTS);
        let address = listeners.last().unwrap().local_addr().unwrap();
        assert_eq!(error.downcast_ref(), Some(&PortInUse { address }));
    }

    #[tokio::test]
    async fn another_failure_is_not_retried_whatever_its_text() {
        let attempt_count = Cell::new(0);
        let result = start_on_free_port(|_| {
            attempt_count.update(|count| count + 1);
            async { anyhow::Result::<()>::Err(anyhow::anyhow!("Address already in use")) }
        });
        assert!(!result.await.unwrap_err().is::<PortInUse>());
        assert_eq!(attempt_count.get(), 1);
    }
}
