//! Token roles and cross-site requests.

use reqwest::Method;
use serde_json::json;

use super::TestShop;
use crate::support::api::send;

#[tokio::test]
async fn each_token_authorizes_only_its_own_routes() {
    let TestShop { api, .. } =
        &TestShop::start(&["--lab", "--token", "sell", "--admin-token", "boss\n"]).await;
    let seller = [401, 401, 200, 200];
    let admin = [401, 401, 403, 200];
    let routes = [
        (Method::PUT, "/stock/a?stock=9", admin),
        (Method::PUT, "/stock/a?stock=9&strategy=naive", admin),
        (Method::PATCH, "/stock/a", admin),
        (Method::POST, "/stock/a/adjustments?delta=1", admin),
        (Method::POST, "/deduct_stock?sku=a", seller),
        (Method::GET, "/deduct_stock/naive?sku=a", seller),
        (Method::GET, "/stock", seller),
        (Method::GET, "/orders?sku=a", seller),
        (Method::GET, "/metrics", seller),
        (Method::GET, "/healthz", [200; 4]),
        (Method::GET, "/readyz", [200; 4]),
    ];
    for (method, path, statuses) in routes {
        for (authorization, status) in ["", "Bearer sel", "bearer sell", "Bearer boss"]
            .into_iter()
            .zip(statuses)
        {
            let reply = send(
                api.build_request(method.clone(), path)
                    .header("Authorization", authorization),
            )
            .await;
            assert_eq!(
                reply.status, status,
                "{method} {path} with {authorization:?}"
            );
        }
    }
}

#[tokio::test]
async fn a_single_token_never_allows_anonymous_stock_changes() {
    let cases: [(&[&str], _); 3] = [
        (&["--token", "t"], [401, 403]),
        (&["--admin-token", "t"], [401, 200]),
        (&["--admin-token", "t", "--allow-anonymous"], [200, 200]),
    ];
    for (flags, [anonymous_read, change_with_token]) in cases {
        let TestShop { api, .. } = &TestShop::start(flags).await;
        let create = || api.build_request(Method::PUT, "/stock/a?stock=1");
        send(create()).await.assert_problem(401, "unauthorized");
        assert_eq!(api.get("/stock").await.status, anonymous_read, "{flags:?}");
        assert_eq!(
            send(create().bearer_auth("t")).await.status,
            change_with_token,
            "{flags:?}"
        );
    }
}

#[tokio::test]
async fn a_cross_site_request_changes_nothing() {
    let shop = TestShop::start(&["--lab"]).await;
    let api = &shop.api;
    api.create_item("product_001", json!({"stock": 9})).await;
    api.send_json(
        Method::PUT,
        "/stock/product_001?strategy=naive",
        json!({"stock": 9}),
    )
    .await
    .assert_ok();
    let own_origin = shop.instance.url();
    let send_with_headers = async |method: &Method, path, headers: &[(&str, &str)]| {
        let request = api.build_request(method.clone(), path);
        send(headers.iter().fold(request, |request, &(name, value)| {
            request.header(name, value)
        }))
        .await
    };

    let cross_site_headers: [&[_]; 6] = [
        &[("Origin", "https://other.example")],
        &[("Origin", "null")],
        &[("Origin", "http://127.0.0.1:1")],
        &[("Sec-Fetch-Site", "cross-site")],
        &[("Sec-Fetch-Site", "same-site")],
        &[
            ("Origin", "http://rebound.example"),
            ("Host", "rebound.example"),
        ],
    ];
    for (method, path) in [
        (Method::POST, "/deduct_stock"),
        (Method::GET, "/deduct_stock/naive"),
        (Method::PATCH, "/stock/product_001"),
    ] {
        for headers in cross_site_headers {
            send_with_headers(&method, path, headers)
                .await
                .assert_problem(403, "forbidden");
        }
        send_with_headers(
            &method,
            path,
            &[("Origin", &own_origin), ("Sec-Fetch-Site", "same-origin")],
        )
        .await
        .assert_ok();
    }
    send_with_headers(
        &Method::GET,
        "/deduct_stock/naive",
        &[("Host", "rebound.example")],
    )
    .await
    .assert_problem(403, "forbidden");
    assert_eq!(
        send_with_headers(&Method::HEAD, "/deduct_stock/naive", &[])
            .await
            .status,
        405
    );
    assert_eq!(
        api.get("/stock/product_001?strategy=naive")
            .await
            .assert_ok()["sold"],
        1
    );
    assert_eq!(api.get_counts("product_001").await, [9, 8, 1, 0]);

    // A backend behind a proxy is not a browser.
    send_with_headers(
        &Method::POST,
        "/deduct_stock",
        &[("Host", "stock.internal")],
    )
    .await
    .assert_ok();
}
