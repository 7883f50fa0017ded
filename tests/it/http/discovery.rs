//! An instance's home route, tokens and metrics.

use reqwest::Method;
use serde_json::json;
use stocklock::harness::servers::Instance;

use crate::support::api::{Api, BINARY, send};
use crate::support::shop::{expect_startup_failure, start_shop};

#[tokio::test]
async fn the_root_links_to_the_openapi_document_without_a_token() {
    let (_shop, api) = start_shop(&["--token", "sell"]).await;
    let home = api.get("/").await.assert_ok();
    assert_eq!(home["service"], "stocklock");
    let paths = &api.get(home["openapi"].as_str().unwrap()).await.assert_ok()["paths"];
    assert!(paths["/openapi.json"]["get"]["security"].is_null());
    assert!(paths["/deduct_stock"]["post"]["security"].is_array());

    let (_lab, api) = start_shop(&["--lab"]).await;
    assert!(api.get("/").await.text.contains("<html"));
}

#[tokio::test]
async fn each_of_several_tokens_works() {
    let flags = "--token a --token b,c --admin-token A --admin-token B".split(' ');
    let by_flag = Instance::start(BINARY, flags).await.unwrap();
    let variables = [
        ("STOCKLOCK_TOKEN", "b,c"),
        ("STOCKLOCK_TOKENS", "a"),
        ("STOCKLOCK_ADMIN_TOKENS", "A B\n"),
    ];
    let by_variable = Instance::start_with_env(BINARY, [""; 0], &variables).await;
    for instance in [by_flag, by_variable.unwrap()] {
        let api = Api::new(&instance);
        for (token, statuses) in [
            ("a", [200, 403]),
            ("b,c", [200, 403]),
            ("A", [200, 200]),
            ("B", [200, 200]),
            ("b", [401, 401]),
            ("A B", [401, 401]),
            ("", [401, 401]),
        ] {
            let read = send(api.build_request(Method::GET, "/stock").bearer_auth(token)).await;
            let create = api.build_request(Method::PUT, "/stock/a?stock=1");
            let create = send(create.bearer_auth(token)).await;
            assert_eq!([read.status, create.status], statuses, "{token:?}");
        }
    }
    for flag in ["--token=a pass phrase", "--admin-tokens= "] {
        assert!(
            expect_startup_failure([flag])
                .await
                .contains("without spaces")
        );
    }
}

#[tokio::test]
async fn outcomes_start_at_zero_and_latency_is_by_route() {
    let (_instance, api) = start_shop(&[]).await;
    let metrics = api.get("/metrics").await.text;
    for outcome in [
        "sold",
        "replayed",
        "sold_out",
        "unavailable",
        "outcome_unknown",
    ] {
        let line =
            format!("stocklock_deductions_total{{strategy=\"shop\",outcome=\"{outcome}\"}} 0\n");
        assert!(metrics.contains(&line), "{metrics}");
    }

    api.create_item("kettle", json!({ "stock": 1 })).await;
    api.buy(json!({ "sku": "kettle" })).await.assert_ok();
    api.buy(json!({}))
        .await
        .assert_problem(400, "invalid_request");
    let metrics = api.get("/metrics").await.text;
    for series in [
        r#"count{method="PUT",route="/stock/{sku}"} 1"#,
        r#"count{method="GET",route="/stock/{sku}"} 0"#,
        r#"bucket{method="POST",route="/deduct_stock",le="60"} 2"#,
    ] {
        let line = format!("stocklock_request_duration_seconds_{series}\n");
        assert!(metrics.contains(&line), "{line}{metrics}");
    }
}
