//! A temporary directory for a child process. Both are removed when the parent exits, even by
//! SIGKILL.
//!
//! No destructor runs after SIGKILL, and Linux's parent-death signal is tied to a thread and is
//! cleared by a change of user. So a shell script, `reaper.sh`, waits on a pipe from the parent.

use std::ffi::OsStr;
use std::fs::Permissions;
use std::io::{self, PipeWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

const SHELL: &str = "/bin/sh";

/// A private directory for one process at a time. Both are removed on drop or on exit.
#[derive(Debug)]
pub struct TempDirectory {
    path: PathBuf,
    reaper: Child,
    reaper_input: PipeWriter,
}

impl TempDirectory {
    /// Creates a directory in the system's temporary directory.
    pub fn new() -> io::Result<Self> {
        Self::create(&std::env::temp_dir(), ":")
    }

    /// Creates a directory in `parent`. The shell command `cleanup` runs in it before its removal.
    pub fn create(parent: &Path, cleanup: &str) -> io::Result<Self> {
        let directory = tempfile::Builder::new()
            .prefix("stocklock-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(parent)?;
        let (reaper_stdin, reaper_input) = io::pipe()?;
        let reaper = Command::new(SHELL)
            .args(["-c", include_str!("reaper.sh"), "stocklock-reaper"])
            .arg(directory.path())
            .arg(cleanup)
            // The inherited PATH may contain only one server's program, and no `rm`.
            .env("PATH", "/usr/bin:/bin:/run/current-system/sw/bin")
            .stdin(reaper_stdin)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // In its own group, so that Ctrl-C or a signal to the parent's group does not kill it.
            .process_group(0)
            .spawn()?;
        Ok(Self {
            path: directory.keep(),
            reaper,
            reaper_input,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A command that leads its own process group, with stdout redirected to stderr.
    ///
    /// The child itself sends its id to the reaper before it runs `program`. The parent could be
    /// killed between spawning the child and sending the id, and the child would keep running.
    pub(super) fn build_command(&self, program: &OsStr) -> io::Result<Command> {
        let mut command = Command::new(SHELL);
        command
            .args(["-c", r#"echo $$ && exec "$@" >&2"#, "sh"])
            .arg(program)
            .stdout(self.reaper_input.try_clone()?)
            .process_group(0);
        Ok(command)
    }

    /// Notifies the reaper that the process has exited, so that it never kills a reused id.
    pub(super) fn clear_process_id(&self) {
        let _ = (&self.reaper_input).write_all(b"\n");
    }
}

impl Drop for TempDirectory {
    fn drop(&mut self) {
        let _ = self.reaper_input.write_all(b"end\n");
        // A signal to the parent's group can kill the reaper before it has left that group.
        if !self.reaper.wait().is_ok_and(|status| status.success()) {
            let _ = std::fs::remove_dir_all(&self.path);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_directory_is_removed_even_if_its_reaper_was_killed() {
        let mut directory = TempDirectory::new().unwrap();
        let path = directory.path().to_owned();
        directory.reaper.kill().unwrap();
        drop(directory);
        assert!(!path.exists());
    }
}
