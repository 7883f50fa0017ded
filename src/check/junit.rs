//! A check's result as JUnit XML: one test case for each scenario and fault.

use super::report::{CheckReport, FaultReport};
use crate::history::checkers::Severity;

pub fn render_junit(report: &CheckReport) -> String {
    let count = |severity| {
        report
            .faults
            .iter()
            .filter(|it| it.result.verdict.get_severity() == severity)
            .count()
    };
    let cases: String = report
        .faults
        .iter()
        .map(|it| render_case(&report.file, it))
        .collect();
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n\
         <testsuite name=\"{}\" tests=\"{}\" failures=\"{}\" errors=\"{}\" time=\"{:.3}\">\n{cases}</testsuite>\n</testsuites>\n",
        escape_xml(&report.file),
        report.faults.len(),
        count(Severity::Fail),
        count(Severity::Inconclusive),
        report.elapsed_ms as f64 / 1000.0
    )
}

fn render_case(file: &str, report: &FaultReport) -> String {
    let result = &report.result;
    let problem = match result.verdict.get_severity() {
        Severity::Pass => None,
        Severity::Fail => Some("failure"),
        Severity::Inconclusive => Some("error"),
    };
    let problem = problem.map(|element| {
        let details: String = report.list_findings().map(|it| it.to_string()).collect();
        let message = escape_xml(&result.explanation);
        format!(
            "<{element} type=\"{}\" message=\"{message}\">{}</{element}>",
            result.verdict,
            escape_xml(&details)
        )
    });
    format!(
        "<testcase classname=\"{}\" name=\"{}\">{}<system-out>{}</system-out></testcase>\n",
        escape_xml(report.scenario.as_deref().unwrap_or(file)),
        report.fault,
        problem.unwrap_or_default(),
        escape_xml(&report.notes.join("\n"))
    )
}

/// XML has no way to write most control characters.
fn escape_xml(text: &str) -> String {
    let characters = text.chars().map(|character| match character {
        '&' | '<' | '>' | '"' => format!("&#{};", u32::from(character)),
        '\0'..='\x08' | '\x0b'..='\x1f' | '\u{fffe}' | '\u{ffff}' => {
            char::REPLACEMENT_CHARACTER.into()
        }
        _ => character.into(),
    });
    characters.collect()
}
