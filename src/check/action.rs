//! One action of a spec file: a Redis command, some SQL, a shell command, or a request to the service.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::LazyLock;

use anyhow::{Context, bail, ensure};
use regex::{Captures, Regex};
use reqwest::header::{CONTENT_TYPE, COOKIE, HeaderName, HeaderValue, SET_COOKIE};
use reqwest::{Client, Method, RequestBuilder};
use serde_json::Value;

use super::command::compile_pattern;
use super::http_response::HttpResponse;

static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| compile_pattern(r"\{([A-Za-z_]\w*)\}"));

#[derive(Debug, Clone)]
pub enum Action {
    Redis(Vec<String>),
    Sql(String),
    Shell(String),
    Http(HttpCall),
}

#[derive(Debug, Clone)]
pub struct HttpCall {
    method: Method,
    path: String,
    body: Option<String>,
    headers: BTreeMap<String, String>,
    /// The name of its cookie jar.
    pub client: String,
    pub captures: BTreeMap<String, Capture>,
}

/// Where a value is in a response.
#[derive(Debug, Clone)]
pub enum Capture {
    Pointer(String),
    /// Its first group, or the whole match. The headers are searched after the body.
    Pattern(Regex),
}

/// What earlier requests have left for later ones.
#[derive(Debug, Clone, Default)]
pub struct Variables {
    values: BTreeMap<String, String>,
    /// By client, and then by name.
    cookies: BTreeMap<String, BTreeMap<String, String>>,
}

impl Variables {
    #[must_use]
    pub fn with_value(mut self, name: &str, value: impl ToString) -> Self {
        self.values.insert(name.to_owned(), value.to_string());
        self
    }

    /// Replaces each `{name}` that has a value. `escape` keeps that value from being read as syntax.
    pub fn substitute(&self, text: &str, escape: impl Fn(&str) -> String) -> String {
        let replace = |found: &Captures<'_>| {
            self.values
                .get(&found[1])
                .map_or(found[0].to_owned(), |it| escape(it))
        };
        PLACEHOLDER.replace_all(text, replace).into_owned()
    }

    /// Stores the cookies of `response` and the values that `call` captures from it.
    pub fn record_response(
        &mut self,
        call: &HttpCall,
        response: &HttpResponse,
    ) -> anyhow::Result<()> {
        let jar = self.cookies.entry(call.client.clone()).or_default();
        for header in response.headers.get_all(SET_COOKIE) {
            let header = String::from_utf8_lossy(header.as_bytes());
            match header.split(';').next().and_then(|it| it.split_once('=')) {
                Some((name, "" | "\"\"")) => _ = jar.remove(name.trim()),
                cookie => {
                    jar.extend(cookie.map(|(name, value)| (name.trim().into(), value.into())))
                }
            }
        }
        for (name, capture) in &call.captures {
            let value = capture.find_value(response);
            self.values.insert(
                name.clone(),
                value.with_context(|| format!("`{name}` is not in the response {response}"))?,
            );
        }
        Ok(())
    }
}

impl Capture {
    fn find_value(&self, response: &HttpResponse) -> Option<String> {
        match self {
            Self::Pointer(pointer) => match serde_json::from_str::<Value>(&response.body)
                .ok()?
                .pointer(pointer)?
            {
                Value::String(text) => Some(text.clone()),
                other => Some(other.to_string()),
            },
            Self::Pattern(pattern) => {
                let headers = response.headers.iter().map(|(name, value)| {
                    format!("{name}: {}", String::from_utf8_lossy(value.as_bytes()))
                });
                [response.body.clone()]
                    .into_iter()
                    .chain(headers)
                    .find_map(|text| {
                        let found = pattern.captures(&text)?;
                        Some(found.get(1).or(found.get(0))?.as_str().to_owned())
                    })
            }
        }
    }
}

impl Action {
    /// Splits `line` at spaces. Unlike in a shell, a quote is special only at the start of a word,
    /// so JSON needs no escaping.
    pub fn parse_redis(line: &str) -> anyhow::Result<Self> {
        let mut words = Vec::new();
        let mut rest = line.trim();
        while let Some(first) = rest.chars().next() {
            let (word, tail) = match first {
                '"' | '\'' => (rest[1..].split_once(first))
                    .with_context(|| format!("a quote is not closed in `{line}`"))?,
                _ => rest.split_once(char::is_whitespace).unwrap_or((rest, "")),
            };
            words.push(word.to_owned());
            rest = tail.trim_start();
        }
        ensure!(!words.is_empty(), "a Redis command is empty");
        Ok(Self::Redis(words))
    }

    /// The names in braces that it has.
    pub fn list_placeholders(&self) -> Vec<String> {
        let texts = match self {
            Self::Redis(words) => words.iter().collect(),
            Self::Sql(text) | Self::Shell(text) => vec![text],
            Self::Http(call) => call
                .headers
                .values()
                .chain(&call.body)
                .chain([&call.path])
                .collect(),
        };
        texts
            .into_iter()
            .flat_map(|it| PLACEHOLDER.captures_iter(it))
            .map(|it| it[1].to_owned())
            .collect()
    }
}

impl HttpCall {
    pub fn new(
        line: &str,
        body: Option<String>,
        headers: BTreeMap<String, String>,
    ) -> anyhow::Result<Self> {
        let words: Vec<_> = line.split_whitespace().collect();
        let (method, path) = match words[..] {
            [method, path] if path.starts_with('/') => (method.to_uppercase(), path.to_owned()),
            _ => bail!("`{line}` must be a method and a path, such as `POST /purchase`"),
        };
        for (name, placeholder) in &headers {
            let is_valid =
                HeaderName::try_from(name).is_ok() && HeaderValue::try_from(placeholder).is_ok();
            ensure!(is_valid, "the header `{name}` is not valid");
        }
        Ok(Self {
            method: (method.parse()).with_context(|| format!("`{method}` is not a method"))?,
            path,
            body,
            headers,
            client: String::new(),
            captures: BTreeMap::new(),
        })
    }

    pub fn build_request(
        &self,
        client: &Client,
        address: SocketAddr,
        variables: &Variables,
    ) -> RequestBuilder {
        let url = format!(
            "http://{address}{}",
            variables.substitute(&self.path, str::to_owned)
        );
        let mut request = client.request(self.method.clone(), url);
        for (name, text) in &self.headers {
            request = request.header(name, variables.substitute(text, str::to_owned));
        }
        let has_header = |header: HeaderName| {
            self.headers
                .keys()
                .any(|it| it.eq_ignore_ascii_case(header.as_str()))
        };
        let cookies = variables.cookies.get(&self.client).into_iter().flatten();
        let cookies: Vec<_> = cookies
            .map(|(name, value)| format!("{name}={value}"))
            .collect();
        if !cookies.is_empty() && !has_header(COOKIE) {
            request = request.header(COOKIE, cookies.join("; "));
        }
        let Some(template) = &self.body else {
            return request;
        };
        let json = variables.substitute(template, |it| {
            let quoted = Value::from(it).to_string();
            quoted[1..quoted.len() - 1].to_owned()
        });
        let (kind, body) = match serde_json::from_str::<Value>(&json) {
            Ok(_) => ("application/json", json),
            Err(_) => {
                let encode = |it: &str| form_urlencoded::byte_serialize(it.as_bytes()).collect();
                (
                    "application/x-www-form-urlencoded",
                    variables.substitute(template, encode),
                )
            }
        };
        if !has_header(CONTENT_TYPE) {
            request = request.header(CONTENT_TYPE, kind);
        }
        request.body(body)
    }
}

impl std::fmt::Display for HttpCall {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} {}", self.method, self.path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redis_command_is_split_at_spaces_outside_quotes() {
        for (line, expected) in [
            (" SET  stock:{a} {stock} ", ["SET", "stock:{a}", "{stock}"]),
            (
                r#"SET item '{"stock": {stock}}'"#,
                ["SET", "item", r#"{"stock": {stock}}"#],
            ),
            (r#"SET #a\b {"n":1}"#, ["SET", r"#a\b", r#"{"n":1}"#]),
            (r#"SET "it's" """#, ["SET", "it's", ""]),
        ] {
            let action = Action::parse_redis(line).unwrap();
            assert!(
                matches!(&action, Action::Redis(words) if *words == expected),
                "{action:?}"
            );
        }
    }
}
