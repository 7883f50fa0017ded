//! The locks on their real servers: one conformance suite, and the faults particular to each.

mod clusters;
mod conformance;
mod flaws;
mod harness;
mod polling;
mod queues;
mod redlock;
mod scoped;
mod watchdog;
