//! A Redis server's settings, AOF state and replicas, as `INFO` and `CONFIG` report them.

use std::collections::HashMap;

use redis::InfoDict;

use crate::inventory::error::UnsafeSetting;
use crate::store::{Redis, Replica, StoreError};

const MIN_MAJOR_VERSION: u32 = 7;
/// The settings of `CONFIG` that durability depends on, with their required values.
const SYNC_SETTINGS: [(&str, &str); 2] = [
    ("appendfsync", "always"),
    ("no-appendfsync-on-rewrite", "no"),
];

/// Distinguishes a server's first AOF, which protects nothing until it is complete, from a routine
/// rewrite. `INFO` reports both alike.
#[derive(Default)]
pub(super) struct AofTracker {
    /// The run id and full sync count with which the server was last seen to have a complete AOF.
    complete_in_run: Option<(String, u64)>,
}

pub(super) enum AofFault {
    Setting(UnsafeSetting),
    Rewriting,
    RewriteFailed,
}

pub(super) struct ServerInfo {
    info: InfoDict,
    /// Empty where `CONFIG` is blocked, as on managed services.
    config: HashMap<String, String>,
}

impl AofTracker {
    /// A replica starts a new AOF after each full sync, so `full_sync_count` is part of its run.
    pub fn check_server(
        &mut self,
        server: &ServerInfo,
        full_sync_count: u64,
        is_assumed_durable: bool,
    ) -> Result<(), AofFault> {
        let run = Some((
            server.info.get("run_id").unwrap_or_default(),
            full_sync_count,
        ));
        let is_rewriting = server.has_value("aof_rewrite_in_progress", "1")
            || server.has_value("aof_rewrite_scheduled", "1");
        let has_failed = server.has_value("aof_last_bgrewrite_status", "err");
        if !server.has_value("aof_enabled", "1") {
            self.complete_in_run = None;
        } else if !is_rewriting && !has_failed {
            self.complete_in_run.clone_from(&run);
        }
        match server.find_unsafe_setting(is_assumed_durable) {
            Some(setting) => Err(AofFault::Setting(setting)),
            None if self.complete_in_run == run => Ok(()),
            None if has_failed => Err(AofFault::RewriteFailed),
            None => Err(AofFault::Rewriting),
        }
    }
}

impl ServerInfo {
    pub async fn fetch(redis: &Redis, key: &str) -> Result<Self, StoreError> {
        let mut info = redis::cmd("INFO");
        info.arg(&[
            "server",
            "memory",
            "persistence",
            "stats",
            "replication",
            "cluster",
        ]);
        let mut config = redis::cmd("CONFIG");
        config.arg("GET").arg(&SYNC_SETTINGS.map(|(name, _)| name));
        Ok(Self {
            info: redis.query(key, info).await?,
            config: redis
                .query_if_allowed(key, config)
                .await?
                .unwrap_or_default(),
        })
    }

    pub async fn fetch_section(
        redis: &Redis,
        key: &str,
        section: &str,
    ) -> Result<Self, StoreError> {
        let mut info = redis::cmd("INFO");
        info.arg(section);
        Ok(Self {
            info: redis.query(key, info).await?,
            config: HashMap::new(),
        })
    }

    pub fn has_value(&self, field: &str, value: &str) -> bool {
        self.info.get::<String>(field).as_deref() == Some(value)
    }

    pub fn get_version_if_unsupported(&self) -> Option<String> {
        let version: String = self.info.get("redis_version")?;
        let major: u32 = version.split('.').next()?.parse().ok()?;
        (major < MIN_MAJOR_VERSION).then_some(version)
    }

    pub fn get_full_sync_count(&self) -> u64 {
        self.info.get("sync_full").unwrap_or(0)
    }

    pub fn list_replicas(&self) -> Vec<Replica> {
        Replica::parse_all(&self.info)
    }

    /// Its run id, if it is a replica that is connected to `primary`.
    pub fn get_run_id_if_following(&self, primary: &Self) -> Option<String> {
        let replication_id: String = primary.info.get("master_replid")?;
        let is_following = self.has_value("master_link_status", "up")
            && self.has_value("master_replid", &replication_id);
        self.info.get("run_id").filter(|_| is_following)
    }

    /// With `is_assumed_durable`, a setting that `CONFIG` does not show counts as safe.
    fn find_unsafe_setting(&self, is_assumed_durable: bool) -> Option<UnsafeSetting> {
        match self.info.get::<String>("maxmemory_policy") {
            None => {
                return Some(UnsafeSetting::Hidden {
                    field: "maxmemory_policy",
                });
            }
            // The volatile policies evict only keys that expire, and none of the shop's does.
            Some(policy) if policy.starts_with("allkeys") => {
                return Some(UnsafeSetting::Eviction { policy });
            }
            Some(_) => {}
        }
        match self.info.get("aof_enabled") {
            None => {
                return Some(UnsafeSetting::Hidden {
                    field: "aof_enabled",
                });
            }
            Some(0) => return Some(UnsafeSetting::NoAof),
            Some(_) => {}
        }
        SYNC_SETTINGS.into_iter().find_map(|(name, expected)| {
            let Some(value) = self.config.get(name) else {
                return (!is_assumed_durable).then_some(UnsafeSetting::ConfigBlocked { name });
            };
            let value = (value != expected).then(|| value.clone())?;
            Some(UnsafeSetting::DelayedSync {
                name,
                value,
                expected,
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_info(info: &str) -> ServerInfo {
        ServerInfo {
            info: InfoDict::new(info),
            config: HashMap::new(),
        }
    }

    #[test]
    fn a_setting_that_cannot_be_checked_is_unsafe() {
        assert_eq!(
            parse_info("maxmemory_policy:noeviction\naof_enabled:1").find_unsafe_setting(true),
            None
        );
        assert!(
            parse_info("maxmemory_policy:noeviction")
                .find_unsafe_setting(true)
                .unwrap()
                .to_string()
                .contains("lacks aof_enabled")
        );
        assert!(
            parse_info("aof_enabled:1")
                .find_unsafe_setting(true)
                .unwrap()
                .to_string()
                .contains("lacks maxmemory_policy")
        );
    }
}
