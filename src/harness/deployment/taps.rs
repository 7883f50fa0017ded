//! Records what the instances send to their Redis and SQL servers.

use anyhow::{Context, Result};
use url::Url;

use super::{Variables, format_server_url};
use crate::harness::wire::{Store, Tap};
use crate::store::Redis;
use crate::strategy::Server;

pub struct StoreTap {
    pub tap: Tap,
    /// Which of Redlock's servers it leads to, counting from 1.
    pub server: Option<usize>,
}

/// Inserts a tap in front of each such server that `variables` name.
pub(super) async fn insert_taps(variables: &mut Variables) -> Result<Vec<StoreTap>> {
    let mut taps = Vec::new();
    for (_, value) in variables {
        let (store, kind) = match value.split_once("://") {
            Some(("redis", _)) => (Store::Redis, Server::Redis),
            Some(("postgres", _)) => (Store::Postgres, Server::Postgres),
            Some(("mysql", _)) => (Store::Mysql, Server::Mysql),
            _ => continue,
        };
        let mut urls = Vec::new();
        for (number, url) in (1..).zip(value.split(',')) {
            if store == Store::Redis {
                // A tap learns a script's source only when it is loaded. Clients load it again.
                let flush = redis::cmd("SCRIPT").arg("FLUSH").clone();
                Redis::open(url)?.query::<()>("", flush).await?;
            }
            let address = Url::parse(url)?.socket_addrs(|| None)?.pop();
            let tap = Tap::start(store, address.context("the URL has no address")?).await?;
            urls.push(format_server_url(kind, tap.address()));
            let server = value.contains(',').then_some(number);
            taps.push(StoreTap { tap, server });
        }
        *value = urls.join(",");
    }
    Ok(taps)
}
