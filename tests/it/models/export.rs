//! `sessions export`.

use outrigger_tests::model::{Api, Step, script};
use serde_json::Value;

use super::Lab;

#[tokio::test]
async fn an_export_is_whole_and_keeps_hostile_text_as_text() {
    let lab = Lab::serving("context_window = 10000000").await;
    let hostile = "`````\n<img src=x>\n# Heading \u{1b}[2J \u{9b}2J \u{202e}";
    let steps = [
        Step::exec("true").saying(hostile).thinking("a thought"),
        Step::say(Step::FILLER).filled(5 << 20),
    ];
    lab.complete("s", Api::Anthropic, &script(steps)).await;
    let export = async |format| {
        let text = lab
            .cli(["sessions", "export", "s", "--format", format])
            .await
            .ok();
        assert!(
            !text.contains(['\u{1b}', '\u{9b}', '\u{202e}']) && text.contains(&"x".repeat(5 << 20)),
            "{format}"
        );
        text
    };

    let lines: Vec<Value> = export("jsonl")
        .await
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let kinds: Vec<_> = lines
        .iter()
        .map(|line| line["kind"].as_str().unwrap())
        .collect();
    assert_eq!(
        kinds,
        [
            "session",
            "note",
            "user",
            "assistant",
            "tool_result",
            "assistant"
        ]
    );
    assert_eq!(
        [
            &lines[0]["session"]["name"],
            &lines[3]["text"],
            &lines[3]["thinking"]
        ],
        ["s", hostile, "a thought"]
    );

    let markdown = export("markdown").await;
    assert!(markdown.contains(
        "\n``````text\n`````\n<img src=x>\n# Heading \\u{1b}[2J \\u{9b}2J \\u{202e}\n``````\n"
    ));
    lab.cli(["sessions", "export", "s", "--format", "pdf"])
        .await
        .fails_with(&["jsonl"]);
}
