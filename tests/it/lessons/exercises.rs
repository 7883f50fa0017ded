//! The exercises of `docs/lessons.md`, graded by the commands that it gives.

use super::*;

#[tokio::test]
async fn each_solution_passes_and_a_file_whose_buyers_take_turns_does_not() {
    let page = include_str!("../../../docs/lessons.md");
    let commands: Vec<_> = (page.split('`'))
        .filter(|code| code.starts_with("stocklock lesson") && code.contains(".lesson --"))
        .collect();
    assert_eq!(commands.len(), 4);
    let in_turn =
        "plays: watchdog, fenced\ninstance: 1\nbuyer: A on 1\nbuyer: B on 1\nfinish A\nfinish B";
    let grade = async |command: &str| {
        let words: Vec<_> = command.split(' ').collect();
        let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/exercises");
        let solution = std::fs::read_to_string(directory.join(words[2])).unwrap();
        for (file, status) in [(&*solution, 0), (in_turn, 1)] {
            let (code, text) = play_file(file, &words[3..]).await;
            assert_eq!(code, status, "{command}: {text}");
        }
    };
    join_all(commands.into_iter().map(grade)).await;
}
