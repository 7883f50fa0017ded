//! `stocklock audit`: checks that stock, orders and the ledger agree.

use std::io::{Write, stdout};
use std::process::ExitCode;

use anyhow::ensure;
use serde::Serialize;

use super::store_options::{StoreOptions, explain_error};
use crate::inventory::{AuditReport, Auditor};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    store: StoreOptions,
}

#[derive(Serialize)]
struct AuditDocument<'a> {
    ok: bool,
    #[serde(flatten)]
    audit: &'a AuditReport,
}

pub(super) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (redis, _built_in) = args.store.open_existing_redis().await?;
    let ledger = args.store.open_read_only_ledger()?;
    let settings = args
        .store
        .build_settings(Default::default(), Default::default());
    let auditor = Auditor::open(&redis, ledger, &settings)
        .await
        .map_err(explain_error)?;
    let audit = auditor.audit_shop().await.map_err(explain_error)?;
    let ok = audit.problem_count == 0;
    ensure!(
        audit.items > 0 || !ok,
        "this Redis holds no items under the prefix {:?}, so there is nothing to audit",
        args.store.prefix
    );

    let text = if args.json {
        serde_json::to_string_pretty(&AuditDocument { ok, audit: &audit })?
    } else {
        format_report(&audit)
    };
    writeln!(stdout(), "{text}")?;
    Ok(if ok {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

fn format_report(audit: &AuditReport) -> String {
    let AuditReport {
        items,
        orders,
        events,
        sold,
        held,
        ..
    } = audit;
    let mut lines = vec![
        format!(
            "Items: {items}. Orders: {orders}. Events: {events}. Units sold: {sold}. Units held: {held}."
        ),
        match audit.awaiting_ledger {
            Some(count) => format!("Events yet to be copied to the ledger: {count}."),
            None => "No ledger was checked; pass --postgres if the shop has one.".to_owned(),
        },
    ];
    if audit.is_copy {
        lines.push("This Redis is a copy. The ledger's later events were not compared.".to_owned());
    }
    lines.extend(audit.problems.iter().map(|problem| format!("- {problem}")));
    let lost_sales = audit.forgotten_sales.iter();
    lines.extend(lost_sales.map(|(sku, units)| {
        format!("Units of {sku:?} sold in the ledger but not in Redis: {units}.")
    }));
    lines.push(match audit.problem_count {
        0 => "Everything agrees.".to_owned(),
        count => format!("Disagreements: {count}."),
    });
    lines.join("\n")
}
