//! Making a box equal to the anchor, in two round trips when the box is empty or already equal.

use std::{collections::HashSet, path::Path, sync::atomic::Ordering::Relaxed};

use outrigger_protocol::workspace::{
    File, Plan, RepositoryReport, RepositoryUpdate, ScanRequest, ScanResponse,
};
use outrigger_workspace::{
    Content, Kind, Manifest, Piece, Source, frame,
    git::{Borrowed, Repository, lfs},
    piece::Located,
};

use super::{
    BoxChanges, Remote, Result, Sent,
    aside::Aside,
    child,
    job::Job,
    lock::Locked,
    remote::until_steady,
    work::{Look, Version, Work},
};

/// The packs and LFS objects that go with a plan.
struct Luggage {
    files: Located,
    scratch: Vec<tempfile::TempDir>,
}

impl Locked {
    /// Sends the anchor as it stands, which becomes the baseline.
    pub fn send(&mut self, remote: &Remote, theirs: BoxChanges, job: &Job) -> Result<Sent> {
        self.is_away = true;
        // The box scans its workspace while the anchor is scanned here.
        let reply = remote.scan(self.scan_request_for_writing(), job);
        let Look {
            version,
            has_ignored,
            ..
        } = self.look_now(job)?;
        self.accept_for_sending(&version, job)?;
        let report = self.while_unlocked(job, || reply(job))?;
        let sent = self.send_version(remote, &version, theirs, report, job)?;
        Ok(Sent {
            left_ignored: has_ignored == Some(true),
            ..sent
        })
    }

    /// Sends the baseline, and leaves it as it is: another box still owns the work, and builds on it.
    pub fn send_ahead(&mut self, remote: &Remote, theirs: BoxChanges, job: &Job) -> Result<Sent> {
        let version = self.version(&self.ledger.baseline)?;
        let report = self.scan(remote, self.scan_request_for_writing(), job)?;
        self.send_version(remote, &version, theirs, report, job)
    }

    /// `report` is the box's answer to a first scan.
    fn send_version(
        &mut self,
        remote: &Remote,
        version: &Version,
        theirs: BoxChanges,
        report: ScanResponse,
        job: &Job,
    ) -> Result<Sent> {
        let mut first = Some(report);
        let lineage = self.lineage();
        let report = until_steady(|is_repeat| {
            let report = match first.take() {
                Some(report) => report,
                None => self.scan(remote, self.scan_request_for_writing(), job)?,
            };
            let mut merged = None;
            if theirs == BoxChanges::KeepSetUp {
                let on_box =
                    self.fetch_tables(remote, &report.manifest, std::iter::empty(), job)?;
                merged = Some(self.with_set_up_output(version, &on_box)?);
            }
            self.deliver(
                remote,
                merged.as_ref().unwrap_or(version),
                &lineage,
                &report,
                is_repeat,
                job,
            )?;
            Ok(report)
        })?;
        let mut ledger = self.ledger.clone();
        ledger.note_boot(&report.boot);
        self.commit("workspace.sent", ledger, Default::default(), job)?;
        if report.repositories.is_empty() && !self.repositories.is_empty() {
            self.notices
                .push("The box has no git, so it gets the files without their history".into());
        }
        Ok(Sent {
            bytes: job.moved.load(Relaxed),
            left_ignored: false,
            notices: self.tell(job)?,
        })
    }

    /// Makes the box, which is as `report` says, equal to a version.
    pub fn deliver(
        &mut self,
        remote: &Remote,
        version: &Version,
        lineage: &str,
        report: &ScanResponse,
        is_repeat: bool,
        job: &Job,
    ) -> Result<()> {
        let mut luggage = Luggage {
            files: Located::default(),
            scratch: Vec::new(),
        };
        let mut repositories = Vec::new();
        for (number, theirs) in report
            .repositories
            .iter()
            .enumerate()
            .take(self.repositories.len())
        {
            repositories.extend(self.update(number, version, theirs, &mut luggage)?);
        }
        let from = report.manifest.clone();
        let to = version.manifest.content().clone();
        if from == to && repositories.is_empty() && report.lineage == lineage {
            return Ok(());
        }
        let theirs = self.fetch_tables(remote, &from, std::iter::empty(), job)?;
        let wanted = self.wanted(version, &theirs, report, &repositories);
        if is_repeat {
            // Stored frames are sent unread, so a damaged one may be why the box lacked something. Reading finds it.
            wanted
                .iter()
                .try_for_each(|piece| self.content.read(piece).map(drop))?;
        }
        job.expect(wanted.iter().map(|piece| piece.size() as u64).sum());
        let plan = Plan {
            from,
            to,
            repositories,
            lineage: lineage.into(),
        };
        let content = self.content.clone();
        let anchor = self.unlocked_source();
        self.while_unlocked(job, || {
            remote.write(plan, job, |emit| {
                match frame::ship(
                    &wanted,
                    &content,
                    &[&luggage.files as &dyn Source, &anchor],
                    emit,
                )? {
                    0 => Ok(()),
                    _ => Err(outrigger_workspace::Error::Missing.into()),
                }
            })
        })
    }
}

impl Work {
    /// Names the session and the generation of its baseline.
    pub fn lineage(&self) -> String {
        format!("{}.{}", self.place.session, self.ledger.generation)
    }

    pub fn scan_request(&self) -> ScanRequest {
        ScanRequest {
            rules: Some(self.setup.rules.clone()),
            ..ScanRequest::default()
        }
    }

    pub fn scan_request_for_writing(&self) -> ScanRequest {
        ScanRequest {
            writing: true,
            ..self.scan_request()
        }
    }

    /// The pieces that the box lacks, in the order in which it will use them.
    fn wanted(
        &self,
        version: &Version,
        theirs: &Manifest,
        report: &ScanResponse,
        updates: &[RepositoryUpdate],
    ) -> Vec<Piece> {
        let indexes = report
            .repositories
            .iter()
            .filter_map(|own| Some(&own.state.as_ref()?.index));
        let their_tables: HashSet<Piece> = indexes
            .chain([&report.manifest])
            .flat_map(|table| Content(table).pieces())
            .collect();
        let indexes = updates
            .iter()
            .filter_map(|update| Some(&update.state.as_ref()?.index));
        let tables = [version.manifest.content()]
            .into_iter()
            .chain(indexes)
            .flat_map(|table| Content(table).pieces());
        let spare: HashSet<Piece> = Content(&report.spare).pieces().collect();
        let tables = tables.filter(|piece| !their_tables.contains(piece));

        let borrow = |update: &RepositoryUpdate| {
            let repository = &self.repositories[update.number as usize];
            let standing = &version.standings[update.number as usize];
            Borrowed::new(
                repository.git.clone(),
                &repository.rules.prefix,
                &standing.index,
                &update.likeness,
                &version.manifest,
            )
        };
        let borrowed: Vec<Borrowed> = updates.iter().map(borrow).collect();
        let changes = theirs
            .changes(&version.manifest)
            .filter(|change| change.from.is_none_or(|item| item.kind != Kind::Oversized));
        let files = changes
            .flat_map(|change| change.content().pieces())
            .filter(|piece| !borrowed.iter().any(|own| own.has(piece)));
        let git_files = updates
            .iter()
            .flat_map(|update| &update.files)
            .flat_map(|file| Content(&file.content).pieces());
        let mut files: Vec<Piece> = git_files.chain(files).collect();
        let mut lacking: HashSet<Piece> = files.iter().copied().collect();
        theirs.pieces().for_each(|piece| _ = lacking.remove(&piece));
        files.retain(|piece| lacking.contains(piece));
        frame::lacking(tables.chain(files), |piece| spare.contains(piece))
    }

    /// What one of the box's repositories needs, if anything.
    fn update(
        &self,
        number: usize,
        version: &Version,
        theirs: &RepositoryReport,
        luggage: &mut Luggage,
    ) -> Result<Option<RepositoryUpdate>> {
        let repository = &self.repositories[number];
        let standing = &version.standings[number];
        let seed = &self.setup.origins[number].seed;
        let reset = theirs.owner != seed.owner || theirs.state.is_none();
        let mut refs = standing.refs.clone();
        refs.retain(|own| own.name.starts_with(child::REFS));
        refs.extend(
            self.aside(number, standing)?
                .into_iter()
                .filter_map(Aside::into_ref),
        );
        refs.retain(|own| reset || !theirs.tips.contains(&own.id));
        let has_pack = seed.pack.is_empty() || theirs.packs.contains(&seed.pack);
        if !reset && has_pack && refs.is_empty() && theirs.state == Some(standing.state()) {
            return Ok(None);
        }
        let mut files = Vec::new();
        if !has_pack {
            files.extend(luggage.pack(&repository.dir.join("objects/pack"), &seed.pack)?);
        }
        let base = &self.base.standings[number];
        if standing.state() != base.state() || !refs.is_empty() {
            let their_head = theirs
                .state
                .iter()
                .filter(|_| !reset)
                .map(|state| &state.head)
                .filter(|head| outrigger_workspace::git::is_id(head));
            let known = [
                repository.having("commit", their_head)?,
                base.commits().cloned().collect(),
            ]
            .concat();
            let staged = Repository::staged(&repository.git, standing)?;
            let objects = standing
                .commits()
                .chain(refs.iter().map(|own| &own.id))
                .chain(&staged);
            let scratch = self.place.scratch()?;
            if let Some(name) =
                repository.pack(&Repository::wanting(objects, &known), scratch.path(), None)?
            {
                files.extend(luggage.pack(scratch.path(), &name)?);
            }
            luggage.scratch.push(scratch);
        }
        let their_objects: HashSet<&str> = theirs
            .lfs
            .iter()
            .filter(|_| !reset)
            .map(|object| object.name.as_str())
            .collect();
        for id in lfs::objects(&repository.dir)
            .iter()
            .filter(|id| !their_objects.contains(id.as_str()))
        {
            let name = lfs::object_path(id);
            files.push(File {
                content: luggage.files.add_file(&repository.dir.join(&name))?,
                name: name.to_string_lossy().into(),
            });
        }
        let seed = Some(seed.clone());
        let state = Some(standing.state());
        let likeness = self.likeness(number, version).into();
        Ok(Some(RepositoryUpdate {
            number: number as u32,
            seed,
            reset,
            files,
            state,
            likeness,
            refs,
        }))
    }
}

impl Luggage {
    /// A pack with its index, which spares the box from working that out.
    fn pack(&mut self, folder: &Path, name: &str) -> Result<Vec<File>> {
        let file = |name: String| {
            Ok(File {
                content: self.files.add_file(&folder.join(&name))?,
                name: format!("objects/pack/{name}"),
            })
        };
        ["pack", "idx"]
            .into_iter()
            .map(|ending| format!("{name}.{ending}"))
            .map(file)
            .collect()
    }
}
