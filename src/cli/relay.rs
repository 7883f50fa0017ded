//! The hidden command that `stocklock check` runs inside a service's network namespace.

use std::path::PathBuf;
use std::process::ExitCode;

use crate::check::run_in_namespace;

/// What `relay` takes.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The directory of the Unix sockets
    directory: PathBuf,
    /// The port that the service listens on
    http_port: u16,
    /// The ports that the service connects to
    ports: Vec<u16>,
    /// The service's command
    #[arg(last = true)]
    command: Vec<String>,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let status =
        run_in_namespace(&args.directory, args.http_port, &args.ports, &args.command).await?;
    Ok(status
        .code()
        .and_then(|code| u8::try_from(code).ok())
        .map_or(ExitCode::FAILURE, ExitCode::from))
}
