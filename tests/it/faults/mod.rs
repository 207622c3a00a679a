//! The promises, under faults.

mod checkers;
mod disk;
mod names;
mod recovery;
mod release;
mod scenarios;
mod tampering;
mod walk;

use outrigger_tests::faults::{Kind, Plan};

#[test]
fn a_short_seeded_fault_run_keeps_every_promise() {
    let report = Plan {
        seed: 1,
        faults: 2 * Kind::ALL.len(),
        lanes: 2,
    }
    .run(drop);
    assert!(report.failures.is_empty(), "{report}");
    assert!(
        Kind::ALL.iter().all(|kind| report.faults[kind] == 2),
        "{report}"
    );
    assert!(
        report.set_ups > 4,
        "set-up never ran for a session that had already worked: {report}"
    );
}
