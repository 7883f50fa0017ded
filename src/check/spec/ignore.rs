//! The file's `ignore`.

use anyhow::Context;
use regex::RegexSet;

#[derive(Debug, Clone, Default)]
pub struct IgnoreList(RegexSet);

impl IgnoreList {
    /// In a pattern, `*` is any text. A JSON object stands for the values in it.
    pub fn new(patterns: &[String]) -> anyhow::Result<Self> {
        let convert = |it: &String| format!(r"^{}(\..*)?$", regex::escape(it).replace(r"\*", ".*"));
        RegexSet::new(patterns.iter().map(convert))
            .map(Self)
            .context("`ignore`")
    }

    pub fn matches_any(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.0.is_match(name))
    }
}
