//! Making a box equal to the anchor. It takes two round trips when the box is empty or already
//! equal.

use outrigger_protocol::workspace::{Plan, ScanRequest, ScanResponse};
use outrigger_workspace::{ChunkSource, Manifest};

use super::{
    home_times::home_times,
    link::{BoxSync, TransferAttempt, retry_while_files_change},
    payload::{self, GitPayload},
    set_up,
};
use crate::{BoxChanges, Result, SendOutcome, checkpoint, store::Version};

/// No session has this lineage, so a box that holds only a starting snapshot is never adopted.
const START_LINEAGE: &str = "start";

/// Sends one version of the workspace to a box.
pub struct WorkspaceSender<'a> {
    sync: BoxSync<'a>,
}

impl<'a> WorkspaceSender<'a> {
    pub fn new(sync: BoxSync<'a>) -> Self {
        Self { sync }
    }

    /// Sends the anchor as it stands, which becomes the baseline.
    pub fn send(mut self, box_changes: BoxChanges) -> Result<SendOutcome> {
        let job = self.sync.job;
        self.sync.anchor.tree.is_work_on_box = true;

        // The box scans its workspace while the anchor is scanned here.
        let box_scan = self.sync.remote.start_scan(self.scan_request()?, job);
        let scan = self.sync.anchor.scan(job)?;
        checkpoint::accept_for_sending(self.sync.anchor, &scan.version, job)?;
        let report = self
            .sync
            .anchor
            .while_unlocked(job, || box_scan.wait(job))?;

        let mut sent = self.send_version(&scan.version, box_changes, report)?;
        sent.left_ignored = scan.left_out.is_some_and(|left_out| left_out.has_ignored);
        Ok(sent)
    }

    /// Sends the baseline, and leaves it as it is: another box still owns the work, and builds on
    /// it.
    pub fn send_ahead(mut self, box_changes: BoxChanges) -> Result<SendOutcome> {
        let store = &self.sync.anchor.store;
        let baseline = store.load_version(&store.state().baseline)?;
        let report = self.scan_box()?;
        self.send_version(&baseline, box_changes, report)
    }

    /// Sends the version that the session started from, and gives its manifest.
    pub fn send_base(mut self) -> Result<Manifest> {
        // A version that is loaded from its record has no refs, so no side ref of the agent's goes.
        let store = &self.sync.anchor.store;
        let base = store.load_version(&store.spec.base)?;
        retry_while_files_change(|attempt| {
            let report = self.scan_box()?;
            self.deliver(&base, START_LINEAGE, &report, attempt)
        })?;
        Ok(base.manifest)
    }

    fn send_version(
        &mut self,
        version: &Version,
        box_changes: BoxChanges,
        first_report: ScanResponse,
    ) -> Result<SendOutcome> {
        let lineage = self.sync.lineage();
        let mut first_report = Some(first_report);
        let report = retry_while_files_change(|attempt| {
            let report = match first_report.take() {
                Some(report) => report,
                None => self.scan_box()?,
            };
            let target = match box_changes {
                BoxChanges::Undo => version,
                BoxChanges::KeepSetUp => {
                    let on_box = self.sync.fetch_tables(&report.manifest, &[])?;
                    &set_up::with_output(&self.sync.anchor.store, version, &on_box)?
                }
            };
            self.deliver(target, &lineage, &report, attempt)?;
            Ok(report)
        })?;

        let job = self.sync.job;
        let anchor = &mut **self.sync.anchor;
        anchor.store.update("workspace.sent", job, |state| {
            state.note_box_boot(&report.boot)
        })?;
        if report.repositories.is_empty() && !anchor.repos.is_empty() {
            anchor
                .notices
                .push("The box has no git, so it gets the files without their history");
        }
        Ok(SendOutcome {
            bytes: job.wire_bytes(),
            left_ignored: false,
            notices: anchor.notices.take_new(&mut anchor.store, job)?,
        })
    }

    /// Makes the box, which is as `report` says, equal to a version.
    fn deliver(
        &mut self,
        version: &Version,
        lineage: &str,
        report: &ScanResponse,
        attempt: TransferAttempt,
    ) -> Result<()> {
        let mut git_payload = GitPayload::default();
        let mut plan = Plan {
            from: report.manifest.clone(),
            to: version.manifest.chunk_list().clone(),
            repositories: Vec::new(),
            lineage: lineage.into(),
            ..Plan::default()
        };
        for (repo, on_box) in self.sync.anchor.repos.iter().zip(&report.repositories) {
            let update = git_payload.add_update(&self.sync.anchor.store, repo, version, on_box)?;
            plan.repositories.extend(update);
        }
        if plan.from == plan.to && plan.repositories.is_empty() && report.lineage == lineage {
            return Ok(());
        }

        self.add_times(&mut plan, &version.manifest);

        let on_box = self.sync.fetch_tables(&plan.from, &[])?;
        let BoxSync {
            anchor,
            remote,
            job,
        } = &mut self.sync;
        let wanted =
            payload::lacking_chunks(&anchor.repos, version, &plan.repositories, report, &on_box);
        let content = anchor.store.content().clone();
        if attempt == TransferAttempt::Repeat {
            // Stored frames are sent unread, so a damaged one may be why the last attempt failed.
            // Reading finds the damage.
            for chunk in &wanted {
                content.read(chunk)?;
            }
        }
        job.start_progress(wanted.iter().map(|chunk| chunk.size() as u64).sum());

        let stored = anchor.unlocked_source();
        let elsewhere = [&git_payload.files as &dyn ChunkSource, &stored];
        anchor.while_unlocked(job, || {
            remote.write(plan, job, |send_frame| {
                let missing_count =
                    outrigger_workspace::store::ship(&wanted, &content, &elsewhere, send_frame)?;
                if missing_count > 0 {
                    return Err(outrigger_workspace::Error::Missing.into());
                }
                Ok(())
            })
        })
    }

    /// Keeps lent build output fresh where it is fresh at home, and makes it stale everywhere else.
    fn add_times(&self, plan: &mut Plan, version: &Manifest) {
        let Some(loan) = &self.sync.remote.loan else {
            return;
        };
        plan.lent_at = loan.lent_at;

        // A box that has had files may hold output of its own, which was built from those.
        if plan.from.is_empty() {
            let times = home_times(&self.sync.anchor.store, version, loan, self.sync.job);
            // Without the checkout's times, a build only starts afresh.
            plan.times = times.unwrap_or_default().into();
        }
    }

    fn scan_box(&mut self) -> Result<ScanResponse> {
        self.sync.scan(self.scan_request()?)
    }

    fn scan_request(&self) -> Result<ScanRequest> {
        Ok(ScanRequest {
            writing: true,
            left_by_snapshot: set_up::inputs_that_have_gone(&self.sync.anchor.store)?,
            ..self.sync.scan_request()
        })
    }
}
