//! A MySQL or MariaDB server.

use std::net::SocketAddr;
use std::path::PathBuf;

use crate::harness::port::{Port, start_on_free_port};
use crate::process::{
    Launch, Process, TempDirectory, build_missing_error, find_program, is_executable,
};

/// Its user `root` has no password. It has no TLS and no binary log.
#[derive(Debug)]
pub struct MysqlServer {
    process: Process,
    port: Port,
}

impl MysqlServer {
    /// It does not sync its writes.
    pub async fn start() -> anyhow::Result<Self> {
        Self::start_with_options(&[]).await
    }

    /// It syncs each commit, as InnoDB does by default.
    pub async fn start_durable() -> anyhow::Result<Self> {
        Self::start_with_options(&[
            "--innodb-flush-log-at-trx-commit=1",
            "--innodb-doublewrite=1",
            // These two cost a third of the throughput on a machine with few cores.
            "--loose-innodb-log-writer-threads=0",
            "--performance-schema=0",
        ])
        .await
    }

    async fn start_with_options(options: &[&str]) -> anyhow::Result<Self> {
        // Debian keeps the server off a user's PATH.
        let debian = || {
            ["/usr/sbin/mysqld", "/usr/sbin/mariadbd"]
                .map(PathBuf::from)
                .into_iter()
                .find(|it| is_executable(it))
        };
        let program = find_program(&["mysqld", "mariadbd"])
            .or_else(debian)
            .ok_or_else(|| {
                build_missing_error(
                    "MySQL or MariaDB",
                    "sudo apt-get install default-mysql-server",
                    "brew install mysql",
                )
            })?;
        start_on_free_port(|port| async {
            let launch = Launch::new("MySQL", "/bin/sh", "ready for connections")
                .without_env("MYSQL")
                .args(["-c", include_str!("mysql.sh"), "sh"])
                .args([&program])
                .args([port.to_argument()])
                .args(options);
            Ok(Self {
                process: Process::start(TempDirectory::new()?, launch).await?,
                port,
            })
        })
        .await
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    pub fn url(&self) -> String {
        Self::format_url(self.address())
    }

    /// The URL of such a server's empty database at another address, such as a proxy's.
    pub fn format_url(address: SocketAddr) -> String {
        format!("mysql://root@{address}/lab")
    }

    pub fn process(&self) -> &Process {
        &self.process
    }
}
