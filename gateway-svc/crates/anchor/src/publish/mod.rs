//! Pushing the session branch, from the user's own repository and with their credentials. Nothing runs in the anchor
//! but plumbing that reads commits, and no hook runs anywhere. Every step can be repeated.
//!
//! A publish gathers its [`Source`] from the anchor, asks the remote what it has, and makes a plan. Only if the request
//! allows all of that plan does it sign, push and open a pull request.

mod consent;
mod forge;
mod mine;
mod network;
mod outgoing;
mod remote;
mod screen;
mod sign;
mod source;

use std::{fs::File, sync::Arc};

use outrigger_protocol::control::{DiffRequest, PublishRequest, PublishResponse};
use tokio_util::sync::CancellationToken;

pub use self::consent::check_consent;
use self::{
    forge::{Opened, PullRequest, without_credentials},
    source::Source,
};
use super::{
    Anchor, Error, Result,
    error::brief,
    history,
    job::Job,
    record::{Ledger, Published},
};
use gateway_store::workspaces::Update;
use gateway_support::failpoint;

/// Keeps the tips that a push has taken off the remote's branch, in the user's repository.
const DROPPED: &str = "refs/outrigger/dropped/";

/// A session's publishes.
#[derive(Default)]
pub(super) struct Publishing {
    /// Held by the one that may push.
    turn: tokio::sync::Mutex<()>,
    /// Stops those under way, and is then replaced.
    stop: parking_lot::Mutex<CancellationToken>,
}

/// One publish.
struct Attempt<'a> {
    anchor: &'a Anchor,
    stop_all: CancellationToken,
    stop_this: CancellationToken,
}

impl Anchor {
    /// Cancelling `stop` ends whatever is waiting for the remote or the forge. A push that has landed is recorded.
    pub async fn publish(
        &self,
        request: &PublishRequest,
        stop: Option<CancellationToken>,
    ) -> Result<PublishResponse> {
        let attempt = self.attempt(stop.unwrap_or_default());
        if request.dry_run {
            return attempt.publish(request).await;
        }
        let _turn = attempt
            .unless_stopped(async { Ok(self.publishing.turn.lock().await) })
            .await?;
        attempt.publish(request).await
    }

    pub fn stop_publishing(&self) {
        std::mem::take(&mut *self.publishing.stop.lock()).cancel();
    }

    pub(super) async fn published_patch(&self, request: DiffRequest) -> Result<File> {
        let publish = PublishRequest {
            remote: request.remote.clone(),
            checkpoint: request.checkpoint,
            dry_run: true,
            ..PublishRequest::default()
        };
        let attempt = self.attempt(CancellationToken::new());
        let source = attempt.source(&publish).await?;
        let folder = self.place.folder.clone();
        attempt
            .step(&source, move |source, job| {
                source.patch(&source.outgoing(job)?, &request, &folder)
            })
            .await
    }

    fn attempt(&self, stop_this: CancellationToken) -> Attempt<'_> {
        Attempt {
            anchor: self,
            stop_all: self.publishing.stop.lock().clone(),
            stop_this,
        }
    }
}

impl Attempt<'_> {
    async fn publish(&self, request: &PublishRequest) -> Result<PublishResponse> {
        let source = self.source(request).await?;
        let planning = |source: &Source, job: &Job| {
            let outgoing = source.outgoing(job)?;
            Ok((source.plan(&outgoing)?, outgoing))
        };
        let (plan, outgoing) = self.step(&source, planning).await?;
        let mut response = PublishResponse {
            commit: source.head.clone(),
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

        if let Some(earlier) = source.signed.clone() {
            let sign = move |source: &Source, job: &Job| {
                source
                    .sign(&earlier, job)
                    .map_err(failed("sign the commits"))
            };
            let signed = self.step(&source, sign).await?;
            self.record(move |published| published.signed = signed.copies)
                .await?;
            response.commit = signed.tip;
        }
        let replacing = outgoing.dropped.into_iter().next();
        response.notes.extend(
            replacing
                .iter()
                .map(|tip| format!("The dropped commits are kept as {DROPPED}{tip}")),
        );
        let commit = response.commit.clone();
        if outgoing.branch_tip.as_ref() != Some(&commit) {
            self.step(&source, move |source, job| {
                source.push(&commit, replacing.as_deref(), job)
            })
            .await?;
        }
        self.record_push(&source, &response).await?;
        if !request.no_pull_request && response.pull_request_url.is_empty() {
            self.open_pull_request(&source, request, &mut response)
                .await?;
            self.record_push(&source, &response).await?;
        }
        Ok(response)
    }

    async fn source(&self, request: &PublishRequest) -> Result<Arc<Source>> {
        let request = request.clone();
        let gather = self
            .anchor
            .run(None, move |work, job| work.publish_source(&request, job));
        Ok(Arc::new(self.unless_stopped(gather).await?))
    }

    async fn open_pull_request(
        &self,
        source: &Arc<Source>,
        request: &PublishRequest,
        response: &mut PublishResponse,
    ) -> Result<()> {
        let place = self.anchor.place.clone();
        let request = request.clone();
        let open = move |source: &Source, job: &Job| {
            let commits = history::describe(&source.own_git, &source.session_commits()?)?;
            let Source { remote, branch, .. } = source;
            let pull_request = PullRequest {
                settings: &place.publish,
                remote,
                branch,
                request: &request,
                commits: &commits,
            };
            pull_request.open(job).map_err(failed(&format!(
                "open a pull request, although {branch} was pushed"
            )))
        };
        match self.step(source, open).await? {
            Opened::At(address) => response.pull_request_url = address,
            Opened::Not(why) => response.notes.extend(why),
        }
        Ok(())
    }

    async fn record_push(&self, source: &Source, response: &PublishResponse) -> Result<()> {
        let pushed = Published {
            remote: response.remote.clone(),
            commit: response.commit.clone(),
            pull_request: response.pull_request_url.clone(),
            manifest: source.manifest.clone(),
            ..Published::default()
        };
        self.record(|published| {
            *published = Published {
                signed: std::mem::take(&mut published.signed),
                ..pushed
            }
        })
        .await
    }

    async fn record(&self, change: impl FnOnce(&mut Published) + Send + 'static) -> Result<()> {
        let record = self.anchor.run(None, move |work, job| {
            let mut published = work.ledger.published.clone();
            change(&mut published);
            work.commit(
                "workspace.publish",
                Ledger {
                    published,
                    ..work.ledger.clone()
                },
                Update::default(),
                job,
            )
        });
        record.await
    }

    /// Runs a step on a blocking thread, without the anchor's lock.
    async fn step<T: Send + 'static>(
        &self,
        source: &Arc<Source>,
        step: impl FnOnce(&Source, &Job) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let source = source.clone();
        self.unless_stopped(Job::run(None, move |job| step(&source, job)))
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

impl Source {
    /// `replacing` is the remote's tip, if the commit does not descend from it.
    fn push(&self, commit: &str, replacing: Option<&str>, job: &Job) -> Result<()> {
        let push = || {
            if let Some(tip) = replacing {
                self.git()
                    .command("update-ref")
                    .args([&format!("{DROPPED}{tip}"), tip])
                    .output()?;
            }
            if self.has_lfs {
                self.remote.push_lfs(commit, job)?;
            }
            self.remote.push(commit, &self.branch, replacing, job)
        };
        failpoint!("publish.push.before");
        push().map_err(failed(&format!("push to {}", self.remote.url)))?;
        failpoint!("publish.push.after");
        Ok(())
    }
}

fn failed(step: &str) -> impl FnOnce(Error) -> Error + use<> {
    let step = step.to_owned();
    |error| Error::Publish {
        step,
        cause: brief(&without_credentials(&gateway_text::chain(&error))),
    }
}
