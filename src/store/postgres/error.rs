//! Classifies Postgres failures as permanent or transient.

use std::error::Error as _;
use std::io;

use rustls::CertificateError;
use tokio_postgres::error::{DbError, Severity, SqlState};

use super::connector::HandshakeError;
use crate::store::{Cause, StoreError};

pub(super) const SERVER: &str = "Postgres";
/// SQLSTATEs or their classes: unsupported feature, invalid setting, read-only server, rejected
/// login, unknown database, unknown schema, and missing privilege or table.
const PERMANENT_STATES: [&str; 7] = ["0A", "22023", "25006", "28", "3D", "3F", "42"];
/// PgBouncer's rejections, and the SQLSTATE that Postgres uses for each.
const PGBOUNCER_STATES: [(&str, &str); 6] = [
    ("authentication failed", "28P01"),
    ("login rejected", "28000"),
    ("no such database", "3D000"),
    ("no such user", "28000"),
    ("SSL required", "28000"),
    ("unsupported startup parameter", "42704"),
];

/// Why Postgres cannot be used.
#[derive(Debug, thiserror::Error)]
pub(crate) enum PostgresError {
    /// Persists until the URL or the server's configuration changes: login, TLS or privileges.
    #[error("{0}")]
    Permanent(Cause),
    /// The server is down, starting, overloaded or out of connections.
    #[error("{0}")]
    Transient(Cause),
}

/// A failed TLS handshake, and its remedy. No variant can occur in the `sslmode` that it recommends:
/// `no-verify` raises no `InvalidCertificate`, and `disable` starts no handshake.
#[derive(Debug, thiserror::Error)]
enum TlsFailure {
    #[error(
        "{0}; give its authority as sslrootcert=FILE and use a host that it names, or set \
         sslmode=no-verify to encrypt without verifying the server"
    )]
    UntrustedCertificate(rustls::Error),
    #[error(
        "the server's certificate or its issuer is X.509 v1, which cannot be verified; reissue it \
         as X.509 v3, or set sslmode=no-verify to encrypt without verifying the server"
    )]
    CertificateVersion,
    #[error(
        "the TLS handshake failed: {0}; the server needs TLS 1.2 or later and a certificate key \
         that is RSA (2048 to 8192 bits), P-256, P-384, Ed25519 or, with TLS 1.3, P-521; or set \
         sslmode=disable to connect without encryption"
    )]
    Handshake(String),
}

impl TlsFailure {
    fn from_error(error: &tokio_postgres::Error) -> Option<Self> {
        let HandshakeError(io_error) = error.source()?.downcast_ref()?;
        Some(match find_tls_error(error) {
            Some(rustls::Error::InvalidCertificate(CertificateError::Other(cause)))
                if cause.0.downcast_ref() == Some(&webpki::Error::UnsupportedCertVersion) =>
            {
                Self::CertificateVersion
            }
            Some(cause @ rustls::Error::InvalidCertificate(_)) => {
                Self::UntrustedCertificate(cause.clone())
            }
            Some(rustls::Error::General(message)) => Self::Handshake(message.clone()),
            _ => Self::Handshake(io_error.to_string()),
        })
    }
}

impl PostgresError {
    pub(super) fn from_connect_error(error: tokio_postgres::Error) -> Self {
        let classify = select_variant(&error);
        let cause = match (error.as_db_error(), TlsFailure::from_error(&error)) {
            (Some(reply), _) => convert_reply(reply).with_context("cannot connect to Postgres"),
            (_, Some(failure)) => Cause::from_connect_error(SERVER, failure),
            _ => Cause::from_connect_error(SERVER, error),
        };
        classify(cause)
    }

    pub(in crate::store) fn from_query_error(
        context: &'static str,
        error: tokio_postgres::Error,
    ) -> Self {
        let classify = select_variant(&error);
        classify(StoreError::from(error).into_cause().with_context(context))
    }
}

fn select_variant(error: &tokio_postgres::Error) -> fn(Cause) -> PostgresError {
    let is_permanent = match (error.as_db_error(), find_io_error(error)) {
        (Some(reply), _) => {
            let state = get_sqlstate(reply);
            (PERMANENT_STATES.iter()).any(|prefix| state.starts_with(prefix))
        }
        (_, Some(_)) => find_tls_error(error).is_some(),
        // The driver's own rejections, such as of a server without TLS, have a source. A closed
        // connection has none.
        _ => error.source().is_some(),
    };
    match is_permanent {
        true => PostgresError::Permanent,
        false => PostgresError::Transient,
    }
}

/// PgBouncer reports outages and rejections alike as 08P01, so only its message distinguishes them.
/// This is the one function that reads a message; its callers use the code.
fn get_sqlstate(reply: &DbError) -> &str {
    let is_generic = *reply.code() == SqlState::PROTOCOL_VIOLATION;
    let translation =
        (PGBOUNCER_STATES.iter()).find(|(text, _)| is_generic && reply.message().contains(text));
    translation.map_or(reply.code().code(), |(_, state)| state)
}

fn convert_reply(reply: &DbError) -> Cause {
    Cause::from_server_reply(SERVER, get_sqlstate(reply), reply.message())
}

pub(super) fn find_io_error(error: &tokio_postgres::Error) -> Option<&io::Error> {
    let source = error.source()?;
    match source.downcast_ref() {
        Some(HandshakeError(io_error)) => Some(io_error),
        None => source.downcast_ref(),
    }
}

fn find_tls_error(error: &tokio_postgres::Error) -> Option<&rustls::Error> {
    find_io_error(error)?.get_ref()?.downcast_ref()
}

impl From<PostgresError> for StoreError {
    fn from(error: PostgresError) -> Self {
        let (PostgresError::Permanent(cause) | PostgresError::Transient(cause)) = error;
        Self::Unavailable(cause)
    }
}

impl From<tokio_postgres::Error> for StoreError {
    fn from(error: tokio_postgres::Error) -> Self {
        match error.as_db_error() {
            // ERROR rolls the statement back. FATAL may have come after the commit.
            Some(reply) if reply.parsed_severity() == Some(Severity::Error) => {
                Self::Unavailable(convert_reply(reply))
            }
            Some(reply) => Self::Unknown(convert_reply(reply)),
            None => Self::Unknown(Cause::from_lost_reply(SERVER, error)),
        }
    }
}
