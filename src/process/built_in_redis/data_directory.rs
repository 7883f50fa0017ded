//! The built-in Redis's data directory: locking, repair before a start, and detection of lost files.

use std::collections::HashMap;

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::aof::{self, Ending, Manifest};
use super::error::{Corruption, DataDirectoryError};
use crate::process::ProcessError;

const LOCK_FILE: &str = "stocklock.lock";
/// After an instance is killed, its Redis briefly continues to hold the directory's lock.
const LOCK_TIMEOUT: Duration = Duration::from_secs(3);
const LOCK_RETRY_DELAY: Duration = Duration::from_millis(100);
/// With less free space than this, Redis would start and then exit at one of the next sales.
const MIN_FREE_BYTES: usize = 1 << 20;
/// A rewrite changes the manifest twice, and may do so while it is being compared with the files.
const MAX_SCAN_ATTEMPTS: usize = 3;

#[derive(Debug)]
pub struct DataDirectory {
    path: PathBuf,
    last_snapshot: Mutex<Snapshot>,
}

/// What the last check found.
#[derive(Debug, Default)]
struct Snapshot {
    files: HashMap<PathBuf, Fingerprint>,
    log_number: u64,
    is_lost: bool,
}

#[derive(Debug)]
struct Fingerprint {
    device_and_inode: (u64, u64),
    length: u64,
}

impl DataDirectory {
    /// Creates the directory if necessary, and locks it until the returned file is closed. Two
    /// servers appending to one log would corrupt it.
    pub(super) async fn lock(path: &Path) -> Result<(Self, File), ProcessError> {
        let wrap_error =
            |error: io::Error| ProcessError::DataDirectory(path.to_owned(), error.into());
        let created = DirBuilder::new().recursive(true).mode(0o700).create(path);
        let lock = created
            .and_then(|()| File::create(path.join(LOCK_FILE)))
            .map_err(wrap_error)?;
        let deadline = Instant::now() + LOCK_TIMEOUT;
        while let Err(lock_error) = lock.try_lock() {
            match lock_error {
                TryLockError::Error(error) => return Err(wrap_error(error)),
                TryLockError::WouldBlock if Instant::now() > deadline => {
                    return Err(ProcessError::DataDirectoryInUse(path.to_owned()));
                }
                TryLockError::WouldBlock => sleep(LOCK_RETRY_DELAY).await,
            }
        }
        let path = path.canonicalize().map_err(wrap_error)?;
        let last_snapshot = Mutex::default();
        Ok((
            Self {
                path,
                last_snapshot,
            },
            lock,
        ))
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn wrap_error(&self, cause: DataDirectoryError) -> ProcessError {
        ProcessError::DataDirectory(self.path.clone(), cause)
    }

    /// Fails if Redis's next start would not find what it writes now. Once files have been lost,
    /// it fails permanently. It costs a few system calls.
    pub fn check(&self) -> Result<(), DataDirectoryError> {
        let mut last_snapshot = self.last_snapshot.lock();
        if !last_snapshot.is_lost {
            match self.scan_files() {
                Ok(snapshot) if snapshot.is_continuation_of(&last_snapshot) => {
                    *last_snapshot = snapshot
                }
                Err(error) if !is_missing(&error) => return Err(error.into()),
                _ => last_snapshot.is_lost = true,
            }
        }
        match last_snapshot.is_lost {
            true => Err(DataDirectoryError::FilesLost),
            false => Ok(()),
        }
    }

    fn scan_files(&self) -> io::Result<Snapshot> {
        let scan_once = || {
            let Manifest { files, current } = Manifest::read(&self.path)?;
            let fixed = [LOCK_FILE, aof::DIRECTORY].map(|name| self.path.join(name));
            let files = (files.into_iter().chain(fixed))
                .map(|path| Fingerprint::read(&path).map(|fingerprint| (path, fingerprint)));
            Ok(Snapshot {
                files: files.collect::<io::Result<_>>()?,
                log_number: current.map_or(0, |(number, _)| number),
                is_lost: false,
            })
        };
        (1..MAX_SCAN_ATTEMPTS).fold(scan_once(), |result, _| result.or_else(|_| scan_once()))
    }

    /// Cleans up after an unclean shutdown. Redis must not be running.
    pub(super) fn prepare(&self) -> Result<(), DataDirectoryError> {
        for entry in fs::read_dir(&self.path)? {
            let entry = entry?;
            if (entry.file_name().to_string_lossy()).starts_with("temp-rewriteaof-") {
                fs::remove_file(entry.path())?;
            }
        }
        // A real write also detects an exceeded quota and a read-only file system.
        tempfile::tempfile_in(&self.path)?.write_all(&vec![1; MIN_FREE_BYTES])?;
        self.repair_log()
    }

    fn repair_log(&self) -> Result<(), DataDirectoryError> {
        let (files, log) = match Manifest::read(&self.path) {
            Ok(Manifest {
                files,
                current: Some((_, log)),
            }) => (files, log),
            Err(error) if !is_missing(&error) => return Err(error.into()),
            // Redis would start without those commands, and overwrite them.
            _ if self.has_commands() => return Err(Corruption::InvalidManifest.into()),
            _ => return Ok(()),
        };
        for file in files {
            if !file.try_exists()? {
                let file_name = get_file_name(&file);
                return Err(Corruption::MissingFile { file_name }.into());
            }
        }
        let bytes = fs::read(&log)?;
        let valid_length = match aof::classify_ending(&bytes) {
            Ending::Complete => return Ok(()),
            Ending::Torn(valid_length) => valid_length,
            Ending::Corrupt(offset) => {
                let file_name = get_file_name(&log);
                return Err(Corruption::UnreadableFile { file_name, offset }.into());
            }
        };

        let copy = self.save_copy(&bytes)?;
        let file = File::options().write(true).open(&log)?;
        {
            // Under the lock, or a concurrent check would report the shorter file as a loss.
            let mut last_snapshot = self.last_snapshot.lock();
            file.set_len(valid_length as u64)?;
            if let Some(fingerprint) = last_snapshot.files.get_mut(&log) {
                fingerprint.length = valid_length as u64;
            }
        }
        file.sync_all()?;
        tracing::warn!(cut_bytes = bytes.len() - valid_length, copy = %copy.display(), "truncated an incomplete write at the end of Redis's log");
        Ok(())
    }

    fn save_copy(&self, log: &[u8]) -> io::Result<PathBuf> {
        let mut builder = tempfile::Builder::new();
        let mut copy = (builder.prefix("torn-").suffix(".aof")).tempfile_in(&self.path)?;
        copy.write_all(log)?;
        copy.as_file().sync_all()?;
        File::open(&self.path)?.sync_all()?;
        Ok(copy.keep()?.1)
    }

    fn has_commands(&self) -> bool {
        let entries = fs::read_dir(self.path.join(aof::DIRECTORY));
        entries.into_iter().flatten().flatten().any(|entry| {
            entry.file_name().to_string_lossy().ends_with(".incr.aof")
                && entry.metadata().is_ok_and(|file| file.len() > 0)
        })
    }
}

impl Snapshot {
    /// Redis only appends to a file, or switches to files with new names and a higher number.
    fn is_continuation_of(&self, earlier: &Self) -> bool {
        self.log_number >= earlier.log_number
            && self.files.iter().all(|(path, current)| {
                earlier.files.get(path).is_none_or(|previous| {
                    current.device_and_inode == previous.device_and_inode
                        && current.length >= previous.length
                })
            })
    }
}

impl Fingerprint {
    fn read(path: &Path) -> io::Result<Self> {
        let metadata = fs::metadata(path)?;
        Ok(Self {
            device_and_inode: (metadata.dev(), metadata.ino()),
            length: if metadata.is_file() {
                metadata.len()
            } else {
                0
            },
        })
    }
}

fn get_file_name(file: &Path) -> String {
    file.file_name().unwrap_or_default().display().to_string()
}

fn is_missing(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}
