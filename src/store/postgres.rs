//! A pool of Postgres connections.

mod connector;
mod error;
mod parameters;
mod signature;
mod tls;
mod url;

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use deadpool_postgres::{Client, Manager, ManagerConfig, Pool, PoolError, Runtime};
use tokio::sync::OnceCell;

use self::connector::PreferTls;
pub(crate) use self::error::PostgresError;
use self::error::{SERVER, find_io_error};
#[cfg(feature = "cli")]
pub(crate) use self::parameters::add_server_option;
use super::{BadAddress, Cause, StoreError};

/// For each host, unless the URL has a `connect_timeout`.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const KEEPALIVES_IDLE: Duration = Duration::from_secs(10);
/// The maximum lock wait of one statement. Postgres does not detect that a waiting client has
/// disconnected, so cancelled long waits would exhaust its connections.
pub(crate) const LOCK_WAIT_SLICE: Duration = Duration::from_millis(500);

/// A cheaply cloned pool that connects on first use.
#[derive(Clone)]
pub struct Postgres {
    pool: Pool,
    host_count: usize,
    pub(super) may_migrate: bool,
    pub(super) migrated: Arc<OnceCell<()>>,
}

impl Postgres {
    /// A pool of at most `pool_size` connections to `url`, which takes libpq's usual parameters.
    ///
    /// Unlike in libpq, `sslmode=require` checks the server's certificate and its name.
    /// `sslmode=no-verify` encrypts without checking.
    pub fn open(url: &str, pool_size: usize) -> Result<Self, BadAddress> {
        let (mut config, tls) = url::parse(url)?;
        if config.get_application_name().is_none() {
            config.application_name("stocklock");
        }
        if config.get_keepalives_idle() == tokio_postgres::Config::new().get_keepalives_idle() {
            config.keepalives_idle(KEEPALIVES_IDLE);
        }
        let host_count = config.get_hosts().len().max(config.get_hostaddrs().len());
        let timeout_per_host = *config.get_connect_timeout().unwrap_or(&CONNECT_TIMEOUT);
        config.connect_timeout(timeout_per_host);

        let connector = PreferTls::new(tls.into_client_config()?);
        let manager = Manager::from_connect(config, connector, ManagerConfig::default());
        let pool = Pool::builder(manager)
            .runtime(Runtime::Tokio1)
            .max_size(pool_size)
            .create_timeout(Some(
                timeout_per_host.saturating_mul(host_count.max(1) as u32),
            ));
        Ok(Self {
            pool: pool.build().expect("a runtime is set"),
            host_count,
            may_migrate: true,
            migrated: Arc::default(),
        })
    }

    /// A connection, without a schema check. This waits while the pool is exhausted, so set a
    /// deadline.
    ///
    /// Behind PgBouncer each transaction may run on another backend. So outside a transaction use
    /// only `query_typed` and related methods, which prepare and run a statement in one exchange.
    #[doc(hidden)]
    pub async fn get_connection(&self) -> Result<Client, StoreError> {
        Ok(self.connect().await?)
    }

    pub(super) async fn connect(&self) -> Result<Client, PostgresError> {
        self.pool.get().await.map_err(|error| match error {
            // `target_session_attrs` rejects a standby with `PermissionDenied`. With several hosts,
            // that may only mean that the primary is down.
            PoolError::Backend(error) if self.host_count == 1 && is_permission_denied(&error) => {
                PostgresError::Permanent(Cause::from_connect_error(SERVER, error))
            }
            PoolError::Backend(error) => PostgresError::from_connect_error(error),
            PoolError::Timeout(_) => {
                let timeout = self.pool.timeouts().create.unwrap_or(CONNECT_TIMEOUT);
                let cause = Cause::from_timeout("the attempt", timeout);
                PostgresError::Transient(cause.with_context("cannot connect to Postgres"))
            }
            other => PostgresError::Transient(Cause::from_connect_error(SERVER, other)),
        })
    }
}

fn is_permission_denied(error: &tokio_postgres::Error) -> bool {
    find_io_error(error).is_some_and(|io_error| io_error.kind() == ErrorKind::PermissionDenied)
}
