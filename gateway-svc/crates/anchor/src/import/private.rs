//! Keeping the Gateway's own secrets out of a workspace that happens to contain them.

use std::{
    io,
    path::{Path, PathBuf},
};

use outrigger_workspace::path;

use super::{source_repo::SourceRepo, survey::Survey};
use crate::{Error, Result};

/// Takes the Gateway's home and key files out of the survey, and out of all later scans. Gives a
/// notice for each that would have travelled.
pub fn leave_out_secrets(
    survey: &mut Survey,
    gateway_home: Option<&Path>,
    key_files: &[PathBuf],
) -> Result<Vec<String>> {
    let mut notices = Vec::new();
    if let Some(home) = gateway_home {
        notices.extend(leave_out(survey, home, "The Gateway's own home")?);
    }
    for file in key_files {
        notices.extend(leave_out(survey, file, "A key file of the Gateway's")?);
    }
    Ok(notices)
}

fn leave_out(survey: &mut Survey, secret: &Path, what: &str) -> Result<Option<String>> {
    let Ok(secret) = secret.canonicalize() else {
        return Ok(None);
    };
    let Ok(inside) = secret.strip_prefix(survey.root()).map(path::bytes) else {
        return Ok(None);
    };
    if inside.is_empty() {
        return Err(Error::Folder {
            path: secret,
            source: io::Error::other("it is the Gateway's own home"),
        });
    }
    if survey.repos.iter().any(|repo| is_tracked(repo, inside)) {
        return Err(Error::KeyInGit(secret));
    }

    let rules = &mut survey.spec.rules;
    rules.exclude = [&rules.exclude[..], b"\n", &exact_pattern(inside)]
        .concat()
        .into();

    let found = &mut survey.listing.paths;
    let count_before = found.len();
    found.retain(|found| !path::is_within(&found.path, inside));
    if found.len() == count_before {
        return Ok(None);
    }
    Ok(Some(format!("{what} is left out: {}", secret.display())))
}

fn is_tracked(repo: &SourceRepo, path: &[u8]) -> bool {
    let name = path::relative_to(path, &repo.rules.prefix);
    name.is_some_and(|name| repo.state.index.table().find(name).is_some())
}

/// A gitignore pattern that matches only this path, whatever bytes are in it.
fn exact_pattern(path: &[u8]) -> Vec<u8> {
    let mut pattern = vec![b'/'];
    for &byte in path {
        if byte != b'/' {
            pattern.push(b'\\');
        }
        pattern.push(byte);
    }
    pattern
}
