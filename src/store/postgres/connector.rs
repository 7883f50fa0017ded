//! Opens one connection. Under `sslmode=prefer` it is plaintext only if the server offers no TLS,
//! or if its `pg_hba.conf` rejects the TLS connection.
//!
//! libpq also falls back after a failed handshake. This does not: rustls supports fewer
//! certificates than OpenSSL, so it would send plaintext where libpq encrypts.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use deadpool_postgres::{ConfigConnectImpl, Connect};
use futures_util::TryFutureExt;
use futures_util::future::BoxFuture;
use tokio::task::JoinHandle;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::error::SqlState;
use tokio_postgres::tls::{MakeTlsConnect, TlsConnect};
use tokio_postgres::{Client, Config, Error, Socket};
use tokio_postgres_rustls::MakeRustlsConnect;

pub(super) struct PreferTls(MakeRustlsConnect);

/// A failed TLS handshake. The driver keeps its error kinds private, but exposes this as the
/// source.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub(super) struct HandshakeError(pub io::Error);

/// A TLS connector whose failures are [`HandshakeError`]s.
#[derive(Clone)]
struct TypedTls<T> {
    inner: T,
    /// Of several hosts, the driver returns only the last one's error.
    has_failed: Arc<AtomicBool>,
}

impl PreferTls {
    pub(super) fn new(config: rustls::ClientConfig) -> Self {
        Self(MakeRustlsConnect::new(config))
    }
}

impl Connect for PreferTls {
    fn connect(&self, config: &Config) -> BoxFuture<'_, Result<(Client, JoinHandle<()>), Error>> {
        let mut config = config.clone();
        Box::pin(async move {
            let tls = TypedTls {
                inner: self.0.clone(),
                has_failed: Arc::default(),
            };
            let driver = ConfigConnectImpl { tls };
            if config.get_ssl_mode() != SslMode::Prefer {
                return driver.connect(&config).await;
            }
            if has_only_unix_sockets(&config) {
                return driver.connect(config.ssl_mode(SslMode::Disable)).await;
            }
            let result = driver.connect(&config).await;
            let has_handshake_failed = driver.tls.has_failed.load(Ordering::Relaxed);
            let tls_error = match result {
                Err(error) if is_hba_rejection(&error) && !has_handshake_failed => error,
                result => return result,
            };
            match driver.connect(config.ssl_mode(SslMode::Disable)).await {
                // The server requires TLS, so the TLS failure is the one to report.
                Err(error) if is_hba_rejection(&error) => Err(tls_error),
                result => result,
            }
        })
    }
}

impl<T: MakeTlsConnect<Socket>> MakeTlsConnect<Socket> for TypedTls<T>
where
    T::TlsConnect: TlsConnect<Socket, Error = io::Error, Future: Send + 'static>,
{
    type Stream = T::Stream;
    type TlsConnect = TypedTls<T::TlsConnect>;
    type Error = T::Error;

    fn make_tls_connect(&mut self, domain: &str) -> Result<Self::TlsConnect, T::Error> {
        Ok(TypedTls {
            inner: self.inner.make_tls_connect(domain)?,
            has_failed: Arc::clone(&self.has_failed),
        })
    }
}

impl<T> TlsConnect<Socket> for TypedTls<T>
where
    T: TlsConnect<Socket, Error = io::Error, Future: Send + 'static>,
{
    type Stream = T::Stream;
    type Error = HandshakeError;
    type Future = BoxFuture<'static, Result<T::Stream, HandshakeError>>;

    fn connect(self, stream: Socket) -> Self::Future {
        let Self { inner, has_failed } = self;
        Box::pin(inner.connect(stream).map_err(move |error| {
            has_failed.store(true, Ordering::Relaxed);
            HandshakeError(error)
        }))
    }
}

/// libpq requests no TLS on a Unix socket.
fn has_only_unix_sockets(config: &Config) -> bool {
    !(config.get_hosts().iter()).any(|host| matches!(host, Host::Tcp(_)))
}

/// `pg_hba.conf` rejects a connection type with this SQLSTATE. A wrong password has another.
fn is_hba_rejection(error: &Error) -> bool {
    error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION)
}
