//! One publish, from the request to the response. It holds the anchor's lock only to gather its
//! source and to record its results.

use std::{fs::File, sync::Arc};

use gateway_config::workspace::PublishConfig;
use gateway_support::failpoint;
use outrigger_protocol::control::{DiffRequest, PublishRequest, PublishResponse};
use tokio_util::sync::CancellationToken;

use super::{
    consent::check_consent,
    forge::{PullRequest, PullRequestOutcome},
    outgoing::Outgoing,
    sign::sign,
    source::PublishSource,
    step_failed,
};
use crate::{
    Error, Result,
    git::{ObjectId, history},
    job::AnchorJob,
    lock::AnchorAccess,
    store::record::PublishRecord,
};

/// Where the user's repository keeps the tips that a push has taken off the remote's branch.
const DROPPED_REFS: &str = "refs/outrigger/dropped/";

/// What all of a session's publishes share.
#[derive(Default)]
pub struct PublishQueue {
    /// Held by the one publish that may push.
    pushing: tokio::sync::Mutex<()>,
    /// Stops the publishes that are under way, and is then replaced.
    stop: parking_lot::Mutex<CancellationToken>,
}

/// Runs one publish.
pub struct Publisher<'a> {
    access: &'a AnchorAccess,
    queue: &'a PublishQueue,
    settings: PublishConfig,
    stop_all: CancellationToken,
    stop_this: CancellationToken,
}

impl PublishQueue {
    pub fn stop_all(&self) {
        std::mem::take(&mut *self.stop.lock()).cancel();
    }
}

impl<'a> Publisher<'a> {
    pub fn new(
        access: &'a AnchorAccess,
        queue: &'a PublishQueue,
        settings: PublishConfig,
        stop: CancellationToken,
    ) -> Self {
        Self {
            access,
            queue,
            settings,
            stop_all: queue.stop.lock().clone(),
            stop_this: stop,
        }
    }

    /// A dry run starts at once, and a real publish waits for the one before it.
    pub async fn publish(self, request: &PublishRequest) -> Result<PublishResponse> {
        if request.dry_run {
            return self.run(request).await;
        }
        let _pushing = self
            .unless_stopped(async { Ok(self.queue.pushing.lock().await) })
            .await?;
        self.run(request).await
    }

    /// The commits that a publish would send, as a patch in a file with no name.
    pub async fn patch(self, request: DiffRequest) -> Result<File> {
        let dry_run = PublishRequest {
            remote: request.remote.clone(),
            checkpoint: request.checkpoint,
            dry_run: true,
            ..PublishRequest::default()
        };
        let source = self.gather(&dry_run).await?;
        let folder = self.access.home.folder.clone();
        self.step(&source, move |source, job| {
            Outgoing::find(source, job)?.patch(source, &request, &folder)
        })
        .await
    }

    async fn run(&self, request: &PublishRequest) -> Result<PublishResponse> {
        let source = self.gather(request).await?;
        let (plan, outgoing) = self
            .step(&source, |source, job| {
                let outgoing = Outgoing::find(source, job)?;
                Ok((outgoing.plan(source)?, outgoing))
            })
            .await?;
        let mut response = PublishResponse {
            commit: source.range.head.to_string(),
            remote: source.remote.url.clone(),
            branch: source.branch.clone(),
            pull_request_url: source.earlier.pull_request.clone(),
            notes: source.notes.clone(),
            plan: Some(plan.clone()),
        };
        if request.dry_run {
            return Ok(response);
        }
        check_consent(&plan, request)?;

        let commit = self.sign_if_wanted(&source).await?;
        response.commit = commit.to_string();
        let replacing = outgoing.replaced_tip().cloned();
        if let Some(tip) = &replacing {
            response.notes.push(format!(
                "The dropped commits are kept as {DROPPED_REFS}{tip}"
            ));
        }
        if outgoing.branch_tip.as_ref() != Some(&commit) {
            self.step(&source, move |source, job| {
                failpoint!("publish.push.before");
                push(source, &commit, replacing.as_ref(), job).map_err(|error| {
                    step_failed(&format!("push to {}", source.remote.url), &error)
                })?;
                failpoint!("publish.push.after");
                Ok(())
            })
            .await?;
        }
        self.record_push(&source, &response).await?;

        if !request.no_pull_request && response.pull_request_url.is_empty() {
            match self.open_pull_request(&source, request).await? {
                PullRequestOutcome::Open { address } => response.pull_request_url = address,
                PullRequestOutcome::Skipped { note } => response.notes.push(note),
                PullRequestOutcome::Unwanted => {}
            }
            self.record_push(&source, &response).await?;
        }
        Ok(response)
    }

    async fn gather(&self, request: &PublishRequest) -> Result<Arc<PublishSource>> {
        let request = request.clone();
        let settings = self.settings.clone();
        let gathering = self.access.run(None, move |anchor, job| {
            PublishSource::gather(anchor, &request, &settings, job)
        });
        Ok(Arc::new(self.unless_stopped(gathering).await?))
    }

    /// Gives the commit to push: the head, or its signed copy.
    async fn sign_if_wanted(&self, source: &Arc<PublishSource>) -> Result<ObjectId> {
        let Some(earlier) = source.signed_copies.clone() else {
            return Ok(source.range.head.clone());
        };
        let signed = self
            .step(source, move |source, job| {
                sign(source, &earlier, job).map_err(|error| step_failed("sign the commits", &error))
            })
            .await?;

        let copies = signed
            .copies
            .into_iter()
            .map(|(commit, copy)| (commit.into(), copy.into()));
        let copies = copies.collect();
        self.record(move |published| published.signed_copies = copies)
            .await?;
        Ok(signed.tip)
    }

    async fn open_pull_request(
        &self,
        source: &Arc<PublishSource>,
        request: &PublishRequest,
    ) -> Result<PullRequestOutcome> {
        let settings = self.settings.clone();
        let request = request.clone();
        self.step(source, move |source, job| {
            let pull_request = PullRequest {
                settings: &settings,
                remote: &source.remote,
                branch: &source.branch,
                request: &request,
                commits: &history::describe(&source.anchor_git, &source.session_commits()?)?,
            };
            let step = format!("open a pull request, although {} was pushed", source.branch);
            pull_request
                .open(job)
                .map_err(|error| step_failed(&step, &error))
        })
        .await
    }

    async fn record_push(&self, source: &PublishSource, response: &PublishResponse) -> Result<()> {
        let response = response.clone();
        let manifest = source.committed_manifest.clone();
        self.record(move |published| {
            published.remote = response.remote;
            published.commit = response.commit;
            published.pull_request = response.pull_request_url;
            published.manifest = manifest;
        })
        .await
    }

    /// Stopping the publish does not stop this, since what is recorded has already happened.
    async fn record(&self, change: impl FnOnce(&mut PublishRecord) + Send + 'static) -> Result<()> {
        self.access
            .run(None, move |anchor, job| {
                anchor.store.update("workspace.publish", job, |state| {
                    change(&mut state.published)
                })
            })
            .await
    }

    /// Runs a step on a blocking thread, without the anchor's lock.
    async fn step<T: Send + 'static>(
        &self,
        source: &Arc<PublishSource>,
        step: impl FnOnce(&PublishSource, &AnchorJob) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let source = source.clone();
        self.unless_stopped(AnchorJob::run(None, move |job| step(&source, job)))
            .await
    }

    async fn unless_stopped<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            () = self.stop_all.cancelled() => Err(Error::PublishStopped),
            () = self.stop_this.cancelled() => Err(Error::PublishStopped),
            result = work => result,
        }
    }
}

/// `replacing` is the remote's tip, if the commit does not descend from it.
fn push(
    source: &PublishSource,
    commit: &ObjectId,
    replacing: Option<&ObjectId>,
    job: &AnchorJob,
) -> Result<()> {
    if let Some(tip) = replacing {
        let keep = source.users_git().command("update-ref");
        keep.arg(format!("{DROPPED_REFS}{tip}")).arg(tip).output()?;
    }
    if source.has_lfs_objects {
        source.remote.push_lfs_objects(commit, job)?;
    }
    source.remote.push(commit, &source.branch, replacing, job)
}
