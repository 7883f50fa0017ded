use axum::http::Request;
use serde::Deserialize;

use super::*;

#[derive(Deserialize)]
struct Base {
    sku: String,
}

#[derive(Deserialize)]
struct Extension {
    strategy: Option<String>,
}

async fn read_extended(
    query: &str,
    body: &'static str,
) -> Result<(String, Option<String>), String> {
    let request = Request::put(format!("/?{query}")).body(Body::from(body));
    let (parts, body) = request.unwrap().into_parts();
    match read_request::<Extended<Base, Extension>>(None, parts, body).await {
        Ok(Extended { request, extension }) => Ok((request.sku, extension.strategy)),
        Err(problem) => Err(problem.to_string()),
    }
}

#[tokio::test]
async fn an_extension_reads_its_fields_from_the_query_or_the_body() {
    let expected = Ok(("a".into(), Some("naive".into())));
    let from_query = read_extended("strategy=naive", r#"{"sku":"a"}"#).await;
    assert_eq!(from_query, expected);
    let from_body = read_extended("sku=a", r#"{"strategy":"naive"}"#).await;
    assert_eq!(from_body, expected);
    assert_eq!(read_extended("sku=a", "").await, Ok(("a".into(), None)));
}

#[tokio::test]
async fn an_extended_request_rejects_unknown_duplicate_and_missing_parameters() {
    for (query, expected) in [
        (
            "sku=a&qty=1",
            "qty: is not a parameter of this route, which takes strategy, sku",
        ),
        (
            "sku=a&strategy=x&strategy=y",
            "strategy: is given more than once",
        ),
        ("strategy=x", "sku: is required"),
    ] {
        assert_eq!(read_extended(query, "").await, Err(expected.into()));
    }
}
