//! The shop.

mod chaos;
mod durability;
mod migration;
mod operator;
mod service;
mod storage;
