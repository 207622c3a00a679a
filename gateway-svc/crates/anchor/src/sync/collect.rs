//! Taking a box's work: stage it in the content file and the repository, judge it, and record it.

use std::{fs, sync::atomic::Ordering::Relaxed, thread};

use outrigger_protocol::workspace::{Known, RepositoryReport, ScanRequest, ScanResponse};
use outrigger_workspace::{
    Content, Item, Kind, Manifest, frame,
    git::{Standing, lfs},
    parallel::join,
    path,
    piece::FILES,
    server::MAX_TIPS,
};

use super::{
    Collected, Reason, Remote, Result, Stamp,
    admit::{Admitted, admit},
    aside, child,
    error::brief,
    job::Job,
    lock::Locked,
    quarantine::{BLOCK, Taken},
    record::{Divergence, Ledger},
    remote::{misbehaving, until_steady},
    work::{Look, Version, Work},
};
use gateway_store::workspaces::Update;
use gateway_support::failpoint;

/// A box's workspace, with all of its content in the content file.
struct Staged {
    report: ScanResponse,
    admitted: Admitted,
    /// Names the paths that the box cannot read.
    unreadable: Option<String>,
    /// The anchor meanwhile, if the box has changed any file.
    look: Option<Look>,
}

impl Locked {
    pub fn collect(&mut self, remote: &Remote, stamp: Stamp, job: &Job) -> Result<Collected> {
        self.is_away = true;
        self.collect_with(remote, stamp, &[], job)
    }

    /// `only_head` lists the repositories whose other branches are left out.
    fn collect_with(
        &mut self,
        remote: &Remote,
        stamp: Stamp,
        only_head: &[usize],
        job: &Job,
    ) -> Result<Collected> {
        let own = self.standings()?;
        let known = |number| self.known(number, &own[number], only_head.contains(&number));
        let rules = Some(self.setup.rules.clone());
        let known = (0..own.len()).map(known).collect();
        let request = ScanRequest {
            rules,
            known,
            leaving: stamp.reason == Reason::Move,
            ..ScanRequest::default()
        };
        self.make_room(job)?;
        let Staged {
            report,
            admitted,
            unreadable,
            look,
        } = until_steady(|hold| {
            self.stage(
                remote,
                ScanRequest {
                    hold,
                    ..request.clone()
                },
                &own,
                job,
            )
        })?;
        failpoint!("workspace.staged");
        let mut held = Vec::from_iter(
            path::list(
                admitted.oversized.iter().map(Vec::as_slice).chain(
                    [&report.overflow[..]]
                        .into_iter()
                        .filter(|path| !path.is_empty()),
                ),
            )
            .map(|paths| format!("files over the limits in `sync` are only on the box: {paths}")),
        );
        held.extend(
            unreadable
                .map(|paths| format!("files that the box cannot read are only there: {paths}")),
        );
        let mut fits = self.archive(&admitted.bounded, &admitted.refused, job)?;
        let mut theirs = Version {
            manifest: admitted.manifest,
            standings: self.baseline.standings.clone(),
        };
        let is_current = report.lineage == self.lineage();
        let mut dropped = Vec::new();
        for (number, report) in report.repositories.iter().enumerate() {
            if !report.problem.is_empty() {
                held.push(format!(
                    "the box's commits cannot be taken: {}",
                    brief(&report.problem)
                ));
                continue;
            }
            fits &= self.take_bundles(&report.bundles, job)?;
            let known = self.known_tips(number, &own[number], report)?;
            let taken = self.take_repository(number, report, &known, job)?;
            // Only a box that was sent them all, and names them all, can say that one is no longer wanted.
            let aside = aside::ids(&own[number]);
            let is_whole = is_current && report.state.is_some() && !only_head.contains(&number);
            if is_whole
                && aside.len().max(report.tips.len()) < MAX_TIPS
                && !matches!(taken, Taken::Refused)
            {
                dropped.extend(
                    aside
                        .into_iter()
                        .filter(|id| !report.tips.contains(id))
                        .map(|id| (number, id)),
                );
            }
            match taken {
                Taken::At(standing) => theirs.standings[number] = standing,
                // The fault may be in another branch, which came in the same pack.
                Taken::Refused if !report.tips.is_empty() && !only_head.contains(&number) => {
                    return self.collect_with(remote, stamp, &[only_head, &[number]].concat(), job);
                }
                Taken::Refused | Taken::Nothing => {}
            }
        }
        if !fits {
            held.push("refused files that are over sync.max_bytes are only on the box".into());
        }

        let state = self.keep(&theirs)?;
        let mut ledger = self.ledger.clone();
        let mut update = Update::default();
        let is_pending = |diverged: &Divergence| !diverged.overtaken;
        if state == ledger.baseline {
            ledger.diverged.take_if(|diverged| is_pending(diverged));
            ledger.add_checkpoint(state, stamp, &mut update);
        } else {
            let mut look = look.map_or_else(|| self.glance(own, job), Ok)?;
            self.note(&mut look);
            let obstacle = self.obstacle(&look, &theirs, &report)?;
            self.keep_tips(&look.version, &theirs, obstacle.is_some())?;
            let checkpoint = ledger.add_checkpoint(state.clone(), stamp, &mut update);
            match obstacle {
                Some(reason) => self.diverge(&mut ledger, checkpoint, reason),
                None => {
                    ledger.diverged.take_if(|diverged| is_pending(diverged));
                    ledger.adopting = Some(state);
                    ledger.checked_at = look.at;
                }
            }
        }
        if !ledger.diverged.as_ref().is_some_and(is_pending) {
            ledger.note_boot(&report.boot);
        }
        // A caller that has gone may have fenced the box.
        job.check()?;
        self.commit("workspace.checkpoint", ledger, update, job)?;
        self.adopt(&theirs, job)?;
        if self.ledger.diverged.is_none() {
            dropped
                .iter()
                .try_for_each(|(number, id)| self.let_go(*number, id))?;
        }
        let held = (!held.is_empty()).then(|| held.join("; "));
        Ok(Collected {
            held,
            left_ignored: report.has_ignored,
            ..self.collected(job)?
        })
    }

    fn stage(
        &mut self,
        remote: &Remote,
        mut request: ScanRequest,
        own: &[Standing],
        job: &Job,
    ) -> Result<Staged> {
        let (mut report, mut theirs) = self.describe(remote, request.clone(), job)?;
        if report.previous != self.ledger.baseline.manifest {
            // The box did not know our paths, so it may have passed over some that are ignored by now.
            let missing = self
                .baseline
                .manifest
                .changes(&theirs)
                .filter(|change| change.to.is_none());
            request.track = missing.map(|change| change.path.to_vec().into()).collect();
            if !request.track.is_empty() {
                (report, theirs) = self.describe(remote, request, job)?;
            }
        }
        let unreadable = path::list(theirs.paths(Kind::Unreadable));
        let admitted = admit(
            &theirs,
            &self.baseline.manifest,
            &self.setup.rules,
            self.folds_case(),
        );

        report.repositories.truncate(own.len());
        let mut arriving = 0;
        for own in &mut report.repositories {
            if !attachments(own).all(|content| content.is_cut_by(FILES)) {
                return Err(misbehaving("a malformed list of pieces"));
            }
            let weight = attachments(own)
                .map(|content| content.size() + BLOCK)
                .sum::<u64>()
                + BLOCK * own.tips.len() as u64;
            if weight > 0 && !self.has_extra_room(arriving + weight) {
                *own = RepositoryReport {
                    problem: "they are over sync.max_bytes".into(),
                    ..RepositoryReport::default()
                };
            } else {
                arriving += weight;
            }
        }
        let attached = report.repositories.iter().flat_map(attachments);
        let changed = self
            .baseline
            .manifest
            .changes(&admitted.bounded)
            .map(|change| change.content());
        let wanted = frame::lacking(changed.chain(attached).flat_map(Content::pieces), |piece| {
            self.has(piece)
        });
        let size = wanted.iter().map(|piece| piece.size() as u64).sum();
        self.check_room(size)?;
        job.expect(size);
        let content = self.content.clone();
        let look = thread::scope(|scope| {
            let fetching = scope.spawn(|| remote.fetch(&content, &wanted, job));
            let differs = admitted.manifest != self.baseline.manifest;
            let look = differs.then(|| self.glance(own.to_vec(), job));
            self.while_unlocked(job, || join(fetching))?;
            look.transpose()
        })?;
        Ok(Staged {
            report,
            admitted,
            unreadable,
            look,
        })
    }

    fn describe(
        &mut self,
        remote: &Remote,
        request: ScanRequest,
        job: &Job,
    ) -> Result<(ScanResponse, Manifest)> {
        let report = self.scan(remote, request, job)?;
        let states = report
            .repositories
            .iter()
            .take(self.repositories.len())
            .filter_map(|own| own.state.as_ref());
        let manifest = self.fetch_tables(
            remote,
            &report.manifest,
            states.map(|state| &state.index[..]),
            job,
        )?;
        Ok((report, manifest))
    }
}

impl Work {
    /// The result of a checkpoint that has been stored.
    pub fn collected(&mut self, job: &Job) -> Result<Collected> {
        self.export(job)?;
        self.tidy(job);
        let diverged = self
            .ledger
            .diverged
            .as_ref()
            .map(|diverged| diverged.describe(&self.setup.name));
        let checkpoint = self.ledger.latest.view();
        let bytes = job.moved.load(Relaxed);
        let notices = self.tell(job)?;
        Ok(Collected {
            checkpoint,
            bytes,
            notices,
            diverged,
            held: None,
            left_ignored: false,
        })
    }

    fn known(&self, number: usize, own: &Standing, only_head: bool) -> Known {
        let base = &self.base.standings[number];
        let baseline = &self.baseline.standings[number];
        let tips = own.refs.iter().map(|own| &own.id);
        let mut commits: Vec<String> = base
            .commits()
            .chain(baseline.commits())
            .chain(tips)
            .cloned()
            .collect();
        commits.sort();
        commits.dedup();
        Known {
            commits,
            index: baseline.index.table().content().clone(),
            lfs: lfs::objects(&self.repositories[number].dir),
            only_head,
        }
    }

    /// Stops adoption, with `checkpoint` as the box's side. An earlier divergence that is still open is named first.
    fn diverge(&mut self, ledger: &mut Ledger, checkpoint: u64, reason: String) {
        let new = Divergence {
            checkpoint,
            reason,
            overtaken: false,
            anchor_checkpoint: None,
        };
        let Some(earlier) = ledger
            .diverged
            .replace(new)
            .filter(|earlier| earlier.overtaken)
        else {
            return;
        };
        for id in earlier
            .anchor_checkpoint
            .into_iter()
            .chain([earlier.checkpoint])
        {
            ledger.leave_behind(id);
            self.notices.push(format!(
                "A side of an earlier divergence, never resolved, is kept as checkpoint {id}"
            ));
        }
    }

    fn folds_case(&self) -> bool {
        fs::symlink_metadata(self.place.folder.join("CONTENT")).is_ok()
    }

    /// Why the box's version may not simply replace the baseline, if it may not.
    fn obstacle(
        &self,
        look: &Look,
        theirs: &Version,
        report: &ScanResponse,
    ) -> Result<Option<String>> {
        let edits = self
            .baseline
            .manifest
            .changes(&look.version.manifest)
            .filter_map(|change| change.of_files());
        // A new file that is older than the last look was ignored then, and nobody has touched it since.
        let was_there = |path| {
            self.seen
                .get(path)
                .is_some_and(|(_, stamp)| stamp.is_older_than(self.ledger.checked_at))
        };
        let edits = edits.filter(|edit| {
            edit.from.is_some() || !was_there(edit.path) && !path::within(edit.path, child::FOLDER)
        });
        let edits: Vec<&[u8]> = edits.map(|edit| edit.path).collect();
        if let Some(paths) = path::list(&edits) {
            let is_changed = |path: &&&[u8]| {
                ![&self.baseline, &look.version]
                    .iter()
                    .any(|ours| ours.manifest.get(path) == theirs.manifest.get(path))
            };
            let both = path::list(edits.iter().filter(is_changed))
                .map(|paths| format!(" (changed on the box too: {paths})"));
            return Ok(Some(format!(
                "The anchor was edited while a box had the work: {paths}{}",
                both.unwrap_or_default()
            )));
        }
        if look.version.state().repositories != self.ledger.baseline.repositories {
            return Ok(Some(
                "Something was committed or staged in the anchor while a box had the work".into(),
            ));
        }
        if report.lineage != self.lineage() {
            let paths = path::list(
                self.baseline
                    .manifest
                    .changes(&theirs.manifest)
                    .map(|change| change.path),
            );
            let paths = paths.unwrap_or("the commits".into());
            return Ok(Some(format!(
                "The box's work does not build on the anchor's latest files; they differ in {paths}"
            )));
        }
        if !report.boot.is_empty() && !self.ledger.knows_boot(&report.boot) {
            let size = |item: Option<Item<'_>>| item.map_or(0, |item| item.content.size());
            let lost = self
                .baseline
                .manifest
                .changes(&theirs.manifest)
                .filter(|it| size(it.from) > 0 && size(it.to) == 0);
            if let Some(paths) = path::list(lost.map(|change| change.path)) {
                return Ok(Some(format!(
                    "The box's machine restarted, and these files are missing or empty: {paths}"
                )));
            }
        }
        let Some(head) = theirs.standings.first().map(|standing| &standing.head) else {
            return Ok(None);
        };
        for ours in [&self.baseline, &self.base] {
            if self.descends(0, &ours.standings[0].head, head)? {
                return Ok(None);
            }
        }
        Ok(Some(format!(
            "The box's history does not descend from the base commit {}",
            self.base.standings[0].head
        )))
    }
}

/// The pack, the LFS objects and the bundles that a report offers.
fn attachments(report: &RepositoryReport) -> impl Iterator<Item = Content<'_>> {
    let pack = Some(&report.pack).filter(|pack| !pack.is_empty());
    report
        .lfs
        .iter()
        .chain(&report.bundles)
        .map(|object| &object.content)
        .chain(pack)
        .map(|content| Content(content))
}
