//! Distributed locks on Redis, etcd, ZooKeeper and Postgres, for any tokio program.
//!
//! [`lock`] has the locks, and [`store`] their connections. The hidden modules make up the
//! `stocklock` program. They are public only for its tests, and may change in any release.
//!
//! | Feature | Adds |
//! |---|---|
//! | none | The Redis locks |
//! | `tls` | `rediss://` URLs |
//! | `etcd`, `zookeeper`, `postgres` | The lock on that store |
//! | `cli` (the default) | All of these, and the `stocklock` program |

// Parts of `store` and `probe` serve only the program.
#![cfg_attr(not(feature = "cli"), allow(dead_code))]

pub mod lock;
#[doc(hidden)]
pub mod probe;
pub mod store;
mod timer;

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod bench;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod check;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod harness;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod history;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod http;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod inventory;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod lab_api;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod lessons;
#[cfg(feature = "cli")]
mod millis;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod process;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod strategy;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod web;
