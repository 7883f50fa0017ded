//! Loading Lua scripts into a server that has reached `maxmemory`.

use serde_json::json;

use crate::support::shop::{
    configure_durable_redis, count_calls, run_clean_audit, start_disposable_instance,
    wait_for_status,
};

/// Only newer Valkey refuses `SCRIPT LOAD` at `maxmemory`. With these arguments every server does:
/// `SCRIPT LOAD source` runs as `APPEND`, which has the same arity and is refused with `OOM`.
const REFUSE_SCRIPT_LOAD: [&str; 8] = [
    "--rename-command",
    "SCRIPT",
    "ORIGINAL-SCRIPT",
    "--rename-command",
    "APPEND",
    "SCRIPT",
    "--maxmemory",
    "1",
];

#[tokio::test]
async fn startup_reads_and_an_audit_work_when_script_load_is_refused_at_maxmemory() {
    for program in ["redis-server", "valkey-server"] {
        let original = configure_durable_redis(program).start().await.unwrap();
        let (instance, api) = start_disposable_instance(&original, &[]).await;
        wait_for_status(200, || api.get("/readyz")).await;
        api.create_item("kettle", json!({ "stock": 5 })).await;
        api.buy(json!({ "sku": "kettle" })).await.assert_ok();
        let expected_counts = api.get_counts("kettle").await;
        drop(instance);
        original.process().terminate().await.unwrap();

        let full = configure_durable_redis(program)
            .args(["--dir", original.process().directory().to_str().unwrap()])
            .args(REFUSE_SCRIPT_LOAD);
        let full = full.start().await.unwrap();
        let error = full.query::<()>(&["SCRIPT", "LOAD", "return 1"]).await;
        assert!(error.unwrap_err().to_string().contains("maxmemory"));

        let (instance, api) = start_disposable_instance(&full, &[]).await;
        assert_eq!(api.get_counts("kettle").await, expected_counts);
        assert_eq!(api.buy(json!({ "sku": "kettle" })).await.status, 503);
        // An evicted script is sent again, and then cached.
        let () = full.query(&["ORIGINAL-SCRIPT", "FLUSH"]).await.unwrap();
        let initial_eval_count = count_calls(&full, "eval").await;
        for _ in 0..50 {
            assert_eq!(api.get_counts("kettle").await, expected_counts);
        }
        let eval_count = count_calls(&full, "eval").await - initial_eval_count;
        assert!((1..20).contains(&eval_count), "{program}: {eval_count}");
        drop(instance);
        assert_eq!(run_clean_audit(&["--redis", &full.url()]).await["sold"], 1);
    }
}
