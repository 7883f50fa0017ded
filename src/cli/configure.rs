//! `stocklock configure`: shows or changes the configuration that a shop stores.

use std::io::{Write, stdout};
use std::process::ExitCode;

use humantime::format_duration;

use super::store_options::{ConfigOptions, DurabilityOptions, StoreOptions, explain_error};
use crate::inventory::Configurator;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Let the shop run without its ledger. Stop its instances first. Orders that only the ledger has become unreadable
    #[arg(long)]
    detach_ledger: bool,
    /// Detach it although Redis may lack sales that it has. Their units go on sale again
    #[arg(long, requires = "detach_ledger")]
    accept_loss: bool,
    #[command(flatten)]
    config: ConfigOptions,
    #[command(flatten)]
    store: StoreOptions,
    #[command(flatten)]
    durability: DurabilityOptions,
}

pub(super) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let config = args.config.to_config();
    let (redis, built_in) = args.store.open_existing_redis().await?;
    let ledger = args.store.open_writable_ledger().await?;
    let settings = args
        .store
        .build_settings(args.durability.to_policy(), config);
    let mut configurator = Configurator::open(&redis, ledger, &settings, args.accept_loss)
        .await
        .map_err(explain_error)?;
    if args.detach_ledger {
        configurator
            .detach_ledger(args.accept_loss)
            .await
            .map_err(explain_error)?;
        writeln!(stdout(), "The shop now has no ledger.")?;
    }
    let shop = configurator
        .configure_shop(config)
        .await
        .map_err(explain_error)?;
    if let Some(built_in) = built_in {
        built_in.stop().await?;
    }
    let retention = format_duration(shop.retention);
    let refund_window = format_duration(shop.get_refund_window());
    writeln!(
        stdout(),
        "Retention: {retention}. Refund window: {refund_window}."
    )?;
    Ok(ExitCode::SUCCESS)
}
