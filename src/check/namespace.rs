//! A network namespace for a service whose source names its ports. It has only its own loopback
//! interface. A relay inside it and one outside carry each connection through a Unix socket.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use anyhow::{Context, ensure};
use rustix::net::{AddressFamily, SendFlags, SocketType};
use tokio::io::{AsyncRead, AsyncWrite, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio::task::JoinSet;

use crate::process::TempDirectory;

/// The service keeps its user id, and the relay gets the right to configure the namespace.
const UNSHARE: [&str; 5] = [
    "unshare",
    "--user",
    "--map-current-user",
    "--keep-caps",
    "--net",
];
const HTTP_SOCKET: &str = "http";
const LOOPBACK: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::LOCALHOST),
    IpAddr::V6(Ipv6Addr::LOCALHOST),
];
const LISTEN_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The outer half. Dropping it closes its connections.
pub struct Namespace {
    directory: TempDirectory,
    /// The command that runs its remaining arguments in a new namespace.
    pub wrapper: Vec<String>,
    _relays: JoinSet<()>,
}

impl Namespace {
    /// Each of `servers` is a port inside and where it leads. `http` is an address outside and the
    /// port inside that it leads to.
    pub async fn create(
        servers: &[(u16, SocketAddr)],
        http: (SocketAddr, u16),
    ) -> anyhow::Result<Self> {
        let problem = "`fixed_ports` needs Linux, `unshare` from util-linux, and the right to create a user namespace";
        let probe = Command::new(UNSHARE[0])
            .args(&UNSHARE[1..])
            .arg("true")
            .output()
            .context(problem)?;
        ensure!(
            probe.status.success(),
            "{problem}: {}",
            String::from_utf8_lossy(&probe.stderr).trim()
        );
        let directory = TempDirectory::new()?;
        let mut relays = JoinSet::new();
        let mut wrapper = UNSHARE.map(String::from).to_vec();
        wrapper.extend([
            std::env::current_exe()?.display().to_string(),
            "relay".into(),
        ]);
        wrapper.extend([directory.path().display().to_string(), http.1.to_string()]);
        for &(port, address) in servers {
            let listener = UnixListener::bind(directory.path().join(port.to_string()));
            relays.spawn(relay_to_tcp(
                listener.with_context(|| format!("`fixed_ports` uses port {port} twice"))?,
                address,
            ));
            wrapper.push(port.to_string());
        }
        relays.spawn(relay_to_unix(
            TcpListener::bind(http.0).await?,
            directory.path().join(HTTP_SOCKET),
        ));
        wrapper.push("--".into());
        Ok(Self {
            directory,
            wrapper,
            _relays: relays,
        })
    }

    /// Whether the service inside listens for HTTP.
    pub async fn is_listening(&self) -> bool {
        UnixStream::connect(self.directory.path().join(HTTP_SOCKET))
            .await
            .is_ok()
    }
}

/// The inner half. Runs `command` to its end.
pub async fn run_in_namespace(
    directory: &Path,
    http_port: u16,
    ports: &[u16],
    command: &[String],
) -> anyhow::Result<ExitStatus> {
    enable_loopback().context("cannot enable the loopback interface")?;
    for &port in ports {
        for host in LOOPBACK {
            match TcpListener::bind((host, port)).await {
                Ok(listener) => {
                    _ = tokio::spawn(relay_to_unix(listener, directory.join(port.to_string())))
                }
                // A machine may have no IPv6.
                Err(_) if host.is_ipv6() => {}
                Err(error) => {
                    return Err(error).with_context(|| format!("cannot listen on port {port}"));
                }
            }
        }
    }
    tokio::spawn(expose_http(directory.join(HTTP_SOCKET), http_port));
    let mut child = Command::new(command.first().context("no command was given")?)
        .args(&command[1..])
        .spawn()?;
    Ok(tokio::task::spawn_blocking(move || child.wait()).await??)
}

/// The socket appears once the service listens.
async fn expose_http(path: PathBuf, port: u16) -> io::Result<()> {
    let _ = std::fs::remove_file(&path);
    let addresses = LOOPBACK.map(|host| SocketAddr::new(host, port));
    loop {
        if let Ok(stream) = TcpStream::connect(&addresses[..]).await {
            let address = stream.peer_addr()?;
            drop(stream);
            relay_to_tcp(UnixListener::bind(&path)?, address).await;
        }
        tokio::time::sleep(LISTEN_POLL_INTERVAL).await;
    }
}

async fn relay_to_tcp(listener: UnixListener, address: SocketAddr) {
    while let Ok((client, _)) = listener.accept().await {
        tokio::spawn(
            async move { relay_streams(client, TcpStream::connect(address).await?).await },
        );
    }
}

async fn relay_to_unix(listener: TcpListener, path: PathBuf) {
    while let Ok((client, _)) = listener.accept().await {
        let path = path.clone();
        tokio::spawn(async move { relay_streams(UnixStream::connect(path).await?, client).await });
    }
}

async fn relay_streams(
    mut unix: impl AsyncRead + AsyncWrite + Unpin,
    mut tcp: TcpStream,
) -> io::Result<()> {
    tcp.set_nodelay(true)?;
    copy_bidirectional(&mut unix, &mut tcp).await.map(drop)
}

/// Sends `RTM_NEWLINK` with `IFF_UP` for interface 1, since `ip` may not be installed.
fn enable_loopback() -> io::Result<()> {
    const AF_NETLINK: u16 = 16;
    const RTM_NEWLINK: u16 = 16;
    const NLM_F_REQUEST: u16 = 1;
    let socket = rustix::net::socket(
        AddressFamily::from_raw(AF_NETLINK as _),
        SocketType::RAW,
        None,
    )?;
    // A sequence number, a port, a family and type, the index, the flags, and the mask of those to change.
    let body = [0_u32, 0, 0, 1, 1, 1].map(u32::to_ne_bytes).concat();
    let message = [
        &32_u32.to_ne_bytes()[..],
        &RTM_NEWLINK.to_ne_bytes(),
        &NLM_F_REQUEST.to_ne_bytes(),
        &body,
    ]
    .concat();
    rustix::net::send(&socket, &message, SendFlags::empty())?;
    Ok(())
}
