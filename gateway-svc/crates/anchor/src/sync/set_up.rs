//! The files that a box's set-up command runs on, and what it changes.
//!
//! Set-up has network and rights that the agent must not get, so it sees only the user's own files: the starting
//! snapshot. The session's changes arrive after the seal, and are laid over set-up's output.

use std::sync::atomic::Ordering::Relaxed;

use outrigger_workspace::Manifest;

use super::{
    Anchor, Progress, Remote, Result, Sent,
    job::Job,
    lock::Locked,
    overlay::{SetUp, overlay},
    record::Ledger,
    remote::until_steady,
    work::{Version, Work},
};
use gateway_store::workspaces::Update;

/// No session has this lineage, so a box that holds only a starting snapshot is never adopted.
const START_LINEAGE: &str = "start";

impl Anchor {
    /// Sends a box the files that set-up runs on: the starting snapshot of `origin`. That is this anchor, or for a
    /// child its parent's, since a child starts from what an agent wrote.
    pub async fn send_for_set_up(
        &self,
        origin: &Anchor,
        remote: &Remote,
        progress: Progress,
    ) -> Result<Sent> {
        let remote = remote.clone();
        let send = move |locked: &mut Locked, job: &Job| {
            let start = locked.send_start(&remote, job)?;
            Ok((start, job.moved.load(Relaxed)))
        };
        let (start, bytes) = origin.run_locked(Some(progress), send).await?;
        self.run(None, move |work, job| {
            let ledger = Ledger {
                set_up_input: work.content.put(start.table())?,
                ..work.ledger.clone()
            };
            work.commit("workspace.set_up_input", ledger, Update::default(), job)
        })
        .await?;
        Ok(Sent {
            bytes,
            left_ignored: false,
            notices: Vec::new(),
        })
    }

    /// Records what set-up has changed on a box, and tells whether that is anything.
    pub async fn note_set_up(&self, remote: &Remote) -> Result<bool> {
        let remote = remote.clone();
        self.change(None, move |locked, job| locked.note_set_up(&remote, job))
            .await
    }
}

impl Locked {
    fn send_start(&mut self, remote: &Remote, job: &Job) -> Result<Manifest> {
        // A version that is loaded from its record has no refs, so no stash or branch of the agent's goes along.
        let start = self.version(&self.setup.base)?;
        until_steady(|is_repeat| {
            let report = self.scan(remote, self.scan_request_for_writing(), job)?;
            self.deliver(remote, &start, START_LINEAGE, &report, is_repeat, job)
        })?;
        Ok(start.manifest)
    }

    fn note_set_up(&mut self, remote: &Remote, job: &Job) -> Result<bool> {
        let report = self.scan(remote, self.scan_request(), job)?;
        if report.manifest == self.ledger.set_up_input {
            return Ok(false);
        }
        let after = self.fetch_tables(remote, &report.manifest, std::iter::empty(), job)?;
        let before = self.manifest(&self.ledger.set_up_input)?;
        let after = after.filled_from(&before);
        let output: Manifest = before
            .changes(&after)
            .filter_map(|change| Some((change.path, change.to?)))
            .collect();
        let removed: Manifest = before
            .items()
            .filter(|(path, _)| after.get(path).is_none())
            .collect();
        let noted = [
            self.manifest(&self.ledger.set_up_output)?,
            self.manifest(&self.ledger.earlier_output)?,
        ];
        let files = self.baseline.manifest.items();
        let earlier: Manifest = files
            .filter(|(path, item)| noted.iter().any(|it| it.get(path) == Some(*item)))
            .collect();
        let ledger = Ledger {
            set_up_output: self.content.put(output.table())?,
            set_up_removed: self.content.put(removed.table())?,
            earlier_output: self.content.put(earlier.table())?,
            ..self.ledger.clone()
        };
        self.commit("workspace.set_up", ledger, Update::default(), job)?;
        Ok(true)
    }
}

impl Work {
    /// The version, with what set-up changed wherever the session has changed nothing. `on_box` is what the box holds.
    pub fn with_set_up_output(&self, version: &Version, on_box: &Manifest) -> Result<Version> {
        let before = self.manifest(&self.ledger.set_up_input)?;
        let output = self.manifest(&self.ledger.set_up_output)?;
        let removed = self.manifest(&self.ledger.set_up_removed)?;
        let written = output.items().map(|(path, item)| (path, Some(item)));
        let after = before.with(removed.items().map(|(path, _)| (path, None)).chain(written));
        let earlier = self.manifest(&self.ledger.earlier_output)?;
        let set_up = SetUp {
            before: &before,
            after: &after,
            earlier: &earlier,
        };
        let merged = Version {
            manifest: overlay(&set_up, &version.manifest, on_box),
            standings: version.standings.clone(),
        };
        self.keep(&merged)?;
        Ok(merged)
    }
}
