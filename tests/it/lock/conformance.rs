//! Every check runs on every lock, and expects just what the lock's properties declare.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use parking_lot::Mutex;
use stocklock::harness::proxy::{Flow, Proxy};
use stocklock::harness::servers::{EtcdServer, PostgresServer, RedisServer, ZooKeeperServer};
use stocklock::lock::*;
use stocklock::probe::Step;
use stocklock::store::Postgres;

use super::harness::*;

macro_rules! conforms {
    ($($test:ident: $count:literal x $server:ident, |$addresses:ident| $lock:expr;)*) => {$(
        #[tokio::test]
        async fn $test() {
            let running = try_join_all((0..$count).map(|_| $server::start())).await.unwrap();
            let servers: Vec<_> = running.iter().map($server::address).collect();
            let build: LockFactory = |$addresses| Arc::new($lock);
            run_checks(&Suite { test: stringify!($test), servers, build }).await;
        }
    )*};
}

conforms! {
    local_mutex: 0 x RedisServer, |_addresses| LocalMutex::new();
    setnx: 1 x RedisServer, |addresses| Setnx::new(open_redis(addresses));
    setnx_expire: 1 x RedisServer, |addresses| SetnxExpire::new(open_redis(addresses));
    setnx_timestamp: 1 x RedisServer, |addresses| SetnxTimestamp::new(open_redis(addresses));
    setnx_lua: 1 x RedisServer, |addresses| SetnxLua::new(open_redis(addresses));
    ttl: 1 x RedisServer, |addresses| Ttl::new(open_redis(addresses));
    ttl_owner: 1 x RedisServer, |addresses| TtlOwner::new(open_redis(addresses));
    watchdog: 1 x RedisServer, |addresses| Watchdog::new(open_redis(addresses));
    fenced: 1 x RedisServer, |addresses| Fenced::new(open_redis(addresses));
    watchdog_without_handover: 1 x RedisServer, |addresses| Watchdog::new(open_redis(addresses)).without_handover();
    fenced_without_handover: 1 x RedisServer, |addresses| Fenced::new(open_redis(addresses)).without_handover();
    redlock: 3 x RedisServer, |addresses| super::redlock::create_redlock(addresses);
    etcd: 1 x EtcdServer, |addresses| Etcd::new(&addresses[0].to_string()).unwrap();
    zookeeper: 1 x ZooKeeperServer, |addresses| ZooKeeper::new(&addresses[0].to_string()).unwrap();
    postgres_advisory: 1 x PostgresServer,
        |addresses| PostgresAdvisory::new(Postgres::open(&PostgresServer::format_url(addresses[0]), 4).unwrap());
}

/// These do not store their owner, so only their lease can clean up after a failure.
const ANONYMOUS: [&str; 2] = ["setnx_timestamp", "setnx_lua"];

struct Suite {
    test: &'static str,
    servers: Vec<SocketAddr>,
    build: LockFactory,
}

impl Suite {
    fn create_client(&self) -> Client {
        Client::new(&self.servers, self.build)
    }

    /// Two clients that exclude each other.
    fn create_contenders(&self) -> (Client, Client) {
        let first = self.create_client();
        match first.properties().distributed {
            true => (first, self.create_client()),
            false => (first.clone(), first),
        }
    }
}

/// Each check is given its own name as the lock's.
async fn run_checks(suite: &Suite) {
    macro_rules! run {
        ($($check:ident),*) => { $(Box::pin($check(suite, stringify!($check))).await;)* };
    }
    run!(
        excludes,
        serializes_concurrent_callers,
        reenters,
        checks_the_owner,
        raises_only_the_holders_token,
        accepts_any_name
    );
    run!(
        is_released_on_drop,
        survives_cancelling,
        removes_cancelled_waiters
    );
    if suite.create_client().properties().distributed {
        run!(
            reports_an_outage_and_recovers,
            survives_cancelling_in_flight
        );
        if !ANONYMOUS.contains(&suite.test) {
            run!(cleans_up_after_a_lost_reply, retries_a_failed_release);
        }
    }
    // These mostly wait for leases, so they run together.
    tokio::join!(
        outlasts_its_lease(suite.create_contenders(), "across processes"),
        outlasts_its_lease(
            std::array::repeat(suite.create_client()).into(),
            "within a process"
        ),
        expires_with_an_unresponsive_holder(suite, "unresponsive holder"),
        renews_again_after_a_loss(suite, "renews again"),
    );
}

async fn excludes(suite: &Suite, name: &str) {
    let a = suite.create_client();
    let b = suite.create_client();
    tokio::join!(a.warm_up(name), b.warm_up(name));
    let guard = a.acquire(name, no_wait_options()).await.unwrap();
    assert!(!a.can_acquire(name, no_wait_options()).await);
    assert_eq!(
        b.can_acquire(name, no_wait_options()).await,
        !a.properties().distributed
    );
    assert!(b.can_acquire("another name", no_wait_options()).await);
    assert!(!guard.is_lost());

    let result = guard.release().await.unwrap();
    let checked = a.properties().owner_check;
    assert_eq!(
        result,
        if checked {
            Release::Released
        } else {
            Release::DeletedUnchecked
        }
    );
    assert!(
        a.can_acquire(name, Claim::new(Duration::MAX, Duration::MAX))
            .await
    );
}

async fn serializes_concurrent_callers(suite: &Suite, name: &str) {
    let (a, b) = suite.create_contenders();
    let tokens = Mutex::new(Vec::new());
    let buy = async |client: &Client| {
        for _ in 0..4 {
            let guard = client.must_acquire(name).await;
            let served_count = tokens.lock().len();
            tokio::time::sleep(Duration::from_millis(1)).await;
            assert_eq!(tokens.lock().len(), served_count, "two holders overlapped");
            tokens.lock().push(guard.token());
            guard.release().await.unwrap();
        }
    };
    join_all([&a, &b].repeat(8).into_iter().map(buy)).await;

    let tokens: Vec<u64> = tokens.into_inner().into_iter().flatten().collect();
    assert_eq!(tokens.len(), if a.properties().fencing { 64 } else { 0 });
    assert!(tokens.is_sorted_by(|a, b| a < b), "{tokens:?}");
}

async fn reenters(suite: &Suite, name: &str) {
    let (a, b) = suite.create_contenders();
    let claim = no_wait_options();
    let outer = a.acquire(name, claim).await.unwrap();
    assert!(
        !a.can_acquire(name, claim).await,
        "a copied claim is a new holder"
    );
    match outer.reenter().await {
        Ok(inner) => {
            assert!(a.properties().reentry);
            assert_eq!(inner.release().await.unwrap(), Release::Released);
        }
        Err(error) => assert!(
            !a.properties().reentry && matches!(error, GuardError::NotReentrant),
            "{error}"
        ),
    }
    assert!(
        !b.can_acquire(name, no_wait_options()).await,
        "the inner release freed it"
    );
    outer.release().await.unwrap();
    assert!(b.can_acquire(name, long_wait_options()).await);
}

async fn checks_the_owner(suite: &Suite, name: &str) {
    let (a, b) = suite.create_contenders();
    let late = a.must_acquire(name).await;
    b.clear(name).await.unwrap();
    let successor = b.must_acquire(name).await;
    assert!(successor.token() > late.token() || !a.properties().fencing);

    let result = late.release().await.unwrap();
    let Properties {
        owner_check,
        distributed,
        ..
    } = a.properties();
    assert_eq!(result == Release::NotOurs, owner_check && distributed);
    assert_eq!(a.can_acquire(name, no_wait_options()).await, !owner_check);
}

async fn raises_only_the_holders_token(suite: &Suite, name: &str) {
    const HIGHEST: u64 = 1 << 50;
    let (a, b) = suite.create_contenders();
    let stale = a.must_acquire(name).await;
    b.clear(name).await.unwrap();
    let live = b.must_acquire(name).await;
    assert_eq!(stale.token_above(HIGHEST).await.unwrap(), None);
    assert_eq!(stale.is_lost(), a.properties().fencing);
    let raised = live.token_above(HIGHEST).await.unwrap();
    assert_eq!(raised, a.properties().fencing.then_some(HIGHEST + 1));
}

async fn accepts_any_name(suite: &Suite, _: &str) {
    let (a, b) = suite.create_contenders();
    let names = [
        "",
        "a",
        "a/",
        "a/b",
        "a%2Fb",
        "..",
        "{a}",
        "a}{",
        "库存 1",
        "'; --\n\0",
    ];
    for (name, other) in names.iter().zip(names.iter().cycle().skip(1)) {
        let _held = (a.must_acquire(name).await, a.must_acquire(other).await);
        assert!(!b.can_acquire(name, no_wait_options()).await, "{name:?}");
    }
}

async fn is_released_on_drop(suite: &Suite, name: &str) {
    let (a, b) = suite.create_contenders();
    drop(a.must_acquire(name).await);
    let guard = b.must_acquire(name).await;
    std::thread::spawn(|| drop(guard)).join().unwrap();
    assert!(a.can_acquire(name, long_wait_options()).await);
}

/// A renewal that outlived the cancelled call would keep the lock indefinitely.
async fn survives_cancelling(suite: &Suite, name: &str) {
    let (a, b) = suite.create_contenders();
    let gate = Gate::new(Step::LockWritten);
    let task = a.spawn_acquire(name, long_wait_options(), gate.to_probe());
    gate.wait_until_reached().await;
    cancel(task).await;
    gate.open();
    assert!(b.can_acquire(name, long_wait_options()).await);
}

async fn survives_cancelling_in_flight(suite: &Suite, name: &str) {
    let (a, b) = suite.create_contenders();
    cancel(a.spawn_with_reply_fault(name, Flow::Hold).await).await;
    a.for_each_proxy(Proxy::heal);
    assert!(b.can_acquire(name, long_wait_options()).await);
}

async fn removes_cancelled_waiters(suite: &Suite, name: &str) {
    let (a, b) = suite.create_contenders();
    let guard = a.must_acquire(name).await;
    assert!(
        !b.can_acquire(name, Claim::new(LONG_LEASE, Duration::from_millis(50)))
            .await
    );
    let first = b.spawn_waiter(name, long_wait_options()).await;
    let second = b.spawn_waiter(name, long_wait_options()).await;
    let third = b.spawn_waiter(name, long_wait_options()).await;
    cancel(second).await;
    cancel(first).await;
    guard.release().await.unwrap();
    drop(third.await.unwrap().unwrap());
    assert!(a.can_acquire(name, long_wait_options()).await);
}

async fn reports_an_outage_and_recovers(suite: &Suite, name: &str) {
    let a = suite.create_client();
    a.for_each_proxy(Proxy::refuse_connections);
    let refused = a.acquire(name, long_wait_options()).await;
    assert!(matches!(refused, Err(LockError::Store(_))), "{refused:?}");
    a.for_each_proxy(Proxy::heal);
    assert!(a.can_acquire(name, long_wait_options()).await);
}

async fn cleans_up_after_a_lost_reply(suite: &Suite, name: &str) {
    let (a, b) = suite.create_contenders();
    let task = a.spawn_with_reply_fault(name, Flow::Drop).await;
    a.for_each_proxy(Proxy::close_connections);
    a.for_each_proxy(Proxy::heal);
    drop(task.await.unwrap());
    assert!(b.can_acquire(name, long_wait_options()).await);
}

async fn retries_a_failed_release(suite: &Suite, name: &str) {
    let (a, b) = suite.create_contenders();
    let guard = a.must_acquire(name).await;
    a.for_each_proxy(Proxy::refuse_connections);
    a.for_each_proxy(Proxy::close_connections);
    let result = guard.release().await;
    assert!(
        matches!(result, Err(_) | Ok(Release::NotOurs)),
        "{result:?}"
    );
    a.for_each_proxy(Proxy::heal);
    assert!(b.can_acquire(name, long_wait_options()).await);
}

/// A wait that outlasts a short lease. It can be long if the lease is expected to expire.
fn past_lease_options(expected_to_end: bool) -> Claim {
    Claim::new(
        LONG_LEASE,
        if expected_to_end {
            WAIT_TIMEOUT
        } else {
            SHORT_LEASE * 2
        },
    )
}

async fn outlasts_its_lease((a, b): (Client, Client), name: &str) {
    let guard = a.acquire(name, short_lease_options()).await.unwrap();
    let expires = a.properties().expiry && !a.properties().renewal;
    assert_eq!(
        b.can_acquire(name, past_lease_options(expires)).await,
        expires,
        "{name}"
    );
    assert!(!guard.is_lost());
}

async fn expires_with_an_unresponsive_holder(suite: &Suite, name: &str) {
    let (a, b) = suite.create_contenders();
    let guard = a.acquire(name, short_lease_options()).await.unwrap();
    a.for_each_proxy(|proxy| proxy.set_both_flows(Flow::Hold));
    let Properties {
        expiry, renewal, ..
    } = a.properties();
    assert_eq!(
        b.can_acquire(name, past_lease_options(expiry)).await,
        expiry
    );
    assert_eq!(
        guard.is_lost(),
        renewal,
        "the loss must be reported before another client acquires"
    );
}

async fn renews_again_after_a_loss(suite: &Suite, name: &str) {
    let (a, b) = suite.create_contenders();
    if a.properties().renewal {
        let lost = a.acquire(name, short_lease_options()).await.unwrap();
        b.clear(name).await.unwrap();
        await_with_timeout(lost.lost()).await;
        outlasts_its_lease((a.clone(), b), name).await;
        assert_eq!(lost.release().await.unwrap(), Release::NotOurs);
    }
}
