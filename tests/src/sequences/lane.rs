//! A Gateway that sequences share, with the means to kill it and the plain git that the oracle asks.

use std::{fs, path::PathBuf};

use outrigger_protocol::control::DestroyEnvironmentRequest;

use super::{
    files::{self, File, Files, Kind, LINES},
    generator::COMMITTED,
};
use crate::{
    faults::Failpoints,
    rig::{Project, Rig, within},
};

/// Two, so that a session can move from box to box.
pub const PROFILES: [&str; 2] = ["sandbox", "other"];

pub struct Lane {
    pub rig: Rig,
    pub sessions_made: usize,
    /// The step that is being played, for a failure's message.
    pub doing: String,
    failpoints: Failpoints,
}

impl Lane {
    pub async fn start() -> Self {
        let rig = Rig::new().await;
        rig.configure("gateway.local_exec = 'allow'\nprofiles.other.provider = 'sandbox'");
        rig.model.forget_bodies();
        let failpoints = Failpoints::new(&rig);
        let template = rig.empty_project("template/app");
        files::write(&template.path, &first_files());
        template.sh("git init -q --template=; git add -A; git commit -qm Start
             git clone -q --bare --template= . ../remote.git; git remote add origin ../remote.git; git fetch -q");
        rig.serve().await;
        Self {
            rig,
            sessions_made: 0,
            doing: String::new(),
            failpoints,
        }
    }

    /// Makes the user's folder for a session. A git checkout has a bare repository beside it as `origin`.
    pub fn project(&self, session: &str, git: bool) -> Project {
        let project = self.rig.folder(self.folder_of(session).join("app"));
        if git {
            self.rig.scratch.run(
                self.rig
                    .scratch
                    .command("cp")
                    .args(["-r", "template", session]),
            );
        } else {
            files::write(&project.path, &first_files());
        }
        project
    }

    pub fn remote(&self, session: &str) -> Project {
        self.rig.folder(self.folder_of(session).join("remote.git"))
    }

    /// Removes the user's folder of a deleted session, and the warm boxes and copies that it left.
    pub async fn clean_up(&self, session: &str) {
        for environment in self.rig.boxes().await {
            if !["destroyed", "failed"].contains(&environment.state.as_str()) {
                let request = DestroyEnvironmentRequest {
                    environment: environment.id,
                    force: false,
                };
                let destroyed = within(
                    "a box is destroyed",
                    self.rig.environments().destroy_environment(request),
                )
                .await;
                destroyed.unwrap_or_else(|status| {
                    panic!("no_lease_leaks: a box cannot be destroyed\n{status}")
                });
            }
        }
        fs::remove_dir_all(self.folder_of(session)).expect("the scratch folder is ours");
        // Sequences use the same lines, so one's copies must not count as the next one's.
        fs::remove_dir_all(self.rig.home().join("kept")).ok();
    }

    /// Does the work with a failpoint set. Gives `None`, with a new Gateway running, if the old one died there.
    pub async fn killing_at<T>(&self, failpoint: &str, work: impl Future<Output = T>) -> Option<T> {
        self.failpoints.kill_at(failpoint);
        let gateway = self.rig.gateway();
        let output = tokio::select! {
            _ = gateway.wait() => None,
            output = work => Some(output),
        };
        if fs::remove_file(self.rig.home().join("failpoints").join(failpoint)).is_ok() {
            assert!(
                output.is_some(),
                "the Gateway ended by itself\n{}",
                self.rig.log()
            );
            return output;
        }
        gateway.wait().await;
        self.rig.serve().await;
        None
    }

    /// What `git apply` makes of the files.
    #[track_caller]
    pub fn patched(&self, files: &Files, patch: &[u8]) -> Files {
        if patch.is_empty() {
            return files.clone();
        }
        let scratch = &self.rig.scratch;
        let folder = scratch.path("patched");
        files::write(&folder, files);
        scratch.write(&scratch.path("patch"), patch);
        let output = scratch
            .command("git")
            .args(["apply", "../patch"])
            .current_dir(&folder)
            .output()
            .expect("git runs");
        assert!(
            output.status.success(),
            "review_is_what_ships: git cannot apply the patch that is shown\n{}{}",
            String::from_utf8_lossy(&output.stderr),
            String::from_utf8_lossy(patch)
        );
        files::read(&folder)
    }

    /// The files of a commit.
    pub fn files_of(&self, repository: &Project, commit: &str) -> Files {
        let empty_tree = "4b825dc642cb6eb9a060e54bf8d69288fbee4904";
        let patch = repository.git(["diff-tree", "-p", empty_tree, commit]);
        if patch.is_empty() {
            Files::new()
        } else {
            self.patched(&Files::new(), format!("{patch}\n").as_bytes())
        }
    }

    /// What `git merge-file` makes of the two edits, or `None` if they conflict.
    pub fn merged(&self, ancestor: &str, users: &str, sessions: &str) -> Option<String> {
        let scratch = &self.rig.scratch;
        let mut merge = scratch.command("git");
        merge.args(["merge-file", "--stdout"]);
        for (name, text) in [
            ("users", users),
            ("ancestor", ancestor),
            ("sessions", sessions),
        ] {
            scratch.write(&scratch.path(name), text);
            merge.arg(scratch.path(name));
        }
        let output = merge.output().expect("git runs");
        output
            .status
            .success()
            .then(|| String::from_utf8_lossy(&output.stdout).into())
    }

    fn folder_of(&self, session: &str) -> PathBuf {
        self.rig.scratch.user_home().join(session)
    }
}

/// The user's first commit, which the remote has too.
fn first_files() -> Files {
    let file = |path: &str| {
        let text = (1..=LINES)
            .map(|line| format!("first-{path}.{line}\n"))
            .collect();
        (
            path.to_owned(),
            File {
                kind: Kind::Regular,
                text,
            },
        )
    };
    COMMITTED.into_iter().map(file).collect()
}
