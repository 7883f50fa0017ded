//! The strategies of one instance, built from the table.

use std::time::Duration;

use async_trait::async_trait;
use tokio_util::task::TaskTracker;

use super::context::{Backends, Context, Settings};
use super::row::{BuildError, Row};
use super::server::Server;
use super::table::TABLE;
use super::{Attempt, Counts, Error, Sale, Strategy};
use crate::inventory::{self, Identifier};
use crate::store::BadAddress;

const CHECK_TIMEOUT: Duration = Duration::from_secs(2);

/// Every strategy that an instance's servers allow.
pub struct Strategies(Vec<Registered>);

impl Strategies {
    /// Builds them, without connecting. Sales run in `tasks`, for a shutdown to wait on.
    pub fn new(
        backends: Backends,
        settings: Settings,
        tasks: TaskTracker,
    ) -> Result<Self, BadAddress> {
        let mut strategies = Vec::new();
        for row in TABLE {
            let context = Context {
                name: row.name,
                server: row.server,
                variant: settings.variant.filter(|it| row.variants.contains(it)),
                backends: &backends,
                settings: &settings,
                tasks: &tasks,
            };
            match (row.build)(&context) {
                Ok(strategy) => strategies.push(Registered { row, strategy }),
                Err(BuildError::NoServer) => {}
                Err(BuildError::BadAddress(error)) => return Err(error),
            }
        }
        Ok(Self(strategies))
    }

    /// The strategy of `row`, if this instance was given its server.
    pub fn get(&self, row: &Row) -> anyhow::Result<&dyn Strategy> {
        if let Some(registered) = self.0.iter().find(|it| it.row.name == row.name) {
            return Ok(registered);
        }
        let flag = match row.server {
            Server::Redis => "--redis URL",
            Server::Redlock => "--redlock URL,URL,URL",
            Server::Etcd => "--etcd URL",
            Server::ZooKeeper => "--zookeeper ADDR",
            Server::Postgres => "--postgres URL",
            Server::Mysql => "--mysql URL",
        };
        let name = row.name;
        anyhow::bail!(
            "{name} needs a server that this instance was not given; start it with {flag}"
        )
    }

    /// Whether `row`'s servers are configured and respond within `CHECK_TIMEOUT`.
    pub async fn check(&self, row: &Row) -> anyhow::Result<()> {
        let strategy = self.get(row)?;
        let any_sku = Identifier::new("ping").expect("the SKU is a valid identifier");
        let check = async {
            strategy.check_lock().await?;
            strategy.get_counts(&any_sku).await
        };
        match tokio::time::timeout(CHECK_TIMEOUT, check).await {
            Ok(Ok(_) | Err(Error::Inventory(inventory::Error::UnknownSku))) => Ok(()),
            Ok(Err(error)) => Err(error.into()),
            Err(_) => anyhow::bail!("its server did not respond within {CHECK_TIMEOUT:?}"),
        }
    }
}

/// A strategy that is given only the attempts that its row accepts.
struct Registered {
    row: &'static Row,
    strategy: Box<dyn Strategy>,
}

#[async_trait]
impl Strategy for Registered {
    async fn deduct(&self, attempt: Attempt) -> Result<Sale, Error> {
        self.row.validate_attempt(&attempt)?;
        self.strategy.deduct(attempt).await
    }

    async fn reset(&self, sku: &Identifier, stock: u64) -> Result<(), Error> {
        self.strategy.reset(sku, stock).await
    }

    async fn get_counts(&self, sku: &Identifier) -> Result<Counts, Error> {
        self.strategy.get_counts(sku).await
    }

    fn get_lock_keys(&self, sku: &Identifier) -> Vec<String> {
        self.strategy.get_lock_keys(sku)
    }

    async fn check_lock(&self) -> Result<(), Error> {
        self.strategy.check_lock().await
    }
}
