//! Logs when a periodic task starts to fail, fails with a new cause or recovers, and not on every run.

use std::mem::{Discriminant, discriminant};

use super::{AdmissionError, Error};
use crate::store::CauseKind;

/// An error without the values that change from one attempt to the next.
#[derive(PartialEq, Eq)]
enum ErrorKind {
    Admission(Discriminant<AdmissionError>),
    Store(Discriminant<CauseKind>, Option<String>),
    Other,
}

/// Formats an error for an operator.
pub type ErrorFormatter = fn(&Error) -> String;

pub(super) struct FailureLog {
    task: String,
    format_error: ErrorFormatter,
    /// The kind of the last error, while the task is failing.
    last_error_kind: Option<ErrorKind>,
}

impl FailureLog {
    pub fn new(task: String, format_error: ErrorFormatter) -> Self {
        Self {
            task,
            format_error,
            last_error_kind: None,
        }
    }

    pub fn record_result<T>(&mut self, result: &Result<T, Error>) {
        let error_kind = result.as_ref().err().map(|error| match error {
            Error::Admission(error) => ErrorKind::Admission(discriminant(error)),
            Error::Store(error) => ErrorKind::Store(
                discriminant(error.cause().kind()),
                error.server_code().map(str::to_owned),
            ),
            _ => ErrorKind::Other,
        });
        match result {
            _ if error_kind == self.last_error_kind => {}
            Ok(_) => tracing::info!(task = self.task, "recovered"),
            Err(error @ Error::Admission(cause)) if !cause.is_transient() => {
                tracing::error!(
                    task = self.task,
                    error = (self.format_error)(error),
                    "stopped"
                );
            }
            Err(error) => tracing::warn!(
                task = self.task,
                error = (self.format_error)(error),
                "failing; will retry"
            ),
        }
        self.last_error_kind = error_kind;
    }
}
