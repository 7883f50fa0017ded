use futures_util::future::join_all;
use serde_json::json;
use stocklock::harness::port::Port;
use stocklock::process::{Launch, Process, TempDirectory, find_program};

use super::Stores;
use crate::support::shop::{run_clean_audit, start_disposable_instance};
use crate::support::wait_until;

/// PgBouncer will not run as root.
const NOBODY: u32 = 65_534;

/// A PgBouncer in transaction mode, which gives each transaction another backend if it can.
struct PgBouncer {
    _process: Process,
    port: Port,
}

impl PgBouncer {
    async fn start(stores: &Stores) -> Self {
        let directory = TempDirectory::new().unwrap();
        let port = Port::reserve().unwrap();
        let config = format!(
            "[databases]\nshop = host=127.0.0.1 port={} dbname=postgres\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {}\nunix_socket_dir =\n\
             auth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\n\
             default_pool_size = 3\nserver_round_robin = 1\n",
            stores.postgres.address().port(),
            port.to_argument()
        );
        std::fs::write(directory.path().join("pgbouncer.ini"), config).unwrap();
        std::fs::write(directory.path().join("users"), "\"postgres\" \"hunter2\"\n").unwrap();
        let program = find_program(&["pgbouncer"]).expect("scripts/setup installs it");
        let mut launch = Launch::new("PgBouncer", program, "process up").args(["pgbouncer.ini"]);
        if rustix::process::geteuid().is_root() {
            std::os::unix::fs::chown(directory.path(), Some(NOBODY), Some(NOBODY)).unwrap();
            launch = launch.user(NOBODY);
        }
        let _process = Process::start(directory, launch).await.unwrap();
        Self { _process, port }
    }

    fn build_url(&self, password: &str, database: &str) -> String {
        let address = self.port.address();
        format!("postgres://postgres:{password}@{address}/{database}")
    }
}

#[tokio::test]
async fn instances_migrate_copy_and_audit_through_a_transaction_pool() {
    let stores = Stores::start().await;
    let pooler = PgBouncer::start(&stores).await;
    let url = pooler.build_url("hunter2", "shop");
    let instances = join_all((0..3).map(|_| stores.open(&url))).await;
    let advisory_locks = "pg_locks WHERE locktype = 'advisory'";
    assert_eq!(stores.count_rows(advisory_locks).await, Some(0));

    let sell = async |number: usize| {
        let api = &instances[number % 3].1;
        let sku = format!("item-{number}");
        api.create_item(&sku, json!({ "stock": 10 })).await;
        for _ in 0..10 {
            api.buy(json!({ "sku": sku })).await.assert_ok();
        }
    };
    join_all((0..30).map(sell)).await;
    let sales = "stocklock_events WHERE kind = 'sold'";
    wait_until("the ledger", async || {
        stores.count_rows(sales).await == Some(300)
    })
    .await;

    let report = run_clean_audit(&["--redis", &stores.redis.url(), "--postgres", &url]).await;
    assert_eq!(report["sold"], 300);
    for (instance, _) in &instances {
        let log = instance.process().read_log();
        assert!(!log.contains("Postgres"), "{log}");
    }
    let log = stores.postgres.process().read_log();
    assert!(!log.contains("prepared statement"), "{log}");
}

#[tokio::test]
async fn a_pooler_rejection_fails_startup_and_a_backend_outage_does_not() {
    let stores = Stores::start().await;
    let pooler = PgBouncer::start(&stores).await;
    let wrong_password = pooler.build_url("not-hunter2", "shop");
    let typo = pooler.build_url("hunter2", "typo");
    (stores.assert_refused(&wrong_password, "authentication failed")).await;
    stores.assert_refused(&typo, "no such database").await;

    stores.postgres.process().kill();
    let ledger = pooler.build_url("hunter2", "shop");
    start_disposable_instance(&stores.redis, &["--postgres", &ledger]).await;
}
