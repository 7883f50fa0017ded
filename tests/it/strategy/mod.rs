//! The strategies, as two instances would run them, on real servers.

mod commands;
mod faults;
mod fencing;
mod resets;
mod sql;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::join_all;
use stocklock::harness::proxy::{Direction, Flow, Proxy};
use stocklock::harness::servers::{
    EtcdServer, MysqlServer, PostgresServer, RedisCluster, RedisServer, ZooKeeperServer,
};
use stocklock::inventory::{self, Identifier};
use stocklock::probe::{Observer, Probe, Step};
use stocklock::process::wait_for;
use stocklock::store::{Mysql, Postgres, Redis, StoreError, Topology};
use stocklock::strategy::{
    Attempt, Backends, Error, Handover, Sale, Server, Settings, Strategies, Strategy, TABLE,
    Variant, find,
};
use tokio::sync::Notify;
use tokio_util::task::TaskTracker;

const LONG_TIMEOUT: Duration = Duration::from_secs(60);
/// By design, these lose updates between instances.
const UNSOUND: [&str; 4] = ["naive", "local-mutex", "postgres-naive", "mysql-naive"];

fn create_two_instances(redis: &RedisServer, postgres: &PostgresServer) -> [Instance; 2] {
    [(); 2].map(|()| {
        let backends = Backends {
            postgres: Some(Postgres::open(&postgres.url(), 4).unwrap()),
            ..create_backends(&redis.url())
        };
        Instance::new(backends, 1)
    })
}

fn create_backends(redis_url: &str) -> Backends {
    Backends {
        redis: Redis::open(redis_url).unwrap(),
        lock_redis: None,
        redlock: Vec::new(),
        etcd: None,
        zookeeper: None,
        postgres: None,
        mysql: None,
    }
}

struct Instance {
    strategies: Strategies,
    tasks: TaskTracker,
}

impl Instance {
    fn new(backends: Backends, segments: u16) -> Self {
        Self::with_variant(backends, segments, None)
    }

    fn with_variant(backends: Backends, segments: u16, variant: Option<Variant>) -> Self {
        Self::with_settings(
            backends,
            Settings {
                segments,
                variant,
                ..Self::default_settings()
            },
        )
    }

    fn default_settings() -> Settings {
        Settings {
            prefix: "test".into(),
            lease: LONG_TIMEOUT,
            wait: LONG_TIMEOUT,
            segments: 4,
            retention: LONG_TIMEOUT,
            handover: Handover::On,
            retry: None,
            variant: None,
            clock_offset: Duration::ZERO,
        }
    }

    fn with_settings(backends: Backends, settings: Settings) -> Self {
        let tasks = TaskTracker::new();
        let strategies = Strategies::new(backends, settings, tasks.clone()).unwrap();
        Self { strategies, tasks }
    }

    fn from_server(redis: &RedisServer) -> Self {
        Self::new(create_backends(&redis.url()), 4)
    }

    fn get(&self, name: &str) -> &dyn Strategy {
        self.strategies.get(find(name).unwrap()).unwrap()
    }

    async fn reset_stock(&self, name: &str, stock: u64) -> &dyn Strategy {
        self.get(name).reset(&get_sku(), stock).await.unwrap();
        self.get(name)
    }
}

fn get_sku() -> Identifier {
    Identifier::new("}秒杀 {a}:%'/").unwrap()
}

fn build_order(quantity: u32) -> Attempt {
    Attempt {
        sku: get_sku(),
        quantity,
        key: None,
        work: Duration::ZERO,
        lease: None,
        wait: None,
    }
}

fn build_no_wait_order() -> Attempt {
    Attempt {
        wait: Some(Duration::ZERO),
        ..build_order(1)
    }
}

async fn get_remaining_and_sold(strategy: &dyn Strategy) -> (u64, u64) {
    let counts = strategy.get_counts(&get_sku()).await.unwrap();
    (counts.remaining, counts.sold)
}

fn is_sold_out(result: &Result<Sale, Error>) -> bool {
    matches!(result, Err(Error::Inventory(inventory::Error::SoldOut)))
}

/// Stops a sale at the first step that matches `predicate`.
struct Gate {
    predicate: fn(&Step) -> bool,
    arrived: Notify,
    open: Notify,
}

#[async_trait]
impl Observer for Gate {
    async fn reached(&self, step: Step) {
        if (self.predicate)(&step) {
            self.arrived.notify_one();
            self.open.notified().await;
        }
    }
}

impl Gate {
    fn new(predicate: fn(&Step) -> bool) -> Arc<Self> {
        Arc::new(Self {
            predicate,
            arrived: Notify::new(),
            open: Notify::new(),
        })
    }

    fn before_write() -> Arc<Self> {
        Self::new(|step| *step == Step::Writing)
    }

    async fn wait_until_reached(&self) {
        let arrival = tokio::time::timeout(LONG_TIMEOUT, self.arrived.notified());
        arrival.await.expect("no sale reached the gate");
    }

    /// Buys one unit, and runs `concurrent_action` while the sale is suspended at the gate.
    async fn sell(
        self: &Arc<Self>,
        strategy: &dyn Strategy,
        concurrent_action: impl Future,
    ) -> Result<Sale, Error> {
        self.sell_attempt(build_order(1), strategy, concurrent_action)
            .await
    }

    async fn sell_attempt(
        self: &Arc<Self>,
        attempt: Attempt,
        strategy: &dyn Strategy,
        concurrent_action: impl Future,
    ) -> Result<Sale, Error> {
        let mut sale = std::pin::pin!(Probe::new(self.clone()).scope(strategy.deduct(attempt)));
        tokio::select! {
            result = &mut sale => panic!("the sale ended before the gate: {result:?}"),
            () = self.wait_until_reached() => {}
        }
        let controller = async {
            concurrent_action.await;
            self.open.notify_one();
        };
        tokio::join!(sale, controller).0
    }
}

/// 200 buyers over two instances compete for 60 units.
async fn assert_sells_exact_stock(name: &str, instances: [&Instance; 2]) {
    let strategy = instances[0].get(name);
    let unknown = strategy.deduct(build_order(1)).await;
    assert!(
        matches!(unknown, Err(Error::Inventory(inventory::Error::UnknownSku))),
        "{name}: {unknown:?}"
    );
    strategy.reset(&get_sku(), 60).await.unwrap();
    let results =
        join_all((0..200).map(|buyer| instances[buyer % 2].get(name).deduct(build_order(1)))).await;
    let failure = results
        .iter()
        .find(|result| result.is_err() && !is_sold_out(result));
    assert!(failure.is_none(), "{name}: {failure:?}");
    assert_eq!(results.iter().flatten().count(), 60, "{name}");
    assert_eq!(get_remaining_and_sold(strategy).await, (0, 60), "{name}");
    let health = instances[1].strategies.check(find(name).unwrap()).await;
    assert!(health.is_ok(), "{name}: {health:?}");
}

#[tokio::test]
async fn every_sound_strategy_sells_exactly_its_stock_even_on_a_pool_of_two() {
    let redis = join_all((0..3).map(|_| RedisServer::start())).await;
    let urls: Vec<_> = redis.iter().map(|it| it.as_ref().unwrap().url()).collect();
    let (etcd, zookeeper, postgres, mysql) = tokio::try_join!(
        EtcdServer::start(),
        ZooKeeperServer::start(),
        PostgresServer::start(),
        MysqlServer::start()
    )
    .unwrap();
    let [one, other] = [4, 16].map(|segments| {
        let backends = Backends {
            redlock: urls.clone(),
            etcd: Some(etcd.url()),
            zookeeper: Some(zookeeper.address().to_string()),
            postgres: Some(Postgres::open(&postgres.url(), 2).unwrap()),
            mysql: Some(Mysql::open(&mysql.url(), 2).unwrap()),
            ..create_backends(&urls[0])
        };
        Instance::new(backends, segments)
    });
    for row in TABLE.iter().filter(|row| !UNSOUND.contains(&row.name)) {
        assert_sells_exact_stock(row.name, [&one, &other]).await;
    }
}

#[tokio::test]
async fn the_redis_strategies_work_on_a_cluster() {
    let cluster = RedisCluster::start(0).await.unwrap();
    let [one, other] = [(); 2].map(|()| {
        let redis = Redis::new(Topology::Cluster(cluster.urls()), None, None).unwrap();
        Instance::new(
            Backends {
                redis,
                ..create_backends("redis://127.0.0.1")
            },
            4,
        )
    });
    for name in ["ttl-owner", "fenced", "segmented", "optimistic"] {
        assert_sells_exact_stock(name, [&one, &other]).await;
    }
}

#[tokio::test]
async fn segments_sell_any_quantity_that_they_hold_together() {
    let redis = RedisServer::start().await.unwrap();
    for seed in 0..25 {
        let mut random = fastrand::Rng::with_seed(seed);
        let instances =
            [(); 2].map(|()| Instance::new(create_backends(&redis.url()), random.u16(1..=9)));
        // The second round starts with the views that the instances cached in the first.
        for resetter in &instances {
            let stock = random.u64(0..80);
            let strategy = resetter.reset_stock("segmented", stock).await;
            let quantities: Vec<_> = (0..12).map(|_| random.u32(1..=15)).collect();
            let buyers = quantities.iter().zip(instances.iter().cycle());
            let results = join_all(buyers.map(|(&quantity, instance)| {
                instance.get("segmented").deduct(build_order(quantity))
            }))
            .await;

            let (remaining, sold) = get_remaining_and_sold(strategy).await;
            let mut confirmed = 0;
            for (result, &quantity) in results.iter().zip(&quantities) {
                match result {
                    Ok(_) => confirmed += u64::from(quantity),
                    refusal => assert!(
                        is_sold_out(refusal) && u64::from(quantity) > remaining,
                        "seed {seed}: {refusal:?}"
                    ),
                }
            }
            assert_eq!((sold, sold + remaining), (confirmed, stock), "seed {seed}");
        }
    }
}

#[tokio::test]
async fn a_held_segment_does_not_block_the_others() {
    let redis = RedisServer::start().await.unwrap();
    let instance = Instance::from_server(&redis);
    let strategy = instance.reset_stock("segmented", 100).await;
    let others = async {
        for _ in 0..20 {
            strategy.deduct(build_no_wait_order()).await.unwrap();
        }
    };
    let sale = Gate::before_write().sell(strategy, others).await.unwrap();
    assert_eq!((sale.remaining, sale.segments.unwrap().len()), (24, 1));
    assert_eq!(strategy.get_lock_keys(&get_sku()).len(), 4);
}

#[tokio::test]
async fn a_parameter_that_cannot_be_honoured_is_refused_by_name() {
    let redis = RedisServer::start().await.unwrap();
    let instance = Instance::from_server(&redis);
    for (name, attempt, expected) in [
        (
            "fenced",
            Attempt {
                key: Some(get_sku().into()),
                ..build_order(1)
            },
            "Idempotency-Key",
        ),
        (
            "setnx",
            Attempt {
                lease: Some(LONG_TIMEOUT),
                ..build_order(1)
            },
            "lease_ms",
        ),
        ("naive", build_no_wait_order(), "wait_ms"),
    ] {
        let strategy = instance.reset_stock(name, 1).await;
        let refusal = strategy.deduct(attempt).await;
        assert!(
            matches!(refusal, Err(Error::Unsupported { field, .. }) if field == expected),
            "{refusal:?}"
        );
        assert_eq!(get_remaining_and_sold(strategy).await, (1, 0));
    }
}

#[tokio::test]
async fn a_missing_or_dead_server_is_reported() {
    let redis = RedisServer::start().await.unwrap();
    let instance = Instance::from_server(&redis);
    redis.process().kill();
    for row in TABLE {
        let message = instance
            .strategies
            .check(row)
            .await
            .unwrap_err()
            .to_string();
        let expected = match row.server {
            Server::Redis => "Redis".to_owned(),
            other => format!("--{other:?}").to_lowercase(),
        };
        assert!(message.contains(&expected), "{}: {message}", row.name);
    }
}

#[test]
fn names_ignore_case_and_take_underscores() {
    assert_eq!(find("TTL_Owner").unwrap().name, "ttl-owner");
    assert!(find("ttl-").is_err());
}
