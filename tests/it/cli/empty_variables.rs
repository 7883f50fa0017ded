//! Variables that are set, but empty.

use stocklock::harness::servers::Instance;

use crate::support::api::BINARY;

async fn start_with_empty_variable(variable: &str, flags: &[&str]) -> anyhow::Result<Instance> {
    Instance::start_with_env(BINARY, flags, &[(variable, "")]).await
}

#[tokio::test]
async fn an_empty_variable_is_rejected_if_its_default_changes_the_shop_or_disables_authorization() {
    let names = [
        "REDIS",
        "SENTINEL",
        "CLUSTER",
        "DATA_DIR",
        "PREFIX",
        "ADMIN_TOKEN",
        "ADMIN_TOKENS",
    ];
    for variable in names.map(|name| format!("STOCKLOCK_{name}")) {
        let message = start_with_empty_variable(&variable, &[])
            .await
            .unwrap_err()
            .to_string();
        let expected = format!("error: {variable} is empty");
        assert!(message.contains(&expected), "{message}");
    }
}

#[tokio::test]
async fn any_other_empty_variable_is_logged() {
    let cases: [(_, &[_]); 5] = [
        ("STOCKLOCK_SENTINEL", &["--data-dir", "data"]),
        ("STOCKLOCK_PREFIX", &["--prefix", "shop"]),
        ("STOCKLOCK_ADMIN_TOKEN", &["--token", "sell"]),
        ("STOCKLOCK_POSTGRES", &[]),
        ("STOCKLOCK_TOKEN", &[]),
    ];
    for (variable, flags) in cases {
        let log = start_with_empty_variable(variable, flags)
            .await
            .unwrap()
            .process()
            .read_log();
        let is_warning = |line: &str| line.contains("WARN") && line.contains(variable);
        assert!(log.lines().any(is_warning), "{log}");
    }
}
