//! A short seeded run of the model-based property test. `sequence-run` plays longer ones.

use outrigger_tests::sequences::Plan;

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
