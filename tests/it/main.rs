//! Integration tests, on real servers and real processes. One binary, so that it links once.
//!
//! The directories mirror those of `src`.

mod architecture;
mod bench;
mod check;
mod cli;
mod harness;

mod http;
mod inventory;
mod lessons;
mod lock;
mod process;
mod store;
mod strategy;
mod support;
