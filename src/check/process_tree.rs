//! A shell command and all the processes that it starts, paused and killed as one.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};

use crate::process::{Launch, Process, ProcessError, TempDirectory};

/// The outer shell outlives the command. So its group can still be signalled if the command exits
/// and leaves children behind.
const SHELL_SCRIPT: &str = r#"(cd "$1" && command=$2 && shift 2 && exec "$@" /bin/sh -c "$command"); echo $? >status
while :; do sleep 3600; done"#;
const KILL_OTHER_GROUPS: &str = r#"for group in $(cat groups); do kill -s KILL -- "-$group"; done"#;

/// Most commands stay in one process group. Some, such as `timeout`, start another. Those are found
/// in `/proc`, so only on Linux.
#[derive(Debug)]
pub struct ProcessTree {
    shell: Process,
    processes: Mutex<Vec<ProcessStat>>,
}

#[derive(Debug, Clone, Copy)]
struct ProcessStat {
    id: i32,
    state: char,
    parent: i32,
    group: i32,
}

impl ProcessTree {
    /// `prepare` sets the command's environment. Arguments that it adds are a wrapper for the command.
    pub async fn start(
        command: &str,
        directory: &Path,
        prepare: impl FnOnce(Launch) -> Launch,
    ) -> Result<Self, ProcessError> {
        let temp_directory = TempDirectory::create(&std::env::temp_dir(), KILL_OTHER_GROUPS)?;
        let launch = Launch::new("the shell", "/bin/sh", "")
            .args(["-c", SHELL_SCRIPT, "sh"])
            .args([directory])
            .args([command]);
        Ok(Self {
            shell: Process::start(temp_directory, prepare(launch)).await?,
            processes: Mutex::default(),
        })
    }

    pub async fn restart(&self) -> Result<(), ProcessError> {
        self.kill();
        let _ = fs::remove_file(self.shell.directory().join("status"));
        self.shell.restart().await
    }

    /// Finds the command's processes in `/proc`, and writes their group ids for the cleanup script.
    pub fn discover_processes(&self) {
        let all_processes: Vec<_> = read_process_stats(Path::new("/proc")).collect();
        let shell = self.shell.id().cast_signed();
        let mut groups = self.list_other_groups();
        groups.insert(shell);
        let (mut processes, mut rest): (Vec<_>, Vec<_>) =
            (all_processes.into_iter()).partition(|it| groups.contains(&it.group));
        let is_child = |processes: &[ProcessStat], it: &ProcessStat| {
            processes.iter().any(|of| of.id == it.parent)
        };
        while let Some(index) = rest.iter().position(|it| is_child(&processes, it)) {
            processes.push(rest.swap_remove(index));
        }
        self.store_processes(processes);
    }

    pub fn pause(&self) {
        self.signal_other_groups(Signal::STOP);
        self.shell.pause();
    }

    pub fn resume(&self) {
        self.signal_other_groups(Signal::CONT);
        self.shell.resume();
    }

    pub fn kill(&self) {
        if self.shell.get_exit_status().is_none() {
            self.discover_processes();
        }
        self.signal_other_groups(Signal::KILL);
        self.shell.kill();
        self.store_processes(Vec::new());
    }

    /// The command's exit status, once it has one.
    pub fn read_exit_status(&self) -> Option<String> {
        let status = fs::read_to_string(self.shell.directory().join("status")).ok()?;
        Some(status.strip_suffix('\n')?.to_owned())
    }

    /// Whether a thread is running, or waits for a core or a disk. Such a service is not idle,
    /// however long it has been silent.
    pub fn is_busy(&self) -> bool {
        self.processes.lock().iter().any(|process| {
            let threads = format!("/proc/{}/task", process.id);
            read_process_stats(Path::new(&threads)).any(|thread| matches!(thread.state, 'R' | 'D'))
        })
    }

    pub fn list_process_ids(&self) -> Vec<i32> {
        self.discover_processes();
        self.processes.lock().iter().map(|it| it.id).collect()
    }

    pub fn read_log(&self) -> String {
        self.shell.read_log()
    }

    pub fn read_log_tail(&self) -> String {
        self.shell.read_log_tail()
    }

    fn list_other_groups(&self) -> BTreeSet<i32> {
        let processes = self.processes.lock();
        let shell = self.shell.id().cast_signed();
        let groups = processes.iter().map(|process| process.group);
        groups.filter(|&group| group != shell).collect()
    }

    fn store_processes(&self, processes: Vec<ProcessStat>) {
        *self.processes.lock() = processes;
        let groups: Vec<_> = self
            .list_other_groups()
            .iter()
            .map(i32::to_string)
            .collect();
        let _ = fs::write(self.shell.directory().join("groups"), groups.join(" "));
    }

    fn signal_other_groups(&self, signal: Signal) {
        for group in self
            .list_other_groups()
            .into_iter()
            .filter_map(Pid::from_raw)
        {
            let _ = kill_process_group(group, signal);
        }
    }
}

impl Drop for ProcessTree {
    fn drop(&mut self) {
        self.kill();
    }
}

/// The processes or threads that `directory` lists.
fn read_process_stats(directory: &Path) -> impl Iterator<Item = ProcessStat> + use<> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| {
        let id = entry.file_name().to_str()?.parse().ok()?;
        let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
        // The name before these fields is in brackets, and may contain anything.
        let mut fields = stat.rsplit_once(") ")?.1.split(' ');
        Some(ProcessStat {
            id,
            state: fields.next()?.chars().next()?,
            parent: fields.next()?.parse().ok()?,
            group: fields.next()?.parse().ok()?,
        })
    })
}
