//! `stocklock restore`: rebuilds a Redis that is empty, is behind the ledger or has lost keys.

use std::fmt;
use std::process::ExitCode;

use serde::Serialize;

use super::store_options::{ConfigOptions, DurabilityOptions, StoreOptions, explain_error};
use crate::inventory::{RestoreOptions, RestoreReport, Restorer};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Sell again even though confirmed changes, or the ledger, are lost. Lost sales' units go on sale again
    #[arg(long)]
    accept_loss: bool,
    /// Make this Redis the ledger's writer although another one is. That one stops selling
    #[arg(long, requires = "postgres")]
    take_over: bool,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    store: StoreOptions,
    #[command(flatten)]
    config: ConfigOptions,
    #[command(flatten)]
    durability: DurabilityOptions,
}

#[derive(Serialize)]
#[serde(transparent)]
struct Summary {
    report: RestoreReport,
    #[serde(skip)]
    has_ledger: bool,
}

pub(super) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let has_ledger = args.store.has_ledger();
    let ledger = args.store.open_writable_ledger().await?;
    let (redis, built_in) = args.store.open_redis_to_restore().await?;
    let settings = args
        .store
        .build_settings(args.durability.to_policy(), args.config.to_config());
    let options = RestoreOptions {
        accept_loss: args.accept_loss,
        take_over: args.take_over,
    };
    let restorer = Restorer::open(&redis, ledger, &settings, options)
        .await
        .map_err(explain_error)?;
    let report = restorer.restore_shop().await.map_err(explain_error)?;
    if let Some(built_in) = built_in {
        built_in.stop().await?;
    }
    anyhow::ensure!(
        has_ledger || args.accept_loss || report.rebuilt_partitions > 0 || report.has_rebuilt_index,
        "there is no ledger to restore from; pass --postgres, or pass --accept-loss to go on with what Redis has"
    );
    let status = if report.is_stopped || !report.conflicts.is_empty() && !args.accept_loss {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    };
    super::print_result(&Summary { report, has_ledger }, args.json)?;
    Ok(status)
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let RestoreReport {
            rebuilt_partitions,
            items,
            orders,
            open_holds,
            events,
            ..
        } = self.report;
        if rebuilt_partitions > 0 {
            let source = if self.has_ledger {
                "the ledger"
            } else {
                "Redis's own events"
            };
            writeln!(
                f,
                "Restored from {source}. Partitions: {rebuilt_partitions}. Items: {items}. Orders: {orders}. Open holds: {open_holds}. Events: {events}."
            )?;
        } else if self.report.has_rebuilt_index {
            writeln!(f, "The index of Redis's events was rebuilt.")?;
        } else if self.report.is_stopped && self.has_ledger {
            writeln!(f, "Nothing was restored.")?;
        } else if self.has_ledger {
            writeln!(
                f,
                "Redis has all that the ledger has, so nothing was restored."
            )?;
        } else {
            writeln!(
                f,
                "No ledger was read. If the shop has one, repeat this with --postgres to get the changes back."
            )?;
        }
        if self.report.adopted_ledger {
            writeln!(
                f,
                "The shop now uses this ledger. Events that Redis had already trimmed stay lost."
            )?;
        }
        for sku in &self.report.items_without_rules {
            writeln!(
                f,
                "The ledger never had the rules of {sku:?}. If it had a limit or a window, set that again."
            )?;
        }
        for (sku, units) in &self.report.oversold {
            writeln!(
                f,
                "Units of {sku:?} that were sold twice before this restore: {units}. That is its shortfall, which returned units reduce first."
            )?;
        }
        for conflict in &self.report.conflicts {
            writeln!(f, "Settle this with the buyer: {conflict}.")?;
        }
        for gap in &self.report.gaps {
            let since = gap
                .has_until
                .map_or("from the start".to_owned(), |time| format!("after {time}"));
            match gap.confirmed_until {
                Some(until) => writeln!(
                    f,
                    "Partition {}: changes {since} are lost. An instance confirmed one at {until}.",
                    gap.partition
                ),
                None => writeln!(
                    f,
                    "Partition {}: changes {since} are lost, if there were any. No instance has reported one.",
                    gap.partition
                ),
            }?;
        }
        if !self.report.gaps.is_empty() {
            writeln!(
                f,
                "Compare those times with your own records, and write off the units of any lost sale."
            )?;
        }
        if self.report.is_copy {
            writeln!(
                f,
                "Another Redis is the ledger's writer, so this one is a copy. It can be read and audited, and cannot sell. If it replaces the other, repeat this with --take-over."
            )?;
        }
        match self.report.is_old_writer_stopped {
            Some(true) => writeln!(
                f,
                "The old writer has stopped, and the ledger has all its sales."
            )?,
            Some(false) => writeln!(
                f,
                "No instance of the old writer responded. If one is running, stop it: it sells until it reaches the ledger."
            )?,
            None => {}
        }
        if self.report.is_stopped {
            writeln!(
                f,
                "Sales stay stopped. To sell again without the lost changes, repeat this with --accept-loss."
            )?;
        }
        Ok(())
    }
}
