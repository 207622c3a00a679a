//! The promise that what is shown is what ships. Plain git works out what a shown patch means, and what a remote got.

use std::{
    collections::{BTreeSet, HashSet},
    path::PathBuf,
};

use anyhow::{Result, bail, ensure};
use futures_util::TryStreamExt;
use outrigger_protocol::control::{
    ApplyRequest, ApplyResponse, DiffRequest, PublishRequest, PublishResponse,
};
use tonic::{Code, Response, Status};

use super::{
    Evidence, Witness,
    evidence::{Checkout, Differences, differences},
    persist,
};
use crate::rig::{Project, tree};

/// One apply, from its dry run to its end.
#[derive(Clone, Debug)]
pub struct Apply {
    /// The checkpoints that the dry run and the apply named.
    pub shown_checkpoint: u64,
    pub applied_checkpoint: u64,
    /// The dry run's paths.
    pub listed: BTreeSet<PathBuf>,
    /// What `git apply` makes of the patch that was shown.
    pub shown: Differences,
    /// What the checkout gained while the Gateway asked again, if it did, and in the end.
    pub written_unconfirmed: Option<Differences>,
    pub written: Differences,
}

/// One publish, from its dry run to its end.
#[derive(Clone, Debug)]
pub struct Publish {
    pub shown_checkpoint: u64,
    pub published_checkpoint: u64,
    pub shown: Commits,
    /// What the remote gained.
    pub sent: Commits,
}

#[derive(Clone, Debug, Default)]
pub struct Commits {
    pub ids: BTreeSet<String>,
    pub paths: BTreeSet<String>,
    pub patch: String,
}

/// An apply that [`Witness::undo`] can take back.
pub struct Applied<'a> {
    pub(super) session: String,
    pub(super) project: &'a Project,
    pub(super) before: Checkout,
}

impl Witness<'_> {
    /// Reviews the work, waits for `meanwhile`, and confirms. If the Gateway asks again, it applies the checkpoint that
    /// was reviewed. The checkout must be as the session found it. Gives `None` if there is nothing to apply yet.
    pub async fn apply<'a>(
        &self,
        session: &str,
        project: &'a Project,
        meanwhile: impl Future,
    ) -> Option<Applied<'a>> {
        let before = project.checkout();
        let request = ApplyRequest {
            session: session.into(),
            allow_flagged: true,
            ..Default::default()
        };
        let plan = self
            .request_apply(ApplyRequest {
                dry_run: true,
                ..request.clone()
            })
            .await;
        if plan.changed.is_empty() || plan.checkpoint == 0 {
            return None;
        }
        let checkpoint = plan.checkpoint;
        let diff = DiffRequest {
            session: session.into(),
            binary: true,
            checkpoint,
            ..Default::default()
        };
        let shown = self.effect_of(&self.patch(diff).await, project);
        meanwhile.await;

        let mut done = self
            .request_apply(ApplyRequest {
                token: plan.token,
                ..request.clone()
            })
            .await;
        let mut written_unconfirmed = None;
        if done.stale {
            // A crash in the middle changes the plan too, and has written part of what was confirmed.
            if !done.resumed {
                written_unconfirmed = Some(differences(&before, &project.checkout()));
            }
            done = self
                .request_apply(ApplyRequest {
                    checkpoint,
                    ..request
                })
                .await;
        }
        assert!(done.applied, "{done:?}");
        self.checkout(project);
        self.applies.lock().push(Apply {
            shown_checkpoint: checkpoint,
            applied_checkpoint: done.checkpoint,
            listed: plan.changed.iter().map(PathBuf::from).collect(),
            shown,
            written_unconfirmed,
            written: differences(&before, &project.checkout()),
        });
        Some(Applied {
            session: session.into(),
            project,
            before,
        })
    }

    /// The same for a publish to `remote`, a bare repository. Gives `None` if the session has no commit to send.
    pub async fn publish(
        &self,
        session: &str,
        remote: &Project,
        meanwhile: impl Future,
    ) -> Option<PublishResponse> {
        let had = remote.git(["rev-list", "--all"]);
        let request = PublishRequest {
            session: session.into(),
            remote: remote.dir().into(),
            ..Default::default()
        };
        let plan = match self
            .request_publish(PublishRequest {
                dry_run: true,
                ..request.clone()
            })
            .await
        {
            Err(refusal) if refusal.message().contains("no commits") => return None,
            answer => answer
                .expect("a publish is planned")
                .plan
                .expect("it is always set"),
        };
        if plan.commits.is_empty() || plan.checkpoint == 0 {
            return None;
        }
        let checkpoint = plan.checkpoint;
        let diff = DiffRequest {
            session: session.into(),
            remote: remote.dir().into(),
            ..Default::default()
        };
        let paths = plan
            .files
            .into_iter()
            .flat_map(|file| [file.path, file.old_path]);
        let shown = Commits {
            ids: plan.commits.into_iter().map(|commit| commit.id).collect(),
            paths: paths.filter(|path| !path.is_empty()).collect(),
            patch: String::from_utf8_lossy(
                &self
                    .patch(DiffRequest {
                        published: true,
                        checkpoint,
                        ..diff
                    })
                    .await,
            )
            .into(),
        };
        meanwhile.await;

        // A token stands for commits, so it holds for a later checkpoint of the same head.
        let confirmed = self
            .request_publish(PublishRequest {
                token: plan.token,
                ..request.clone()
            })
            .await;
        let (done, published_checkpoint) = match confirmed {
            Ok(done) => (done, checkpoint),
            Err(refusal) => {
                assert_eq!(refusal.code(), Code::FailedPrecondition, "{refusal}");
                let done = self
                    .request_publish(PublishRequest {
                        checkpoint,
                        ..request
                    })
                    .await;
                let done = done.expect("the reviewed checkpoint is published");
                let named = done.plan.as_ref().expect("it is always set").checkpoint;
                (done, named)
            }
        };
        let sent = Commits::gained_by(remote, &had);
        self.publishes.lock().push(Publish {
            shown_checkpoint: checkpoint,
            published_checkpoint,
            shown,
            sent,
        });
        Some(done)
    }

    pub(super) async fn request_apply(&self, request: ApplyRequest) -> ApplyResponse {
        let answer = persist("Apply", || async {
            self.rig.changes().apply(request.clone()).await
        })
        .await;
        answer.unwrap_or_else(|status| panic!("{request:?} failed: {status}"))
    }

    async fn request_publish(&self, request: PublishRequest) -> Result<PublishResponse, Status> {
        persist("Publish", || async {
            self.rig.changes().publish(request.clone()).await
        })
        .await
    }

    async fn patch(&self, request: DiffRequest) -> Vec<u8> {
        let read = || async {
            let parts = self.rig.changes().diff(request.clone()).await?.into_inner();
            parts
                .map_ok(|part| part.data.to_vec())
                .try_concat()
                .await
                .map(Response::new)
        };
        persist("Diff", read)
            .await
            .unwrap_or_else(|status| panic!("{request:?} failed: {status}"))
    }

    /// What the patch does to a copy of the project.
    fn effect_of(&self, patch: &[u8], project: &Project) -> Differences {
        let preview = self.rig.folder(self.rig.scratch.path("preview"));
        let file = self.rig.scratch.path("preview.patch");
        self.rig.scratch.write(&file, patch);
        project.sh(&format!(
            "rm -rf {0} && cp -a . {0} && git -C {0} apply {1}",
            preview.dir(),
            file.display()
        ));
        differences(&tree(&project.path), &tree(&preview.path))
    }
}

impl Commits {
    /// The commits of the repository that are not among those that it `had`.
    fn gained_by(repository: &Project, had: &str) -> Self {
        let log = |options: &[&str]| {
            repository.git(
                ["log", "--all"]
                    .iter()
                    .chain(options)
                    .copied()
                    .chain(["--not"])
                    .chain(had.lines()),
            )
        };
        let lines = |text: String| {
            text.lines()
                .filter(|line| !line.is_empty())
                .map(String::from)
                .collect()
        };
        Self {
            ids: lines(log(&["--format=%H"])),
            paths: lines(log(&["--format=", "--name-only", "--no-renames"])),
            patch: log(&["--format=", "--patch", "--find-renames"]),
        }
    }
}

/// `apply` writes, and `publish` sends, exactly what was shown for them. If that has changed since, they ask again.
/// Each acts on one checkpoint and names it.
pub fn review_is_what_ships(evidence: &Evidence) -> Result<()> {
    for apply in &evidence.applies {
        let Apply {
            shown_checkpoint,
            applied_checkpoint,
            listed,
            shown,
            written,
            ..
        } = apply;
        if let Some(early) = &apply.written_unconfirmed {
            ensure!(
                early.is_empty(),
                "an apply asked again, and wrote {early:?}"
            );
        }
        ensure!(
            shown == written,
            "the diff showed {shown:?}, and apply wrote {written:?}"
        );
        ensure!(
            listed.iter().eq(written.keys()),
            "the dry run listed {listed:?}, and apply wrote {written:?}"
        );
        ensure!(
            shown_checkpoint == applied_checkpoint,
            "apply named checkpoint {applied_checkpoint}, which was not shown"
        );
    }
    for Publish {
        shown_checkpoint,
        published_checkpoint,
        shown,
        sent,
    } in &evidence.publishes
    {
        ensure!(
            shown.ids == sent.ids,
            "publish showed the commits {:?}, and sent {:?}",
            shown.ids,
            sent.ids
        );
        ensure!(
            shown.paths == sent.paths,
            "publish showed the paths {:?}, and sent {:?}",
            shown.paths,
            sent.paths
        );
        let shown_lines: HashSet<_> = shown.patch.lines().collect();
        let mut added = sent
            .patch
            .lines()
            .filter(|line| line.starts_with('+') && !line.starts_with("+++ "));
        if let Some(line) = added.find(|line| !shown_lines.contains(line)) {
            bail!("publish sent a line that `diff --published` did not show: {line}");
        }
        ensure!(
            shown_checkpoint == published_checkpoint,
            "publish named checkpoint {published_checkpoint}, which was not shown"
        );
    }
    Ok(())
}
