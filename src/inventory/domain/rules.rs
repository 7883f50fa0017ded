//! Who may buy an item, and when.

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Rules {
    /// The maximum units that one buyer may have bought or held. At least 1.
    pub per_buyer_limit: Option<u64>,
    /// The start of the sale, inclusive.
    pub opens_at: Option<Timestamp>,
    /// The end of the sale, exclusive.
    pub closes_at: Option<Timestamp>,
}

/// For each of the [`Rules`]: `None` keeps it, and `Some(None)` removes it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RuleChanges {
    #[serde(
        deserialize_with = "deserialize_nullable",
        skip_serializing_if = "Option::is_none"
    )]
    pub per_buyer_limit: Option<Option<u64>>,
    #[serde(
        deserialize_with = "deserialize_nullable",
        skip_serializing_if = "Option::is_none"
    )]
    pub opens_at: Option<Option<Timestamp>>,
    #[serde(
        deserialize_with = "deserialize_nullable",
        skip_serializing_if = "Option::is_none"
    )]
    pub closes_at: Option<Option<Timestamp>>,
}

/// Distinguishes a field that is `null` from one that is absent.
pub fn deserialize_nullable<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Option<T>>, D::Error> {
    Option::deserialize(deserializer).map(Some)
}

impl From<Rules> for RuleChanges {
    fn from(rules: Rules) -> Self {
        Self {
            per_buyer_limit: Some(rules.per_buyer_limit),
            opens_at: Some(rules.opens_at),
            closes_at: Some(rules.closes_at),
        }
    }
}

impl RuleChanges {
    pub fn apply_to(self, rules: &mut Rules) {
        rules.per_buyer_limit = self.per_buyer_limit.unwrap_or(rules.per_buyer_limit);
        rules.opens_at = self.opens_at.unwrap_or(rules.opens_at);
        rules.closes_at = self.closes_at.unwrap_or(rules.closes_at);
    }

    /// The limit, opening time and closing time as integers, where 0 means no rule.
    pub fn to_integers(self) -> [Option<i64>; 3] {
        // A time before 1970 is stored as the first millisecond after it.
        let to_ms = |time: Option<Timestamp>| time.map_or(0, |time| time.as_millisecond().max(1));
        let to_count = |limit: Option<u64>| limit.unwrap_or(0).cast_signed();
        [
            self.per_buyer_limit.map(to_count),
            self.opens_at.map(to_ms),
            self.closes_at.map(to_ms),
        ]
    }
}
