//! The kinds of Redis deployment, and their addresses.

use redis::{ConnectionInfo, IntoConnectionInfo};

use crate::store::BadAddress;

pub(super) const LAST_SLOT: u16 = 16383;

/// How a Redis deployment is laid out, and where to reach it.
#[derive(Clone)]
pub enum Topology {
    /// The URL of one primary, with or without replicas.
    Single(String),
    /// A primary that Sentinel chooses.
    Sentinel {
        /// The sentinels' URLs. Their scheme and database number apply to the primary too.
        sentinels: Vec<String>,
        /// The name under which they monitor the primary.
        primary_name: String,
    },
    /// The URLs of any of a Cluster's nodes.
    Cluster(Vec<String>),
}

/// The Cluster slot of `key`: a hash of its `{tag}`, or of all of it where it has none.
pub(super) fn compute_slot(key: &str) -> u16 {
    let tag = key
        .split_once('{')
        .and_then(|(_, rest)| rest.split_once('}'));
    let hashed = tag
        .map(|(tag, _)| tag)
        .filter(|tag| !tag.is_empty())
        .unwrap_or(key);
    crc16::State::<crc16::XMODEM>::calculate(hashed.as_bytes()) & LAST_SLOT
}

/// Parses a URL, or a bare `HOST:PORT`.
pub(crate) fn parse_redis_url(url: &str) -> Result<ConnectionInfo, BadAddress> {
    let url = url.trim();
    let url = if url.contains("://") {
        url.to_owned()
    } else {
        format!("redis://{url}")
    };
    url.into_connection_info().map_err(|error| {
        BadAddress(format!(
            "a Redis URL has the form redis://HOST:PORT or rediss://HOST:PORT ({error})"
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_follow_the_cluster_specification() {
        assert_eq!(compute_slot("123456789"), 0x31C3);
        assert_eq!(compute_slot("a{123456789}b{c}"), 0x31C3);
        assert_ne!(compute_slot("{}{123456789}"), 0x31C3);
    }

    #[test]
    fn the_error_for_an_invalid_url_omits_the_password() {
        let error = parse_redis_url("http://user:hunter2@host").unwrap_err();
        assert!(!error.to_string().contains("hunter2"));
    }
}
