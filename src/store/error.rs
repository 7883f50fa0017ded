//! Store errors: whether the command may have run, and a typed cause.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

type Source = Box<dyn Error + Send + Sync>;

/// A failed store command, classified by whether it may have taken effect.
#[derive(Debug, Clone, thiserror::Error)]
pub enum StoreError {
    /// The command did not run and never will.
    #[error("{0}")]
    Unavailable(Cause),
    /// The command may have run, or may still run.
    #[error("{0}")]
    Unknown(Cause),
}

/// The cause of a [`StoreError`]. It is one pointer, so results stay small and clones are cheap.
#[derive(Debug, Clone, thiserror::Error)]
#[error(transparent)]
pub struct Cause(Arc<CauseKind>);

/// The code of a [`Cause`], with its values. `server` is a label such as `Redis at HOST:PORT`.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message describes its fields")]
pub enum CauseKind {
    /// No connection could be opened.
    #[error("cannot connect to {server}: {}", find_root_cause(&**source))]
    Connect { server: String, source: Source },
    /// An open connection failed before the reply arrived.
    #[error("no reply from {server}: {}", find_root_cause(&**source))]
    NoReply { server: String, source: Source },
    /// A timeout elapsed.
    #[error("{operation} timed out after {timeout:?}")]
    Timeout {
        operation: String,
        timeout: Duration,
    },
    /// The server replied with an error.
    #[error("{server} replied {code} {message}")]
    ServerReply {
        server: String,
        code: String,
        message: String,
    },
    /// The reply could not be decoded.
    #[error("unexpected reply from {server}: {source}")]
    UnexpectedReply { server: String, source: Source },
    /// `cause` occurred in the step that `context` names.
    #[error("{context}: {cause}")]
    Context {
        context: &'static str,
        #[source]
        cause: Cause,
    },
    /// A failure that the caller of the store has detected, with its own code and values.
    #[error(transparent)]
    Caller(Source),
    /// A failure that no caller handles specially.
    #[error("{0}")]
    Other(String),
}

/// An invalid address. The message never includes the address, which may contain a password.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadAddress(pub String);

impl StoreError {
    /// The cause, for either variant.
    pub fn cause(&self) -> &Cause {
        let (Self::Unavailable(cause) | Self::Unknown(cause)) = self;
        cause
    }

    /// The server's error code, if it replied with one: a Redis prefix such as `CLUSTERDOWN`, a
    /// Postgres SQLSTATE, or etcd's gRPC status number.
    pub fn server_code(&self) -> Option<&str> {
        self.cause().server_code()
    }

    /// Reclassifies the failure of a step that changes nothing even if it ran, such as a read.
    pub(crate) fn without_effect(self) -> Self {
        Self::Unavailable(self.into_cause())
    }

    /// Reclassifies the failure of a step that follows a write.
    pub(crate) fn into_unknown(self) -> Self {
        Self::Unknown(self.into_cause())
    }

    pub(crate) fn into_cause(self) -> Cause {
        let (Self::Unavailable(cause) | Self::Unknown(cause)) = self;
        cause
    }
}

impl Cause {
    /// The code and its values.
    pub fn kind(&self) -> &CauseKind {
        &self.0
    }

    fn server_code(&self) -> Option<&str> {
        match self.kind() {
            CauseKind::ServerReply { code, .. } => Some(code),
            CauseKind::Context { cause, .. } => cause.server_code(),
            _ => None,
        }
    }

    pub(crate) fn from_connect_error(server: impl Into<String>, source: impl Into<Source>) -> Self {
        Self::from(CauseKind::Connect {
            server: server.into(),
            source: source.into(),
        })
    }

    pub(crate) fn from_lost_reply(server: impl Into<String>, source: impl Into<Source>) -> Self {
        Self::from(CauseKind::NoReply {
            server: server.into(),
            source: source.into(),
        })
    }

    pub(crate) fn from_timeout(operation: impl Into<String>, timeout: Duration) -> Self {
        let operation = operation.into();
        CauseKind::Timeout { operation, timeout }.into()
    }

    pub(crate) fn from_server_reply(server: impl Into<String>, code: &str, message: &str) -> Self {
        Self::from(CauseKind::ServerReply {
            server: server.into(),
            code: code.to_owned(),
            message: message.to_owned(),
        })
    }

    pub(crate) fn from_unexpected_reply(
        server: impl Into<String>,
        source: impl Into<Source>,
    ) -> Self {
        Self::from(CauseKind::UnexpectedReply {
            server: server.into(),
            source: source.into(),
        })
    }

    pub(crate) fn from_error(error: impl Into<Source>) -> Self {
        CauseKind::Caller(error.into()).into()
    }

    pub(crate) fn with_context(self, context: &'static str) -> Self {
        let cause = self;
        CauseKind::Context { context, cause }.into()
    }
}

impl From<CauseKind> for Cause {
    #[cold]
    fn from(kind: CauseKind) -> Self {
        Self(Arc::new(kind))
    }
}

impl From<String> for Cause {
    fn from(message: String) -> Self {
        CauseKind::Other(message).into()
    }
}

impl From<&str> for Cause {
    fn from(message: &str) -> Self {
        message.to_owned().into()
    }
}

/// The client libraries' own messages omit the root cause.
fn find_root_cause<'a>(mut error: &'a (dyn Error + 'static)) -> &'a dyn Error {
    while let Some(source) = error.source() {
        error = source;
    }
    error
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;

    #[test]
    fn the_server_code_survives_context_and_reclassification() {
        let cause = Cause::from_server_reply("Redis", "OOM", "no memory");
        let error = StoreError::Unknown(cause.with_context("cannot sell")).without_effect();
        assert!(matches!(error, StoreError::Unavailable(_)));
        assert_eq!(error.server_code(), Some("OOM"));
        assert_eq!(
            error.to_string(),
            "cannot sell: Redis replied OOM no memory"
        );
    }

    #[test]
    fn a_message_is_never_parsed_for_a_code() {
        let error = StoreError::Unavailable("Redis replied OOM".into());
        assert_eq!(error.server_code(), None);
    }

    #[test]
    fn a_cause_keeps_its_source_error() {
        let cause = Cause::from_connect_error("Redis", io::Error::from(io::ErrorKind::TimedOut));
        let source = cause.source().unwrap().downcast_ref::<io::Error>();
        assert_eq!(source.unwrap().kind(), io::ErrorKind::TimedOut);
    }

    #[test]
    fn an_error_is_two_words() {
        assert_eq!(size_of::<StoreError>(), 2 * size_of::<usize>());
    }
}
