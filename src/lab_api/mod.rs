//! The routes that `serve --lab` adds to the shop's, or extends.

mod deduct;
mod disabled;
mod sales_rate;
mod scoreboard;
mod stock;
mod strategies;

use std::sync::Arc;

use utoipa::openapi::RefOr;
use utoipa::openapi::schema::Schema;

pub use self::disabled::add_disabled_routes;
pub use self::sales_rate::SalesRates;
use crate::http::routes::ShopState;
use crate::http::{Api, Code, DeductionCounters, Operation, Problem, build_string_enum};
use crate::inventory::Identifier;
use crate::strategy::{self, Row, Strategies, Strategy, TABLE};

/// The state that the lab's handlers share.
struct Lab {
    shop: Arc<ShopState>,
    strategies: Strategies,
    /// In the order of [`TABLE`].
    deductions: Vec<DeductionCounters>,
    rates: SalesRates,
    default_sku: Identifier,
}

/// Call this after [`ShopState::add_routes`], since it replaces some of the shop's handlers.
pub fn add_routes(api: &mut Api, shop: Arc<ShopState>, strategies: Strategies, rates: SalesRates) {
    let lab = Arc::new(Lab {
        shop,
        strategies,
        rates,
        deductions: TABLE
            .iter()
            .map(|row| DeductionCounters::new(row.name))
            .collect(),
        default_sku: Identifier::new("product_001").expect("this is a valid identifier"),
    });
    deduct::add_routes(api, &lab);
    stock::add_routes(api, &lab);
    scoreboard::add_routes(api, &lab);
    strategies::add_routes(api, &lab);
}

impl Lab {
    fn find_strategy(&self, name: &str) -> Result<(&'static Row, &dyn Strategy), Problem> {
        let row = strategy::find(name)
            .map_err(|error| Problem::new(Code::UnknownStrategy, error.to_string()))?;
        let strategy = (self.strategies.get(row))
            .map_err(|error| Problem::new(Code::Unavailable, error.to_string()))?;
        Ok((row, strategy))
    }

    /// Documents the parameter `strategy`, with the names that this instance serves.
    fn document_strategy_parameter(&self, operation: &mut Operation) {
        let served = TABLE.iter().filter(|row| self.strategies.get(row).is_ok());
        let description = "A strategy of the lab; GET /strategies says what each `accepts`. \
            Its shelf has no limits or windows.";
        let schema: RefOr<Schema> = build_string_enum(served.map(|row| row.name))
            .description(Some(description))
            .into();
        (operation.request.properties).insert("strategy".into(), schema);
        operation.query_fields.push("strategy".into());
    }
}

fn convert_error(row: &Row, error: strategy::Error) -> Problem {
    let code = match error {
        strategy::Error::Busy => Code::Busy,
        strategy::Error::LeaseLost => Code::LeaseLost,
        strategy::Error::Reset => Code::Conflict,
        strategy::Error::Unsupported { field, reason } => return Problem::invalid(field, reason),
        // Each strategy has its own shelf, so the shop's hint would name the wrong route.
        strategy::Error::Inventory(crate::inventory::Error::UnknownSku) => {
            let route = format!("PUT /stock/{{sku}}?strategy={}", row.name);
            let detail = format!("this shelf has no such item; stock it with {route}");
            return Problem::new(Code::UnknownSku, detail);
        }
        strategy::Error::Inventory(error) => return error.into(),
    };
    Problem::new(code, error.to_string())
}
