//! A benchmark or a check as one HTML file that needs no other.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::digest::{SHA256, digest};
use serde::Serialize;
use serde_json::json;

use super::assets::{Asset, SHARED, TIMELINE};
use super::results::BenchResults;
use crate::bench::BenchReport;
use crate::check::CheckReport;

pub fn render_bench_report(report: &BenchReport) -> String {
    let entry = include_str!("assets/report.js");
    bundle_page(
        "Benchmark",
        SHARED,
        entry,
        &BenchResults::from_report(report.clone()),
    )
}

pub fn render_check_report(report: &CheckReport) -> String {
    let tones: Vec<_> = report
        .faults
        .iter()
        .map(|it| it.result.verdict.get_severity())
        .collect();
    let data = json!({ "check": report, "conclusion": report.format_conclusion(), "tones": tones });
    let entry = include_str!("assets/check-report.js");
    bundle_page("Check", &[SHARED, TIMELINE].concat(), entry, &data)
}

/// A page whose policy lets only its own script and style run, and lets it fetch nothing.
fn bundle_page(kind: &str, assets: &[Asset], entry: &str, data: &impl Serialize) -> String {
    let select_files = |extension| {
        let files = assets
            .iter()
            .filter(move |(path, _)| path.ends_with(extension));
        files.map(|&(_, text)| text)
    };
    let style: String = select_files(".css").collect();
    let script: String = select_files(".js")
        .chain([entry])
        .map(strip_imports)
        .collect();
    let data = serde_json::to_string(data).expect("plain data always serialises");
    format!(
        include_str!("assets/report.html"),
        kind = kind,
        style_hash = hash_base64(&style),
        script_hash = hash_base64(&script),
        style = style,
        script = script,
        // Only `<` can end a script element, and in JSON it occurs only within strings.
        data = data.replace('<', "\\u003c"),
    )
}

/// Modules that are joined into one share a scope, so they need no imports.
fn strip_imports(module: &str) -> String {
    let mut in_import = false;
    let kept = module.lines().filter(|line| {
        let is_import = in_import || line.starts_with("import ");
        in_import = is_import && !line.ends_with(';');
        !is_import
    });
    kept.flat_map(|line| [line, "\n"]).collect()
}

fn hash_base64(text: &str) -> String {
    BASE64_STANDARD.encode(digest(&SHA256, text.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn imports_of_one_line_or_many_are_dropped() {
        let module =
            "// A\nimport { a } from \"./a.js\";\nimport {\n  b,\n} from \"./b.js\";\nb(a);\n";
        assert_eq!(strip_imports(module), "// A\nb(a);\n");
    }
}
