//! Blocks a watchdog just before it renews its lease.
//!
//! A lesson's instance opens a connection before each renewal, and waits until it is closed.

use std::collections::{HashMap, HashSet};

use parking_lot::Mutex;
use tokio::net::TcpStream;

#[derive(Debug, Default)]
pub struct RenewalGate {
    /// The buyers whose next renewal is to be held.
    requested: Mutex<HashSet<char>>,
    /// The connection on which each blocked watchdog waits.
    held: Mutex<HashMap<char, TcpStream>>,
}

impl RenewalGate {
    /// Keeps `connection` open if a hold was requested for `buyer`. Returns whether it did.
    pub fn hold_if_requested(&self, buyer: char, connection: TcpStream) -> bool {
        let is_requested = self.requested.lock().remove(&buyer);
        if is_requested {
            self.held.lock().insert(buyer, connection);
        }
        is_requested
    }

    pub(super) fn request_hold(&self, buyer: char) {
        self.requested.lock().insert(buyer);
    }

    pub(super) fn release_hold(&self, buyer: char) {
        self.requested.lock().remove(&buyer);
        self.held.lock().remove(&buyer);
    }
}
