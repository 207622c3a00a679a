//! Bringing the session's work into the user's folder: a three-way merge of working files, all of it or nothing.
//!
//! The index and HEAD are left alone.

use std::{collections::BTreeSet, fs, path::Path};

use bytes::Bytes;
use outrigger_protocol::control::{ApplyRequest, ApplyResponse, PathProblem};
use outrigger_workspace::{
    At, Change, Content, Item, Kind, Manifest, Root, Snapshot, Source, UNWATCHED,
    git::{Git, read_all},
    path::{self, native},
    piece::Located,
    walk::Listing,
    write::{Surprise, Writer},
};

use super::{Error, Result, child, diff::MAX_TEXT, job::Job, record::Ledger, work::Work};
use crate::store::workspaces::Update;

/// What becomes of one path.
enum Outcome<'a> {
    Leave,
    Take(Option<Item<'a>>),
    /// Content that is in the scratch folder.
    Merged(Kind, Bytes),
    Conflict(&'static str),
}

/// The user's side of the merge.
struct Merge<'a> {
    work: &'a Work,
    root: &'a Root,
    scratch: &'a Path,
    merged: Located,
    count: usize,
}

impl Work {
    pub fn apply(&mut self, request: &ApplyRequest, job: &Job) -> Result<ApplyResponse> {
        let folder = native(&self.setup.origin);
        fs::read_dir(folder).map_err(|source| Error::Folder { path: folder.into(), source })?;
        let (root, scratch) = (Root::open(folder)?, self.place.scratch()?);
        let (mut merged, result) = (Located::default(), self.baseline.manifest.clone());
        let users_commit = self.merged_by_user().unwrap_or_default();
        let ancestor = self.ancestor(request.from_start, &users_commit, scratch.path(), &mut merged)?;
        let changes: Vec<_> =
            ancestor.changes(&result).filter(|change| !path::within(change.path, child::FOLDER)).collect();
        let paths: BTreeSet<&[u8]> =
            changes.iter().flat_map(|change| path::ancestors(change.path).chain([change.path])).collect();
        let seen = Listing::of(&root, paths.into_iter())?.scan(&root, &Snapshot::default(), None, &|_| job.check())?;

        let mut merge = Merge { work: self, root: &root, scratch: scratch.path(), merged, count: 0 };
        let outcomes =
            changes.iter().map(|change| merge.decide(change, &changes, &seen.manifest)).collect::<Result<Vec<_>>>()?;
        let (mut plan, mut conflicts) = (Vec::new(), Vec::new());
        for (Change { path, .. }, outcome) in changes.iter().zip(&outcomes) {
            let from = seen.manifest.get(path);
            match outcome {
                Outcome::Leave => {}
                Outcome::Take(to) => plan.push(Change { path, from, to: *to }),
                Outcome::Merged(kind, content) => {
                    plan.push(Change { path, from, to: Some(Item { kind: *kind, content: Content(content) }) })
                }
                Outcome::Conflict(reason) => conflicts.push(problem(path, reason)),
            }
        }
        plan.retain(|change| change.from != change.to);
        let changed = plan.iter().filter_map(|change| Some(path::show(change.of_files()?.path))).collect();
        let flagged = self.flag(&root, &plan, &result)?;
        let applied = conflicts.is_empty() && (flagged.is_empty() || request.allow_flagged) && !request.dry_run;
        if !applied {
            return Ok(ApplyResponse { applied, changed, conflicts, flagged, failed: Vec::new() });
        }

        let source = [&merge.merged as &dyn Source, self];
        let written = Writer { root: &root, seen: &seen, source: &source, surprise: Surprise::Refuse, tick: UNWATCHED }
            .write(&plan)?;
        // The ancestor stays as it is, so that a repeat looks at these paths again and finds the others done.
        let failed = Vec::from_iter(written.failed.iter().map(|(path, why)| problem(path, &why.to_string())));
        if failed.is_empty() {
            let ledger = Ledger { applied: result.content().clone(), merged: users_commit, ..self.ledger.clone() };
            self.commit("workspace.apply", ledger, Update::default(), job)?;
        }
        Ok(ApplyResponse { applied: failed.is_empty(), changed, conflicts, flagged, failed })
    }
}

impl Merge<'_> {
    fn decide<'a>(&mut self, change: &Change<'a>, all: &[Change<'_>], users: &Manifest) -> Result<Outcome<'a>> {
        let (Change { path, from, to }, theirs) = (*change, users.get(change.path));
        let find = |path: &[u8]| all.binary_search_by_key(&path, |change| change.path).ok().map(|at| all[at]);
        let is_blocked = |folder| users.get(folder).is_some_and(|item| item != Item::FOLDER) && find(folder).is_none();
        let is_file = |item: &Item<'_>| item.kind.is_file();
        Ok(match (from, theirs, to) {
            _ if theirs == to => Outcome::Leave,
            (_, _, Some(_)) if path::ancestors(path).any(is_blocked) => {
                Outcome::Conflict("a folder above it is a file or a link here")
            }
            (_, Some(theirs), _) if theirs.kind.is_unseen() => {
                Outcome::Conflict("what is here cannot be read as a file")
            }
            (_, Some(Item::FOLDER), Some(_))
                if from == theirs && self.holds_more(path, &|path| find(path).is_some()) =>
            {
                Outcome::Conflict("the session replaced this folder, which holds other files here")
            }
            _ if theirs == from => Outcome::Take(to),
            (Some(Item::FOLDER), Some(_), None) => Outcome::Leave,
            (None, _, _) => Outcome::Conflict("the session made it, and a different one that never travelled is here"),
            (_, None, _) => Outcome::Conflict("deleted here, and changed in the session"),
            (_, _, None) => Outcome::Conflict("changed here, and deleted in the session"),
            (Some(from), Some(theirs), Some(to)) if [from, theirs, to].iter().all(is_file) => {
                let kind = if to.kind == from.kind { theirs.kind } else { to.kind };
                if theirs.content == from.content || theirs.content == to.content {
                    Outcome::Take(Some(Item { kind, ..to }))
                } else if to.content == from.content {
                    let copy = self.read_users(path, theirs.content)?;
                    self.keep_copy(kind, &copy)?
                } else {
                    self.merge_lines(path, kind, [from, theirs, to].map(|item| item.content))?
                }
            }
            _ => Outcome::Conflict("changed here and in the session, into different kinds of file"),
        })
    }

    /// Whether the user's folder holds anything that the session does not remove.
    fn holds_more(&self, folder: &[u8], is_removed: &dyn Fn(&[u8]) -> bool) -> bool {
        let Ok(entries) = fs::read_dir(self.root.path().join(native(folder))) else { return true };
        entries.flatten().any(|entry| {
            let path = path::join(folder, entry.file_name().as_encoded_bytes());
            !is_removed(&path)
                || entry.file_type().is_ok_and(|kind| kind.is_dir()) && self.holds_more(&path, is_removed)
        })
    }

    /// Copies the user's file, as it was scanned, into the scratch folder.
    fn read_users(&mut self, path: &[u8], content: Content<'_>) -> Result<std::path::PathBuf> {
        let mut users = Located::default();
        users.add(self.root.path(), native(path), content, |_| true);
        self.copy(content, &users)
    }

    fn copy(&mut self, content: Content<'_>, source: &dyn Source) -> Result<std::path::PathBuf> {
        self.count += 1;
        let file = self.scratch.join(self.count.to_string());
        content.copy(source, &mut fs::File::create(&file).at("write", &file)?, &file)?;
        Ok(file)
    }

    fn keep_copy(&mut self, kind: Kind, file: &Path) -> Result<Outcome<'static>> {
        Ok(Outcome::Merged(kind, self.merged.add_file(file)?))
    }

    fn merge_lines(
        &mut self,
        path: &[u8],
        kind: Kind,
        [from, theirs, to]: [Content<'_>; 3],
    ) -> Result<Outcome<'static>> {
        if [from, theirs, to].iter().any(|content| content.size() > MAX_TEXT) {
            return Ok(Outcome::Conflict("changed here and in the session, and too large to merge"));
        }
        let known = std::mem::take(&mut self.merged);
        let ancestor = self.copy(from, &[&known as &dyn Source, self.work]);
        self.merged = known;
        let files = [self.read_users(path, theirs)?, ancestor?, self.copy(to, self.work)?];
        // The exit code counts the conflicts, or is 255 for a binary file.
        let merge = Git::Own(self.scratch.into()).command("merge-file --quiet").args(&files);
        match merge.exchange(&|code| code < 128 || code == 255, |_| Ok(()), read_all)?.0 {
            0 => self.keep_copy(kind, &files[0]),
            255 => Ok(Outcome::Conflict("a binary file, changed here and in the session")),
            _ => Ok(Outcome::Conflict("the same lines were changed here and in the session")),
        }
    }
}

pub(super) fn problem(path: &[u8], reason: &str) -> PathProblem {
    PathProblem { path: path::show(path), reason: reason.into() }
}
