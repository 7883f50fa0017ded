//! Connections to the data stores.

mod errors;
mod postgres;
mod scripts;
