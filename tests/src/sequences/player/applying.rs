//! `apply` and `apply --undo`, each after its dry run.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Checkout, Player, response};
use crate::{
    rig::Output,
    sequences::{
        files::{self, Files},
        merge::{Ancestor, Conflicts, Merge},
    },
};

/// What the user's folder has taken in.
pub struct Applies {
    /// The session's files as far as they have been applied, from which the next apply merges.
    ancestor: Ancestor,
    /// Those that have not been undone, oldest first.
    done: Vec<Applied>,
    /// The user's files when a conflict was first reported, unless an apply has gone through since.
    at_conflict: Option<Files>,
}

struct Applied {
    before: Files,
    after: Files,
    earlier_ancestor: Ancestor,
}

impl Applies {
    pub fn new(start: &Files) -> Self {
        Self {
            ancestor: start.clone().into(),
            done: Vec::new(),
            at_conflict: None,
        }
    }

    pub fn ancestor(&self) -> &Files {
        &self.ancestor.files
    }
}

impl Player<'_> {
    pub(super) async fn apply(&mut self, options: &[&str], rolls_back: bool) {
        let before = self.checkout.files.clone();
        let merge = Merge::new(
            &self.applies.ancestor,
            &before,
            &self.oracle.adopted.files,
            self.lane,
        );
        let plan = self.dry_run(options).await;
        let conflicts = conflicts_in(&plan);
        merge.check_conflicts(&conflicts);
        self.check_settled(&conflicts);

        let as_shown = [
            options,
            &[
                "--token",
                plan["token"].as_str().expect("a dry run gives a token"),
            ],
        ]
        .concat();
        let output = match self
            .interruptible("an apply", async |player| {
                player.cli("apply", &as_shown).await
            })
            .await
        {
            Some(output) => output,
            None => {
                if rolls_back {
                    self.roll_back().await;
                }
                self.cli("apply", options).await
            }
        };
        check_exit_code(&output, &conflicts);
        if !options.contains(&"--markers") && !conflicts.open.is_empty() {
            self.applies.at_conflict.get_or_insert(before);
            self.tally.count("apply: stops at a conflict");
            return;
        }
        let after = self.take_in_writes(&plan);
        merge.check_result(&after, &conflicts);
        self.check_losers_are_kept(&before, &conflicts);

        self.count_apply(&merge, &conflicts, before != after);
        self.applies.at_conflict = None;
        let earlier_ancestor =
            std::mem::replace(&mut self.applies.ancestor, merge.reached(&conflicts));
        // One that only makes or removes a folder can be undone too, which just its number tells.
        if before != after
            || !conflicts.settled.is_empty()
            || response("apply", &output)["apply_id"] != 0
        {
            self.applies.done.push(Applied {
                before,
                after,
                earlier_ancestor,
            });
        }
    }

    /// Takes back what a killed apply has written, unless it had ended or not begun.
    async fn roll_back(&mut self) {
        if self.preview_undo().await["resumed"] == true {
            check_exit_code(&self.cli("apply", &["--undo"]).await, &Conflicts::default());
            self.check_checkout();
            self.tally.count("undo: takes back a killed apply");
        }
    }

    /// A conflict counts as settled by hand only if the user was told of it, and has edited since.
    fn check_settled(&self, conflicts: &Conflicts) {
        for path in &conflicts.settled {
            let is_edited = |then: &Files| {
                then.get(path) != self.checkout.files.get(path) || !then.contains_key(path)
            };
            let is_settled = self.applies.at_conflict.as_ref().is_some_and(is_edited);
            assert!(
                is_settled,
                "work_is_kept: a conflict counts as settled, and the user did nothing\n{path}"
            );
        }
    }

    /// Whatever an apply overwrites, deletes or declines has a copy under `kept/`, which outlives the session.
    fn check_losers_are_kept(&self, before: &Files, conflicts: &Conflicts) {
        let kept = self.lane.rig.home().join("kept");
        let copies = if kept.is_dir() {
            files::read(&kept)
        } else {
            Files::new()
        };
        let replaced = before
            .iter()
            .filter(|(path, file)| self.checkout.files.get(*path) != Some(file));
        let declined = self
            .oracle
            .adopted
            .files
            .iter()
            .filter(|(path, _)| conflicts.settled.contains(*path));
        for (path, file) in replaced.chain(declined) {
            let is_kept = copies.values().any(|copy| copy.text == file.text);
            assert!(
                is_kept,
                "every_step_has_a_way_back: `apply` keeps no copy of the version that gives way\n{path}"
            );
        }
    }

    pub(super) async fn undo(&mut self) {
        let Some(Applied { before, after, .. }) = self.applies.done.last() else {
            // Whatever it answers, the checks after the step see that it has written nothing.
            self.cli("apply", &["--undo"]).await;
            return;
        };
        let merge = Merge::new(
            &after.clone().into(),
            &self.checkout.files,
            before,
            self.lane,
        )
        .without_renames();
        let plan = self.dry_run(&["--undo"]).await;
        let conflicts = conflicts_in(&plan);
        merge.check_conflicts(&conflicts);

        match self
            .interruptible("an undo", async |player| {
                player.cli("apply", &["--undo"]).await
            })
            .await
        {
            Some(output) => check_exit_code(&output, &conflicts),
            None => self.finish_undo(&plan).await,
        }
        if !conflicts.open.is_empty() {
            self.tally.count("undo: stops at a conflict");
            return;
        }
        merge.check_result(&self.take_in_writes(&plan), &conflicts);
        self.applies.ancestor = self
            .applies
            .done
            .pop()
            .expect("there was an apply")
            .earlier_ancestor;
        self.tally.count("undo: writes");
    }

    /// Repeats an undo that was killed, unless it had ended. A blind repeat would then undo the apply before.
    async fn finish_undo(&self, plan: &Value) {
        if self.preview_undo().await["apply_id"] == plan["apply_id"] {
            check_exit_code(&self.cli("apply", &["--undo"]).await, &conflicts_in(plan));
        }
    }

    /// Null if there is nothing to undo.
    async fn preview_undo(&self) -> Value {
        serde_json::from_str(&self.cli("apply", &["--undo", "--dry-run"]).await.stdout)
            .unwrap_or_default()
    }

    async fn dry_run(&self, options: &[&str]) -> Value {
        let output = self.cli("apply", &[&["--dry-run"], options].concat()).await;
        let plan = response("apply --dry-run", &output);
        check_exit_code(&output, &conflicts_in(&plan));
        self.check_checkout();
        plan
    }

    /// Checks that just the planned files were written, and gives the user's files.
    fn take_in_writes(&mut self, plan: &Value) -> Files {
        let after = Checkout::read(&self.project).files;
        let written = files::changed(&self.checkout.files, &after);
        assert!(
            written == strings(&plan["changed"]),
            "review_is_what_ships: other files are written than the dry run lists\n{written:?}\n{plan}"
        );
        for file in plan["files"].as_array().into_iter().flatten() {
            let path = file["path"].as_str().expect("a path");
            let status = match (
                self.checkout.files.contains_key(path),
                after.contains_key(path),
            ) {
                (false, _) => "added",
                (true, true) => "modified",
                (true, false) => "deleted",
            };
            assert!(
                file["status"] == status,
                "review_is_what_ships: the dry run mislabels a file\n{path}: {status}\n{plan}"
            );
        }
        self.checkout.files = after.clone();
        after
    }

    fn count_apply(&mut self, merge: &Merge, conflicts: &Conflicts, has_written: bool) {
        self.tally.count(if has_written {
            "apply: writes"
        } else {
            "apply: has nothing new"
        });
        if merge.joins_two_edits() {
            self.tally.count("apply: merges two edits of a file");
        }
        if !conflicts.marked.is_empty() {
            self.tally.count("apply: writes markers");
        }
        if !conflicts.settled.is_empty() {
            self.tally.count("apply: finds a conflict settled by hand");
        }
        if !conflicts.open.is_empty() {
            self.tally.count("apply: leaves out what it cannot mark");
        }
    }
}

#[track_caller]
fn check_exit_code(output: &Output, conflicts: &Conflicts) {
    let expected = if conflicts.open.is_empty() { 0 } else { 1 };
    assert!(
        output.status.code() == Some(expected),
        "reports_are_true: `apply` has the wrong exit code\n{output}"
    );
}

fn conflicts_in(response: &Value) -> Conflicts {
    let problems = response["conflicts"].as_array().into_iter().flatten();
    Conflicts {
        open: strings(&problems.map(|problem| problem["path"].clone()).collect()),
        marked: strings(&response["marked"]),
        settled: strings(&response["settled"]),
    }
}

fn strings(list: &Value) -> BTreeSet<String> {
    list.as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
        .map(String::from)
        .collect()
}
