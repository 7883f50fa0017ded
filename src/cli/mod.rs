//! The command line: one file per command.

mod audit;
mod bench;
mod check;
mod configure;
mod demo;
mod empty_variables;
mod help;
mod lesson;
pub mod logging;
mod matrix;
mod options;
mod redis_identity;
mod relay;
mod restore;
mod serve;
mod store_options;

use std::fmt::Display;
use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};

/// The conventional exit code after SIGINT.
const EXIT_INTERRUPTED: u8 = 130;

/// An instance polls this many ready sockets per tick, and sends their orders to Redis before it
/// polls more. Redis then executes one batch while the next is read, instead of the two alternating.
const SOCKETS_PER_TICK: usize = 64;
/// Enough for all the tasks that one tick wakes.
const TASKS_PER_TICK: u32 = 256;

/// A flash-sale inventory service that shows which locks oversell, and how fast each is.
#[derive(Parser)]
#[command(version, args_override_self = true, after_help = help::format_overview())]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Compare the six main strategies, then serve them all for your own load
    Demo(Box<demo::Args>),
    /// Measure which strategies oversell, and how fast each is
    #[command(after_help = help::format_strategies())]
    Bench(Box<bench::Args>),
    /// Run one instance of the service
    Serve(Box<serve::Args>),
    /// Play one fault step by step, and print its timeline
    Lesson(lesson::Args),
    /// Play every lesson against every strategy
    Matrix(matrix::Args),
    /// Search for the race in your own service, in any language
    Check(check::Args),
    /// Check that stock, orders and the ledger agree
    Audit(Box<audit::Args>),
    /// Rebuild a Redis that is empty, is behind the ledger or has lost keys
    Restore(Box<restore::Args>),
    /// Show or change a shop's retention and refund window
    Configure(Box<configure::Args>),
    #[command(hide = true)]
    Relay(relay::Args),
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let matches = configure_env_variables(Cli::command()).get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let _flush = logging::FlushOnDrop;
    let outcome =
        empty_variables::check(&Cli::command(), &matches).and_then(|()| run_command(cli.command));
    outcome.unwrap_or_else(|error| {
        logging::print_error(format!("error: {error:#}"));
        ExitCode::FAILURE
    })
}

/// Keeps variables' values out of `--help`, since URLs and tokens are secret. Treats an empty
/// variable as unset, since that is how Compose passes one that is missing.
/// [`empty_variables`] has the exceptions.
fn configure_env_variables(cli: clap::Command) -> clap::Command {
    let is_empty = |name| std::env::var_os(name).is_some_and(|value| value.is_empty());
    cli.mut_subcommands(|command| {
        command.mut_args(
            |flag| match flag.get_env().map(|name| is_empty(name.to_owned())) {
                Some(true) => flag.env(None),
                Some(false) if flag.get_action().takes_values() => flag.hide_env_values(true),
                _ => flag,
            },
        )
    })
}

fn run_command(command: Command) -> anyhow::Result<ExitCode> {
    let thread_count = if let Command::Serve(args) = &command {
        args.get_thread_count()
    } else {
        1
    };
    let mut builder = if thread_count == 1 {
        Builder::new_current_thread()
    } else {
        Builder::new_multi_thread()
    };
    if matches!(command, Command::Serve(_)) {
        builder
            .max_io_events_per_tick(SOCKETS_PER_TICK)
            .event_interval(TASKS_PER_TICK);
    }
    let runtime = builder.worker_threads(thread_count).enable_all().build()?;
    runtime.block_on(async {
        match command {
            Command::Demo(args) => demo::run(*args).await,
            Command::Bench(args) => bench::run(*args).await,
            Command::Serve(args) => serve::run(*args).await,
            Command::Lesson(args) => lesson::run(args).await,
            Command::Matrix(args) => matrix::run(args).await,
            Command::Check(args) => check::run(args).await,
            Command::Relay(args) => relay::run(args).await,
            Command::Audit(args) => audit::run(*args).await,
            Command::Restore(args) => restore::run(*args).await,
            Command::Configure(args) => configure::run(*args).await,
        }
    })
}

/// Writes a result to standard output, as text or as one JSON document.
fn print_result(result: &(impl Display + serde::Serialize), json: bool) -> anyhow::Result<()> {
    let text = match json {
        true => serde_json::to_string_pretty(result)? + "\n",
        false => result.to_string(),
    };
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}

/// Runs `work`. A stop signal drops it, which kills the processes that it started.
async fn run_until_stop_signal(
    work: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<ExitCode> {
    tokio::select! {
        () = listen_for_stop_signal()? => Ok(EXIT_INTERRUPTED.into()),
        result = work => result.map(|()| ExitCode::SUCCESS),
    }
}

/// Resolves at the first Ctrl-C or SIGTERM from now on.
fn listen_for_stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
