//! Postgres's parameters and column values, as text.

use jiff::Timestamp;
use uuid::Uuid;

use super::message::{MAX_MESSAGE_BYTES, escape_bytes};
use super::sql_text::quote_parameter;

/// Substitutes `values` for `$1`, `$2` and so on in `sql`.
pub fn substitute_parameters(sql: &str, values: &[Option<&[u8]>]) -> String {
    let mut pieces = sql.split('$');
    let mut filled = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let rest = piece.trim_start_matches(|character: char| character.is_ascii_digit());
        let number = piece[..piece.len() - rest.len()].parse::<usize>().ok();
        let value = number.and_then(|number| values.get(number.checked_sub(1)?));
        let value = value.filter(|_| filled.len() < MAX_MESSAGE_BYTES);
        filled += &match value.map(|value| (value, format_value(*value))) {
            Some((Some(_), text)) => quote_parameter(&text) + rest,
            Some((_, text)) => text + rest,
            None => format!("${piece}"),
        };
    }
    filled
}

/// Formats `value`. Its type is unknown here, so a binary integer is detected by its length and
/// first byte.
pub fn format_value(value: Option<&[u8]>) -> String {
    match value {
        None => "NULL".to_owned(),
        Some([]) => "\"\"".to_owned(),
        Some([0]) => "f".to_owned(),
        Some([1]) => "t".to_owned(),
        Some(bytes @ [first @ (..b'\t' | 0xff), ..]) if matches!(bytes.len(), 2 | 4 | 8) => {
            let mut wide = [if *first == 0xff { 0xff } else { 0 }; 8];
            wide[8 - bytes.len()..].copy_from_slice(bytes);
            let number = i64::from_be_bytes(wide);
            convert_timestamp(number).map_or(number.to_string(), |it| it.to_string())
        }
        Some(bytes)
            if str::from_utf8(bytes).is_err()
                && let Ok(id) = Uuid::from_slice(bytes) =>
        {
            id.to_string()
        }
        Some(bytes) => escape_bytes(bytes),
    }
}

/// A binary timestamp counts microseconds from 2000. A number is taken for one if that is near today.
fn convert_timestamp(number: i64) -> Option<Timestamp> {
    const EPOCH_MICROSECONDS: i64 = 946_684_800_000_000;
    let time = Timestamp::from_microsecond(number.checked_add(EPOCH_MICROSECONDS)?).ok()?;
    (time.duration_since(Timestamp::now()).abs().as_hours() < 5 * 365 * 24).then_some(time)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_parameter_ends_its_quotes_early() {
        let mut rng = fastrand::Rng::with_seed(22);
        for _ in 0..1000 {
            let value: Vec<_> = (0..rng.usize(..20))
                .map(|_| rng.choice(*b"'\\\0\xffa$1").unwrap())
                .collect();
            let sql = substitute_parameters("SELECT $1 FROM item", &[Some(&value)]);
            assert!(sql.matches('\'').count().is_multiple_of(2), "{sql}");
        }
    }
}
