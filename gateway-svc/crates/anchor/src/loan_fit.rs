//! Whether what the user's checkout has to lend still suits a session. Either may have changed since
//! the session began.

use std::{fs, path::PathBuf};

use gateway_domain::environment::Loan;
use outrigger_workspace::{Manifest, TreeRoot, path, pattern::Patterns};

use crate::{Anchor, Result, job::AnchorJob, store::AnchorStore, sync::scan_checkout};

const IGNORE_FILE: &[u8] = b".gitignore";

/// How a loan and a session differ. Paths are relative to the workspace.
#[derive(Default)]
pub struct LoanFit {
    /// The lent entries that the checkout ignores and the session does not. In a box, git would take
    /// them for the session's own files.
    pub unignored: Vec<PathBuf>,
    /// The files in which the checkout differs from the session.
    pub differing: Vec<PathBuf>,
    /// Those of them that the user has changed since the session began.
    pub changed_at_home: Vec<PathBuf>,
}

impl Anchor {
    /// Compares the checkout that a loan comes from with the session's files.
    pub async fn compare_with_loan(&self, loan: Loan) -> Result<LoanFit> {
        self.run(move |anchor, job| compare(&anchor.store, &loan, job))
            .await
    }
}

fn compare(store: &AnchorStore, loan: &Loan, job: &AnchorJob) -> Result<LoanFit> {
    let session = &store.baseline().manifest;
    let root = TreeRoot::open(&loan.workspace)?;
    let at_home = scan_checkout(store, &root, session, job)?.manifest;

    let mut fit = LoanFit::default();
    let changes = at_home.changes(session);
    for change in changes.filter_map(|change| change.without_folders()) {
        fit.differing.push(path::native(change.path).into());
        if change.from != store.base().manifest.get(change.path) {
            fit.changed_at_home.push(path::native(change.path).into());
        }
    }

    let has_other_rules = fit
        .differing
        .iter()
        .any(|file| file.ends_with(path::native(IGNORE_FILE)));
    if !has_other_rules {
        return Ok(fit);
    }
    for entry in loan.workspace_entries() {
        let entry_at_home = loan.workspace.join(entry);
        // Patterns that end with a slash match only what holds a file.
        let inner = if entry_at_home.is_dir() {
            entry.join("file")
        } else {
            entry.clone()
        };
        let read_at_home = |file: &[u8]| fs::read(loan.workspace.join(path::native(file))).ok();
        let read_in_session = |file: &[u8]| read(store, session, file);
        let inner = path::bytes(&inner);
        let folder = path::bytes(entry);
        if is_ignored(folder, inner, read_at_home) && !is_ignored(folder, inner, read_in_session) {
            fit.unignored.push(entry.clone());
        }
    }
    Ok(fit)
}

/// Whether a `.gitignore` above `entry` covers `file`, which is that entry or lies in it.
fn is_ignored(entry: &[u8], file: &[u8], read: impl Fn(&[u8]) -> Option<Vec<u8>>) -> bool {
    let mut folders = path::ancestors(entry).chain([&b""[..]]);
    folders.any(|folder| {
        let rules = read(&path::join(folder, IGNORE_FILE)).unwrap_or_default();
        path::relative_to(file, folder).is_some_and(|below| Patterns::parse(&rules).covers(below))
    })
}

fn read(store: &AnchorStore, files: &Manifest, file: &[u8]) -> Option<Vec<u8>> {
    files.get(file)?.chunks.load(store).ok()
}
