//! The lessons' faults at random times: `bench --fault`.

use super::*;

/// Without its fault, each victim sells out with consistent counts.
#[tokio::test]
async fn random_faults_break_a_weak_lock_and_never_a_fenced_one() {
    for (fault, weak_strategy, expected_verdicts) in [
        ("pause", "ttl", &["lost_update", "oversold"][..]),
        ("crash", "setnx", &["stuck"]),
        ("failover", "setnx", &["stuck", "lost_update", "oversold"]),
    ] {
        // An injection can miss the interval in which the lock is held.
        for seed in 1.. {
            let flags = format!(
                "bench --fault {fault} --seed {seed} --strategies {weak_strategy},fenced --connections 8 --stock 100 --duration 400ms --lease 300ms --wait 2s"
            );
            let report = run_for_json(&flags.split(' ').collect::<Vec<_>>()).await;
            let [weak, fenced] = [&report["runs"][0], &report["runs"][1]];
            assert!(fenced["strikes"].as_u64() > Some(0), "{report:#}");
            assert_eq!(fenced["verdict"], "safe", "{report:#}");
            if expected_verdicts
                .iter()
                .any(|verdict| weak["verdict"] == *verdict)
            {
                break;
            }
            assert!(seed < 8, "{fault} never caused a violation: {report:#}");
        }
    }
}

#[tokio::test]
async fn a_sale_with_no_injected_fault_is_not_called_safe() {
    let flags =
        "bench --fault pause --seed 1 --strategies atomic --connections 1 --stock 1 --duration 60s";
    let report = run_for_json(&flags.split(' ').collect::<Vec<_>>()).await;
    assert_eq!(report["runs"][0]["verdict"], "no_fault", "{report:#}");
}

#[tokio::test]
async fn a_failover_is_refused_to_strategies_with_no_lock_in_redis() {
    let names = "naive,local-mutex,etcd,optimistic,atomic,batched,shop";
    let mut bench = Command::new(BINARY);
    bench.args([
        "bench",
        "--json",
        "--fault",
        "failover",
        "--strategies",
        names,
    ]);
    let output = bench.output().await.unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let refusal = |name| json!({"strategy": name, "reason": "it keeps no lock in Redis"});
    assert_eq!(
        report["unavailable"],
        Value::from_iter(names.split(',').map(refusal))
    );
    assert_eq!(output.status.code(), Some(1));
}
