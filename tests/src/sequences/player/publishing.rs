//! `publish`, compared with `diff --published` and with what the remote then holds.

use std::{collections::BTreeSet, fs};

use super::Player;
use crate::{
    rig::{Output, Project},
    sequences::files::{self, Files},
};

/// The content that a series of patches adds, and the commits that it names.
#[derive(Debug, PartialEq)]
struct Added {
    commits: BTreeSet<String>,
    lines: BTreeSet<String>,
}

impl Added {
    fn by(patches: &str) -> Self {
        let is_id = |word: &&str| word.len() == 40 && word.chars().all(|it| it.is_ascii_hexdigit());
        let headers = patches.lines().filter(|line| line.starts_with("commit "));
        let lines = patches
            .lines()
            .filter_map(|line| line.strip_prefix('+'))
            .flat_map(files::unique_lines);
        Self {
            commits: headers
                .flat_map(str::split_whitespace)
                .filter(is_id)
                .map(String::from)
                .collect(),
            lines: lines.map(String::from).collect(),
        }
    }
}

impl Player<'_> {
    pub(super) async fn publish(&mut self, with_my_changes: bool) {
        let head = self.oracle.adopted.head.clone();
        let old_tip = self.published_tip();
        let preview = self
            .lane
            .rig
            .cli(["diff", &self.session, "--published"])
            .await;
        let mut options = vec!["--no-pull-request"];
        if with_my_changes {
            options.push("--with-my-changes");
        }
        let mut output = self.try_publish(&options).await;
        if !output.status.success() && output.stderr.contains("--drop-commits") {
            assert!(
                self.published_tip() == old_tip,
                "reports_are_true: `publish` refuses, and pushes\n{output}"
            );
            self.tally.count("publish: asks before it drops commits");
            options.push("--drop-commits");
            output = self.try_publish(&options).await;
        }
        if !output.status.success() {
            assert!(
                self.published_tip() == old_tip,
                "reports_are_true: `publish` refuses, and pushes\n{output}"
            );
            return self.check_refusal(&output, with_my_changes);
        }

        assert!(
            self.published_tip() == Some(head.clone()),
            "review_is_what_ships: the wrong commit is pushed\n{output}"
        );
        let sent = Added::by(&self.remote().sh(&format!(
            "git log -p --format='commit %H' {head} --not main {}",
            old_tip.as_deref().unwrap_or_default()
        )));
        if !with_my_changes {
            let leaked = self.users_uncommitted(&sent.lines);
            assert!(
                leaked.is_empty(),
                "review_is_what_ships: the user's uncommitted work is pushed unasked\n{leaked:?}"
            );
        }
        if let Some(old_tip) = old_tip.filter(|tip| *tip != head) {
            self.check_dropped(&old_tip, options.contains(&"--drop-commits"));
        }
        let shown = Added::by(&preview.ok());
        assert!(
            shown == sent,
            "review_is_what_ships: `diff --published` is not what is pushed\n{shown:?}\n{sent:?}"
        );
        self.tally.count(if sent.commits.is_empty() {
            "publish: has nothing new"
        } else {
            "publish: pushes"
        });
    }

    /// The files of the session's branch on the remote.
    pub(super) fn published_files(&self) -> Option<Files> {
        self.published_tip()
            .map(|tip| self.lane.files_of(&self.remote(), &tip))
    }

    async fn try_publish(&mut self, options: &[&str]) -> Output {
        match self
            .interruptible("a publish", async |player| {
                player.cli("publish", options).await
            })
            .await
        {
            Some(output) => output,
            None => self.cli("publish", options).await,
        }
    }

    /// A publish may be refused only when there is nothing to push, or for want of consent.
    fn check_refusal(&mut self, output: &Output, with_my_changes: bool) {
        assert!(
            output.status.code() == Some(1),
            "reports_are_true: `publish` has the wrong exit code\n{output}"
        );
        if self.oracle.adopted.head == self.oracle.start.head {
            return;
        }
        let was_dirty =
            self.lane.files_of(&self.project, &self.oracle.start.head) != self.oracle.start.files;
        let may_ask = !with_my_changes && was_dirty;
        assert!(
            may_ask && output.stderr.contains("--with-my-changes"),
            "always_a_way_out: `publish` refuses\n{output}"
        );
        self.tally
            .count("publish: asks about the user's uncommitted work");
    }

    /// The remote loses a commit only with consent, and the user's repository then keeps it.
    fn check_dropped(&self, old_tip: &str, has_consent: bool) {
        if self.remote().git(["rev-list", "--all"]).contains(old_tip) {
            return;
        }
        assert!(
            has_consent,
            "every_step_has_a_way_back: the remote loses a commit unasked\n{old_tip}"
        );
        let is_kept = self.project.git(["rev-list", "--all"]).contains(old_tip);
        assert!(
            is_kept,
            "every_step_has_a_way_back: a commit that the remote loses is not kept\n{old_tip}"
        );
    }

    /// Those of the lines that the user wrote before the session began, and has never committed.
    fn users_uncommitted(&self, lines: &BTreeSet<String>) -> Vec<String> {
        let mut own = Vec::from_iter(
            lines
                .iter()
                .filter(|line| line.starts_with("user-"))
                .cloned(),
        );
        if !own.is_empty() {
            let committed = Added::by(&self.project.git(["log", "-p", "main"])).lines;
            own.retain(|line| !committed.contains(line));
        }
        own
    }

    fn published_tip(&self) -> Option<String> {
        let branch = self
            .remote()
            .path
            .join("refs/heads/outrigger")
            .join(&self.session);
        fs::read_to_string(branch)
            .ok()
            .map(|tip| tip.trim_end().into())
    }

    fn remote(&self) -> Project {
        self.lane.remote(&self.session)
    }
}
