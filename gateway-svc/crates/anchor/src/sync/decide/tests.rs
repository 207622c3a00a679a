//! The decision's promises, checked against random workspaces of a few files.

use std::collections::{BTreeMap, BTreeSet};

use outrigger_workspace::ChunkId;
use proptest::{
    collection::{btree_map, btree_set},
    option,
    prelude::*,
    sample::select,
    test_runner::RngSeed,
};

use super::*;
use crate::files::plain_file;

const NAMES: &[&str] = &["a.txt", "b.txt", "c.txt"];
const TEXTS: &[&str] = &["", "one", "two"];

/// From each file's name to its text.
type TextFiles = BTreeMap<&'static str, &'static str>;

#[derive(Clone, Debug)]
struct CollectScenario {
    baseline: TextFiles,
    anchor: TextFiles,
    on_box: TextFiles,
    old_files: BTreeSet<&'static str>,
    has_anchor_git_changed: bool,
    is_lineage_current: bool,
    has_box_restarted: bool,
    is_history_related: bool,
}

fn files() -> impl Strategy<Value = TextFiles> {
    btree_map(select(NAMES), select(TEXTS), 0..=3)
}

prop_compose! {
    /// Each obstacle is rare, so that many scenarios have none or only one.
    fn scenario()(
        baseline in files(),
        edited_anchor in option::weighted(0.4, files()),
        on_box in files(),
        old_files in btree_set(select(NAMES), 0..=3),
        has_anchor_git_changed in prop::bool::weighted(0.15),
        is_lineage_current in prop::bool::weighted(0.85),
        has_box_restarted in prop::bool::weighted(0.3),
        is_history_related in prop::bool::weighted(0.85),
    ) -> CollectScenario {
        CollectScenario {
            anchor: edited_anchor.unwrap_or_else(|| baseline.clone()),
            baseline,
            on_box,
            old_files,
            has_anchor_git_changed,
            is_lineage_current,
            has_box_restarted,
            is_history_related,
        }
    }
}

prop_compose! {
    fn divergence()(is_overtaken: bool, anchor_checkpoint in option::of(Just(3))) -> Divergence {
        Divergence { box_checkpoint: 2, reason: "earlier".into(), is_overtaken, anchor_checkpoint }
    }
}

fn manifest(files: &TextFiles) -> Manifest {
    let chunk_lists: Vec<Vec<u8>> = files.values().map(|text| chunk_list(text)).collect();
    let items = files.keys().zip(&chunk_lists);
    items
        .map(|(name, chunks)| (name.as_bytes(), plain_file(chunks)))
        .collect()
}

fn chunk_list(text: &str) -> Vec<u8> {
    if text.is_empty() {
        Vec::new()
    } else {
        ChunkId::of(text.as_bytes()).0.to_vec()
    }
}

impl CollectScenario {
    fn decide(&self, uncollected: &Uncollected) -> CollectDecision {
        let history = if self.is_history_related {
            BoxHistory::Continues
        } else {
            BoxHistory::Unrelated {
                base: ObjectId::trusted("ba5e"),
            }
        };
        let facts = BoxWorkFacts {
            baseline: &manifest(&self.baseline),
            anchor: &manifest(&self.anchor),
            on_box: &manifest(&self.on_box),
            predates_last_check: &|path| self.old_files.iter().any(|old| old.as_bytes() == path),
            has_anchor_git_changed: self.has_anchor_git_changed,
            is_lineage_current: self.is_lineage_current,
            has_box_restarted: self.has_box_restarted,
            history,
        };
        decide(Some(&facts), uncollected)
    }

    /// The files that adoption would take someone's edit from.
    fn anchor_edits(&self) -> Vec<&'static str> {
        let mut edits = NAMES.to_vec();
        edits.retain(|name| self.anchor.get(name) != self.baseline.get(name));
        edits.retain(|name| self.baseline.contains_key(name) || !self.old_files.contains(name));
        edits
    }

    fn may_have_lost_files_in_a_crash(&self) -> bool {
        let has_emptied_file = self.baseline.iter().any(|(name, text)| {
            !text.is_empty() && self.on_box.get(name).is_none_or(|text| text.is_empty())
        });
        self.has_box_restarted && has_emptied_file
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn work_is_adopted_exactly_when_nothing_would_be_lost(scenario in scenario()) {
        let is_safe = scenario.anchor_edits().is_empty()
            && !scenario.has_anchor_git_changed
            && scenario.is_lineage_current
            && !scenario.may_have_lost_files_in_a_crash()
            && scenario.is_history_related;

        match scenario.decide(&Uncollected::default()).adoption {
            Adoption::Adopt => prop_assert!(is_safe),
            Adoption::Diverge(reason) => {
                prop_assert!(!is_safe);
                for edit in scenario.anchor_edits() {
                    prop_assert!(reason.contains(edit), "{} is not named in: {}", edit, reason);
                }
            }
            Adoption::Unchanged => prop_assert!(false, "the box's work was passed over"),
        }
    }

    #[test]
    fn a_box_is_held_exactly_when_it_has_the_only_copy_of_something(
        scenario in scenario(),
        oversized in option::weighted(0.2, Just(String::from("big"))),
        unreadable in option::weighted(0.2, Just(String::from("private"))),
        with_secrets in option::weighted(0.2, Just(String::from("keys"))),
        repo_problem in option::weighted(0.2, Just(String::from("broken"))),
        has_unarchived in prop::bool::weighted(0.2),
    ) {
        let reasons = [&oversized, &unreadable, &with_secrets, &repo_problem];
        let has_only_copy = reasons.iter().any(|reason| reason.is_some()) || has_unarchived;
        let repo_problems = Vec::from_iter(repo_problem);
        let uncollected =
            Uncollected { oversized, unreadable, with_secrets, repo_problems, has_unarchived };

        let decision = scenario.decide(&uncollected);
        prop_assert_eq!(decision.hold.is_some(), has_only_copy);
        prop_assert_eq!(decision.adoption, scenario.decide(&Uncollected::default()).adoption);

        let unchanged = CollectDecision { adoption: Adoption::Unchanged, hold: decision.hold };
        prop_assert_eq!(decide(None, &uncollected), unchanged);
    }

    #[test]
    fn recording_a_decision_forgets_no_side_that_the_session_has_turned_from(
        scenario in scenario(),
        earlier in option::of(divergence()),
    ) {
        let adoption = scenario.decide(&Uncollected::default()).adoption;
        let mut state = AnchorState { divergence: earlier.clone(), ..AnchorState::default() };
        state.latest_checkpoint.id = 7;
        let left_behind = adoption.record(&mut state, VersionRecord::default(), "boot");

        let is_adopted = adoption == Adoption::Adopt;
        let overtaken = earlier.filter(|earlier| earlier.is_overtaken);
        prop_assert_eq!(state.adopting.is_some(), is_adopted);
        prop_assert_eq!(state.knows_box_boot("boot"), is_adopted);
        if is_adopted {
            prop_assert_eq!(state.divergence, overtaken);
            return Ok(());
        }

        prop_assert_eq!(state.divergence.map(|new| new.box_checkpoint), Some(7));
        if let Some(earlier) = overtaken {
            for side in earlier.anchor_checkpoint.into_iter().chain([earlier.box_checkpoint]) {
                prop_assert!(state.left_behind.contains(&side) && left_behind.contains(&side));
            }
        }
    }
}
