use outrigger_protocol::ids::{EnvironmentId, SessionId};
use strum::VariantArray;

use super::*;
use crate::{Generation, Millis};

fn new_record() -> EnvironmentRecord {
    EnvironmentRecord::requested(EnvironmentId::random(), "p", "sandbox", "{}".into(), 0)
}

fn new_claim() -> Claim {
    Claim {
        session: SessionId::random(),
        generation: Generation::new(1),
    }
}

#[test]
fn the_whole_table_is_as_documented() {
    let mut table = String::new();
    for &state in EnvironmentState::VARIANTS {
        table += &format!("{}:", state.word());
        for &event in EnvironmentEvent::VARIANTS {
            if let Some(next) = state.next(event) {
                table += &format!(" {} > {};", <&str>::from(event), next.word());
            }
        }
        table += "\n";
    }

    let expected = "\
requested: admitted > provisioning; condemned > destroyed;
provisioning: leased > bootstrapping; condemned > destroying; never_leased > failed;
bootstrapping: bootstrapped > ready; condemned > destroying;
ready: attached > attached; condemned > destroying;
attached: returned > draining; condemned > destroying;
idle: attached > attached; condemned > destroying;
draining: drained > idle; condemned > destroying;
destroying: condemned > destroying; never_leased > failed; torn_down > destroyed; \
teardown_failed > orphaned;
destroyed:
failed:
orphaned: condemned > destroying; torn_down > destroyed; teardown_failed > orphaned;
";
    assert_eq!(table, expected);
}

#[test]
fn destroying_leads_out_of_every_state() {
    for &state in EnvironmentState::VARIANTS {
        let mut end = state;
        for event in [EnvironmentEvent::Condemned, EnvironmentEvent::TornDown] {
            end = end.next(event).unwrap_or(end);
        }
        assert!(end.has_ended(), "{state:?} leads to {end:?}");
    }
}

#[test]
fn no_history_ends_without_proof_or_mixes_holders_or_projects() {
    for seed in 0..2000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut record = new_record();
        for now in 0..40 {
            let before = record.clone();
            let event = change_at_random(&mut record, &mut rng, now);
            check_change(&before, event, &record, seed);

            let mut way_out = record.clone();
            way_out.apply(EnvironmentEvent::Condemned, now);
            way_out.apply(EnvironmentEvent::TornDown, now);
            assert!(way_out.state.has_ended(), "seed {seed}");
        }
    }
}

/// Makes one change, and gives the event if the change was a bare one.
fn change_at_random(
    record: &mut EnvironmentRecord,
    rng: &mut fastrand::Rng,
    now: Millis,
) -> Option<EnvironmentEvent> {
    match rng.u8(0..12) {
        0 | 1 => {
            let project = rng.choice(["a", "b"]).unwrap();
            record.take(new_claim(), project, None, now);
        }
        2 => record.give_back(now),
        3 if rng.u8(0..4) == 0 => record.condemn("broken".into(), now),
        4 => {
            if record.state == EnvironmentState::Attached {
                record.preparation = record.preparation.after_seal();
            }
        }
        _ => {
            let event = *rng.choice(EnvironmentEvent::VARIANTS).unwrap();
            // Only `take` attaches a box.
            if event != EnvironmentEvent::Attached {
                record.apply(event, now);
            }
            return Some(event);
        }
    }
    None
}

fn check_change(
    before: &EnvironmentRecord,
    event: Option<EnvironmentEvent>,
    after: &EnvironmentRecord,
    seed: u64,
) {
    use EnvironmentEvent::{NeverLeased, TornDown};

    if after.state.has_ended() {
        let had_no_lease = before.state == EnvironmentState::Requested || before.state.has_ended();
        let is_proof = matches!(event, Some(NeverLeased | TornDown));
        assert!(had_no_lease || is_proof, "seed {seed}");
    }
    if after.state == EnvironmentState::Attached {
        assert!(after.claim.is_some(), "seed {seed}");
    }
    if before.project.is_some() {
        assert_eq!(before.project, after.project, "seed {seed}");
    }
    if before.claim.is_some() && after.claim.is_some() {
        assert_eq!(before.claim, after.claim, "seed {seed}");
    }
    if before.state.is_condemned() {
        assert!(after.state.is_condemned(), "seed {seed}");
    }
}

#[test]
fn a_box_retires_ahead_of_its_hard_expiry() {
    const HOUR: Millis = 3_600_000;
    let mut record = new_record();
    for (expires_at, too_old_at) in [
        (None, 24 * HOUR),
        (Some(48 * HOUR), 24 * HOUR),
        (Some(8000), 6000),
    ] {
        record.expires_at = expires_at;
        assert_eq!(record.too_old_at(24 * HOUR), too_old_at);
    }
}
