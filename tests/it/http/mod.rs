//! The HTTP server.

mod connections;
mod discovery;
mod scoreboard;
mod server;
