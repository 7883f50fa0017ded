//! The checkers, on histories that are wrong in known ways.

mod orders;
mod stock;
mod timeline;
