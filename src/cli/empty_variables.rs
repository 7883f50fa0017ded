//! An empty environment variable counts as unset. It often results from a failed substitution, so
//! it is rejected where the default would select another shop or disable authorization.

use anyhow::bail;
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command};

/// If one of `variables` is empty, one of `flags` must be given.
struct Rule {
    variables: &'static [&'static str],
    flags: &'static [&'static str],
    consequence: &'static str,
}

const RULES: [Rule; 3] = [
    Rule {
        variables: &[
            "STOCKLOCK_REDIS",
            "STOCKLOCK_SENTINEL",
            "STOCKLOCK_CLUSTER",
            "STOCKLOCK_DATA_DIR",
        ],
        flags: &["redis", "sentinel", "cluster", "data-dir"],
        consequence: "no other option locates the data, so the built-in Redis would be used",
    },
    Rule {
        variables: &["STOCKLOCK_PREFIX"],
        flags: &["prefix"],
        consequence: "the default prefix may be another shop's",
    },
    Rule {
        variables: &["STOCKLOCK_ADMIN_TOKEN", "STOCKLOCK_ADMIN_TOKENS"],
        flags: &["token", "tokens", "admin-token", "admin-tokens"],
        consequence: "there is no other token, so anyone could change stock",
    },
];

pub(super) fn check(cli: &Command, matches: &ArgMatches) -> anyhow::Result<()> {
    let Some((name, matches)) = matches.subcommand() else {
        return Ok(());
    };
    let command = cli
        .find_subcommand(name)
        .expect("clap matched this subcommand");
    let find_flag =
        |&long: &&str| (command.get_arguments()).find(|flag| flag.get_long() == Some(long));
    let is_given = |flag: &Arg| {
        let source = matches.value_source(flag.get_id().as_str());
        source.is_some_and(|source| source != ValueSource::DefaultValue)
    };
    for rule in RULES {
        // A rule applies to the commands that have all its flags.
        let flags: Option<Vec<_>> = rule.flags.iter().map(find_flag).collect();
        if flags.is_some_and(|flags| !flags.into_iter().any(is_given))
            && let Some(empty_variable) =
                list_empty_variables().find(|name| rule.variables.contains(&name.as_str()))
        {
            bail!(
                "{empty_variable} is empty, and {}; give it a value, or unset it",
                rule.consequence
            );
        }
    }
    Ok(())
}

/// Logs the empty variables that [`check`] accepted.
pub(super) fn log_warnings() {
    for variable in list_empty_variables() {
        tracing::warn!(variable, "this variable is empty, so it counts as not set");
    }
}

fn list_empty_variables() -> impl Iterator<Item = String> {
    let variables = std::env::vars_os().filter(|(_, value)| value.is_empty());
    let names = variables.filter_map(|(name, _)| name.into_string().ok());
    names.filter(|name| name.starts_with("STOCKLOCK_"))
}
