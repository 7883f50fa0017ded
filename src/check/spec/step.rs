//! An action as a file writes it. It is validated while it is parsed, so that an error has its line.

use std::collections::BTreeMap;

use anyhow::{bail, ensure};
use regex::Regex;
use serde::Deserialize;

use super::text::{OneOrMore, deserialize_pattern};
use crate::check::action::{Action, Capture, HttpCall};

/// One or more actions of one kind.
#[derive(Deserialize)]
#[serde(try_from = "RawStep")]
pub struct Step {
    pub actions: Vec<Action>,
    pub pointer: Option<String>,
    /// The lowest and the highest result that an invariant allows.
    pub bounds: Option<(i64, i64)>,
}

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a table such as { http = \"POST /buy\" }"
)]
struct RawStep {
    redis: Option<OneOrMore<String>>,
    sql: Option<OneOrMore<String>>,
    shell: Option<OneOrMore<String>>,
    http: Option<OneOrMore<String>>,
    body: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    client: Option<String>,
    #[serde(default)]
    capture: BTreeMap<String, RawCapture>,
    json: Option<String>,
    min: Option<i64>,
    max: Option<i64>,
    equals: Option<i64>,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "a capture is a JSON pointer such as \"/token\", or { regex = \"…\" } with a valid pattern"
)]
enum RawCapture {
    Pointer(String),
    Pattern {
        #[serde(deserialize_with = "deserialize_pattern")]
        regex: Option<Regex>,
    },
}

impl TryFrom<RawStep> for Step {
    type Error = anyhow::Error;

    fn try_from(raw: RawStep) -> anyhow::Result<Self> {
        let has_http_keys = raw.body.is_some()
            || raw.client.is_some()
            || !raw.headers.is_empty()
            || !raw.capture.is_empty();
        ensure!(
            raw.http.is_some() || !has_http_keys,
            "`body`, `headers`, `client` and `capture` go with `http`"
        );
        let check_pointer = |pointer: String| {
            ensure!(
                pointer.is_empty() || pointer.starts_with('/'),
                "the JSON pointer `{pointer}` must start with a slash, as in \"/stock\""
            );
            Ok(pointer)
        };
        let mut captures = BTreeMap::new();
        for (name, capture) in raw.capture {
            captures.extend(match capture {
                RawCapture::Pointer(pointer) => {
                    Some((name, Capture::Pointer(check_pointer(pointer)?)))
                }
                RawCapture::Pattern { regex } => regex.map(|it| (name, Capture::Pattern(it))),
            });
        }
        let build_call = |line: &String| {
            let mut call = HttpCall::new(line, raw.body.clone(), raw.headers.clone())?;
            call.client = raw.client.clone().unwrap_or_default();
            call.captures = captures.clone();
            Ok(Action::Http(call))
        };
        let actions: anyhow::Result<_> = match (raw.redis, raw.sql, raw.shell, raw.http) {
            (Some(lines), None, None, None) => {
                lines.0.iter().map(|it| Action::parse_redis(it)).collect()
            }
            (None, Some(lines), None, None) => Ok(lines.0.into_iter().map(Action::Sql).collect()),
            (None, None, Some(lines), None) => Ok(lines.0.into_iter().map(Action::Shell).collect()),
            (None, None, None, Some(lines)) => lines.0.iter().map(build_call).collect(),
            _ => bail!(
                "give one of `redis`, `sql`, `shell` and `http`; for several, write a list: [{{ … }}, {{ … }}]"
            ),
        };
        let bounds = match (raw.min, raw.max, raw.equals) {
            (None, None, equals) => equals.map(|it| (it, it)),
            (min, max, None) => Some((min.unwrap_or(i64::MIN), max.unwrap_or(i64::MAX))),
            _ => bail!("`equals` excludes `min` and `max`"),
        };
        ensure!(
            bounds.is_none_or(|(min, max)| min <= max),
            "`min` is above `max`"
        );
        Ok(Self {
            actions: actions?,
            pointer: raw.json.map(check_pointer).transpose()?,
            bounds,
        })
    }
}

/// The actions of the file's `key`, which reads no value.
pub fn collect_actions(key: &str, steps: Vec<Step>) -> anyhow::Result<Vec<Action>> {
    ensure!(
        steps
            .iter()
            .all(|it| it.pointer.is_none() && it.bounds.is_none()),
        "`{key}` takes no `json`, `min`, `max` or `equals`"
    );
    Ok(steps.into_iter().flat_map(|it| it.actions).collect())
}

pub fn collect_requests(key: &str, steps: Vec<Step>) -> anyhow::Result<Vec<HttpCall>> {
    let actions = collect_actions(key, steps)?;
    let count = actions.len();
    let calls = actions.into_iter().filter_map(|action| match action {
        Action::Http(call) => Some(call),
        _ => None,
    });
    let calls: Vec<_> = calls.collect();
    ensure!(
        count > 0 && calls.len() == count,
        "`{key}` must be one `http` request, or a list of them"
    );
    Ok(calls)
}
