//! What every command shares: environment variables and logging.

mod empty_variables;
mod logging;
