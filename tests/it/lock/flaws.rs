//! The unsafe locks have the flaws that the manual gives them.

use stocklock::harness::servers::RedisServer;
use stocklock::lock::{Lock, Setnx, SetnxExpire, SetnxLua, SetnxTimestamp, Ttl, Watchdog};
use stocklock::probe::Step;

use super::harness::*;

#[tokio::test]
async fn a_clock_that_runs_ahead_takes_a_live_timestamp_lock() {
    let server = RedisServer::start().await.unwrap();
    let lock = || SetnxTimestamp::new(open_redis(&[server.address()]));
    let _held = lock().acquire("lock", no_wait_options()).await.unwrap();
    let ahead_by = |skew| Client::without_proxies(lock().with_clock_ahead(skew));
    assert!(
        !ahead_by(LONG_LEASE / 2)
            .can_acquire("lock", no_wait_options())
            .await
    );
    assert!(
        ahead_by(LONG_LEASE * 2)
            .can_acquire("lock", no_wait_options())
            .await
    );
}

#[tokio::test]
async fn only_setnx_and_setnx_expire_have_no_expiry_after_their_first_command() {
    let server = RedisServer::start().await.unwrap();
    let redis = || open_redis(&[server.address()]);
    for (name, client, expires) in [
        ("setnx", Client::without_proxies(Setnx::new(redis())), false),
        (
            "setnx-expire",
            Client::without_proxies(SetnxExpire::new(redis())),
            false,
        ),
        (
            "setnx-lua",
            Client::without_proxies(SetnxLua::new(redis())),
            true,
        ),
        ("ttl", Client::without_proxies(Ttl::new(redis())), true),
        (
            "watchdog",
            Client::without_proxies(Watchdog::new(redis())),
            true,
        ),
    ] {
        let gate = Gate::new(Step::LockWritten);
        let _task = client.spawn_acquire(name, no_wait_options(), gate.to_probe());
        gate.wait_until_reached().await;
        let ttl_ms: i64 = server.query(&["PTTL", name]).await.unwrap();
        assert!(
            if expires { ttl_ms > 0 } else { ttl_ms == -1 },
            "{name}: {ttl_ms}"
        );
    }
}

#[test]
fn the_manual_lists_every_strategy_and_what_its_lock_declares() {
    let manual = include_str!("../../../docs/strategies.md");
    for row in stocklock::strategy::TABLE {
        // A SQL design has one line for both databases.
        let design = row
            .name
            .split_once('-')
            .filter(|_| row.stock_server.is_sql());
        let name = design.map_or(row.name.to_owned(), |it| format!("-{}", it.1));
        assert!(manual.contains(&format!("| `{name}` |")), "{}", row.name);
        if let Some(has) = row.properties.filter(|_| design.is_none()) {
            let columns = [
                has.distributed,
                has.expiry,
                has.owner_check,
                has.renewal,
                has.reentry,
                has.fencing,
            ];
            let columns = columns
                .map(|has| if has { "yes" } else { "no" })
                .join(" | ");
            let line = format!("| `{}` | {columns} |", row.name);
            assert!(manual.contains(&line), "{line}");
        }
    }
}
