//! The built-in Redis, when its files are torn, corrupt or removed, or its disk is full.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use stocklock::harness::servers::Instance;
use stocklock::process::{find_program, wait_for};
use stocklock::store::Redis;
use tempfile::TempDir;

use crate::support::api::{Api, BINARY};
use crate::support::shop::{
    expect_startup_failure, run_clean_audit, run_subcommand, start_shop, wait_for_status,
};
use crate::support::wait_until;

const SKU: &str = "kettle";
const FIRST_LOG: &str = "appendonlydir/appendonly.aof.1.incr.aof";
const FIRST_SNAPSHOT: &str = "appendonlydir/appendonly.aof.1.base.rdb";
const MANIFEST: &str = "appendonlydir/appendonly.aof.manifest";

/// An instance that has sold three units.
struct Shop {
    instance: Instance,
    api: Api,
    data_directory: PathBuf,
    _parent: TempDir,
}

impl Shop {
    async fn open() -> Self {
        let _parent = tempfile::tempdir().unwrap();
        let data_directory = _parent.path().join("data");
        let (instance, api) = start_shop(&["--data-dir", data_directory.to_str().unwrap()]).await;
        api.create_item(SKU, json!({ "stock": 100_000 })).await;
        for _ in 0..3 {
            api.buy(json!({ "sku": SKU })).await.assert_ok();
        }
        Self {
            instance,
            api,
            data_directory,
            _parent,
        }
    }

    fn read_url(&self) -> String {
        fs::read_to_string(self.data_directory.join("redis.url")).unwrap()
    }

    async fn query_redis<T: redis::FromRedisValue>(&self, command: &str) -> Option<T> {
        let redis = Redis::open(&self.read_url()).unwrap();
        redis.query("", redis::cmd(command)).await.ok()
    }

    async fn kill_redis(&self) {
        let info: redis::InfoDict = self.query_redis("INFO").await.unwrap();
        let pid = Pid::from_raw(info.get("process_id").unwrap()).unwrap();
        kill_process(pid, Signal::KILL).unwrap();
    }

    async fn rewrite_log(&self) {
        let () = self.query_redis("BGREWRITEAOF").await.unwrap();
        wait_until("the rewrite", async || {
            let info: String = self.query_redis("INFO").await.unwrap();
            info.contains("aof_rewrite_in_progress:0")
        })
        .await;
    }

    async fn sell(&self, key: &str) {
        wait_for_status(200, || self.api.buy_with_key(key, json!({ "sku": SKU }))).await;
    }

    fn list_files(&self, prefix: &str) -> Vec<PathBuf> {
        let entries = fs::read_dir(&self.data_directory)
            .unwrap()
            .map(Result::unwrap);
        let matching =
            entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
        matching.map(|entry| entry.path()).collect()
    }
}

#[tokio::test]
async fn a_torn_write_is_truncated_and_a_copy_is_kept() {
    let zeros = [0; 4096];
    let truncated = b"*1\r\n$5\r\nMULTI\r\n*2\r\n$3\r\nDEL\r\n$40\r\nstock";
    let shop = Shop::open().await;
    for suffix in [&zeros[..], truncated, &[truncated, &zeros[..]].concat()] {
        shop.instance.process().terminate().await.unwrap();
        let torn = [
            &fs::read(shop.data_directory.join(FIRST_LOG)).unwrap(),
            suffix,
        ]
        .concat();
        fs::write(shop.data_directory.join(FIRST_LOG), &torn).unwrap();

        shop.instance.process().restart().await.unwrap();
        assert_eq!(Api::new(&shop.instance).get_counts(SKU).await[2], 3);
        let copies = shop.list_files("torn-");
        assert!(copies.iter().any(|copy| fs::read(copy).unwrap() == torn));
    }
}

#[tokio::test]
async fn a_backup_in_a_new_directory_can_be_audited_before_it_is_served() {
    let shop = Shop::open().await;
    let () = shop.query_redis("SAVE").await.unwrap();
    let restored = tempfile::tempdir().unwrap();
    let flags = ["--data-dir", restored.path().to_str().unwrap()];
    let (succeeded, message) = run_subcommand("audit", &flags).await;
    assert!(
        !succeeded && message.contains("no shop's data"),
        "{message}"
    );

    let backup = restored.path().join("appendonly.aof");
    fs::copy(shop.data_directory.join("dump.rdb"), backup).unwrap();
    assert_eq!(run_clean_audit(&flags).await["sold"], 3);
}

#[tokio::test]
async fn corruption_before_the_end_is_reported_in_one_line_and_left_unmodified() {
    let shop = Shop::open().await;
    shop.instance.process().terminate().await.unwrap();
    let assert_refused = async || {
        let message = expect_startup_failure([Path::new("--data-dir"), &shop.data_directory]).await;
        assert!(message.contains("log is damaged"), "{message}");
        assert_eq!(message.lines().count(), 1, "{message}");
    };
    for name in [FIRST_LOG, FIRST_SNAPSHOT, MANIFEST] {
        let path = shop.data_directory.join(name);
        let original = fs::read(&path).unwrap();
        let mut corrupted = original.clone();
        corrupted[original.len() / 4..original.len() / 2].fill(0);
        fs::write(&path, &corrupted).unwrap();
        assert_refused().await;
        assert_eq!(fs::read(&path).unwrap(), corrupted);

        fs::remove_file(&path).unwrap();
        assert_refused().await;
        fs::write(&path, original).unwrap();
    }
    shop.instance.process().restart().await.unwrap();
    assert_eq!(Api::new(&shop.instance).get_counts(SKU).await[2], 3);
}

/// The contents of each file under `directory`.
fn read_files(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(read_files(&path));
        } else {
            files.insert(path.clone(), fs::read(path).unwrap());
        }
    }
    files
}

#[tokio::test]
async fn an_unsupported_rdb_version_is_reported_with_the_versions_and_no_file_changes() {
    let shop = Shop::open().await;
    let info: redis::InfoDict = shop.query_redis("INFO").await.unwrap();
    let installed = match info.get::<String>("valkey_version") {
        Some(version) => format!("Valkey {version}"),
        None => format!("Redis {}", info.get::<String>("redis_version").unwrap()),
    };
    shop.instance.process().terminate().await.unwrap();
    let original = fs::read(shop.data_directory.join(FIRST_SNAPSHOT)).unwrap();
    // A start that passes the check truncates the first file, and deletes the second.
    let log = fs::read(shop.data_directory.join(FIRST_LOG)).unwrap();
    fs::write(
        shop.data_directory.join(FIRST_LOG),
        [log, vec![0; 9]].concat(),
    )
    .unwrap();
    fs::write(shop.data_directory.join("temp-rewriteaof-7.aof"), "partial").unwrap();
    let backup_directory = tempfile::tempdir().unwrap();
    fs::write(backup_directory.path().join("stocklock.lock"), "").unwrap();

    for (header, expected) in [
        (
            &b"REDIS0079\xfa\x09redis-ver\x0699.0.0"[..],
            "Redis 99.0.0 wrote it in RDB version 79",
        ),
        (
            b"VALKEY999\xfa\x0avalkey-ver\x0699.0.0",
            "Valkey 99.0.0 wrote it in RDB version 999",
        ),
    ] {
        for (directory, snapshot) in [
            (&*shop.data_directory, FIRST_SNAPSHOT),
            (backup_directory.path(), "appendonly.aof"),
        ] {
            fs::write(directory.join(snapshot), [header, &original[9..]].concat()).unwrap();
            let files = read_files(directory);
            let message = expect_startup_failure([Path::new("--data-dir"), directory]).await;
            assert!(
                message.contains(&format!("{expected}, which {installed}")),
                "{message}"
            );
            assert!(!message.contains("damaged"), "{message}");
            assert!(read_files(directory) == files, "{directory:?} has changed");
        }
    }
}

/// Every Valkey writes a later RDB version than Redis 7.0, so the version is checked.
#[tokio::test]
async fn a_supported_rdb_version_later_than_that_of_redis_7_is_loaded() {
    let programs = tempfile::tempdir().unwrap();
    let valkey = find_program(&["valkey-server"]).expect("scripts/setup installs it");
    std::os::unix::fs::symlink(valkey, programs.path().join("redis-server")).unwrap();
    let path = format!(
        "{}:{}",
        programs.path().display(),
        std::env::var("PATH").unwrap()
    );
    let instance = Instance::start_with_env(BINARY, ["--data-dir", "data"], &[("PATH", &path)])
        .await
        .unwrap();
    Api::new(&instance)
        .create_item(SKU, json!({ "stock": 7 }))
        .await;
    let counts = Api::new(&instance).get_counts(SKU).await;
    instance.process().terminate().await.unwrap();
    instance.process().restart().await.unwrap();
    assert_eq!(Api::new(&instance).get_counts(SKU).await, counts);
}

#[tokio::test]
async fn it_restarts_without_its_socket_directory_and_removes_stale_rewrite_files() {
    let shop = Shop::open().await;
    let url = shop.read_url();
    let socket = Path::new(url.strip_prefix("unix://").unwrap());
    fs::remove_dir_all(socket.parent().unwrap()).unwrap();
    wait_until("a new socket", async || {
        shop.query_redis::<()>("PING").await.is_some()
    })
    .await;
    shop.sell("fourth").await;

    for name in ["temp-rewriteaof-7.aof", "temp-rewriteaof-bg-7.aof"] {
        fs::write(shop.data_directory.join(name), "left by a killed rewrite").unwrap();
    }
    shop.kill_redis().await;
    wait_until("the cleanup", async || shop.list_files("temp-").is_empty()).await;
    shop.sell("fifth").await;
    assert_eq!(shop.api.get_counts(SKU).await[2], 5);
}

#[tokio::test]
async fn no_order_sent_after_its_files_were_lost_is_confirmed() {
    fn replace_with_copy(log: PathBuf) {
        fs::copy(&log, log.with_extension("copy")).unwrap();
        fs::rename(log.with_extension("copy"), log).unwrap();
    }
    let losses: [fn(&Path); 6] = [
        |data_directory| fs::remove_dir_all(data_directory).unwrap(),
        |data_directory| fs::rename(data_directory, data_directory.with_extension("old")).unwrap(),
        |data_directory| fs::remove_file(data_directory.join(FIRST_LOG)).unwrap(),
        |data_directory| fs::remove_file(data_directory.join(MANIFEST)).unwrap(),
        |data_directory| fs::write(data_directory.join(FIRST_LOG), "").unwrap(),
        |data_directory| replace_with_copy(data_directory.join(FIRST_LOG)),
    ];
    for cause_loss in losses {
        let shop = Shop::open().await;
        cause_loss(&shop.data_directory);
        let order = shop
            .api
            .build_request(reqwest::Method::POST, "/deduct_stock?sku=kettle");
        if let Ok(response) = order.send().await {
            assert!(response.status().is_server_error(), "{response:?}");
        }
        let process = shop.instance.process();
        let status = wait_for("the exit", || async { process.get_exit_status() }).await;
        assert_eq!(status.unwrap().code(), Some(1));
        assert!(
            process.read_log().contains("deleted, replaced"),
            "{}",
            process.read_log()
        );
    }
}

#[tokio::test]
async fn a_rewrite_of_the_log_is_not_reported_as_a_loss() {
    let shop = Shop::open().await;
    let rewrites = async {
        for _ in 0..10 {
            shop.rewrite_log().await;
        }
    };
    let sales = async {
        loop {
            shop.api.buy(json!({ "sku": SKU })).await.assert_ok();
        }
    };
    tokio::select! {
        () = rewrites => {}
        () = sales => {}
    }
    shop.sell("last").await;
}

/// Only Linux lets any user mount a file system.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_full_disk_is_logged_and_sales_resume_once_space_is_freed() {
    const WRAPPER: &str = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/it/process/built_in_redis/run_with_small_tmpfs.sh"
    );
    let program = [("PROGRAM", BINARY)];
    let instance = Instance::start_with_env(WRAPPER, ["--data-dir", "disk/data"], &program).await;
    let instance = instance.unwrap();
    let api = Api::new(&instance);
    let process = instance.process();
    api.create_item(SKU, json!({ "stock": 1000 })).await;

    let filler = format!("/proc/{}/cwd/disk/filler", process.id());
    fs::write(&filler, vec![1; 5 << 20]).unwrap_err();
    let mut confirmed = 0;
    let order = |number: u64| {
        let api = &api;
        async move {
            api.buy_with_key(&number.to_string(), json!({ "sku": SKU }))
                .await
        }
    };
    while order(confirmed).await.status == 200 {
        confirmed += 1;
    }
    wait_until("the cause", async || {
        process.read_log().contains("the disk is full")
    })
    .await;
    assert!(process.read_log().contains("could not write"));
    assert_eq!(api.get("/readyz").await.status, 503);

    fs::remove_file(filler).unwrap();
    wait_for_status(200, || order(confirmed)).await;
    assert_eq!(api.get_counts(SKU).await[2], confirmed + 1);
}
