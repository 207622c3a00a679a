//! Deleting the session, which must ask whenever it would take the last copy of anything.

use std::collections::BTreeSet;

use outrigger_protocol::control::DeleteSessionRequest;
use tonic::Code;

use super::{Player, answer, expect_success};
use crate::sequences::files::{self, Files};

impl Player<'_> {
    /// Ends the sequence. The session is deleted, with `--discard` if need be.
    pub(super) async fn finish(&mut self) {
        if !self.is_deleted {
            self.delete().await;
        }
        if !self.is_deleted {
            let request = DeleteSessionRequest {
                session: self.session.clone(),
                discard: true,
                force: false,
            };
            let response = answer(
                "sessions delete --discard",
                self.lane.rig.sessions().delete_session(request),
            )
            .await;
            assert!(
                response.deleted,
                "always_a_way_out: `sessions delete --discard` keeps the session\n{response:?}"
            );
        }
        self.check_checkout();
    }

    pub(super) async fn delete(&mut self) {
        self.check_commits_are_kept();
        let only_here = self.only_in_session();
        let request = DeleteSessionRequest {
            session: self.session.clone(),
            ..DeleteSessionRequest::default()
        };
        let call = async |player: &Self| player.lane.rig.sessions().delete_session(request).await;
        self.is_deleted = match self.interruptible("a delete", call.clone()).await {
            Some(response) => expect_success("sessions delete", response).deleted,
            None => match call(self).await {
                Err(status) if status.code() == Code::NotFound => true,
                response => expect_success("sessions delete", response).deleted,
            },
        };
        if !self.is_deleted {
            self.oracle.save();
            // The Gateway looks once more after releasing the box, and may only then find something to ask about.
            if self.lane.rig.session(&self.session).await.status == "reclaimed" {
                self.oracle.leave_box();
            }
            self.tally.count("delete: asks first");
            return;
        }
        if let Some((what, which)) = only_here.or_else(|| self.unexported_head()) {
            panic!("every_step_has_a_way_back: a delete takes {what} unasked\n{which}");
        }
        self.tally.count("delete: has nothing to ask");
    }

    /// Every commit that was ever saved as the head, or left on a branch or in the stash, is under a ref of the anchor.
    fn check_commits_are_kept(&self) {
        if !self.is_git() {
            return;
        }
        let listed = self
            .anchor
            .sh("git rev-list --all; git rev-list --walk-reflogs refs/stash 2>/dev/null || :");
        let reachable: BTreeSet<&str> = listed.lines().collect();
        for commit in self.oracle.heads.iter().chain(&self.oracle.aside) {
            assert!(
                reachable.contains(commit.as_str()),
                "work_is_kept: no ref of the anchor has a commit\n{commit}"
            );
        }
    }

    /// Names a kind of thing of which the session has the only copy, and the things themselves.
    fn only_in_session(&self) -> Option<(&'static str, String)> {
        if let Some(divergence) = &self.oracle.divergence {
            return Some(("a side of a divergence", format!("{divergence:?}")));
        }
        let published = self
            .published_files()
            .unwrap_or_else(|| self.oracle.start.files.clone());
        let present = [
            ("changes", &self.oracle.live().files),
            ("edits of the anchor", &self.oracle.anchor.state.files),
        ];
        let past = self
            .oracle
            .left_behind
            .iter()
            .map(|files| ("work that a restore or a resolve left behind", files));
        for (what, files) in present.into_iter().chain(past) {
            let paths = self.undelivered(files, &published);
            if !paths.is_empty() {
                return Some((what, format!("{paths:?}")));
            }
        }
        let set_aside = self.anchor.path.with_file_name("set-aside");
        if set_aside.is_dir() && !files::read(&set_aside).is_empty() {
            return Some((
                "files that were set aside",
                format!("{:?}", files::read(&set_aside)),
            ));
        }
        if self.oracle.aside.is_empty() {
            return None;
        }
        let aside = Vec::from_iter(self.oracle.aside.iter().cloned()).join(" ");
        let unmerged = self.anchor.sh(&format!("git rev-list {aside} --not HEAD"));
        let unexported = unmerged.lines().find(|commit| !self.user_has(commit));
        unexported.map(|commit| ("a stash or another branch", commit.into()))
    }

    /// The files that the session has made or changed, and that neither an apply nor a publish has handed over.
    fn undelivered(&self, files: &Files, published: &Files) -> Vec<String> {
        let copies = [&self.oracle.start.files, self.applies.ancestor(), published];
        let has_copy = |path: &String| copies.iter().any(|copy| copy.get(path) == files.get(path));
        files
            .keys()
            .filter(|path| !has_copy(path))
            .cloned()
            .collect()
    }

    /// The session's head, if neither the user's repository nor the remote has it under a ref.
    fn unexported_head(&self) -> Option<(&'static str, String)> {
        let head = &self.oracle.live().head;
        if *head == self.oracle.start.head || self.user_has(head) {
            None
        } else {
            Some(("commits", head.clone()))
        }
    }

    fn user_has(&self, commit: &str) -> bool {
        self.project
            .sh("git rev-list --all; git -C ../remote.git rev-list --all")
            .contains(commit)
    }
}
