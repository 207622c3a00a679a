//! What an apply or an undo would do to the user's folder, and how that is shown.

use std::{collections::BTreeSet, path::Path};

use outrigger_protocol::control::{ApplyRequest, ApplyResponse, FileChange, PathProblem};
use outrigger_workspace::{
    Change, Manifest, Root, Snapshot, Source, path, piece::Located, walk::Listing, write::tag,
};

use super::{
    Goal,
    case::Case,
    journal::{self, LoadedStep},
    merge::{Merger, Outcome, Policy},
    settle::Contested,
};
use crate::{Result, child, job::Job, work::Work};

/// The manifests hold only the paths that the merge looked at.
pub struct Plan {
    /// The user's folder as it is.
    pub actual: Snapshot,
    /// The same, without what an interrupted run has written.
    pub mine: Manifest,
    /// What it should hold.
    pub wanted: Manifest,
    /// The goal's `theirs`, less the changes that conflict. It is the ancestor of the next apply.
    pub reached: Manifest,
    /// Their versions of the files whose conflicts are settled for the user's side.
    pub declined: Manifest,
    pub conflicts: Vec<PathProblem>,
    pub marked: Vec<String>,
    pub settled: Vec<String>,
    pub contested: Contested,
    /// Has the content of the user's files, and of merged ones.
    pub files: Vec<Located>,
}

impl Work {
    pub(super) fn plan(
        &self,
        goal: &Goal,
        request: &ApplyRequest,
        root: &Root,
        scratch: &Path,
        job: &Job,
    ) -> Result<Plan> {
        let unfinished: Vec<LoadedStep> = self
            .ledger
            .unfinished
            .iter()
            .map(|step| self.load_step(step))
            .collect::<Result<_>>()?;
        let changes: Vec<_> = goal
            .base
            .changes(&goal.theirs)
            .filter(|change| !path::within(change.path, child::FOLDER))
            .collect();
        let mut paths: Vec<&[u8]> = changes.iter().map(|change| change.path).collect();
        paths.extend(
            unfinished
                .iter()
                .flat_map(LoadedStep::changes)
                .map(|change| change.path),
        );
        let mut actual = scan(root, &paths, &Snapshot::default(), job)?;
        let mut mine = journal::without(&unfinished, &actual.manifest);
        // An undo's ancestor lacks the files that the apply left alone, so it cannot tell which of them are new.
        let candidates = if request.undo {
            Vec::new()
        } else {
            self.rename_candidates(root, &goal.base, &changes, &mine)?
        };
        if !candidates.is_empty() {
            paths.extend(candidates.iter().map(Vec::as_slice));
            actual = scan(root, &paths, &actual, job)?;
            mine = journal::without(&unfinished, &actual.manifest);
        }

        let users_files = actual.manifest.locate(root.path(), |_| true);
        let source = [&goal.blobs as &dyn Source, &users_files, self];
        let renames = self.renames(&changes, &mine, &candidates, &source, job)?;
        let no_reports = Contested::new();
        let policy = Policy {
            markers: request.markers,
            keep_mine: &request.keep_mine,
            reported: if request.undo {
                &no_reports
            } else {
                &self.ledger.contested
            },
            label: &goal.label,
        };
        let mut merger = Merger {
            policy,
            source: &source,
            scratch,
            merged: Located::default(),
            contested: Contested::new(),
        };
        let mut decisions = Vec::new();
        for (number, case) in Case::all(&changes, &mine, &renames).into_iter().enumerate() {
            job.check()?;
            decisions.push(merger.decide(number, case)?);
        }
        let wanted = merger.fit(&mut decisions, &mine, &actual.manifest, root.path());

        let mut conflicts = Vec::new();
        let mut unapplied = Vec::new();
        let mut marked = Vec::new();
        let mut settled = Vec::new();
        let mut declined = Vec::new();
        for decision in &decisions {
            let case = &decision.case;
            match decision.outcome {
                Outcome::Leave | Outcome::Write(_) => {}
                Outcome::Marked(_) => marked.push(path::show(case.path)),
                Outcome::Settled(_) => {
                    settled.push(path::show(case.path));
                    declined.extend(
                        case.theirs
                            .filter(|item| item.kind.has_content())
                            .map(|item| (case.path, item)),
                    );
                }
                Outcome::Conflict(reason) => {
                    let reason = if request.undo {
                        "it has changed since the apply"
                    } else {
                        reason
                    };
                    conflicts.push(problem(case.my_path(), reason));
                    unapplied.extend(case.old_path.into_iter().chain([case.path]));
                }
            }
        }
        let reached = goal.theirs.with(
            unapplied
                .into_iter()
                .map(|path| (path, goal.base.get(path))),
        );
        let declined = declined.into_iter().collect();
        let Merger {
            merged, contested, ..
        } = merger;
        let files = vec![merged, users_files];
        Ok(Plan {
            actual,
            mine,
            wanted,
            reached,
            declined,
            conflicts,
            marked,
            settled,
            contested,
            files,
        })
    }
}

impl Plan {
    /// What is still to be written, by path.
    pub fn writes(&self) -> Vec<Change<'_>> {
        self.actual.manifest.changes(&self.wanted).collect()
    }

    /// The whole effect, with what an interrupted run has written already.
    pub fn effect(&self) -> Vec<Change<'_>> {
        self.mine.changes(&self.wanted).collect()
    }

    /// Fills in what would be written, and the token for all that the response then says.
    pub fn describe(&self, response: &mut ApplyResponse) {
        let writes = self.writes();
        for change in writes.iter().filter_map(|change| change.of_files()) {
            let status = match (change.from, change.to) {
                (None, _) => "added",
                (_, None) => "deleted",
                _ => "modified",
            };
            let path = path::show(change.path);
            response.changed.push(path.clone());
            response.files.push(FileChange {
                path,
                status: status.into(),
                ..FileChange::default()
            });
        }
        response.conflicts.clone_from(&self.conflicts);
        response.marked.clone_from(&self.marked);
        response.settled.clone_from(&self.settled);
        let mut shown = prost::Message::encode_to_vec(response);
        shown.extend(self.actual.manifest.content());
        shown.extend(self.wanted.content());
        response.token = tag(&shown);
    }
}

/// Reads the paths, and the folders above them.
fn scan(root: &Root, paths: &[&[u8]], cache: &Snapshot, job: &Job) -> Result<Snapshot> {
    let paths: BTreeSet<&[u8]> = paths
        .iter()
        .flat_map(|&path| path::ancestors(path).chain([path]))
        .collect();
    Ok(Listing::of(root, paths.into_iter())?.scan(root, cache, None, &|_| job.check())?)
}

pub fn problem(path: &[u8], reason: &str) -> PathProblem {
    PathProblem {
        path: path::show(path),
        reason: reason.into(),
    }
}
