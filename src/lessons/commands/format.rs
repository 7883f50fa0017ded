//! Formats a command and its reply, in full and abbreviated.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::message_pack::decode_values;
use super::{Command, PREFIX, SKU};
use crate::harness::wire::{Exchange, Store};
use crate::history::EventKind;

/// A longer hash or id is truncated in a timeline.
const MAX_WORD_CHARS: usize = 14;
const TRUNCATED_WORD_CHARS: usize = 7;

impl Command {
    /// The hash and the source of the script that it runs.
    pub(super) fn get_script(&self) -> Option<(String, String)> {
        let source = self.exchange.request.script.as_deref()?;
        let hash = redis::Script::new(source).get_hash().to_owned();
        Some((hash, source.to_owned()))
    }

    pub(super) fn to_event_kind(&self) -> EventKind {
        let mut request = self.exchange.request.clone();
        request.tokens = self.list_words(|values| format_values(&values));
        let reply = self.decode_reply().map(|values| format_values(&values));
        EventKind::Command {
            command: request.to_string(),
            reply: reply.unwrap_or_else(|| self.exchange.reply.clone()),
        }
    }

    /// One line, with short keys and ids. Of packed values it has only the item and the decisions.
    pub(super) fn abbreviate(&self) -> String {
        let Exchange { request, reply, .. } = &self.exchange;
        if request.store != Store::Redis {
            let statement = abbreviate_statement(&request.to_string());
            // The reply to `BEGIN` is mostly that to what is left out.
            return if statement.contains("BEGIN") {
                statement
            } else {
                format!("{statement} -> {reply}")
            };
        }
        let words = self.list_words(|values| match values.contains(&SKU.into()) {
            true => SKU.into(),
            false => "…".into(),
        });
        let mut words: Vec<_> = words.iter().map(|word| abbreviate_word(word)).collect();
        words.dedup_by(|word, previous| word == "…" && previous == "…");
        let server = self.server.map(|number| format!("server {number}: "));
        let decisions = self.decode_reply().and_then(|it| describe_decisions(&it));
        let reply = decisions.as_ref().unwrap_or(&self.exchange.reply);
        format!(
            "{}{} -> {reply}",
            server.unwrap_or_default(),
            words.join(" ")
        )
    }

    /// The tokens, with a script named by its hash and each packed argument formatted.
    fn list_words(&self, format_packed: impl Fn(Vec<Value>) -> String) -> Vec<String> {
        let request = &self.exchange.request;
        let words = request.tokens.iter().zip(&request.raw_tokens);
        let words = words.map(|(token, bytes)| {
            decode_values(bytes).map_or_else(|| token.clone(), &format_packed)
        });
        let mut words: Vec<_> = words.collect();
        if let Some((hash, _)) = self.get_script() {
            words[1] = hash;
        }
        words
    }

    fn decode_reply(&self) -> Option<Vec<Value>> {
        match redis::parse_redis_value(&self.exchange.raw_reply).ok()? {
            redis::Value::BulkString(bytes) => decode_values(&bytes),
            _ => None,
        }
    }
}

/// Leaves out the timeouts, the strategy's namespace, the tables' prefix and the end of a generated key.
fn abbreviate_statement(sql: &str) -> String {
    static OMITTED: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"; SET LOCAL \w+_timeout = \d+|SET innodb_lock_wait_timeout = \d+; |stocklock_lab_|shelf = '[^']*' AND |'[^']*:lab:[^']*', |(-[\da-f]{4}){3}-[\da-f]{12}";
        Regex::new(pattern).expect("the pattern is valid")
    });
    OMITTED.replace_all(sql, "").into_owned()
}

/// The last field of the reply of `deduct.lua`: one decision for each order.
fn describe_decisions(reply: &[Value]) -> Option<String> {
    let decisions = reply.last()?.as_array()?.last()?.as_array()?;
    let decisions = decisions.iter().map(|decision| match decision {
        Value::Number(remaining) => format!("sold, {remaining} left"),
        Value::String(refusal) => refusal.clone(),
        _ => "duplicate key".into(),
    });
    Some(format!("({})", decisions.collect::<Vec<_>>().join("; ")))
}

fn format_values(values: &[Value]) -> String {
    let values: Vec<_> = values.iter().map(Value::to_string).collect();
    format!("msgpack({})", values.join(","))
}

/// A key without its prefix, such as `lock` or `stock`. Any other long word is truncated.
pub(in crate::lessons) fn abbreviate_word(word: &str) -> String {
    match (word.split_once(':'), word.rsplit_once("}:")) {
        (_, Some((_, name))) if word.starts_with(PREFIX) => name.to_owned(),
        // Such as Redisson's channel for this lock.
        (Some((kind, _)), _) if word.contains(SKU) => format!("{kind}:…"),
        _ if word.is_empty() => "\"\"".into(),
        _ if word.chars().count() <= MAX_WORD_CHARS => word.to_owned(),
        _ => word
            .chars()
            .take(TRUNCATED_WORD_CHARS)
            .chain(['…'])
            .collect(),
    }
}
