//! The stock refuses a stale holder, and never the live one, whatever the lock's store loses.

use super::*;

struct Harness {
    stock: RedisServer,
    locks: RedisServer,
}

impl Harness {
    async fn start() -> Self {
        let (stock, locks) = tokio::try_join!(RedisServer::start(), RedisServer::start()).unwrap();
        Self { stock, locks }
    }

    fn create_instance(&self, variant: Option<Variant>) -> Instance {
        let backends = Backends {
            lock_redis: Some(Redis::open(&self.locks.url()).unwrap()),
            ..create_backends(&self.stock.url())
        };
        Instance::with_variant(backends, 1, variant)
    }
}

/// A locks and loses the lock. B locks and reads. A reads and writes. Then B writes.
async fn run_stale_reader(
    [a, b]: [&dyn Strategy; 2],
    lose_the_lock: impl Future,
) -> [Result<Sale, Error>; 2] {
    let after_locking = Gate::new(|step| matches!(step, Step::Acquired(_)));
    let a_is_done = Notify::new();
    let stale = async {
        let sale = Probe::new(after_locking.clone()).scope(a.deduct(build_order(1)));
        let sale = sale.await;
        a_is_done.notify_one();
        sale
    };
    let live = async {
        after_locking.wait_until_reached().await;
        lose_the_lock.await;
        let let_a_finish = async {
            after_locking.open.notify_one();
            a_is_done.notified().await;
        };
        Gate::before_write().sell(b, let_a_finish).await
    };
    tokio::join!(stale, live).into()
}

#[tokio::test]
async fn a_stale_reader_with_a_lower_or_equal_token_cannot_defeat_the_live_holder() {
    let harness = Harness::start().await;
    let [one, other] = [None; 2].map(|variant| harness.create_instance(variant));
    for name in ["fenced", "segmented"] {
        let pair = [one.reset_stock(name, 100).await, other.get(name)];
        let key = pair[0].get_lock_keys(&get_sku()).remove(0);
        // The second keeps the counter. With the first, both holders have token 1.
        for loss in [&["FLUSHALL"][..], &["DEL", &key]] {
            harness.locks.query::<()>(&["FLUSHALL"]).await.unwrap();
            let [stale, live] = run_stale_reader(pair, harness.locks.query::<()>(loss)).await;
            assert!(matches!(stale, Err(Error::LeaseLost)), "{name}: {stale:?}");
            live.unwrap();
        }
        assert_eq!(get_remaining_and_sold(pair[0]).await, (98, 2));
    }
}

#[tokio::test]
async fn a_fence_that_checks_only_writes_loses_an_update_to_a_stale_reader() {
    let harness = Harness::start().await;
    let [one, other] =
        [Some(Variant::UncheckedRead); 2].map(|variant| harness.create_instance(variant));
    let pair = [one.reset_stock("fenced", 100).await, other.get("fenced")];
    let key = pair[0].get_lock_keys(&get_sku()).remove(0);
    let delete = ["DEL", &key];
    let sales = run_stale_reader(pair, harness.locks.query::<()>(&delete)).await;
    assert_eq!(sales.map(|sale| sale.unwrap().remaining), [99, 99]);

    let overtake = async {
        harness.locks.query::<()>(&delete).await.unwrap();
        pair[1].deduct(build_order(1)).await.unwrap();
    };
    let late = Gate::before_write().sell(pair[0], overtake).await;
    assert!(matches!(late, Err(Error::LeaseLost)), "{late:?}");
}

#[tokio::test]
async fn concurrent_sales_all_succeed_when_the_tokens_are_far_behind_the_stock() {
    let (redis, etcd, zookeeper, postgres) = tokio::try_join!(
        RedisServer::start(),
        EtcdServer::start(),
        ZooKeeperServer::start(),
        PostgresServer::start()
    )
    .unwrap();
    let instances = [(); 2].map(|()| {
        let backends = Backends {
            etcd: Some(etcd.url()),
            zookeeper: Some(zookeeper.address().to_string()),
            postgres: Some(Postgres::open(&postgres.url(), 2).unwrap()),
            ..create_backends(&redis.url())
        };
        Instance::new(backends, 4)
    });
    let fencing = TABLE
        .iter()
        .filter(|row| row.properties.is_some_and(|lock| lock.fencing));
    for name in fencing.map(|row| row.name) {
        let strategy = instances[0].reset_stock(name, 200).await;
        // As if a holder had read, under a lock server that was then replaced by an empty one.
        let pattern = format!("test:lab:{name}:*:stock*");
        let records: Vec<String> = redis.query(&["KEYS", &pattern]).await.unwrap();
        assert!(!records.is_empty());
        for record in &records {
            let stamp = ["HSET", record, "fence", "900000000000000:earlier-0"];
            redis.query::<()>(&stamp).await.unwrap();
        }
        // The first order needs every segment.
        let quantities = [160].into_iter().chain([1; 40]);
        let buyers = quantities.zip(instances.iter().cycle());
        let sales =
            join_all(buyers.map(|(units, instance)| instance.get(name).deduct(build_order(units))))
                .await;
        assert!(sales.iter().all(Result::is_ok), "{name}: {sales:?}");
        assert_eq!(get_remaining_and_sold(strategy).await, (0, 200), "{name}");
    }
}

/// Buyers take random turns, and stop after locking and before writing. Between turns the lock may
/// be removed, with its counter or without.
#[tokio::test]
async fn no_schedule_loses_an_update_and_only_a_lost_lock_loses_a_sale() {
    let harness = Harness::start().await;
    let instances = [None; 4].map(|variant| harness.create_instance(variant));
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let loses_tokens = seed % 2 == 0;
        let strategy = instances[0].reset_stock("fenced", 100).await;
        let key = strategy.get_lock_keys(&get_sku()).remove(0);
        let start = |instance| {
            let gate = Gate::new(|step| matches!(step, Step::Acquired(_) | Step::Writing));
            let sale = Instance::get(instance, "fenced").deduct(build_no_wait_order());
            (Box::pin(Probe::new(gate.clone()).scope(sale)), gate)
        };
        let mut buyers: Vec<_> = instances.iter().map(start).map(Some).collect();
        let (mut started, mut holder, mut confirmed) = ([false; 4], None, 0);

        while buyers.iter().any(Option::is_some) {
            let index = random.usize(..buyers.len());
            let Some((sale, gate)) = &mut buyers[index] else {
                continue;
            };
            if std::mem::replace(&mut started[index], true) {
                gate.open.notify_one();
            } else {
                let loss = match loses_tokens && random.bool() {
                    true => &["FLUSHALL"][..],
                    false => &["DEL", &key],
                };
                harness.locks.query::<()>(loss).await.unwrap();
                holder = Some(index);
            }
            let result = tokio::select! {
                () = gate.arrived.notified() => continue,
                result = sale => result,
            };
            buyers[index] = None;
            let may_fail = loses_tokens || holder != Some(index);
            match result {
                Ok(_) => confirmed += 1,
                Err(Error::LeaseLost) if may_fail => {}
                Err(error) => panic!("seed {seed}: {error}"),
            }
        }
        let counts = get_remaining_and_sold(strategy).await;
        assert_eq!(counts, (100 - confirmed, confirmed), "seed {seed}");
        assert!(confirmed > 0, "seed {seed}");
    }
}
