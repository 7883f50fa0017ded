//! The servers and proxies that the experiments share.

mod proxy;
mod servers;
mod wire;
