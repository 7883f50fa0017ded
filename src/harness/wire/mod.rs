//! A protocol-aware proxy between a client and Redis, Postgres or MySQL.
//!
//! A [`Tap`] records each request with its reply. It can also hold each request until it is
//! released, and drop a reply.

mod link;
mod message;
mod mysql;
mod mysql_values;
mod postgres;
mod postgres_values;
mod redis;
mod resp;
mod sql_text;
mod tap;
#[cfg(test)]
mod tests;
mod traffic;

pub use self::message::{
    Access, Exchange, MAX_MESSAGE_BYTES, MAX_RECORDED_BYTES, ProtocolError, Request, SessionStatus,
    Store, escape_bytes,
};

pub use self::redis::classify_access;
pub use self::tap::Tap;
pub use self::traffic::{Delivery, PendingRequest};
#[cfg(test)]
pub(crate) use self::{message::Codec, postgres::PostgresCodec, redis::RedisCodec};
