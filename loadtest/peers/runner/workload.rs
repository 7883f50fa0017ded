//! What is measured, and the target of each.

use crate::candidate::{
    CEILING, Candidate, FENCED, LOCKS_ON_FIVE_SERVERS, LOCKS_ON_ONE_SERVER, REDLOCK, SEGMENTED,
    SHOPS, TTL_OWNER, WATCHDOG,
};

/// How Redis is set up, identically for every candidate.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Store {
    /// Nothing goes to disk.
    Plain,
    /// Every write is synced before the reply.
    Fsync,
    /// Plain, and a sale waits for one replica.
    Replica,
    /// Plain, and 1 ms is added to each round trip.
    Delayed,
    /// Plain, with five more servers for the lock.
    FiveLockServers,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    /// The shop against the script peers, on one instance.
    Shop,
    /// The same, where the p99 must be lower too.
    ShopAndTail,
    /// The same, by sales for each second of Redis's processor time.
    RedisTime,
    /// This lock against the lock peers, on two instances.
    Lock(Candidate),
    /// `segmented` against `watchdog`, on two instances.
    Segmented,
    Ledger,
    Memory,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Load {
    pub connections: usize,
    pub skus: usize,
    pub skew: f64,
    pub work_ms: u64,
    pub sold_out: bool,
    /// The lines of each order, if it is a cart.
    pub cart: Option<usize>,
}

impl Load {
    /// The same requests on as few items as they need, since stocking many takes a second.
    pub fn with_minimal_items(self) -> Self {
        Self {
            skus: self.cart.unwrap_or(1),
            skew: 0.0,
            ..self
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Workload {
    pub name: &'static str,
    pub title: &'static str,
    pub kind: Kind,
    pub store: Store,
    pub load: Load,
    /// The least ratio that meets the target.
    pub target: f64,
}

const HOT: Load = Load {
    connections: 128,
    skus: 1,
    skew: 0.0,
    work_ms: 0,
    sold_out: false,
    cart: None,
};
const MANY: Load = Load {
    skus: 10_000,
    ..HOT
};

const fn define_workload(
    name: &'static str,
    title: &'static str,
    kind: Kind,
    load: Load,
    target: f64,
) -> Workload {
    Workload {
        name,
        title,
        kind,
        store: Store::Plain,
        load,
        target,
    }
}

/// Workloads on the same store are adjacent, so that a warm JVM serves them all.
#[rustfmt::skip]
pub const WORKLOADS: &[Workload] = &[
    define_workload("hot", "One hot item", Kind::ShopAndTail, HOT, 2.5),
    define_workload("uniform", "10,000 items, uniform", Kind::Shop, MANY, 2.0),
    define_workload("skewed", "10,000 items, by Zipf's law", Kind::Shop, Load { skew: 1.0, ..MANY }, 2.0),
    define_workload("sold-out", "Sold out (refusals)", Kind::Shop, Load { sold_out: true, ..HOT }, 1.5),
    define_workload("one-connection", "One connection", Kind::Shop, Load { connections: 1, ..HOT }, 1.0),
    define_workload("carts", "Carts of three lines, of 10,000 items", Kind::Shop, Load { cart: Some(3), ..MANY }, 2.0),
    define_workload("fsync", "Hot item, fsync on every write", Kind::Shop, HOT, 2.0).with_store(Store::Fsync),
    define_workload("uniform-fsync", "10,000 items, fsync on every write", Kind::Shop, MANY, 2.0).with_store(Store::Fsync),
    define_workload("replica", "Hot item, waiting for a replica", Kind::Shop, HOT, 4.0).with_store(Store::Replica),
    define_workload("delay", "Hot item, 1 ms to Redis and back", Kind::Shop, HOT, 2.0).with_store(Store::Delayed),
    define_workload("hot-redis", "Hot item, for each second of Redis's processor time", Kind::RedisTime, HOT, 5.0),
    define_workload("uniform-redis", "10,000 items, for each second of Redis's processor time", Kind::RedisTime, MANY, 3.0),
    define_workload("watchdog", "`watchdog`", Kind::Lock(WATCHDOG), HOT, 4.0),
    define_workload("fenced", "`fenced`", Kind::Lock(FENCED), HOT, 4.0),
    define_workload("ttl-owner", "`ttl-owner`", Kind::Lock(TTL_OWNER), HOT, 1.0),
    define_workload("redlock", "`redlock`, on five servers", Kind::Lock(REDLOCK), HOT, 1.0).with_store(Store::FiveLockServers),
    define_workload("segmented", "16 segments over `watchdog`, 5 ms of work", Kind::Segmented, Load { work_ms: 5, ..HOT }, 14.0),
    define_workload("ledger", "Share of peak sales in the ledger a second later", Kind::Ledger, HOT, 1.0),
    define_workload("memory", "64 MB over an instance's peak at 1,000 connections", Kind::Memory, Load { connections: 1000, ..HOT }, 1.0),
];

impl Workload {
    const fn with_store(self, store: Store) -> Self {
        Self { store, ..self }
    }

    pub fn instances(&self) -> usize {
        match self.kind {
            Kind::Lock(_) | Kind::Segmented => 2,
            _ => 1,
        }
    }

    /// Returns the candidates, ours first.
    pub fn list_candidates(&self) -> Vec<Candidate> {
        // The ceiling is the same whatever the stock and the store.
        let is_basic = self.store == Store::Plain && self.load.skus == 1 && !self.load.sold_out;
        match self.kind {
            Kind::Shop | Kind::ShopAndTail | Kind::RedisTime => SHOPS
                .iter()
                .copied()
                .chain(is_basic.then_some(CEILING))
                .collect(),
            Kind::Lock(_) if self.store == Store::FiveLockServers => LOCKS_ON_FIVE_SERVERS.to_vec(),
            Kind::Lock(_) => LOCKS_ON_ONE_SERVER.to_vec(),
            Kind::Segmented => SEGMENTED.to_vec(),
            Kind::Ledger | Kind::Memory => Vec::new(),
        }
    }

    /// Whether one comparison gives the results of both workloads.
    pub fn shares_comparison_with(&self, other: &Self) -> bool {
        (self.store, self.load, self.list_candidates())
            == (other.store, other.load, other.list_candidates())
    }
}
