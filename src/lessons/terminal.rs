//! A play as a terminal shows it.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use super::commands::abbreviate_word;
use super::play::Play;
use crate::history::{Lane, TimelineTable, wrap_paragraph};

const MAX_SCRIPT_LINES: usize = 40;

impl Play {
    /// The timeline and the verdict, with or without the Redis commands.
    pub fn display(&self, shows_commands: bool) -> impl Display {
        fmt::from_fn(move |out| {
            writeln!(
                out,
                "{} under {}: {}",
                self.lesson, self.subject, self.title
            )?;
            if !self.events.is_empty() {
                self.write_leases(out)?;
                write!(out, "\n{}", self.build_table(shows_commands))?;
            }
            if shows_commands {
                self.write_scripts(out)?;
            }
            let verdict = self.finding.verdict;
            let explanation = wrap_paragraph(&self.explanation);
            writeln!(out, "\nVerdict: {verdict}.\n{explanation}")
        })
    }

    fn write_leases(&self, out: &mut Formatter<'_>) -> fmt::Result {
        if !self.subject.row.accepts.lease {
            return Ok(());
        }
        let leases = (1..).zip(&self.instances).map(|(number, instance)| {
            let lease = humantime::format_duration(Duration::from_millis(instance.lease_ms));
            format!("{lease} on instance {number}")
        });
        writeln!(out, "Lease: {}.", leases.collect::<Vec<_>>().join(", "))
    }

    fn build_table(&self, shows_commands: bool) -> TimelineTable<'_> {
        let lanes = self.buyers.iter().map(|buyer| Lane {
            buyer: buyer.name,
            heading: format!("{} (on {})", buyer.name, buyer.instance),
        });
        TimelineTable {
            lanes: lanes.collect(),
            events: &self.events,
            violation_index: self.finding.violation_index,
            shows_commands,
            shows_locks: (self.subject.row.properties).is_some_and(|lock| lock.distributed),
        }
    }

    fn write_scripts(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let mut scripts = Vec::from_iter(&self.scripts);
        scripts.sort_by_key(|(hash, _)| {
            let name = abbreviate_word(hash);
            self.events.iter().position(|it| it.text.contains(&name))
        });
        for (hash, source) in scripts {
            writeln!(out, "\nThe script {} is:", abbreviate_word(hash))?;
            let lines: Vec<_> = source.lines().filter(|it| !it.trim().is_empty()).collect();
            let indent = |line: &&str| line.len() - line.trim_start().len();
            let margin = lines.iter().map(indent).min().unwrap_or_default();
            if lines.len() > MAX_SCRIPT_LINES {
                writeln!(out, "    ({} lines; --json has them)", lines.len())?;
                continue;
            }
            for line in lines {
                writeln!(out, "    {}", &line[margin..])?;
            }
        }
        Ok(())
    }
}
