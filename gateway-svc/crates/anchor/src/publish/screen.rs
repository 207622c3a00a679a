//! Looking through the session's outgoing commits for what must not leave unasked: the user's uncommitted work, and
//! secrets. Every commit counts, since a file that a later one removes is still in the history that is pushed.

use std::collections::BTreeMap;

use outrigger_protocol::control::PathProblem;
use outrigger_workspace::{git::Git, path, secret};

use super::mine::{MyChanges, Versions};
use crate::{
    Result,
    diff::MAX_TEXT,
    history::{self, Blob, Touch},
};

/// Larger than any key file.
const MAX_KEY_FILE: u64 = 64 << 10;

/// Each maps a path to the reason.
#[derive(Default)]
pub struct Findings {
    my_changes: BTreeMap<Vec<u8>, String>,
    secrets: BTreeMap<Vec<u8>, String>,
}

/// One blob that is read for a touch.
struct Reading<'a> {
    touch: &'a Touch,
    id: &'a String,
    is_new: bool,
}

pub fn screen(git: &Git, commits: &[String], mine: &MyChanges) -> Result<Findings> {
    let touches = history::touches(git, commits)?;
    let sizes = history::sizes(
        git,
        touches
            .iter()
            .flat_map(|touch| touch.old.iter().chain(&touch.new))
            .map(|blob| &blob.id),
    )?;
    let size = |blob: &Blob| sizes.get(&blob.id).copied().unwrap_or(u64::MAX);
    let limit = if mine.has_lines() {
        MAX_TEXT
    } else {
        MAX_KEY_FILE
    };

    let mut findings = Findings::default();
    let mut readings = Vec::new();
    for touch in &touches {
        let Some(new) = touch.new.as_ref().filter(|new| size(new) <= limit) else {
            findings.judge(
                touch,
                &Versions {
                    old: &[],
                    new: None,
                    new_size: touch.new.as_ref().map_or(0, size),
                },
                mine,
            );
            continue;
        };
        if let Some(old) = touch.old.as_ref().filter(|old| size(old) <= limit) {
            readings.push(Reading {
                touch,
                id: &old.id,
                is_new: false,
            });
        }
        readings.push(Reading {
            touch,
            id: &new.id,
            is_new: true,
        });
    }
    let ids: Vec<&String> = readings.iter().map(|reading| reading.id).collect();
    let mut old = Vec::new();
    history::read_blobs(git, &ids, |position, data| {
        let Reading { touch, is_new, .. } = readings[position];
        if is_new {
            findings.judge(
                touch,
                &Versions {
                    old: &old,
                    new: Some(&data),
                    new_size: data.len() as u64,
                },
                mine,
            );
            old.clear();
        } else {
            old = data;
        }
    })?;
    Ok(findings)
}

impl Findings {
    pub fn my_changes(&self) -> Vec<PathProblem> {
        problems(&self.my_changes)
    }

    pub fn secrets(&self) -> Vec<PathProblem> {
        problems(&self.secrets)
    }

    fn judge(&mut self, touch: &Touch, versions: &Versions<'_>, mine: &MyChanges) {
        if let Some(reason) = mine.find(touch, versions) {
            self.my_changes.insert(touch.path.clone(), reason);
        }
        if let Some(reason) = secret_reason(touch, versions, mine) {
            self.secrets.insert(touch.path.clone(), reason.into());
        }
    }
}

/// A file that an earlier commit has is either in the user's own history, or is judged at that commit.
fn secret_reason(touch: &Touch, versions: &Versions<'_>, mine: &MyChanges) -> Option<&'static str> {
    let new = touch.new.as_ref().filter(|new| new.kind.is_file())?;
    if mine.committed_ids.contains(&new.id) {
        None
    } else if !touch.old.as_ref().is_some_and(|old| old.kind.is_file())
        && secret::by_name(&touch.path)
    {
        Some("it is named like a file of secrets")
    } else if versions.new.is_some_and(secret::by_content) && !secret::by_content(versions.old) {
        Some("it holds a private key")
    } else {
        None
    }
}

fn problems(reasons: &BTreeMap<Vec<u8>, String>) -> Vec<PathProblem> {
    reasons
        .iter()
        .map(|(path, reason)| PathProblem {
            path: path::show(path),
            reason: reason.clone(),
        })
        .collect()
}
