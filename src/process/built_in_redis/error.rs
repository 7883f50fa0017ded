//! Why the built-in Redis cannot use its data directory.

use std::io::{self, ErrorKind};
use std::path::PathBuf;

const RECOVERY_HINT: &str = "keep this directory, and restore into a new one";

#[derive(Debug, thiserror::Error)]
pub enum DataDirectoryError {
    #[error("its files were deleted, replaced or truncated while Redis was using them")]
    FilesLost,
    #[error("the disk is full: {0}")]
    DiskFull(io::Error),
    #[error(
        "Redis's log is damaged ({0}), and starting from it could lose confirmed sales; {RECOVERY_HINT}"
    )]
    Corrupt(Corruption),
    #[error("Redis crashed while starting, as it does when its log is damaged; {RECOVERY_HINT}")]
    CrashedOnLoad,
    #[error(
        "{writer} wrote it in RDB version {version}, which {reader} ({}) cannot load; no data was \
         changed, so put {writer} or a later version first on PATH, as redis-server",
        .program.display()
    )]
    UnsupportedRdbVersion {
        version: u32,
        writer: String,
        reader: String,
        program: PathBuf,
    },
    #[error(transparent)]
    Io(io::Error),
}

/// The evidence that the append-only log is corrupt.
#[derive(Debug, thiserror::Error)]
pub enum Corruption {
    #[error("its manifest is missing or truncated")]
    InvalidManifest,
    #[error("{file_name} is missing")]
    MissingFile { file_name: String },
    #[error("{file_name} is unreadable after byte {offset}")]
    UnreadableFile { file_name: String, offset: usize },
    #[error("Redis reports \"{message}\"")]
    RejectedByRedis { message: &'static str },
}

impl From<io::Error> for DataDirectoryError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Self::DiskFull(error),
            _ => Self::Io(error),
        }
    }
}

impl From<Corruption> for DataDirectoryError {
    fn from(corruption: Corruption) -> Self {
        Self::Corrupt(corruption)
    }
}
