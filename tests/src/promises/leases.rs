//! The promise about leases, and the count of them that it is judged on.

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};
use outrigger_protocol::control::Environment;

use super::Evidence;
use crate::rig::Lease;

/// The boxes as the Gateway shows them, and the leases that existed at the same moment.
#[derive(Clone, Debug, Default)]
pub struct Census {
    pub boxes: Vec<Environment>,
    pub leases: Vec<Lease>,
}

pub(super) fn has_ended(one: &Environment) -> bool {
    matches!(one.state.as_str(), "destroyed" | "failed")
}

/// Whether the box has ended, is orphaned, or waits for another session.
pub(super) fn is_at_rest(one: &Environment) -> bool {
    has_ended(one) || matches!(one.state.as_str(), "orphaned" | "ready" | "idle")
}

/// One operation id makes at most one lease. Every lease ends proven destroyed, or shown as orphaned and retried.
pub fn no_lease_leaks(evidence: &Evidence) -> Result<()> {
    let mut ids = HashSet::new();
    for one in &evidence.boxes {
        ensure!(
            one.lease.is_empty() || ids.insert(&one.lease),
            "two boxes had the lease {}",
            one.lease
        );
        let made: Vec<_> = evidence
            .leases_made
            .iter()
            .filter(|lease| lease.is_of(&one.id))
            .collect();
        ensure!(
            made.len() <= 1,
            "the box {} was leased {} times: {made:?}",
            one.id,
            made.len()
        );
    }

    // First as the Gateway left things by itself, since `env destroy` would clear up after a leak.
    for one in &evidence.released.boxes {
        ensure!(
            is_at_rest(one),
            "the box {} stayed {} after every session had come home",
            one.id,
            one.state
        );
    }
    each_is_shown(&evidence.released.leases, &evidence.released.boxes)
        .context("before `env destroy`")?;
    ensure!(
        evidence.abandoned.is_empty(),
        "the teardown of the orphans {:?} is not retried",
        evidence.abandoned
    );

    for one in evidence.boxes.iter().filter(|one| !has_ended(one)) {
        match one.state.as_str() {
            "orphaned" => ensure!(
                !one.error.is_empty(),
                "the box {} is orphaned, and does not say why",
                one.id
            ),
            state => bail!("the box {} is {state} after `env destroy`", one.id),
        }
    }
    each_is_shown(&evidence.leases, &evidence.boxes)?;
    ensure!(
        evidence.leftovers.is_empty(),
        "processes outlived their boxes: {:?}",
        evidence.leftovers
    );
    Ok(())
}

fn each_is_shown(leases: &[Lease], boxes: &[Environment]) -> Result<()> {
    for lease in leases {
        let is_shown = boxes
            .iter()
            .any(|one| lease.is_of(&one.id) && !has_ended(one));
        ensure!(
            is_shown,
            "the lease {} exists, and no box shows it",
            lease.folder.display()
        );
    }
    Ok(())
}
