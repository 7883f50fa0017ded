//! One `stocklock serve` process.

use std::ffi::{OsStr, OsString};
use std::net::SocketAddr;
use std::path::Path;

use crate::harness::port::{Port, start_on_free_port};
use crate::process::{Launch, Process, TempDirectory};

/// A real instance of the service. It takes none of our `STOCKLOCK_*` variables.
#[derive(Debug)]
pub struct Instance {
    process: Process,
    port: Port,
}

impl Instance {
    /// Runs `binary serve --listen ADDRESS` with `arguments`, in a temporary directory.
    pub async fn start(
        binary: impl AsRef<Path>,
        arguments: impl IntoIterator<Item: AsRef<OsStr>>,
    ) -> anyhow::Result<Self> {
        Self::start_with_env(binary, arguments, &[]).await
    }

    /// Like [`Self::start`], with additional `environment` variables.
    pub async fn start_with_env(
        binary: impl AsRef<Path>,
        arguments: impl IntoIterator<Item: AsRef<OsStr>>,
        environment: &[(&str, &str)],
    ) -> anyhow::Result<Self> {
        let binary = binary.as_ref();
        let arguments: Vec<OsString> = (arguments.into_iter())
            .map(|word| word.as_ref().to_owned())
            .collect();
        start_on_free_port(|port| async {
            let mut launch = Launch::new("stocklock serve", binary, "listening on http://")
                .without_env("STOCKLOCK_")
                .args(["serve", "--listen", &port.address().to_string()])
                .args(&arguments);
            for &(name, value) in environment {
                launch = launch.env(name, value);
            }
            let process = Process::start(TempDirectory::new()?, launch).await?;
            Ok(Self { process, port })
        })
        .await
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// `http://` and the address, with no final slash.
    pub fn url(&self) -> String {
        format!("http://{}", self.address())
    }

    pub fn process(&self) -> &Process {
        &self.process
    }
}
