//! The durable Redis that `serve` runs for itself when it is given none.

mod aof;
mod data_directory;
mod error;
mod rdb;

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use self::data_directory::DataDirectory;
use self::error::Corruption;
pub use self::error::DataDirectoryError;
use super::{Launch, Process, ProcessError, TempDirectory, build_missing_error, find_program};

/// What Redis prints once it has started. Versions differ in how they capitalise it.
pub const REDIS_READY: &str = "eady to accept connections";
pub const REDIS_DURABLE: [&str; 4] = ["--appendonly", "yes", "--appendfsync", "always"];

/// Replaying a large append-only file can take minutes.
const LOAD_TIMEOUT: Duration = Duration::from_hours(1);
const CHECK_INTERVAL: Duration = Duration::from_millis(100);
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// A Unix socket's path is limited to about 100 bytes.
const SOCKET_PARENT_MAX_BYTES: usize = 64;
const SOCKET: &str = "redis.sock";
/// What Redis prints when it cannot load its log.
const CORRUPTION_MARKERS: [&str; 5] = [
    "Bad file format",
    "Unexpected end of file",
    "RDB ERROR",
    "Error reading the RDB",
    "MANIFEST FILE ERROR",
];
const CRASH_MARKER: &str = "BUG REPORT END";

/// A Redis that syncs every write to a data directory, and is restarted if it exits.
///
/// It has no TCP port, only a socket in a temporary directory that other users cannot access. The
/// data directory is never removed.
#[derive(Debug)]
pub struct BuiltInRedis {
    supervisor: AbortOnDropHandle<ProcessError>,
    supervisor_ended: CancellationToken,
    process: Arc<Process>,
    data_directory: Arc<DataDirectory>,
}

impl BuiltInRedis {
    /// Whether `data_directory` contains an append-only log.
    pub fn has_data(data_directory: &Path) -> bool {
        let names = [aof::DIRECTORY, aof::SINGLE_FILE];
        names.iter().any(|name| data_directory.join(name).exists())
    }

    /// Starts on the data in `data_directory`, which is created if necessary.
    pub async fn start(data_directory: &Path) -> Result<Self, ProcessError> {
        let program = find_redis_program()?;
        let (data_directory, lock) = DataDirectory::lock(data_directory).await?;
        let data_directory = Arc::new(data_directory);
        prepare_directory(&program, &data_directory).await?;
        let socket_directory = TempDirectory::create(&choose_socket_parent(), ":")?;
        let launch = Launch::new("Redis", &program, REDIS_READY)
            .args(["--port", "0", "--unixsocketperm", "700", "--unixsocket"])
            .args([socket_directory.path().join(SOCKET)])
            .args(["--save", "", "--maxmemory-policy", "noeviction"])
            .args(REDIS_DURABLE)
            // `prepare` has truncated a torn write. Redis would truncate more, and keep no copy.
            .args(["--aof-load-truncated", "no"])
            .args([Path::new("--dir"), data_directory.path()])
            .with_open_file(lock)
            .timeout(LOAD_TIMEOUT);
        let process = Process::start(socket_directory, launch).await;
        let process =
            Arc::new(process.map_err(|error| classify_start_error(error, &data_directory))?);
        // Later checks compare the files with what this one finds.
        (data_directory.check()).map_err(|cause| data_directory.wrap_error(cause))?;

        let supervisor_ended = CancellationToken::new();
        let end_guard = supervisor_ended.clone().drop_guard();
        let supervision = supervise(program, Arc::clone(&process), Arc::clone(&data_directory));
        let supervisor = tokio::spawn(async move {
            let _end_guard = end_guard;
            supervision.await
        });
        Ok(Self {
            supervisor: AbortOnDropHandle::new(supervisor),
            supervisor_ended,
            process,
            data_directory,
        })
    }

    /// The socket, as a `unix://` URL.
    pub fn url(&self) -> String {
        let socket = url::Url::from_file_path(self.process.directory().join(SOCKET));
        format!("unix://{}", socket.expect("the path is absolute").path())
    }

    /// The process. Killing it leads to a restart.
    pub fn process(&self) -> &Process {
        &self.process
    }

    pub fn data_directory(&self) -> Arc<DataDirectory> {
        Arc::clone(&self.data_directory)
    }

    /// Resolves once Redis will not be restarted again. [`stop`](Self::stop) then returns the cause.
    pub async fn wait_for_failure(&self) {
        self.supervisor_ended.cancelled().await;
    }

    /// Shuts Redis down gracefully. Dropping kills it, which loses no acknowledged write.
    pub async fn stop(mut self) -> anyhow::Result<()> {
        self.supervisor.abort();
        match (&mut self.supervisor).await {
            Ok(failure) => Err(failure.into()),
            Err(error) if error.is_panic() => Err(error.into()),
            Err(_) => self.process.terminate().await.map(drop),
        }
    }
}

impl Drop for BuiltInRedis {
    fn drop(&mut self) {
        // The supervisor shares the process, and releases it only when the runtime next runs.
        self.supervisor.abort();
        self.process.kill();
    }
}

pub fn find_redis_program() -> Result<PathBuf, ProcessError> {
    find_program(&["redis-server", "valkey-server"]).ok_or_else(|| {
        build_missing_error(
            "redis-server (or valkey-server)",
            "sudo apt-get install redis-server",
            "brew install redis",
        )
    })
}

fn choose_socket_parent() -> PathBuf {
    let temp_directory = std::env::temp_dir();
    if temp_directory.is_absolute() && temp_directory.as_os_str().len() <= SOCKET_PARENT_MAX_BYTES {
        temp_directory
    } else {
        "/tmp".into()
    }
}

/// Runs until an unrecoverable error, then kills Redis and returns that error.
async fn supervise(
    program: PathBuf,
    process: Arc<Process>,
    data_directory: Arc<DataDirectory>,
) -> ProcessError {
    let failure = tokio::select! {
        biased;
        loss = wait_for_data_loss(&data_directory) => loss,
        failure = run_restart_loop(&program, &process, &data_directory) => failure,
    };
    // No graceful shutdown: another instance may own the directory by now.
    process.kill();
    failure
}

async fn wait_for_data_loss(data_directory: &DataDirectory) -> ProcessError {
    loop {
        match data_directory.check() {
            Err(loss @ DataDirectoryError::FilesLost) => return data_directory.wrap_error(loss),
            _ => sleep(CHECK_INTERVAL).await,
        }
    }
}

async fn run_restart_loop(
    program: &Path,
    process: &Process,
    data_directory: &Arc<DataDirectory>,
) -> ProcessError {
    let mut last_logged_error = None;
    loop {
        sleep(CHECK_INTERVAL).await;
        if let Err(error) = recreate_socket_directory(process.directory()) {
            return error;
        }
        match process.get_exit_status() {
            None if process.directory().join(SOCKET).exists() => continue,
            _ if last_logged_error.is_some() => {}
            None => tracing::warn!("the built-in Redis's socket was removed; restarting it"),
            // Logged here too, since removing a failed rewrite's file may free enough space.
            Some(_) if has_write_failure(process) => {
                tracing::error!(
                    "the built-in Redis could not write, as on a full disk; restarting it"
                );
            }
            Some(status) => tracing::warn!(%status, "the built-in Redis stopped; restarting it"),
        }
        let Err(error) = restart_redis(program, process, data_directory).await else {
            tracing::info!("the built-in Redis is running again");
            last_logged_error = None;
            continue;
        };
        let error = error.to_string();
        if last_logged_error.as_ref() != Some(&error) {
            tracing::error!(error, "cannot restart the built-in Redis; will retry");
        }
        last_logged_error = Some(error);
        sleep(RETRY_DELAY).await;
    }
}

fn has_write_failure(process: &Process) -> bool {
    let log = process.read_log_tail();
    let last_line = log.lines().last().unwrap_or_default();
    last_line.contains("when the AOF fsync policy is 'always'. Exiting")
}

async fn restart_redis(
    program: &Path,
    process: &Process,
    data_directory: &Arc<DataDirectory>,
) -> Result<(), ProcessError> {
    process.kill();
    // In an emptied directory, Redis would start a new log.
    (data_directory.check()).map_err(|cause| data_directory.wrap_error(cause))?;
    prepare_directory(program, data_directory).await?;
    (process.restart().await).map_err(|error| classify_start_error(error, data_directory))
}

async fn prepare_directory(
    program: &Path,
    data_directory: &Arc<DataDirectory>,
) -> Result<(), ProcessError> {
    // First, since `prepare` deletes and truncates files, and Redis moves a backup before loading it.
    let version_check = rdb::check_version(program, data_directory.path()).await;
    version_check.map_err(|cause| data_directory.wrap_error(cause))?;
    let shared = Arc::clone(data_directory);
    let prepared = spawn_blocking(move || shared.prepare()).await;
    (prepared.map_err(io::Error::other)?).map_err(|cause| data_directory.wrap_error(cause))
}

/// Recreates the socket's directory if a temporary-file cleaner has removed it. Its name is known
/// by then, so this fails if another user has created that path, and could impersonate Redis.
fn recreate_socket_directory(directory: &Path) -> Result<(), ProcessError> {
    let mut builder = DirBuilder::new();
    // If this fails, so does the restart, which is retried.
    let _ = builder.recursive(true).mode(0o700).create(directory);
    let user_id = rustix::process::geteuid().as_raw();
    match directory.symlink_metadata() {
        Ok(metadata) if !metadata.is_dir() || metadata.uid() != user_id => {
            Err(ProcessError::SocketDirectoryReplaced(directory.to_owned()))
        }
        _ => Ok(()),
    }
}

/// Turns a failure to load the AOF into a typed error. Redis exits with 1 for every failure, so
/// only its output identifies this one.
fn classify_start_error(error: ProcessError, data_directory: &DataDirectory) -> ProcessError {
    let ProcessError::Start { log, .. } = &error else {
        return error;
    };
    let cause = match CORRUPTION_MARKERS
        .into_iter()
        .find(|marker| log.contains(marker))
    {
        Some(message) => Corruption::RejectedByRedis { message }.into(),
        None if log.contains(CRASH_MARKER) => DataDirectoryError::CrashedOnLoad,
        None => return error,
    };
    data_directory.wrap_error(cause)
}
