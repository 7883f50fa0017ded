//! The servers that strategies need.

use serde::Serialize;

/// A kind of server.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Server {
    /// One Redis, or a group that acts as one.
    Redis,
    /// Three, five or seven independent Redis servers.
    Redlock,
    Etcd,
    ZooKeeper,
    Postgres,
    /// Also MariaDB.
    Mysql,
}

impl Server {
    pub fn is_sql(self) -> bool {
        matches!(self, Self::Postgres | Self::Mysql)
    }
}
