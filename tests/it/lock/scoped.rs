//! `with_lock` and `try_acquire`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use futures_util::future::try_join_all;
use stocklock::harness::servers::RedisServer;
use stocklock::lock::{Fenced, GuardError, Lock, TtlOwner, Watchdog};
use stocklock::store::Redis;

use super::harness::{LONG_LEASE, long_wait_options, short_lease_options};

async fn start_redis() -> (RedisServer, Redis) {
    let server = RedisServer::start().await.unwrap();
    let redis = Redis::open(&server.url()).unwrap();
    (server, redis)
}

#[tokio::test]
async fn tasks_that_share_a_claim_exclude_each_other() {
    let (_server, redis) = start_redis().await;
    let locks: [Arc<dyn Lock>; 2] = [
        Arc::new(Watchdog::new(redis.clone())),
        Arc::new(Fenced::new(redis)),
    ];
    for lock in locks {
        let claim = long_wait_options();
        let counter = Arc::new(AtomicU32::new(0));
        let tasks = (0..50).map(|_| {
            let lock = Arc::clone(&lock);
            let counter = Arc::clone(&counter);
            tokio::spawn(async move {
                let result = lock.with_lock("lock", claim, async |guard| {
                    let value = counter.load(Ordering::SeqCst);
                    // A round trip, during which the other tasks run.
                    guard.reenter().await.unwrap().release().await.unwrap();
                    counter.store(value + 1, Ordering::SeqCst);
                });
                result.await.unwrap();
            })
        });
        try_join_all(tasks).await.unwrap();
        assert_eq!(counter.load(Ordering::SeqCst), 50);
    }
}

#[tokio::test]
async fn a_lease_that_is_lost_before_the_release_is_an_error() {
    let (_server, redis) = start_redis().await;
    let locks: [Arc<dyn Lock>; 2] = [
        Arc::new(TtlOwner::new(redis.clone())),
        Arc::new(Fenced::new(redis)),
    ];
    for lock in locks {
        assert_eq!(
            lock.with_lock("lock", long_wait_options(), async |_| 7)
                .await
                .unwrap(),
            7
        );
        let result = lock
            .with_lock("lock", long_wait_options(), async |_| {
                lock.clear("lock").await.unwrap()
            })
            .await;
        assert!(matches!(result, Err(GuardError::LeaseLost)), "{result:?}");
    }
}

#[tokio::test]
async fn a_lost_lease_cancels_the_work_and_refuses_a_reentry() {
    let (_server, redis) = start_redis().await;
    let lock = Fenced::new(redis);
    let result = lock.with_lock("lock", short_lease_options(), async |_| {
        lock.clear("lock").await.unwrap();
        std::future::pending::<()>().await;
    });
    assert!(matches!(result.await, Err(GuardError::LeaseLost)));

    let guard = lock.acquire("other", long_wait_options()).await.unwrap();
    lock.clear("other").await.unwrap();
    assert!(matches!(guard.reenter().await, Err(GuardError::LeaseLost)));
}

#[tokio::test]
async fn try_acquire_gives_nothing_while_the_lock_is_taken() {
    let (_server, redis) = start_redis().await;
    let lock = Fenced::new(redis);
    let guard = lock.try_acquire("lock", LONG_LEASE).await.unwrap().unwrap();
    assert!(
        lock.try_acquire("lock", LONG_LEASE)
            .await
            .unwrap()
            .is_none()
    );
    guard.release().await.unwrap();
    assert!(
        lock.try_acquire("lock", LONG_LEASE)
            .await
            .unwrap()
            .is_some()
    );
}
