//! A child process that can be killed, paused and restarted, and that never outlives its parent.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ExitStatus, Stdio};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};
use tokio::time::{Instant, sleep};

use super::{ProcessError, StartFailure, TempDirectory};

/// Long, because a JVM on a busy machine is slow. A child that exits is noticed at once.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(10);
const LOG_TAIL_LINES: usize = 20;

/// How to start a process, each time that it is started.
#[derive(Debug)]
pub struct Launch {
    name: String,
    program: PathBuf,
    ready_text: &'static str,
    arguments: Vec<OsString>,
    environment: Vec<(OsString, Option<OsString>)>,
    user_id: Option<u32>,
    inherited_file: Option<File>,
    timeout: Duration,
}

impl Launch {
    /// `program`, called `name` in errors, is ready once it prints `ready_text`.
    pub fn new(name: &str, program: impl Into<PathBuf>, ready_text: &'static str) -> Self {
        Self {
            name: name.to_owned(),
            program: program.into(),
            ready_text,
            arguments: Vec::new(),
            environment: Vec::new(),
            user_id: None,
            inherited_file: None,
            timeout: DEFAULT_TIMEOUT,
        }
    }

    #[must_use]
    pub fn args(mut self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.arguments.extend(
            arguments
                .into_iter()
                .map(|argument| argument.as_ref().to_owned()),
        );
        self
    }

    #[must_use]
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.environment.push((name.into(), Some(value.into())));
        self
    }

    /// Removes the inherited environment variables whose names start with `prefix`.
    #[must_use]
    pub fn without_env(mut self, prefix: &str) -> Self {
        let names = std::env::vars_os().map(|(name, _)| name);
        let removed = names.filter(|name| name.to_string_lossy().starts_with(prefix));
        self.environment.extend(removed.map(|name| (name, None)));
        self
    }

    /// Runs as this user and group, which requires root.
    #[must_use]
    pub fn user(mut self, id: u32) -> Self {
        self.user_id = Some(id);
        self
    }

    /// Keeps `file` open in the child, so that a lock on it lasts until the child has exited too.
    #[must_use]
    pub fn with_open_file(mut self, file: File) -> Self {
        self.inherited_file = Some(file);
        self
    }

    /// Sets how long the child may take to become ready.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }
}

/// A running child. Dropping it kills the child and removes its temporary directory, and so does
/// the parent's exit.
///
/// It works from any runtime or thread. Signals go to the child's whole process group.
#[derive(Debug)]
pub struct Process {
    launch: Launch,
    child: Mutex<Option<Child>>,
    temp_directory: TempDirectory,
}

impl Process {
    /// Starts a child in `temp_directory` and waits until it is ready.
    pub async fn start(
        temp_directory: TempDirectory,
        launch: Launch,
    ) -> Result<Self, ProcessError> {
        let process = Self {
            launch,
            child: Mutex::default(),
            temp_directory,
        };
        process.restart().await?;
        Ok(process)
    }

    /// Kills the child if it still runs, starts it as before and waits until it is ready.
    pub async fn restart(&self) -> Result<(), ProcessError> {
        self.kill();
        let log_start = self.spawn()?;
        let deadline = Instant::now() + self.launch.timeout;
        loop {
            let exit_status = self.get_exit_status();
            let log = self.read_log_from(log_start);
            let failure = match exit_status {
                Some(status) => StartFailure::Exited(status),
                None if log.contains(self.launch.ready_text) => return Ok(()),
                None if Instant::now() > deadline => StartFailure::TimedOut(self.launch.timeout),
                None => {
                    sleep(POLL_INTERVAL).await;
                    continue;
                }
            };
            self.kill();
            return Err(ProcessError::Start {
                name: self.launch.name.clone(),
                failure,
                log: get_last_lines(&log),
            });
        }
    }

    /// Sends SIGKILL, and returns once the child has exited.
    pub fn kill(&self) {
        let mut child = self.child.lock();
        if let Some(child) = child.as_mut()
            && signal_group(child, Signal::KILL)
        {
            let _ = child.wait();
        }
        self.temp_directory.clear_process_id();
    }

    /// Sends SIGSTOP, and returns once the child has stopped.
    pub fn pause(&self) {
        let mut child = self.child.lock();
        if let Some(child) = child.as_mut()
            && signal_group(child, Signal::STOP)
        {
            let states = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            let pid = Pid::from_child(child);
            let _ = rustix::io::retry_on_intr(|| waitid(WaitId::Pid(pid), states));
        }
    }

    pub fn resume(&self) {
        self.signal(Signal::CONT);
    }

    /// Sends SIGTERM, and waits for the child to exit.
    pub async fn terminate(&self) -> anyhow::Result<ExitStatus> {
        self.signal(Signal::TERM);
        self.resume();
        wait_for("a child to exit after SIGTERM", || async {
            self.get_exit_status()
        })
        .await
    }

    /// Sends any signal, without waiting for its effect.
    pub fn signal(&self, signal: Signal) {
        if let Some(child) = self.child.lock().as_mut() {
            signal_group(child, signal);
        }
    }

    pub fn get_exit_status(&self) -> Option<ExitStatus> {
        let mut child = self.child.lock();
        let status = child.as_mut()?.try_wait().ok()??;
        self.temp_directory.clear_process_id();
        Some(status)
    }

    /// The id of the child that was started last.
    pub fn id(&self) -> u32 {
        self.child.lock().as_ref().map_or(0, Child::id)
    }

    /// The child's temporary directory, which is also its working directory.
    pub fn directory(&self) -> &Path {
        self.temp_directory.path()
    }

    /// All that the child has printed, on either stream, over all its starts.
    pub fn read_log(&self) -> String {
        self.read_log_from(0)
    }

    pub fn read_log_tail(&self) -> String {
        get_last_lines(&self.read_log())
    }

    /// Returns the offset in the log at which this start's output begins.
    fn spawn(&self) -> io::Result<u64> {
        let launch = &self.launch;
        let mut options = File::options();
        let log = options
            .create(true)
            .append(true)
            .open(self.get_log_path())?;
        let log_start = log.metadata()?.len();
        let program = std::path::absolute(&launch.program)?;
        let mut command = self.temp_directory.build_command(program.as_os_str())?;
        command
            .args(&launch.arguments)
            .current_dir(self.directory());
        command.stderr(log).stdin(match &launch.inherited_file {
            Some(file) => file.try_clone()?.into(),
            None => Stdio::null(),
        });
        for (name, value) in &launch.environment {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        if let Some(id) = launch.user_id {
            command.uid(id).gid(id);
        }
        let mut child = self.child.lock();
        *child = Some(command.spawn()?);
        Ok(log_start)
    }

    fn get_log_path(&self) -> PathBuf {
        self.directory().join("log")
    }

    fn read_log_from(&self, offset: u64) -> String {
        let mut bytes = Vec::new();
        let read = File::open(self.get_log_path()).and_then(|mut log| {
            log.seek(SeekFrom::Start(offset))?;
            log.read_to_end(&mut bytes)
        });
        match read {
            Ok(_) => String::from_utf8_lossy(&bytes).into_owned(),
            Err(error) => format!("(cannot read the log: {error})"),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Returns whether the child was running. Its id cannot be reused until it has been reaped.
fn signal_group(child: &mut Child, signal: Signal) -> bool {
    matches!(child.try_wait(), Ok(None))
        && kill_process_group(Pid::from_child(child), signal).is_ok()
}

fn get_last_lines(log: &str) -> String {
    let lines: Vec<_> = log.lines().collect();
    lines[lines.len().saturating_sub(LOG_TAIL_LINES)..].join("\n")
}

/// Polls `probe` until it returns `Some`, for up to a minute. `description` names the condition in
/// the timeout error.
pub async fn wait_for<T, F: Future<Output = Option<T>>>(
    description: &'static str,
    mut probe: impl FnMut() -> F,
) -> anyhow::Result<T> {
    let poll = async {
        loop {
            if let Some(value) = probe().await {
                return value;
            }
            sleep(POLL_INTERVAL).await;
        }
    };
    let result = tokio::time::timeout(DEFAULT_TIMEOUT, poll).await;
    result.map_err(|_| {
        anyhow::anyhow!("timed out after {DEFAULT_TIMEOUT:?} waiting for {description}")
    })
}
