//! `/scoreboard`: one item's counts and speed under every strategy, as JSON or as a table.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use axum::http::Method;
use axum::response::IntoResponse;
use comfy_table::{CellAlignment, Table, presets};
use futures_util::future::join_all;
use indicatif::HumanCount;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};
use utoipa::ToSchema;

use super::sales_rate::FLUSH_INTERVAL;
use super::stock::ShelfErrors;
use super::{Lab, convert_error};
use crate::http::values::StockCount;
use crate::http::{Api, HandlerResult, Operation, Role, respond_ok};
use crate::inventory::{self, Identifier};
use crate::strategy::{self, Row, Strategy, TABLE};

const DEFAULT_STOCK: u64 = 100;
/// One server that hangs must not hide the other strategies.
const READ_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) fn add_routes(api: &mut Api, lab: &Arc<Lab>) {
    let describe_read = |path, id| {
        Operation::new(Method::GET, path, id)
            .with_summary("An item's counts and speed under every strategy")
    };
    let describe_reset = |path, id| {
        let operation = Operation::new(Method::PUT, path, id).with_role(Role::Admin);
        operation.with_summary("Reset an item on every strategy's shelf")
    };
    let operation = describe_read("/scoreboard", "read_scoreboard").with_response::<Scoreboard>();
    api.add(operation, lab, |lab, request| async {
        respond_ok(&read_scoreboard(lab, request).await)
    });
    let operation = describe_reset("/scoreboard", "reset_scoreboard").with_response::<Scoreboard>();
    api.add(operation, lab, |lab, request| async {
        respond_ok(&reset_scoreboard(lab, request).await)
    });
    let operation = describe_read("/scoreboard.txt", "read_scoreboard_table");
    api.add(operation, lab, |lab, request| async {
        respond_table(&read_scoreboard(lab, request).await)
    });
    let operation = describe_reset("/scoreboard.txt", "reset_scoreboard_table");
    api.add(operation, lab, |lab, request| async {
        respond_table(&reset_scoreboard(lab, request).await)
    });
}

#[derive(Deserialize, ToSchema)]
struct ReadRequest {
    /// The item. `product_001` if not given.
    #[schema(inline)]
    sku: Option<Identifier>,
}

#[derive(Deserialize, ToSchema)]
struct ResetRequest {
    /// The item. `product_001` if not given.
    #[schema(inline)]
    sku: Option<Identifier>,
    /// The units on each shelf. 100 if not given.
    #[schema(inline)]
    stock: Option<StockCount>,
}

#[derive(Serialize, ToSchema)]
struct Scoreboard {
    #[schema(value_type = String)]
    sku: Identifier,
    /// Each strategy that this instance serves and that has the item.
    #[schema(inline)]
    strategies: Vec<Score>,
    /// The strategies whose counts could not be read or reset.
    #[schema(inline)]
    unavailable: Vec<Failure>,
}

#[derive(Serialize, ToSchema)]
struct Score {
    strategy: &'static str,
    stocked: u64,
    sold: u64,
    remaining: u64,
    #[serde(flatten)]
    #[schema(inline)]
    errors: ShelfErrors,
    /// In the last load, from its first request to its last sale. Refusals do not count.
    #[serde(skip_serializing_if = "Option::is_none")]
    sales_per_second: Option<f64>,
}

#[derive(Serialize, ToSchema)]
struct Failure {
    strategy: &'static str,
    reason: String,
}

async fn read_scoreboard(lab: Arc<Lab>, request: ReadRequest) -> Scoreboard {
    // Lets every instance report the sales that it has made so far.
    sleep(FLUSH_INTERVAL * 5 / 4).await;
    collect_scores(&lab, request.sku, None).await
}

async fn reset_scoreboard(lab: Arc<Lab>, request: ResetRequest) -> Scoreboard {
    let stock = request.stock.map_or(DEFAULT_STOCK, StockCount::get);
    collect_scores(&lab, request.sku, Some(stock)).await
}

/// With `new_stock`, resets each shelf first.
async fn collect_scores(lab: &Lab, sku: Option<Identifier>, new_stock: Option<u64>) -> Scoreboard {
    let sku = sku.unwrap_or_else(|| lab.default_sku.clone());
    let served = TABLE
        .iter()
        .filter_map(|row| Some((row, lab.strategies.get(row).ok()?)));
    let reads = Vec::from_iter(
        served.map(|(row, strategy)| read_score(lab, row, strategy, &sku, new_stock)),
    );
    let mut strategies = Vec::new();
    let mut unavailable = Vec::new();
    for result in join_all(reads).await {
        match result {
            Ok(score) => strategies.extend(score),
            Err(failure) => unavailable.push(failure),
        }
    }
    Scoreboard {
        sku,
        strategies,
        unavailable,
    }
}

/// `None` if the shelf has no such item.
async fn read_score(
    lab: &Lab,
    row: &'static Row,
    strategy: &dyn Strategy,
    sku: &Identifier,
    new_stock: Option<u64>,
) -> Result<Option<Score>, Failure> {
    let build_failure = |reason| Failure {
        strategy: row.name,
        reason,
    };
    let explain =
        |error: strategy::Error| build_failure(convert_error(row, error).detail().to_owned());
    if let Some(stock) = new_stock {
        strategy.reset(sku, stock).await.map_err(explain)?;
        lab.rates
            .delete_burst(row.name, sku)
            .await
            .map_err(|error| explain(error.into()))?;
    }
    // The burst is read first, so that the counts include all its sales.
    let read = async {
        Ok((
            lab.rates.read_burst(row.name, sku).await?,
            strategy.get_counts(sku).await?,
        ))
    };
    let (burst, counts) = match timeout(READ_TIMEOUT, read).await {
        Ok(Err(strategy::Error::Inventory(inventory::Error::UnknownSku))) => return Ok(None),
        Ok(result) => result.map_err(explain)?,
        Err(_) => {
            return Err(build_failure(format!(
                "its server did not respond within {READ_TIMEOUT:?}"
            )));
        }
    };
    // A burst with more sales than the shelf is from before a reset.
    let burst = burst.filter(|burst| burst.sale_count <= counts.sold);
    Ok(Some(Score {
        strategy: row.name,
        stocked: counts.stocked,
        sold: counts.sold,
        remaining: counts.remaining,
        errors: ShelfErrors::from_counts(&counts),
        sales_per_second: burst.map(|burst| burst.sale_count as f64 / burst.duration.as_secs_f64()),
    }))
}

fn respond_table(scoreboard: &Scoreboard) -> HandlerResult {
    Ok(scoreboard.to_string().into_response())
}

impl fmt::Display for Scoreboard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (active, idle): (Vec<_>, Vec<_>) =
            self.strategies.iter().partition(|score| score.sold > 0);
        if !active.is_empty() {
            let mut table = Table::new();
            table.load_style(presets::NOTHING);
            table.set_header([
                "strategy",
                "stocked",
                "sold",
                "remaining",
                "oversold",
                "lost updates",
                "sales/s",
            ]);
            table.add_rows(active.iter().map(|score| score.format_cells()));
            for (index, column) in table.column_iter_mut().enumerate() {
                column.set_padding((0, 2));
                column.set_cell_alignment(if index == 0 {
                    CellAlignment::Left
                } else {
                    CellAlignment::Right
                });
            }
            writeln!(f, "{}", table.trim_fmt())?;
        }
        let sku = &self.sku;
        match (active.is_empty(), idle.first()) {
            (true, None) => writeln!(
                f,
                "No strategy has {sku:?}. PUT to this address stocks them all."
            )?,
            (true, Some(first)) if idle.iter().all(|score| score.stocked == first.stocked) => {
                writeln!(
                    f,
                    "Each strategy has {} units of {sku:?}, and has sold none.",
                    HumanCount(first.stocked)
                )?;
            }
            (true, Some(_)) => writeln!(f, "No strategy has sold {sku:?} since its reset.")?,
            (false, _) => writeln!(
                f,
                "Counts are since the last reset, and sales/s is of the last load. Strategies with no sale are left out."
            )?,
        }
        if active.iter().any(|score| score.errors.lost_updates > 0) {
            writeln!(
                f,
                "A lost update is a unit that was sold but not taken off the stock. It leads to overselling."
            )?;
        }
        for Failure { strategy, reason } in &self.unavailable {
            writeln!(f, "{strategy} is unavailable: {reason}")?;
        }
        Ok(())
    }
}

impl Score {
    fn format_cells(&self) -> [String; 7] {
        let format_count = |count| HumanCount(count).to_string();
        let lost_updates = self.errors.lost_updates;
        [
            self.strategy.to_owned(),
            format_count(self.stocked),
            format_count(self.sold),
            format_count(self.remaining),
            format_count(self.errors.oversold),
            u64::try_from(lost_updates).map_or_else(|_| lost_updates.to_string(), format_count),
            self.sales_per_second
                .map_or("-".to_owned(), |rate| format_count(rate.round() as u64)),
        ]
    }
}
