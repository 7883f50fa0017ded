//! The text after the list of commands in `--help`.

use crate::strategy::TABLE;

const EXAMPLES: &str = "Examples:
  stocklock demo                                   Compare six strategies, then serve them all for your own load
  stocklock bench --strategies ttl,watchdog        Measure overselling and speed
  stocklock lesson slow-work                       Watch a lock break, step by step
  stocklock check shop.toml                        Search for a race in your own service
  stocklock serve                                  Run a shop for real sales";

pub(super) fn format_overview() -> String {
    format!("{EXAMPLES}\n\n{}", format_strategies())
}

pub(super) fn format_strategies() -> String {
    let width = TABLE.iter().map(|row| row.name.len()).max().unwrap_or(0);
    let lines = TABLE
        .iter()
        .map(|row| format!("\n  {:width$}  {}", row.name, row.summary));
    format!(
        "Strategies, at /deduct_stock/NAME under `demo` and `serve --lab`:{}",
        String::from_iter(lines)
    )
}
