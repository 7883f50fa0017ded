//! The types of a request's fields. Each validates its value, and states its constraint in
//! `/openapi.json`.

use jiff::Timestamp;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use utoipa::openapi::schema::{KnownFormat, Schema, SchemaFormat, Type};
use utoipa::openapi::{ArrayBuilder, ObjectBuilder, Ref, RefOr};
use utoipa::{PartialSchema, ToSchema};

use super::input;
use crate::inventory::{Identifier, Line, MAX_LINES, MAX_STOCK};

pub const MAX_UNITS: i64 = MAX_STOCK.cast_signed();

pub type StockCount = BoundedInteger<0, MAX_UNITS>;
pub type Quantity = BoundedInteger<1, 1_000_000>;
pub type PageSize = BoundedInteger<1, 1000>;
pub type HoldSeconds = BoundedInteger<1, { crate::inventory::MAX_HOLD_SECONDS as i64 }>;

/// The lines of a cart or of a refund.
pub struct Lines(pub Vec<Line>);

#[derive(Deserialize, ToSchema)]
#[schema(as = Line)]
pub(super) struct LineRequest {
    /// The item.
    #[schema(inline)]
    sku: Identifier,
    /// Units. 1 if not given.
    #[schema(inline)]
    quantity: Option<Quantity>,
}

/// An integer from `MIN` to `MAX`.
#[derive(Clone, Copy, Deserialize)]
pub struct BoundedInteger<const MIN: i64, const MAX: i64>(
    #[serde(deserialize_with = "deserialize_integer::<_, MIN, MAX>")] i64,
);

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[schema(value_type = String, format = DateTime)]
pub struct Time(#[serde(deserialize_with = "deserialize_time")] pub Timestamp);

#[derive(Clone, Copy, Deserialize, ToSchema)]
pub struct Flag(#[serde(deserialize_with = "deserialize_flag")] pub bool);

impl<const MIN: i64, const MAX: i64> BoundedInteger<MIN, MAX> {
    /// The value as a `T`, which must be able to represent `MIN` to `MAX`.
    pub fn get<T: TryFrom<i64>>(self) -> T {
        T::try_from(self.0).ok().expect("the range fits the type")
    }
}

/// Reads an `f64`, which represents every allowed integer exactly, so that JSON's 2.0 is accepted.
fn deserialize_integer<'de, D: Deserializer<'de>, const MIN: i64, const MAX: i64>(
    deserializer: D,
) -> Result<i64, D::Error> {
    match f64::deserialize(deserializer) {
        Ok(number) if number.fract() == 0.0 && (MIN..=MAX).contains(&(number as i64)) => {
            Ok(number as i64)
        }
        _ => Err(Error::custom(format_args!(
            "must be a whole number from {MIN} to {MAX}, without quotes"
        ))),
    }
}

fn deserialize_flag<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    bool::deserialize(deserializer)
        .map_err(|_| Error::custom("must be true or false, without quotes"))
}

fn deserialize_time<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Timestamp, D::Error> {
    let reason =
        "must be an RFC 3339 time with its offset, before the year 9999, like 2030-01-31T09:00:00Z";
    Timestamp::deserialize(deserializer).map_err(|_| Error::custom(reason))
}

impl<'de> Deserialize<'de> for Lines {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let lines = Vec::<input::Members>::deserialize(deserializer).ok();
        let Some(lines) = lines.filter(|lines| (1..=MAX_LINES).contains(&lines.len())) else {
            return Err(Error::custom(format_args!(
                r#"must be a JSON list of 1 to {MAX_LINES} lines like {{"sku":"kettle","quantity":1}}"#
            )));
        };
        let lines = lines
            .into_iter()
            .zip(1..)
            .map(|(line, number)| match input::read_line(line) {
                Ok(LineRequest { sku, quantity }) => Ok(Line {
                    sku,
                    quantity: quantity.map_or(1, BoundedInteger::get),
                }),
                Err(problem) => Err(Error::custom(format_args!("in line {number}, {problem}"))),
            });
        lines.collect::<Result<_, _>>().map(Self)
    }
}

impl ToSchema for Lines {}

impl PartialSchema for Lines {
    fn schema() -> RefOr<Schema> {
        let lines = ArrayBuilder::new().items(Ref::from_schema_name(LineRequest::name()));
        lines.min_items(Some(1)).max_items(Some(MAX_LINES)).into()
    }
}

impl<const MIN: i64, const MAX: i64> ToSchema for BoundedInteger<MIN, MAX> {}

impl<const MIN: i64, const MAX: i64> PartialSchema for BoundedInteger<MIN, MAX> {
    fn schema() -> RefOr<Schema> {
        let integer = ObjectBuilder::new().schema_type(Type::Integer);
        let integer = integer.format(Some(SchemaFormat::KnownFormat(KnownFormat::Int64)));
        integer.minimum(Some(MIN)).maximum(Some(MAX)).into()
    }
}
