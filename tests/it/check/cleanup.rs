//! However a check ends, it leaves no process and no file.

use std::path::Path;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use stocklock::process::wait_for;
use tempfile::TempDir;

use super::{assert_verdicts, build_command, build_spec};

/// The states of the processes that have `directory` as their `TMPDIR`, which children inherit.
fn list_process_states(directory: &Path) -> Vec<char> {
    let mut ps = std::process::Command::new("ps");
    let listing = ps
        .args(["axeww", "-o", "state=,command="])
        .output()
        .unwrap();
    let marker = format!("TMPDIR={}", directory.display());
    let listing = String::from_utf8_lossy(&listing.stdout);
    let ours = listing.lines().filter(|line| line.contains(&marker));
    ours.filter_map(|line| line.chars().next()).collect()
}

/// On Linux the service is in a process group of its own, below a shell that has other children.
fn build_nested_spec(strategy: &str) -> String {
    let wrapper = if cfg!(target_os = "linux") {
        "timeout 600"
    } else {
        ""
    };
    build_spec(strategy).replace(
        "python3",
        &format!("sleep 600 & LEASE_MS=20000 {wrapper} python3"),
    )
}

#[tokio::test]
async fn a_signal_while_the_service_is_paused_leaves_nothing() {
    for signal in [Signal::INT, Signal::KILL] {
        let temp_directory = TempDir::new().unwrap();
        let (mut command, _directory) =
            build_command(&build_nested_spec("leased"), &["--faults", "pause"]);
        command
            .env("TMPDIR", temp_directory.path())
            .stdout(Stdio::null());
        let mut check = command.spawn().unwrap();
        let is_paused = || async {
            list_process_states(temp_directory.path())
                .contains(&'T')
                .then_some(())
        };
        wait_for("a pause", is_paused).await.unwrap();
        kill_process(Pid::from_child(&check), signal).unwrap();
        assert!(!check.wait().unwrap().success());
        let is_clean = || async {
            let has_files = temp_directory.path().read_dir().unwrap().next().is_some();
            (!has_files && list_process_states(temp_directory.path()).is_empty()).then_some(())
        };
        wait_for("the clean-up", is_clean).await.unwrap();
    }
}

#[test]
fn faults_reach_a_service_in_another_process_group() {
    let spec = build_nested_spec("watched").replace("20000", "1000");
    assert_verdicts(&spec, "pause=oversold crash=safe");
}
