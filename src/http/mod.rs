//! The shop's routes, errors, authorization and limits. No other module knows its wire format.

mod access;
mod api;
mod client_stream;
mod explain;
mod home;
mod input;
mod openapi;
mod operation;
mod problem;
pub mod routes;
mod schemas;
mod server;
mod storage_check;
mod telemetry;
pub mod values;

pub use self::access::{Access, Role, Token};
pub use self::api::{Api, NoParameters};
pub use self::explain::explain;
pub use self::home::add_home;
pub use self::input::Extended;
pub use self::operation::Operation;
pub use self::problem::{Code, HandlerResult, Problem, respond_idempotent, respond_ok};
pub use self::schemas::build_string_enum;
pub use self::server::{Limits, listen, run};
pub use self::storage_check::StorageCheck;
pub use self::telemetry::{DeductionCounters, Success, Telemetry};
