//! Looking through the session's outgoing commits for what must not leave unasked: the user's
//! uncommitted work, and secrets. Every commit counts, since a file that a later one removes is
//! still in the history that is pushed.

use std::collections::{BTreeMap, HashMap};

use outrigger_protocol::control::PathProblem;
use outrigger_workspace::{git::Git, path, secret};

use super::users_work::{ChangedContent, UsersWork};
use crate::{
    Result,
    files::MAX_TEXT,
    git::{
        ObjectId,
        history::{self, Blob, CommittedChange},
    },
};

/// Larger than any key file.
const MAX_KEY_FILE: u64 = 64 << 10;

/// What the screening has found. Each map leads from a path to the reason.
#[derive(Default)]
pub struct Findings {
    users_work: BTreeMap<Vec<u8>, String>,
    secrets: BTreeMap<Vec<u8>, String>,
}

/// What a blob is read for. A change's old version, if it is read, comes just before its new one.
#[derive(Clone, Copy)]
enum BlobRole<'a> {
    OldVersion,
    NewVersionOf(&'a CommittedChange),
}

pub fn screen(git: &Git, commits: &[ObjectId], users_work: &UsersWork) -> Result<Findings> {
    let changes = history::changes_of(git, commits)?;
    let blobs = changes
        .iter()
        .flat_map(|change| change.old.iter().chain(&change.new));
    let sizes = history::sizes(git, blobs.map(|blob| &blob.id))?;
    let max_read = if users_work.needs_content() {
        MAX_TEXT
    } else {
        MAX_KEY_FILE
    };

    let mut findings = Findings::default();
    let mut ids = Vec::new();
    let mut roles = Vec::new();
    for change in &changes {
        let new_size = change
            .new
            .as_ref()
            .map_or(0, |new| size_of_blob(new, &sizes));
        match &change.new {
            Some(new) if new_size <= max_read => {
                if let Some(old) = &change.old
                    && size_of_blob(old, &sizes) <= max_read
                {
                    ids.push(&old.id);
                    roles.push(BlobRole::OldVersion);
                }
                ids.push(&new.id);
                roles.push(BlobRole::NewVersionOf(change));
            }
            _ => findings.judge(change, &ChangedContent::unread(new_size), users_work),
        }
    }

    let mut old = Vec::new();
    history::read_blobs(git, &ids, |position, data| match roles[position] {
        BlobRole::OldVersion => old = data,
        BlobRole::NewVersionOf(change) => {
            findings.judge(change, &ChangedContent::read(&old, &data), users_work);
            old.clear();
        }
    })?;
    Ok(findings)
}

impl Findings {
    pub fn users_work(&self) -> Vec<PathProblem> {
        problems(&self.users_work)
    }

    pub fn secrets(&self) -> Vec<PathProblem> {
        problems(&self.secrets)
    }

    fn judge(
        &mut self,
        change: &CommittedChange,
        content: &ChangedContent<'_>,
        users_work: &UsersWork,
    ) {
        if let Some(reason) = users_work.recognise(change, content) {
            self.users_work.insert(change.path.clone(), reason);
        }
        if let Some(reason) = secret_reason(change, content, users_work) {
            self.secrets.insert(change.path.clone(), reason.into());
        }
    }
}

/// A blob that git does not have counts as too large to read.
fn size_of_blob(blob: &Blob, sizes: &HashMap<ObjectId, u64>) -> u64 {
    sizes.get(&blob.id).copied().unwrap_or(u64::MAX)
}

/// A file that an earlier commit has is either in the user's own history, or is judged at that
/// commit.
fn secret_reason(
    change: &CommittedChange,
    content: &ChangedContent<'_>,
    users_work: &UsersWork,
) -> Option<&'static str> {
    let new = change.new.as_ref().filter(|new| new.kind.is_file())?;

    // The name counts whatever the content is, since a later commit may put a secret into the file.
    let was_file = change.old.as_ref().is_some_and(|old| old.kind.is_file());
    if !was_file
        && secret::has_secret_name(&change.path)
        && !users_work.has_committed_path(&change.path)
    {
        return Some("it is named like a file of secrets");
    }

    let gains_key = content.new.is_some_and(secret::has_secret_content)
        && !secret::has_secret_content(content.old);
    if gains_key && !users_work.has_committed_blob(&new.id) {
        return Some("it holds a private key");
    }
    None
}

fn problems(reasons: &BTreeMap<Vec<u8>, String>) -> Vec<PathProblem> {
    reasons
        .iter()
        .map(|(path, reason)| PathProblem {
            advice: None,
            path: path::show(path),
            reason: reason.clone(),
        })
        .collect()
}
