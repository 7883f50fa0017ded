//! What `bench`, the lessons, `check` and the page share: real servers, proxies, faults and load.

pub mod backup;
pub mod client;
pub mod deployment;
pub mod faults;
pub mod load;
pub mod load_balancer;
pub mod port;
pub mod proxy;
pub mod renewal_gate;
pub mod servers;
pub mod spread;
pub mod wire;

/// A strategy that could not be run.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Unavailable {
    pub strategy: String,
    /// The cause, with the command that fixes it if there is one.
    pub reason: String,
}
