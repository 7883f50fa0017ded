//! Reads a spec's files, and the forms of TOML that several of its keys take.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, ensure};
use regex::Regex;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer, StrDeserializer};
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// Names an invisible character on the line of `error`, since the parser's excerpt cannot show it.
pub fn explain_toml_error(text: &str, error: toml::de::Error) -> anyhow::Error {
    let offset = error.span().map_or(text.len(), |span| span.start);
    let line_index = text
        .bytes()
        .take(offset)
        .filter(|&byte| byte == b'\n')
        .count();
    let line = text.split('\n').nth(line_index).unwrap_or_default();
    let invisible = line.chars().zip(1..).find_map(|(character, column)| {
        let name = match character {
            ' ' | '\t' => return None,
            '\u{a0}' | '\u{2007}' | '\u{202f}' => "a no-break space",
            '\r' => "a carriage return with no line feed",
            '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' => "a zero-width character",
            _ if character.is_whitespace() => "a space that is not ASCII",
            _ => return None,
        };
        Some(format!(
            "line {}, column {column} has {name} (U+{:04X}), which TOML does not accept as whitespace",
            line_index + 1,
            u32::from(character)
        ))
    });
    match invisible {
        Some(cause) => anyhow::Error::from(error).context(cause),
        None => error.into(),
    }
}

pub fn read_text_file(path: &Path, max_mib: u64) -> anyhow::Result<String> {
    let mut text = String::new();
    File::open(path)
        .and_then(|file| file.take((max_mib << 20) + 1).read_to_string(&mut text))
        .with_context(|| format!("cannot read {}", path.display()))?;
    let fits = text.len() as u64 <= max_mib << 20;
    ensure!(fits, "{} is longer than {max_mib} MiB", path.display());
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

pub fn deserialize_pattern<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Regex>, D::Error> {
    let pattern = Regex::new(&String::deserialize(deserializer)?);
    pattern.map(Some).map_err(D::Error::custom)
}

/// A value, or a list of them. Unlike an untagged enum, it keeps the error that names a wrong key.
pub struct OneOrMore<T>(pub Vec<T>);

impl<T> OneOrMore<T> {
    pub fn into_list(value: Option<Self>) -> Vec<T> {
        value.map(|it| it.0).unwrap_or_default()
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for OneOrMore<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(Vec::new()))
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for OneOrMore<T> {
    type Value = Self;

    fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("a string, a table or a list")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Self, E> {
        T::deserialize(StrDeserializer::new(text)).map(|one| Self(vec![one]))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self, A::Error> {
        T::deserialize(MapAccessDeserializer::new(map)).map(|one| Self(vec![one]))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(list)).map(Self)
    }
}
