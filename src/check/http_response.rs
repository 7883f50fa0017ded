//! One response of the service.

use std::fmt;

use reqwest::RequestBuilder;
use reqwest::header::HeaderMap;

use crate::harness::wire::escape_bytes;

const MAX_BODY_BYTES: usize = 1 << 20;
const MAX_QUOTED_CHARS: usize = 200;

#[derive(Debug, Clone, Default)]
pub struct HttpResponse {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

impl HttpResponse {
    pub async fn fetch(request: RequestBuilder) -> anyhow::Result<Self> {
        let mut response = request.send().await?;
        let mut body = Vec::new();
        while body.len() < MAX_BODY_BYTES
            && let Some(chunk) = response.chunk().await?
        {
            body.extend(chunk);
        }
        Ok(Self {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            body: String::from_utf8_lossy(&body).into_owned(),
        })
    }
}

impl fmt::Display for HttpResponse {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let body: String = self.body.trim().chars().take(MAX_QUOTED_CHARS).collect();
        let line = format!("{} {}", self.status, escape_bytes(body.as_bytes()));
        formatter.write_str(line.trim_end())
    }
}
