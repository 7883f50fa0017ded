//! Every lesson against every strategy.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use stocklock::lessons::{LESSONS, Matrix, Play};
use stocklock::strategy::TABLE;

use super::panels::{DECIDING_LINE_COUNT, check_deciding_lines, list_panel_errors};
use super::*;

#[tokio::test]
async fn the_matrix_is_as_documented_and_each_play_shows_what_ran() {
    let panel_errors = Mutex::new(Vec::new());
    let deciding_lines = Mutex::new(Vec::new());
    let inspect = |play: &Play| {
        panel_errors.lock().extend(list_panel_errors(play));
        deciding_lines.lock().extend(check_deciding_lines(play));
    };
    let matrix = Matrix::play_with_commands(
        &ServerPool::new(BINARY),
        &LESSONS,
        &Vec::from_iter(TABLE),
        inspect,
    )
    .await
    .unwrap();
    assert_eq!(matrix.unavailable, []);
    for row in TABLE {
        let cells = matrix
            .cells
            .iter()
            .filter(|it| it.subject == Subject { row, variant: None });
        let failed =
            cells.filter(|cell| !matches!(cell.verdict, Verdict::Safe | Verdict::NotApplicable));
        assert_eq!(
            BTreeSet::from_iter(failed.map(|cell| &*cell.lesson)),
            BTreeSet::from_iter(row.list_failures(false)),
            "{}\n{matrix}",
            row.name
        );
    }

    let table = matrix.to_markdown();
    let page = include_str!("../../../docs/lessons.md");
    assert!(
        page.contains(&format!("\n\n{table}\n")),
        "docs/lessons.md should have:\n{table}"
    );

    let mut errors = panel_errors.into_inner();
    let deciding_lines = deciding_lines.into_inner();
    assert_eq!(deciding_lines.len(), DECIDING_LINE_COUNT);
    errors.extend(deciding_lines.into_iter().filter_map(Result::err));
    assert!(errors.is_empty(), "{errors:#?}");
}

#[tokio::test]
async fn the_matrix_plays_only_the_rows_and_columns_that_are_asked_for() {
    let arguments = [
        "matrix",
        "--lessons",
        "race,last-unit",
        "--strategies",
        "TTL, naive",
    ];
    let matrix = run_for_json(&arguments).await;
    let cells = matrix["cells"].as_array().unwrap().iter();
    let cells = cells.map(|it| json!([it["lesson"], it["strategy"], it["verdict"]]));
    let expected = json!([
        ["race", "naive", "lost_update"],
        ["race", "ttl", "safe"],
        ["last-unit", "naive", "oversold"],
        ["last-unit", "ttl", "safe"],
    ]);
    assert_eq!(Value::from_iter(cells), expected);
}
