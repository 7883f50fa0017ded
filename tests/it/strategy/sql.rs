//! The SQL designs, on both databases. Each test shares one server among its cases.

use std::net::SocketAddr;

use super::*;
use crate::support::shop::FIRST_RELEASE;

const POOL_SIZE: usize = 4;
const SOUND_DESIGNS: [&str; 6] = [
    "row",
    "update",
    "version",
    "serializable",
    "skip-locked",
    "watchdog",
];

/// Two instances on one database. The first is behind a proxy.
struct Lab {
    database: &'static str,
    instances: [Instance; 2],
    proxy: Proxy,
    _redis: RedisServer,
}

impl Lab {
    async fn start(database: &'static str, address: SocketAddr) -> Self {
        let redis = RedisServer::start().await.unwrap();
        let proxy = Proxy::start(address).unwrap();
        let instances = [proxy.address(), address].map(|address| {
            let mut backends = create_backends(&redis.url());
            match database {
                "mysql" => {
                    backends.mysql = Mysql::open(&MysqlServer::format_url(address), POOL_SIZE).ok()
                }
                _ => {
                    backends.postgres =
                        Postgres::open(&PostgresServer::format_url(address), POOL_SIZE).ok()
                }
            }
            Instance::new(backends, 1)
        });
        Self {
            database,
            instances,
            proxy,
            _redis: redis,
        }
    }

    async fn reset_stock(&self, design: &str, stock: u64) -> [&dyn Strategy; 2] {
        let name = format!("{}-{design}", self.database);
        self.instances[1].reset_stock(&name, stock).await;
        self.instances.each_ref().map(|it| it.get(&name))
    }

    async fn assert_all_rules(&self) {
        for design in SOUND_DESIGNS {
            self.assert_books_balance_through_resets(design).await;
        }
        for design in SOUND_DESIGNS.into_iter().chain(["naive"]) {
            self.assert_a_key_sells_once(design).await;
            self.assert_only_a_lost_commit_is_unknown(design).await;
        }
        self.assert_a_large_stock_has_few_rows().await;
        self.assert_similar_skus_differ().await;
        self.assert_a_wait_spans_all_holders().await;
        self.assert_locked_units_are_not_sold_out().await;
    }

    async fn assert_books_balance_through_resets(&self, design: &str) {
        let mut random = fastrand::Rng::with_seed(24);
        for _ in 0..3 {
            let stock = random.u64(0..120);
            let strategies = self.reset_stock(design, stock).await;
            let quantities = Vec::from_iter((0..12).map(|_| random.u32(1..=20)));
            let orders = quantities.iter().zip(strategies.iter().cycle());
            let results =
                join_all(orders.map(|(&quantity, it)| it.deduct(build_order(quantity)))).await;
            let (remaining, sold) = get_remaining_and_sold(strategies[0]).await;
            let mut confirmed = 0;
            for (result, quantity) in results.iter().zip(quantities.into_iter().map(u64::from)) {
                confirmed += quantity * u64::from(result.is_ok());
                assert!(
                    result.is_ok() || (is_sold_out(result) && quantity > remaining),
                    "{design}: {result:?}"
                );
            }
            assert_eq!((sold, sold + remaining), (confirmed, stock), "{design}");
        }
        let [one, other] = self.reset_stock(design, 100).await;
        let sales = join_all((0..20).map(|_| one.deduct(build_order(1))));
        let sku = get_sku();
        tokio::join!(sales, other.reset(&sku, 500)).1.unwrap();
        let (remaining, sold) = get_remaining_and_sold(one).await;
        assert_eq!(remaining + sold, 500, "{design}");
    }

    async fn assert_a_key_sells_once(&self, design: &str) {
        let strategies = self.reset_stock(design, 2).await;
        for _ in 0..5 {
            strategies[1].reset(&get_sku(), 2).await.unwrap();
            let retries = (0..8).map(|index| strategies[index % 2].deduct(build_keyed_order(2)));
            let sales = join_all(retries).await.into_iter().map(Result::unwrap);
            assert_eq!(sales.filter(|it| !it.replayed).count(), 1, "{design}");
        }
        let reused = strategies[0].deduct(build_keyed_order(1)).await;
        assert!(
            matches!(reused, Err(Error::Inventory(inventory::Error::KeyReused))),
            "{design}: {reused:?}"
        );
        assert_eq!(
            get_remaining_and_sold(strategies[0]).await,
            (0, 2),
            "{design}"
        );
    }

    async fn assert_only_a_lost_commit_is_unknown(&self, design: &str) {
        let [one, other] = self.reset_stock(design, 5).await;
        let gates = [
            match design {
                // It has no connection before its write.
                "update" => Gate::new(|step| matches!(step, Step::Connected(_))),
                _ => Gate::before_write(),
            },
            Gate::new(|step| *step == Step::Committing),
        ];
        for (is_commit, gate) in [false, true].into_iter().zip(gates) {
            let dropping = Notify::new();
            let drop_replies = async {
                self.proxy.set_flow(Direction::Replies, Flow::Drop);
                dropping.notify_one();
            };
            let cut = async {
                dropping.notified().await;
                let is_dropped = async || self.proxy.intercepted_bytes(Direction::Replies) > 0;
                crate::support::wait_until("a reply", is_dropped).await;
                self.proxy.close_connections();
                self.proxy.heal();
            };
            let result = tokio::join!(
                gate.sell_attempt(build_keyed_order(1), one, drop_replies),
                cut
            )
            .0;
            let Err(Error::Inventory(inventory::Error::Store(error))) = result else {
                panic!("{design}: {result:?}");
            };
            assert_eq!(
                matches!(error, StoreError::Unknown(_)),
                is_commit,
                "{design}: {error}"
            );
            // Uses up the pooled connections that the cut has closed.
            for _ in 0..POOL_SIZE {
                _ = one.get_counts(&get_sku()).await;
            }
        }
        assert!(
            other.deduct(build_keyed_order(1)).await.unwrap().replayed,
            "{design}"
        );
        assert_eq!(get_remaining_and_sold(other).await, (4, 1), "{design}");
    }

    async fn assert_locked_units_are_not_sold_out(&self) {
        let [one, other] = self.reset_stock("skip-locked", 2).await;
        let compete = async {
            other.deduct(build_no_wait_order()).await.unwrap();
            let refused = other.deduct(build_no_wait_order()).await;
            assert!(matches!(refused, Err(Error::Busy)), "{refused:?}");
            self.proxy.close_connections();
            other.deduct(build_order(1)).await.unwrap();
        };
        Gate::before_write().sell(one, compete).await.unwrap_err();
        assert!(is_sold_out(&other.deduct(build_order(1)).await));
    }

    async fn assert_a_large_stock_has_few_rows(&self) {
        let [_, strategy] = self.reset_stock("skip-locked", 1_000_000_000).await;
        let large_order = build_order(1000);
        let compete = async { strategy.deduct(build_no_wait_order()).await.unwrap() };
        Gate::before_write()
            .sell_attempt(large_order, strategy, compete)
            .await
            .unwrap();
        let mut remaining = 1_000_000_000 - 1001;
        for quantity in [1, 1000, 1000, 7] {
            remaining -= u64::from(quantity);
            strategy.deduct(build_order(quantity)).await.unwrap();
            assert_eq!(get_remaining_and_sold(strategy).await.0, remaining);
        }
        let refused = strategy.deduct(build_order(1001)).await;
        assert!(
            matches!(
                refused,
                Err(Error::Unsupported {
                    field: "quantity",
                    ..
                })
            ),
            "{refused:?}"
        );
    }

    /// The last of eight holders would have its turn after 4.2 s.
    async fn assert_a_wait_spans_all_holders(&self) {
        let strategies = self.reset_stock("row", 100).await;
        let order = Attempt {
            work: Duration::from_millis(600),
            wait: Some(Duration::from_secs(1)),
            ..build_order(1)
        };
        let results =
            join_all((0..8).map(|index| strategies[index % 2].deduct(order.clone()))).await;
        assert!(
            results.iter().any(|it| matches!(it, Err(Error::Busy))),
            "{results:?}"
        );
    }

    async fn assert_similar_skus_differ(&self) {
        let [_, strategy] = self.reset_stock("update", 1).await;
        let skus = ["cafe", "CAFE", "café", "?:sku'"].map(|it| Identifier::new(it).unwrap());
        for (stock, sku) in (1..).zip(&skus) {
            strategy.reset(sku, stock).await.unwrap();
        }
        for (stock, sku) in (1..).zip(&skus) {
            assert_eq!(strategy.get_counts(sku).await.unwrap().remaining, stock);
        }
    }
}

fn build_keyed_order(quantity: u32) -> Attempt {
    Attempt {
        key: Some(get_sku().into()),
        ..build_order(quantity)
    }
}

#[tokio::test]
async fn each_design_keeps_its_rules_on_postgres() {
    let server = PostgresServer::start().await.unwrap();
    Lab::start("postgres", server.address())
        .await
        .assert_all_rules()
        .await;
}

#[tokio::test]
async fn each_design_keeps_its_rules_on_mysql() {
    let server = MysqlServer::start().await.unwrap();
    Lab::start("mysql", server.address())
        .await
        .assert_all_rules()
        .await;
}

#[tokio::test]
async fn stock_from_before_orders_had_rows_keeps_its_counts() {
    let server = PostgresServer::start().await.unwrap();
    let lab = Lab::start("postgres", server.address()).await;
    let connection = Postgres::open(&server.url(), 1)
        .unwrap()
        .get_connection()
        .await
        .unwrap();
    connection.batch_execute(FIRST_RELEASE).await.unwrap();
    let sql = "INSERT INTO stocklock_lab_stock VALUES ('test:lab:postgres-row', 'tea', 10, 7, 3)";
    connection.batch_execute(sql).await.unwrap();
    let strategy = lab.instances[0].get("postgres-row");
    let sku = Identifier::new("tea").unwrap();
    strategy
        .deduct(Attempt {
            sku: sku.clone(),
            ..build_order(1)
        })
        .await
        .unwrap();
    let counts = strategy.get_counts(&sku).await.unwrap();
    assert_eq!((counts.stocked, counts.remaining, counts.sold), (10, 6, 4));
}
