//! Checkpoints of the anchor itself, and keeping the disk use bounded.

use std::{collections::HashSet, fs, sync::Arc};

use outrigger_workspace::{Content, Piece, store::flush_folder};
use prost::Message;

use super::{
    Collected, Error, Reason, Result, Stamp,
    job::Job,
    record::{Checkpoint, Ledger, State},
    work::{Version, Work},
};
use gateway_store::workspaces::Update;
use gateway_support::clock;

/// Room beyond the limits for manifests, indexes and trees, which small limits would otherwise not leave.
const SLACK: u64 = 64 << 20;
/// The content file holds the start, the baseline and what is arriving, and each may be as large as the limit.
const VERSIONS: u64 = 3;
/// Each adoption of commits adds a pack, and git slows down with many.
const MAX_PACKS: usize = 50;

impl Ledger {
    /// Adds a checkpoint unless the latest has the same state, and gives the id.
    pub fn add_checkpoint(&mut self, state: State, stamp: Stamp, update: &mut Update) -> u64 {
        if self.latest.state != state {
            let id = self.latest.id + 1;
            let at = clock::now();
            let reason = stamp.reason.word().into();
            self.latest = Checkpoint {
                id,
                at,
                reason,
                epoch: stamp.epoch,
                leaf: stamp.leaf,
                state,
            };
            update.add.push((id, self.latest.encode_to_vec()));
            update.keep = Some(stamp.keep);
        }
        self.latest.id
    }
}

impl Work {
    pub fn checkpoint(&mut self, stamp: Stamp, job: &Job) -> Result<Collected> {
        self.is_away = false;
        self.checkpoint_anchor(stamp, job)?;
        self.collected(job)
    }

    pub fn checkpoint_anchor(&mut self, stamp: Stamp, job: &Job) -> Result<Version> {
        let version = self.look_now(job)?.version;
        self.accept(&version, job, |ledger, update| {
            _ = ledger.add_checkpoint(ledger.baseline.clone(), stamp, update)
        })?;
        Ok(version)
    }

    /// A box is about to get the anchor's side of any divergence, so from here on both sides are pinned.
    pub fn accept_for_sending(&mut self, version: &Version, job: &Job) -> Result<()> {
        self.accept(version, job, |ledger, update| {
            let Some(diverged) = ledger
                .diverged
                .as_mut()
                .filter(|diverged| !diverged.overtaken)
            else {
                return;
            };
            diverged.overtaken = true;
            update.pin.push(diverged.checkpoint);
            let Checkpoint { epoch, leaf, .. } = ledger.latest;
            let stamp = Stamp {
                epoch,
                leaf,
                reason: Reason::AnchorSide,
                keep: usize::MAX,
            };
            let ours = ledger.add_checkpoint(ledger.baseline.clone(), stamp, update);
            update.pin.push(ours);
            ledger.generation += 1;
        })
    }

    /// Makes the anchor, as it was just found, the baseline, in one transaction with whatever `also` changes.
    fn accept(
        &mut self,
        version: &Version,
        job: &Job,
        also: impl FnOnce(&mut Ledger, &mut Update),
    ) -> Result<()> {
        let mut ledger = self.ledger.clone();
        let mut update = Update::default();
        let state = self.keep(version)?;
        let has_edits = self
            .baseline
            .manifest
            .changes(&version.manifest)
            .any(|change| change.of_files().is_some());
        if has_edits || state.repositories != ledger.baseline.repositories {
            self.keep_tips(&self.baseline, version, false)?;
            ledger.generation += 1;
        }
        ledger.baseline = state;
        also(&mut ledger, &mut update);
        self.commit("workspace.accept", ledger, update, job)?;
        self.baseline = version.clone();
        Ok(())
    }

    fn room(&self) -> u64 {
        self.setup
            .rules
            .max_bytes
            .saturating_mul(VERSIONS)
            .saturating_add(SLACK)
    }

    /// What boxes may add in all beside the content file.
    pub fn extra_room(&self) -> u64 {
        self.setup.rules.max_bytes.saturating_add(SLACK)
    }

    pub fn check_room(&self, arriving: u64) -> Result<()> {
        let what = || "more kept content than three times its size limit".into();
        let fits = self.content.size().saturating_add(arriving) <= self.room();
        fits.then_some(()).ok_or_else(|| Error::Limit {
            what: what(),
            setting: "max_bytes",
        })
    }

    pub fn has_extra_room(&self, arriving: u64) -> bool {
        arriving == 0 || self.ledger.extra_bytes.saturating_add(arriving) <= self.extra_room()
    }

    /// Gives up older checkpoints if the largest allowed workspace would not fit beside them.
    pub fn make_room(&mut self, job: &Job) -> Result<()> {
        let is_tight = |work: &Self| {
            work.check_room(work.setup.rules.max_bytes.saturating_add(SLACK / 2))
                .is_err()
        };
        if is_tight(self) && self.content.size() > self.ledger.live_bytes {
            self.compact(job)?;
            if is_tight(self) {
                self.commit(
                    "workspace.prune",
                    self.ledger.clone(),
                    Update {
                        keep: Some(1),
                        ..Update::default()
                    },
                    job,
                )?;
                self.notices
                    .push("Older checkpoints were given up to stay within sync.max_bytes".into());
                self.compact(job)?;
            }
        }
        Ok(())
    }

    /// Frees what retention has let go of, seldom enough that the cost follows what was added.
    pub fn tidy(&mut self, job: &Job) {
        let mut tidy = || {
            if self.content.size() > 2 * self.ledger.live_bytes + SLACK {
                self.compact(job)?;
            }
            for repository in &self.repositories {
                if fs::read_dir(repository.dir.join("objects/pack"))
                    .is_ok_and(|files| files.count() > 2 * MAX_PACKS)
                {
                    repository.merge_packs()?;
                }
            }
            Result::<()>::Ok(())
        };
        // The checkpoint is stored, and a later one tries again.
        if let Err(error) = tidy() {
            tracing::warn!(
                error = gateway_text::chain(&error),
                "cannot free a workspace's old content"
            );
        }
    }

    fn compact(&mut self, job: &Job) -> Result<()> {
        let checkpoints = job.finish(self.place.checkpoints())?;
        let of_files = |manifest: &bytes::Bytes| State {
            manifest: manifest.clone(),
            repositories: Vec::new(),
        };
        let applies: Vec<State> = self.ledger.apply_manifests().map(of_files).collect();
        let states = checkpoints.iter().map(|checkpoint| &checkpoint.state);
        let mut live: HashSet<Piece> = HashSet::new();
        for state in states
            .chain([&self.setup.base, &self.ledger.baseline])
            .chain(&applies)
        {
            let tables = state
                .repositories
                .iter()
                .map(|own| &own.index)
                .chain([&state.manifest]);
            live.extend(tables.flat_map(|table| Content(table).pieces()));
            live.extend(self.manifest(&state.manifest)?.pieces());
        }
        let Ledger {
            set_up_input,
            set_up_output,
            set_up_removed,
            earlier_output,
            ..
        } = &self.ledger;
        let tables = [set_up_input, set_up_output, set_up_removed, earlier_output];
        live.extend(tables.into_iter().flat_map(|table| Content(table).pieces()));
        self.content = Arc::new(self.content.compact(live)?);
        flush_folder(&self.place.folder)?;
        let ledger = Ledger {
            live_bytes: self.content.size(),
            ..self.ledger.clone()
        };
        self.commit("workspace.compact", ledger, Update::default(), job)
    }
}
