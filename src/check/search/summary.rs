//! The result of the search under one fault: its verdict, what a pass covers, and its notes.

use super::Search;
use crate::check::explorer::Explorer;
use crate::check::report::FaultReport;
use crate::check::schedule::CheckFault;
use crate::history::checkers::Verdict;

const MAX_NOTED_GAPS: usize = 3;

impl Search<'_, '_> {
    pub(super) fn build_report(&mut self, fault: CheckFault) -> FaultReport {
        let count_runs = |kind| self.run_counts.get(&kind).copied().unwrap_or_default();
        let faulted_runs = self.state.bounds.fault.map_or(0, |it| count_runs(Some(it)));
        let schedules = count_runs(None) + faulted_runs;
        let probe = self.lease_probe.as_ref().filter(|_| fault.ends_leases());
        let mut gaps = (self.harness.profile.list_gaps())
            .chain(probe.and_then(|it| it.gap.clone()))
            .chain(self.state.gaps.iter().cloned());
        let result = match (gaps.next(), fault) {
            (Some(gap), _) => (Verdict::Unfinished, gap),
            (None, CheckFault::Crash | CheckFault::LostReply) if faulted_runs == 0 => (
                Verdict::NoFault,
                "the fault could not be made to happen at any command".to_owned(),
            ),
            (None, _) => (Verdict::Safe, self.describe_coverage(fault, faulted_runs)),
        };
        let notes = self.state.notes.iter();
        let notes = notes.map(|(note, schedule)| format!("{note} (--replay {schedule})"));
        let mut notes: Vec<_> = notes.chain(gaps.take(MAX_NOTED_GAPS)).collect();
        if self.state.findings.is_empty() && result.0 == Verdict::Safe {
            notes.extend(self.list_limitations());
        }
        let findings = self.state.findings.drain(..).map(|it| it.1).collect();
        FaultReport {
            is_reduced: self.state.is_reduced,
            ..FaultReport::new(fault, schedules, result, findings, notes)
        }
    }

    /// What a pass under `fault` has shown.
    fn describe_coverage(&self, fault: CheckFault, faulted_runs: usize) -> String {
        let endless_wait = self.lease_probe.as_ref().and_then(|it| it.endless_wait);
        let scope = match self.state.bounds.requires_fault {
            true => ", with no preemption",
            false => "",
        };
        match fault {
            CheckFault::None => {
                "every order of the conflicting commands within the bounds was covered".into()
            }
            CheckFault::Crash => format!("killed after each write{scope}"),
            CheckFault::LostReply => format!("the reply to each command was lost{scope}"),
            _ if self.state.has_renewed_lease => "the lease was renewed before it ended".into(),
            _ if let Some(wait) = endless_wait => {
                format!(
                    "a lock with no expiry did not end within {}",
                    humantime::format_duration(wait)
                )
            }
            _ if faulted_runs > 0 => {
                "the lease ended before each command, and nothing broke".into()
            }
            _ => "no lease was seen, so none ended".into(),
        }
    }

    /// What a pass has left out.
    fn list_limitations(&mut self) -> Vec<String> {
        let mut notes = Vec::new();
        if self.state.is_reduced {
            notes.push(
                "The client takes seconds to recover, so only schedules of two requests with no preemption were \
                 searched. Pass --preemptions to search them all"
                    .to_owned(),
            );
        }
        let columns = self.harness.oracle.list_uncompared_columns();
        let columns: Vec<_> = columns
            .map(|(container, field)| format!("{container}.{field}"))
            .collect();
        if std::mem::replace(&mut self.listed_column_count, columns.len()) != columns.len() {
            notes.push(format!(
                "Not compared, since they differ between equal runs: {}",
                columns.join(", ")
            ));
        }
        if let Some(lease) = self.state.unawaited_lease {
            notes.push(format!(
                "A lease of {} s was only made to expire, which an order that reads its own clock would not \
                 notice. Give it as `lease` to wait for it",
                lease.as_secs_f64().round()
            ));
        }
        let dropped: usize = self
            .explorers
            .values()
            .map(Explorer::count_unrepeated)
            .sum();
        if dropped > 0 {
            notes.push(format!(
                "The service did not always repeat itself. What it did only by chance was judged, but not \
                 searched further (count: {dropped})"
            ));
        }
        notes
    }
}
