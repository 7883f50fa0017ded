//! The verdict on a whole experiment, and its display texts.

use serde::{Deserialize, Serialize};

use super::Violation;

/// Ordered from the best to the worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(Default))]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// No violation was found in this run. That proves nothing about other runs.
    #[cfg_attr(test, default)]
    Safe,
    /// The lesson was not played: the strategy lacks what its fault acts on, or the fault cannot be
    /// injected into its server.
    NotApplicable,
    /// The sale was over before any fault was injected.
    NoFault,
    /// No order ran while another did.
    NeverMet,
    /// An order is still running, a lock is still held, or no order got a response.
    Unfinished,
    /// A move of the script had nothing to act on.
    MoveNotMade,
    FalseSoldOut,
    Stuck,
    /// A database ended a transaction to break a cycle of lock waits.
    Deadlock,
    WrongRenewal,
    WrongRelease,
    /// No run of the same requests one at a time ends like this one.
    NotSerializable,
    InvariantViolated,
    MissingStock,
    OverLimit,
    DoubleSale,
    LostSale,
    LostUpdate,
    Oversold,
}

/// A verdict as the page renders it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Label {
    #[serde(rename = "tone")]
    pub severity: Severity,
    #[serde(rename = "words")]
    pub text: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Severity {
    #[serde(rename = "good")]
    Pass,
    #[serde(rename = "bad")]
    Fail,
    /// No violation was found, but the run could not have exposed one.
    #[serde(rename = "doubt")]
    Inconclusive,
}

impl Verdict {
    /// The verdicts of the built-in lessons, in the order of the matrix's legend.
    pub const MATRIX_LEGEND: [Self; 11] = [
        Self::Safe,
        Self::LostUpdate,
        Self::Oversold,
        Self::Stuck,
        Self::Deadlock,
        Self::WrongRelease,
        Self::WrongRenewal,
        Self::DoubleSale,
        Self::OverLimit,
        Self::FalseSoldOut,
        Self::NotApplicable,
    ];

    /// The worst verdict that any of `violations` leads to.
    pub fn from_violations(violations: &[Violation]) -> Self {
        let verdicts = violations.iter().map(|violation| match violation {
            Violation::Oversold { .. } => Self::Oversold,
            Violation::LostUpdates { .. } => Self::LostUpdate,
            Violation::LostSales { .. }
            | Violation::OrderLost { .. }
            | Violation::WrongFinalState { .. } => Self::LostSale,
            Violation::SoldTwice { .. } | Violation::WroteTwice { .. } => Self::DoubleSale,
            Violation::OverLimit { .. } => Self::OverLimit,
            Violation::Unclaimed { .. }
            | Violation::Vanished { .. }
            | Violation::Miscounted { .. }
            | Violation::SaleDenied { .. }
            | Violation::UnexpectedOrder { .. } => Self::MissingStock,
            Violation::WrongRelease { .. } => Self::WrongRelease,
            Violation::WrongRenewal { .. } => Self::WrongRenewal,
            Violation::Stuck { .. } => Self::Stuck,
            Violation::Deadlock { .. } => Self::Deadlock,
            Violation::Stranded { .. } | Violation::EarlySoldOut { .. } => Self::FalseSoldOut,
        });
        verdicts.max().unwrap_or(Self::Safe)
    }

    /// The text in a benchmark, in a cell of the matrix, and at the end of a lesson.
    fn get_texts(self) -> [&'static str; 3] {
        match self {
            Self::Safe => ["books balance", "ok", "Safe in this order of steps"],
            Self::NotApplicable => [
                "does not apply",
                "-",
                "Not tested: the lesson is not played for this strategy",
            ],
            Self::NoFault => [
                "ended before any fault; raise --stock",
                "?",
                "No fault was injected",
            ],
            Self::NeverMet => [
                "the buyers never met",
                "?",
                "Proves nothing: the buyers never met",
            ],
            Self::Unfinished => [
                "not finished",
                "?",
                "Proves nothing: the orders did not finish",
            ],
            Self::MoveNotMade => [
                "a move was not made",
                "?",
                "Proves nothing: a move was not made",
            ],
            Self::FalseSoldOut => ["SAYS SOLD OUT TOO SOON", "EARLY", "Says sold out too soon"],
            Self::Stuck => ["STUCK", "STUCK", "Deadlock"],
            Self::NotSerializable => [
                "IS NOT SERIALIZABLE",
                "RACE",
                "No serial run ends like this",
            ],
            Self::InvariantViolated => [
                "BREAKS AN INVARIANT",
                "INVARIANT",
                "An invariant is violated",
            ],
            Self::Deadlock => ["DEADLOCKS", "DEADLOCK", "The database reports a deadlock"],
            Self::WrongRenewal => [
                "RENEWS ANOTHER'S LOCK",
                "RENEWS",
                "Renews another buyer's lock",
            ],
            Self::WrongRelease => [
                "FREES ANOTHER'S LOCK",
                "FREES",
                "Frees another buyer's lock",
            ],
            Self::MissingStock => ["STOCK WENT MISSING", "MISSING", "Stock went missing"],
            Self::OverLimit => ["BREAKS THE LIMIT", "LIMIT", "One customer gets two coupons"],
            Self::DoubleSale => ["SELLS AN ORDER TWICE", "TWICE", "One order sells twice"],
            Self::LostSale => ["FORGETS SALES", "FORGETS", "A sale is forgotten"],
            Self::LostUpdate => ["LOSES UPDATES", "LOST", "An update is lost"],
            Self::Oversold => ["OVERSELLS", "OVER", "More is sold than was stocked"],
        }
    }

    /// For the table that `bench` prints.
    pub fn as_bench_text(self) -> &'static str {
        self.get_texts()[0]
    }

    /// For a cell of the matrix.
    pub fn as_matrix_symbol(self) -> &'static str {
        self.get_texts()[1]
    }

    /// For a benchmark on the page.
    pub fn to_bench_label(self) -> Label {
        let (first, rest) = self.as_bench_text().split_at(1);
        Label::new(
            self.get_severity(),
            first.to_uppercase() + &rest.to_lowercase(),
        )
    }

    /// For a lesson on the page.
    pub fn to_lesson_label(self) -> Label {
        Label::new(self.get_severity(), self.get_texts()[2])
    }

    pub fn get_severity(self) -> Severity {
        match self {
            Self::Safe => Severity::Pass,
            Self::NotApplicable
            | Self::NoFault
            | Self::NeverMet
            | Self::Unfinished
            | Self::MoveNotMade => Severity::Inconclusive,
            _ => Severity::Fail,
        }
    }
}

/// Formats the JSON name, such as `lost_update`.
impl std::fmt::Display for Verdict {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(formatter)
    }
}

impl Label {
    pub fn new(severity: Severity, text: impl Into<String>) -> Self {
        let text = text.into();
        Self { severity, text }
    }
}
