//! Finds installed programs.

use std::path::{Path, PathBuf};

use super::ProcessError;

/// The first of `names` that is an executable on `PATH`.
pub fn find_program(names: &[&str]) -> Option<PathBuf> {
    names.iter().find_map(|name| which::which(name).ok())
}

/// Whether `path`, which must contain a `/`, is an executable file.
pub fn is_executable(path: &Path) -> bool {
    which::which(path).is_ok()
}

/// The error for a missing `program`, with the install command for this operating system.
pub fn build_missing_error(
    program: &'static str,
    apt_command: &'static str,
    brew_command: &'static str,
) -> ProcessError {
    let install_command = match cfg!(target_os = "macos") {
        true => brew_command,
        false => apt_command,
    };
    ProcessError::Missing {
        program,
        install_command,
    }
}
