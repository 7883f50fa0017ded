//! Rejects a flag or an environment variable that a benchmark would ignore.

use anyhow::{bail, ensure};
use clap::parser::ValueSource;
use clap::{ArgMatches, Command};

use super::Args;
use crate::bench::{Plan, SHOP_WITH_LEDGER, find_server, is_shop, uses_lock_flag};
use crate::cli::serve;
use crate::strategy::Server;

const LOCK_FLAGS: [&str; 5] = ["lease", "segments", "handover", "retry", "pool_size"];
/// These give a service its address, logging and access, so they say nothing about what to measure.
const UNRELATED_VARIABLES: [&str; 8] = [
    "STOCKLOCK_LISTEN",
    "STOCKLOCK_LOG",
    "STOCKLOCK_LAB",
    "STOCKLOCK_TOKEN",
    "STOCKLOCK_TOKENS",
    "STOCKLOCK_ADMIN_TOKEN",
    "STOCKLOCK_ADMIN_TOKENS",
    "STOCKLOCK_ALLOW_ANONYMOUS",
];

/// The flags that were on the command line. Clap's own conflicts cannot tell them from variables,
/// which may well be set for a target's sake.
#[derive(Debug)]
pub(super) struct ExplicitFlags(Vec<String>);

impl ExplicitFlags {
    fn contains(&self, flag: &str) -> bool {
        self.0.iter().any(|it| it == flag)
    }
}

impl clap::FromArgMatches for ExplicitFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let ids = matches.ids().map(ToString::to_string);
        let is_explicit = |id: &String| matches.value_source(id) == Some(ValueSource::CommandLine);
        let flags = Self(ids.filter(is_explicit).collect());
        match (LOCK_FLAGS.into_iter().chain(["wait"])).find(|flag| flags.contains(flag)) {
            Some(flag) if flags.contains("target") => Err(clap::Error::raw(
                clap::error::ErrorKind::ArgumentConflict,
                format!("the argument '--target' cannot be used with '--{flag}'"),
            )),
            _ => Ok(flags),
        }
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}

impl clap::Args for ExplicitFlags {
    fn augment_args(command: Command) -> Command {
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        command
    }
}

/// Checks a benchmark that starts its own instances. A target has settings of its own.
pub(super) fn reject_ignored_settings(args: &Args, plan: &Plan) -> anyhow::Result<()> {
    if !args.target.is_empty() {
        ensure!(
            plan.strategies.iter().all(|name| name != SHOP_WITH_LEDGER),
            "bench cannot give a target a ledger; in place of {SHOP_WITH_LEDGER}, use shop"
        );
        return Ok(());
    }
    if let Some(variable) = find_ignored_variable() {
        bail!(
            "{variable} is set, but bench starts its own stores and instances and would ignore it; \
             unset it, or measure your own servers with --redis, --postgres and --mysql, or your running service with --target"
        );
    }
    let flags = &args.explicit_flags;
    ensure!(
        !flags.contains("token"),
        "--token has no effect without --target"
    );
    // An unknown name has its own error.
    let Ok(servers) = plan
        .strategies
        .iter()
        .map(|name| find_server(name))
        .collect::<Result<Vec<_>, _>>()
    else {
        return Ok(());
    };
    let has_work = plan.work.iter().any(|work| !work.is_zero());
    let is_used = |flag: &str| match flag {
        "work" if !has_work => true,
        "work" | "slow" => plan.strategies.iter().any(|name| !is_shop(name)),
        "postgres" => servers.contains(&Server::Postgres),
        "mysql" => servers.contains(&Server::Mysql),
        "durable" | "redis" => plan.strategies.iter().any(|name| uses_redis(name)),
        // The length of a fault follows from the lease.
        "lease" if args.fault.is_some() => true,
        _ => (plan.strategies.iter()).any(|name| uses_lock_flag(name, flag)),
    };
    let mut candidates = LOCK_FLAGS
        .into_iter()
        .chain(["work", "slow", "postgres", "mysql", "durable", "redis"]);
    if let Some(flag) = candidates.find(|flag| flags.contains(flag) && !is_used(flag)) {
        bail!(
            "--{} has no effect on {}; remove it, or add a strategy that uses it",
            flag.replace('_', "-"),
            plan.strategies.join(", ")
        );
    }
    Ok(())
}

/// Whether a sale of the row `name` sends anything to Redis.
fn uses_redis(name: &str) -> bool {
    crate::strategy::find(name).map_or(true, |row| {
        !(row.stock_server.is_sql() && row.get_lock_server().is_sql())
    })
}

/// A variable of `serve` that has a value, and that `bench` does not read.
fn find_ignored_variable() -> Option<String> {
    let own_variables = list_variables::<Args>();
    list_variables::<serve::Args>().into_iter().find(|name| {
        std::env::var_os(name).is_some_and(|value| !value.is_empty())
            && !own_variables.contains(name)
            && !UNRELATED_VARIABLES.contains(&&**name)
    })
}

fn list_variables<T: clap::Args>() -> Vec<String> {
    let command = T::augment_args(Command::new("stocklock"));
    let names = command.get_arguments().filter_map(clap::Arg::get_env);
    names
        .map(|name| name.to_string_lossy().into_owned())
        .collect()
}
