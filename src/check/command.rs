//! Classifies and formats a store command, from its text alone.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::harness::wire::{Request, Store};

const EXPIRY_COMMANDS: [&str; 4] = ["EXPIRE", "PEXPIRE", "EXPIREAT", "PEXPIREAT"];
const READ_COMMANDS: [&str; 8] = [
    "GET", "HGET", "HEXISTS", "EXISTS", "TTL", "PTTL", "TIME", "INFO",
];
const MAX_DISPLAY_WORD_CHARS: usize = 48;
const MAX_DISPLAY_CHARS: usize = 140;

/// Unix time in seconds or in a smaller unit, or a date and a time.
static TIME: LazyLock<Regex> = LazyLock::new(|| {
    compile_pattern(r"\b(\d{10})\.?(\d{0,9})\b|\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(?:\.\d+)?")
});

pub fn compile_pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is valid")
}

/// A command without the values that differ from one order to the next.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Shape(String);

impl Shape {
    pub fn from_request(request: &Request) -> Self {
        let word = |index: usize| request.tokens.get(index).map_or("", String::as_str);
        let script = request.script.as_deref().unwrap_or(word(1));
        Self(match request.name() {
            _ if request.store != Store::Redis => mask_values(&request.tokens.join(";")),
            "EXEC" => request
                .queued
                .iter()
                .map(|it| Self::from_request(it).0 + ";")
                .collect(),
            _ if runs_script(request) => format!("{script} {}", mask_values(word(3))),
            name => format!("{name} {}", mask_values(word(1))),
        })
    }
}

pub fn mask_values(text: &str) -> String {
    static VALUE: LazyLock<Regex> =
        LazyLock::new(|| compile_pattern(r"(?:'[^']*')+|[A-Za-z-]*\d[\dA-Za-z-]*"));
    // A token in Base64 may have underscores, and no digit.
    static SEGMENT: LazyLock<Regex> = LazyLock::new(|| compile_pattern(r":[A-Za-z0-9_-]{20,}"));
    let text = SEGMENT.replace_all(text, |it: &Captures| {
        let is_token = it[0].contains(char::is_uppercase) && it[0].contains(char::is_lowercase);
        if is_token { ":#" } else { &it[0] }.to_owned()
    });
    VALUE.replace_all(&text, "#").into_owned()
}

pub fn runs_script(request: &Request) -> bool {
    let name = request.name();
    request.store == Store::Redis && (name.starts_with("EVAL") || name.starts_with("FCALL"))
}

/// Whether all that it can change is when a key expires.
pub fn only_sets_expiry(request: &Request) -> bool {
    static CALL: LazyLock<Regex> = LazyLock::new(|| compile_pattern(r#"call\s*\(\s*['"]?(\w*)"#));
    let names: Vec<_> = match &request.script {
        Some(script) => (CALL.captures_iter(script).map(|it| it[1].to_uppercase())).collect(),
        None => vec![request.name().to_owned()],
    };
    let mut changes = names
        .iter()
        .filter(|it| !READ_COMMANDS.contains(&it.as_str()))
        .peekable();
    changes.peek().is_some() && changes.all(|name| EXPIRY_COMMANDS.contains(&name.as_str()))
}

/// Whether a command or a reply has a timestamp, or reads the server's clock.
pub fn mentions_clock(text: &str) -> bool {
    static CLOCK: LazyLock<Regex> = LazyLock::new(|| {
        compile_pattern(
            r#"(?i)\b\d{10}(\d{3}){0,3}\b|\d{4}-\d\d-\d\d[ T]\d\d:|\bnow\(|timestamp\b|['"]time['"]|\bp?ttl\b"#,
        )
    });
    CLOCK.is_match(text)
}

/// Whether a write may record when a hold ends: it has a time within the next hour, or computes one.
pub fn mentions_deadline(text: &str, now: jiff::Timestamp) -> bool {
    static COMPUTED: LazyLock<Regex> =
        LazyLock::new(|| compile_pattern(r#"(?i)\binterval\b|make_interval|['"]time['"]"#));
    let mut offsets = TIME
        .find_iter(text)
        .filter_map(|it| measure_time_until(it.as_str(), now));
    COMPUTED.is_match(text) || offsets.any(|it| (0.0..3600.0).contains(&it))
}

/// The seconds from `now` to the first time in `text`. A time zone is ignored.
pub fn measure_time_until(text: &str, now: jiff::Timestamp) -> Option<f64> {
    let time = TIME.captures(text)?;
    let seconds = match time.get(1) {
        Some(seconds) => format!("{}.{}0", seconds.as_str(), &time[2]).parse().ok()?,
        None => format!("{}Z", &time[0])
            .parse::<jiff::Timestamp>()
            .ok()?
            .as_duration()
            .as_secs_f64(),
    };
    Some(seconds - now.as_duration().as_secs_f64())
}

/// Whether a clock in `text` may count whole seconds.
pub fn mentions_coarse_clock(text: &str) -> bool {
    static COARSE: LazyLock<Regex> = LazyLock::new(|| {
        compile_pattern(
            r#"(?i)\b\d{10}\b([^.]|$)|:\d\d:\d\d\b([^.]|$)|['"]time['"]|\bnow\(|unix_timestamp"#,
        )
    });
    COARSE.is_match(text)
}

/// The command for a timeline. A script is shown as the commands that it may call.
pub fn format_command(request: &Request) -> String {
    static CALL: LazyLock<Regex> = LazyLock::new(|| compile_pattern(r#"call\s*\(\s*['"](\w+)"#));
    if request.name() == "EXEC" {
        let queued: String = request
            .queued
            .iter()
            .map(|it| format_command(it) + "; ")
            .collect();
        return format!("MULTI; {queued}EXEC");
    }
    let mut short = request.clone();
    if request.store != Store::Redis {
        short
            .tokens
            .iter_mut()
            .for_each(|sql| *sql = shorten_sql(sql));
    }
    if request.store == Store::Redis {
        (short.tokens.iter_mut().skip(1))
            .for_each(|word| *word = truncate_text(word, MAX_DISPLAY_WORD_CHARS));
    }
    if let Some(script) = request.script.as_ref().filter(|_| runs_script(request)) {
        let mut calls = Vec::new();
        for name in CALL.captures_iter(script).map(|it| it[1].to_lowercase()) {
            if !calls.contains(&name) {
                calls.push(name);
            }
        }
        short.tokens[1] = format!(
            "<{}>",
            truncate_text(&calls.join(","), MAX_DISPLAY_WORD_CHARS)
        );
    }
    abbreviate_text(&short.to_string())
}

/// Without quoted qualifiers and long lists of columns, which a framework's statements mostly consist of.
fn shorten_sql(sql: &str) -> String {
    static QUOTED_NAME: LazyLock<Regex> =
        LazyLock::new(|| compile_pattern(r#"(?:["`]\w+["`]\.)?["`](\w+)["`]"#));
    static COLUMNS: LazyLock<Regex> = LazyLock::new(|| {
        compile_pattern(r"((?:\(|SELECT |select )[A-Za-z_][\w.]*)(?:, ?[A-Za-z_][\w.]*){4,}")
    });
    COLUMNS
        .replace_all(&QUOTED_NAME.replace_all(sql, "$1"), "$1, …")
        .into_owned()
}

/// `text` with long ids abbreviated, truncated to `MAX_DISPLAY_CHARS`.
pub fn abbreviate_text(text: &str) -> String {
    static ID: LazyLock<Regex> =
        LazyLock::new(|| compile_pattern(r"([\da-fA-F]{6})[\da-fA-F-]{18,}"));
    truncate_text(&ID.replace_all(text, "$1…"), MAX_DISPLAY_CHARS)
}

pub fn truncate_text(text: &str, chars: usize) -> String {
    match text.char_indices().nth(chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::harness::wire::{Codec, RedisCodec};

    fn request(line: &str) -> Request {
        let parsed = RedisCodec::default().request(format!("{line}\r\n").as_bytes());
        parsed.unwrap().unwrap().0
    }

    #[test]
    fn a_shape_ignores_values_and_ids_but_not_keys() {
        let shape = |line| Shape::from_request(&request(line));
        assert_eq!(shape("SET order:17 a"), shape("set order:9f-ab3 b"));
        assert_eq!(shape("GET key:aB_cD-eF_gHiJkLmNoPqRs"), shape("GET key:1"));
        assert_ne!(shape("GET lock"), shape("GET stock"));
        assert_ne!(shape("EVAL return(1) 1 k"), shape("EVAL return(2) 1 k"));
    }

    #[test]
    fn a_renewal_is_distinguished_from_a_script_that_also_locks() {
        let extends = |line| only_sets_expiry(&request(line));
        assert!(extends("PEXPIRE lock 100"));
        assert!(extends(
            "EVAL redis.call('get',k)redis.call(\"pexpire\",k) 0"
        ));
        assert!(!extends(
            "EVAL redis.call('hset',k)redis.call('pexpire',k) 0"
        ));
        assert!(!extends("EVAL redis.call(name,k)redis.call('pexpire',k) 0"));
        assert!(!extends("GET lock"));
    }

    #[test]
    fn a_clock_is_recognised_in_its_usual_forms() {
        for text in [
            "SETNX lock 1800000005",
            "me:1800000000500",
            "until < NOW()",
            "2027-01-09 01:00:00+00",
        ] {
            assert!(mentions_clock(text), "{text}");
        }
        assert!(!mentions_clock("SET lock 7000001 NX"));
    }
}
