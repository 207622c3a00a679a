//! A short seeded run of the model-based property test. `sequence-run` plays longer ones.

use outrigger_tests::sequences::{Plan, Sequence, replay};

#[test]
fn random_sequences_lose_nothing_and_do_what_they_show() {
    let plan = Plan {
        seed: 1,
        sequences: 24,
        lanes: 2,
        shrink: true,
        keep_going: false,
    };
    let report = plan.run(|failure| eprintln!("{failure}"));
    assert!(report.failures.is_empty(), "{report}");
    for reached in [
        "apply: writes",
        "undo: writes",
        "publish: pushes",
        "restore",
        "resolve: takes the anchor's side",
    ] {
        assert!(
            report.tally.get(reached) > 0,
            "no sequence reached {reached:?}:\n{report}"
        );
    }
}

/// Shrunk sequences that once failed.
const REGRESSIONS: [&str; 3] = [
    // A stash that conflicts leaves a file with spaces in its name, and an index with stages.
    r#"{"git":true,"before":[],"starts_on_box":true,"first_turn":[{"Write":"a"}],
        "steps":[{"action":{"Turn":[{"ChangeLine":["a",1]},{"Stash":{"untracked":false}}]}},
                 {"action":{"Turn":[{"Link":"a"},"CommitTracked","PopStash"]}}]}"#,
    // An ignored file takes the name of a folder.
    r#"{"git":true,"before":[],"starts_on_box":true,"first_turn":[{"Write":"a"}],
        "steps":[{"action":{"Turn":[{"Rename":["a","d"]},{"Ignore":"d"},"CommitTracked"]}}]}"#,
    // The Gateway dies in a `resolve` that has nothing to resolve.
    r#"{"git":false,"before":[],"starts_on_box":true,"first_turn":[],
        "steps":[{"action":{"EditAnchor":[{"Write":"a"}]}},
                 {"action":{"Resolve":"Box"},"kill_at":"anchor.edit.after"}]}"#,
];

#[test]
fn sequences_that_once_failed_pass() {
    for json in REGRESSIONS {
        let sequence: Sequence = serde_json::from_str(json).unwrap();
        assert_eq!(replay(&sequence).err(), None, "{json}");
    }
}
