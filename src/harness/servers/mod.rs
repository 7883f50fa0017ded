//! Real servers, started as child processes on free loopback ports.
//!
//! Each has a `process()` to kill, pause or restart. A restart keeps the port and the data.

mod cluster;
mod ensemble;
mod etcd;
mod instance;
mod mysql;
mod network;
mod postgres;
mod redis;
mod sentinel;
mod zookeeper;

pub use self::cluster::RedisCluster;
pub use self::ensemble::{Ensemble, Member, Role};
pub use self::etcd::EtcdServer;
pub use self::instance::Instance;
pub use self::mysql::MysqlServer;
pub use self::network::{Host, Network};
pub use self::postgres::PostgresServer;
pub use self::redis::{RedisBuilder, RedisServer};
pub use self::sentinel::SentinelGroup;
pub use self::zookeeper::ZooKeeperServer;

pub const REDLOCK_SERVERS: usize = 5;

/// The dotted number that follows `label` in a server's log.
fn parse_version(label: &str, log: &str) -> Option<String> {
    let (_, rest) = log.split_once(label)?;
    let (version, _) =
        rest.split_once(|character: char| !character.is_ascii_digit() && character != '.')?;
    Some(version.to_owned())
}
