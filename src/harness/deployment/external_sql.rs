//! The user's own Postgres or MySQL, in which the lab writes only to a new schema.

use anyhow::Context;
use url::Url;

use super::pool::open_database;
use crate::store::{Database, add_server_option};
use crate::strategy::Server;

pub(super) struct ExternalSchema {
    pub server: Server,
    pub database: Database,
    name: String,
}

impl ExternalSchema {
    /// It does not connect yet.
    pub fn new(server: Server, url: &str) -> anyhow::Result<Self> {
        Ok(Self {
            server,
            database: open_database(server, url)?,
            name: format!("stocklock_bench_{}", uuid::Uuid::new_v4().simple()),
        })
    }

    pub async fn create(&self) -> anyhow::Result<()> {
        // To MySQL, a schema is a database.
        let sql = format!("CREATE SCHEMA {}", self.name);
        self.database.run_script(&sql, &sql).await?;
        Ok(())
    }

    /// `url`, for connections that see only this schema.
    pub fn select_in_url(&self, url: &str) -> anyhow::Result<String> {
        if self.server == Server::Postgres {
            return add_server_option(url, &format!("-c search_path={}", self.name))
                .context("the URL is not UTF-8");
        }
        let mut url = Url::parse(url)?;
        url.set_path(&self.name);
        Ok(url.into())
    }

    pub async fn remove(&self) -> anyhow::Result<()> {
        let sql = format!("DROP SCHEMA IF EXISTS {}", self.name);
        let removed = self
            .database
            .run_script(&format!("{sql} CASCADE"), &sql)
            .await;
        removed
            .map(drop)
            .with_context(|| format!("cannot remove the schema {}", self.name))
    }
}
