//! A Postgres server.

use std::net::SocketAddr;
use std::path::PathBuf;

use crate::harness::port::{Port, start_on_free_port};
use crate::process::{
    Launch, Process, ProcessError, TempDirectory, build_missing_error, find_program, is_executable,
};

/// Postgres will not run as root, so root runs it as `nobody`.
const NOBODY: u32 = 65_534;
/// A killed server leaves a System V segment, whose key and id are line 7 of its lock file.
const FREE_SHARED_MEMORY: &str = "set -- $(sed -n 7p data/postmaster.pid) && ipcrm -m $2";

/// A Postgres that trusts every local connection, with its default durability.
#[derive(Debug)]
pub struct PostgresServer {
    process: Process,
    port: Port,
}

impl PostgresServer {
    pub async fn start() -> anyhow::Result<Self> {
        let programs = find_program_directory()?;
        start_on_free_port(|port| async {
            let directory = TempDirectory::create(&std::env::temp_dir(), FREE_SHARED_MEMORY)?;
            let mut launch = Launch::new("Postgres", "/bin/sh", "is ready to accept connections")
                .without_env("PG")
                .env("LC_ALL", "C")
                .args(["-c", include_str!("postgres.sh"), "sh"])
                .args([&programs])
                .args([port.to_argument()]);
            if rustix::process::geteuid().is_root() {
                std::os::unix::fs::chown(directory.path(), Some(NOBODY), Some(NOBODY))?;
                launch = launch.user(NOBODY);
            }
            let process = Process::start(directory, launch).await?;
            Ok(Self { process, port })
        })
        .await
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    pub fn url(&self) -> String {
        Self::format_url(self.address())
    }

    /// The URL of such a server's database at another address, such as a proxy's.
    pub fn format_url(address: SocketAddr) -> String {
        format!("postgres://postgres@{address}/postgres?sslmode=disable")
    }

    /// The postmaster, to kill or restart. Pausing it leaves open connections running: to freeze
    /// those, put a proxy in front.
    pub fn process(&self) -> &Process {
        &self.process
    }
}

fn find_program_directory() -> Result<PathBuf, ProcessError> {
    // Debian keeps the server's programs off PATH.
    let debian = || {
        let versions = std::fs::read_dir("/usr/lib/postgresql").ok()?.flatten();
        let programs = versions.map(|version| version.path().join("bin/postgres"));
        programs.filter(|program| is_executable(program)).max()
    };
    find_program(&["postgres"])
        .or_else(debian)
        .and_then(|program| Some(program.canonicalize().ok()?.parent()?.to_owned()))
        .ok_or_else(|| {
            build_missing_error(
                "Postgres",
                "sudo apt-get install postgresql",
                "brew install postgresql",
            )
        })
}
