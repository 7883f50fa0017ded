//! The median and the extremes of repeated measurements.

use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Spread {
    pub median: f64,
    pub least: f64,
    pub most: f64,
}

impl Spread {
    /// `None` if there are no values.
    pub fn from_values(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut values = Vec::from_iter(values);
        values.sort_by(f64::total_cmp);
        let last = values.len().checked_sub(1)?;
        Some(Self {
            median: values[last / 2].midpoint(values[last.div_ceil(2)]),
            least: values[0],
            most: values[last],
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_takes_any_number_of_values_in_any_order() {
        let summarize = |values: &[f64]| {
            Spread::from_values(values.to_vec()).map(|it| [it.least, it.median, it.most])
        };
        assert_eq!(summarize(&[]), None);
        assert_eq!(summarize(&[9.0, 1.0, 2.0]), Some([1.0, 2.0, 9.0]));
        assert_eq!(summarize(&[9.0, 4.0, 1.0, 2.0]), Some([1.0, 3.0, 9.0]));
    }
}
