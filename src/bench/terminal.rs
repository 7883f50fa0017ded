//! Renders a benchmark for a terminal: a progress bar, then its tables.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::comparison::Comparisons;
use super::document::{self, Document};
use super::fault_report::{FaultReport, FaultRun};
use super::{BenchEvent, BenchReport, BenchSettings, Run, TrialPhase};
use crate::millis::from_ms;

/// Shows events on standard error: as a bar on a terminal, and otherwise as a line for each trial.
pub fn create_progress_bar() -> impl Fn(BenchEvent) + Sync {
    let style = ProgressStyle::with_template("{bar:24} {pos}/{len} {wide_msg}");
    let bar = ProgressBar::new(0)
        .with_style(style.expect("the template is valid"))
        .with_finish(ProgressFinish::AndClear);
    move |event| match event {
        BenchEvent::Starting => bar.set_message("starting servers"),
        BenchEvent::Progress(progress) => {
            bar.set_length(progress.trials as u64);
            bar.set_position(progress.trials_done as u64);
            let strategy = progress.strategy;
            let sold = format_count(progress.sold);
            bar.set_message(match progress.phase {
                TrialPhase::SellOut => format!("{strategy}: sold {sold} of {}", progress.stocked),
                TrialPhase::Timed => format!("{strategy}: timed run, sold {sold}"),
            });
        }
        BenchEvent::Measured(run) if bar.is_hidden() => {
            eprintln!("{}: {}", run.strategy, run.format_summary())
        }
        BenchEvent::Measured(_) | BenchEvent::Unavailable(_) => {}
    }
}

const DASH: &str = "-";

type Column<R = Run> = document::Column<R>;

/// Each is a column where it varies between runs, and otherwise part of the caption. A dash, for
/// a strategy that ignores the setting, is not a variation.
const SETTINGS: [Column; 17] = [
    ("instances", |run| run.shape.instances.to_string()),
    ("connections", |run| run.workload.connections.to_string()),
    ("work", |run| format!("{} ms", run.workload.work_ms)),
    ("slow", |run| {
        let slow = run.workload.slow_ms.zip(run.workload.slow_percent);
        format_or_dash(slow, |(ms, percent)| format!("{ms} ms for {percent}%"))
    }),
    ("stock", |run| format_count(run.workload.stock)),
    ("quantity", |run| run.workload.quantity.to_string()),
    ("cart", |run| {
        format_or_dash(run.workload.cart, |lines| lines.to_string())
    }),
    ("skus", |run| run.workload.skus.to_string()),
    ("skew", |run| run.workload.skew.to_string()),
    ("hot share", |run| {
        format_or_dash(run.workload.hot_percent, |percent| format!("{percent}%"))
    }),
    ("pool", |run| {
        format_or_dash(run.shape.pool_size, |size| size.to_string())
    }),
    ("rate", |run| {
        format_or_dash(run.workload.rate, |rate| format!("{rate}/s"))
    }),
    ("delay", |run| {
        format_or_dash(run.shape.delay_ms, |ms| format!("{ms} ms"))
    }),
    ("segments", |run| {
        format_or_dash(run.shape.segments, |count| count.to_string())
    }),
    ("lease", |run| format_or_dash(run.shape.lease_ms, format_ms)),
    ("handover", |run| {
        format_or_dash(run.shape.handover, |it| it.to_string())
    }),
    ("retry", |run| {
        format_or_dash(run.shape.retry_ms, |ms| format!("{ms} ms"))
    }),
];
const COUNTS: [Column; 5] = [
    ("sold", |run| format_count(run.sold)),
    ("oversold", |run| format_count(run.oversold)),
    ("lost\nupdates", |run| format_count(run.lost_updates)),
    ("busy", |run| format_count(run.busy)),
    ("unknown", |run| format_count(run.unknown)),
];
const ERRORS: Column = ("errors", |run| format_count(run.errors));
const SALES: Column = ("sales/s", |run| {
    format_rate(run, run.sales_per_second, run.spread.sales_per_second)
});
const RESPONSES: Column = ("answers/s", |run| {
    format_rate(run, run.answers_per_second, run.spread.answers_per_second)
});
const TIMES: [Column; 4] = [
    ("p50\nms", |run| format_or_dash(run.p50_ms, format_decimal)),
    ("p99\nms", |run| {
        format_or_dash(run.p99_ms, |ms| {
            format_with_range(run, ms, run.spread.p99_ms, format_decimal)
        })
    }),
    ("hold\nms", |run| {
        format_or_dash(run.hold_ms, format_decimal)
    }),
    ("trips\n/sale", |run| {
        format_or_dash(run.round_trips_per_sale, format_decimal)
    }),
];
const DELAY: Column = ("real delay\nms", |run| {
    format_or_dash(run.delay_achieved_ms, |ms| format!("{ms:.2}"))
});
const SHARES: Column = ("share\n%", |run| {
    let percents = run
        .shares
        .iter()
        .map(|share| format!("{:.0}", share * 100.0));
    percents.collect::<Vec<_>>().join("/")
});

const GROUPS: [Column; 8] = [
    ("hot\nsales/s", |run| {
        format_or_dash(run.hot, |it| {
            format_count(it.sales_per_second.round() as u64)
        })
    }),
    ("hot\np50 ms", |run| {
        format_or_dash(run.hot.and_then(|it| it.p50_ms), format_decimal)
    }),
    ("hot\np99 ms", |run| {
        format_or_dash(run.hot.and_then(|it| it.p99_ms), format_decimal)
    }),
    ("hot\nbusy", |run| {
        format_or_dash(run.hot, |it| format_count(it.busy))
    }),
    ("rest\nsales/s", |run| {
        format_or_dash(run.rest, |it| {
            format_count(it.sales_per_second.round() as u64)
        })
    }),
    ("rest\np50 ms", |run| {
        format_or_dash(run.rest.and_then(|it| it.p50_ms), format_decimal)
    }),
    ("rest\np99 ms", |run| {
        format_or_dash(run.rest.and_then(|it| it.p99_ms), format_decimal)
    }),
    ("rest\nbusy", |run| {
        format_or_dash(run.rest, |it| format_count(it.busy))
    }),
];
const DESIGN: [Column; 6] = [
    ("stock in", |run| {
        format_or_dash(run.design.stock_in.as_ref(), String::clone)
    }),
    ("syncs", |run| {
        format_or_dash(run.design.syncs, |it| if it { "yes" } else { "no" }.into())
    }),
    ("work is", |run| {
        format_or_dash(run.design.work_inside_lock, |it| {
            if it { "inside" } else { "outside" }.into()
        })
    }),
    ("retries", |run| format_or_dash(run.retries, format_count)),
    ("deadlocks", |run| {
        format_or_dash(run.deadlocks, format_count)
    }),
    ("fails in the matrix", |run| {
        format_or_dash(
            run.design.matrix_failures.as_ref(),
            |lessons| match lessons.is_empty() {
                true => "none".into(),
                false => textwrap::fill(
                    &lessons.join(", "),
                    textwrap::Options::new(48).word_splitter(textwrap::WordSplitter::NoHyphenation),
                ),
            },
        )
    }),
];

const FAULT_COLUMNS: [Column<FaultRun>; 10] = [
    ("strategy", |run| run.strategy.clone()),
    ("faults", |run| run.fault_count.to_string()),
    ("stock", |run| format_count(run.stock)),
    ("sold", |run| format_count(run.sold)),
    ("oversold", |run| format_count(run.oversold)),
    ("unsold", |run| format_count(run.unsold)),
    ("sales lost", |run| format_count(run.sales_lost)),
    ("unknown", |run| format_count(run.unknown)),
    ("stalled ms", |run| format_count(run.stalled_ms)),
    ("verdict", |run| run.verdict.as_bench_text().to_owned()),
];

impl FaultReport {
    pub fn to_document(&self) -> Document {
        let mut document = Document::default();
        if !self.runs.is_empty() {
            let fault = format!("{:?}", self.fault).to_lowercase();
            document.add_line(format!(
                "fault {fault}, seed {}, lease {} ms",
                self.seed, self.lease_ms
            ));
            document.add_table(&FAULT_COLUMNS, &self.runs);
            document.add_line(
                "Sales lost are orders turned away as busy or unavailable. A random fault can miss a narrow\n\
                 window, so a clean row proves nothing: `stocklock matrix` hits the window every time.",
            );
        }
        for entry in &self.unavailable {
            document.add_line(format!("{} was not run: {}", entry.strategy, entry.reason));
        }
        if self.cancelled || self.failure.is_some() {
            document.add_line("Stopped early.");
        }
        document
    }
}

impl BenchReport {
    pub fn to_document(&self) -> Document {
        let mut document = Document::default();
        if !self.runs.is_empty() {
            let mut caption = Vec::new();
            let mut names: Vec<Column> = vec![("strategy", |run| run.strategy.clone())];
            for column @ (name, cell) in SETTINGS {
                let mut values = self.runs.iter().map(cell).filter(|value| value != DASH);
                match values.next() {
                    Some(first) if values.all(|value| value == first) => {
                        caption.push(format!("{name} {first}"))
                    }
                    Some(_) => names.push(column),
                    None => {}
                }
            }
            document.add_line(caption.join(", "));
            document.add_line(format_settings(&self.settings));
            document.add_table(&select_columns(self, names.clone()), &self.runs);
            document.add_line("Sold and oversold come from a sell-out, speeds from a timed run, other counts from both.");
            if self.runs.iter().any(|run| run.hot.is_some()) {
                document.add_table(&[&names[..], &GROUPS].concat(), &self.runs);
            }
            if self.settings.targets.is_empty() {
                document.add_table(&[&names[..], &[SALES], &DESIGN].concat(), &self.runs);
            }
            Comparisons::from_report(self)
                .list_sentences()
                .for_each(|it| document.add_line(it));
            document.add_line(format_environment(self));
        }
        self.list_notes()
            .into_iter()
            .for_each(|it| document.add_line(it));
        for entry in &self.unavailable {
            document.add_line(format!(
                "{} is unavailable: {}",
                entry.strategy, entry.reason
            ));
        }
        document
    }
}

fn select_columns(report: &BenchReport, mut columns: Vec<Column>) -> Vec<Column> {
    columns.extend(COUNTS);
    let has_errors = report.runs.iter().any(|run| run.errors > 0);
    columns.extend(has_errors.then_some(ERRORS));
    columns.push(SALES);
    columns.extend(report.settings.sold_out.then_some(RESPONSES));
    columns.extend(TIMES);
    let is_delayed = |run: &Run| run.delay_achieved_ms.is_some();
    columns.extend(report.runs.iter().any(is_delayed).then_some(DELAY));
    columns.extend((report.settings.targets.len() > 1).then_some(SHARES));
    columns.push(("verdict", Run::format_summary));
    columns
}

fn format_settings(settings: &BenchSettings) -> String {
    let parts = [
        (settings.duration_ms).map(|ms| format!("duration {}", format_ms(ms))),
        (settings.requests).map(|count| format!("requests {}", format_count(count))),
        Some(format!("repeat {}", settings.repeat)),
        (settings.wait_ms).map(|ms| format!("wait {}", format_ms(ms))),
        (settings.seed).map(|seed| format!("seed {seed}")),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn format_environment(report: &BenchReport) -> String {
    let environment = &report.environment;
    let build = if environment.debug_build {
        " (debug build: slow)"
    } else {
        ""
    };
    let mut line = format!(
        "stocklock {}{build} on {}, {} cores",
        environment.stocklock, environment.platform, environment.cores
    );
    for store in &environment.stores {
        let version = store.version.as_deref().unwrap_or("of unknown version");
        let durability = store.durability.as_deref().unwrap_or("durability unknown");
        line += &format!("; {} {version} ({durability})", store.name);
    }
    line
}

fn format_rate(run: &Run, median: f64, extremes: Option<[f64; 2]>) -> String {
    format_with_range(run, median, extremes, |value| {
        format_count(value.round() as u64)
    })
}

fn format_with_range(
    run: &Run,
    median: f64,
    extremes: Option<[f64; 2]>,
    show: fn(f64) -> String,
) -> String {
    match extremes.filter(|_| run.trials.len() > 1) {
        Some([min, max]) => format!("{} ({}-{})", show(median), show(min), show(max)),
        None => show(median),
    }
}

fn format_ms(ms: f64) -> String {
    humantime::format_duration(from_ms(ms)).to_string()
}

/// Two or three significant digits.
fn format_decimal(value: f64) -> String {
    match value {
        ..1.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        _ => format_count(value.round() as u64),
    }
}

fn format_count(count: u64) -> String {
    indicatif::HumanCount(count).to_string()
}

fn format_or_dash<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or_else(|| DASH.to_owned(), show)
}
