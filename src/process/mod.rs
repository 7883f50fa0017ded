//! Child processes that never outlive this one: the shop's built-in Redis, and the lab's servers.

mod built_in_redis;
mod child;
mod program;
mod temp_directory;

use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::Duration;

pub use self::built_in_redis::{
    BuiltInRedis, DataDirectoryError, REDIS_DURABLE, REDIS_READY, find_redis_program,
};
pub use self::child::{Launch, Process, wait_for};
pub use self::program::{build_missing_error, find_program, is_executable};
pub use self::temp_directory::TempDirectory;

#[derive(Debug, thiserror::Error)]
pub enum ProcessError {
    #[error("{program} is not installed; run `{install_command}`")]
    Missing {
        program: &'static str,
        install_command: &'static str,
    },
    #[error("{name} {failure}; its log ends:\n{log}")]
    Start {
        name: String,
        failure: StartFailure,
        log: String,
    },
    #[error("the data directory {} is in use by another stocklock or its Redis", .0.display())]
    DataDirectoryInUse(PathBuf),
    #[error("cannot use the data directory {}: {}", .0.display(), .1)]
    DataDirectory(PathBuf, DataDirectoryError),
    #[error("the built-in Redis's temporary directory {} was replaced", .0.display())]
    SocketDirectoryReplaced(PathBuf),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

/// Why a child did not become ready.
#[derive(Debug, thiserror::Error)]
pub enum StartFailure {
    #[error("stopped while starting ({0})")]
    Exited(ExitStatus),
    #[error("was not ready after {0:?}")]
    TimedOut(Duration),
}
