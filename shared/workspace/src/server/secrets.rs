//! Finding the box's files and commits that hold one of its secrets, so that no checkpoint does.

use std::{fs::File, io};

use bytes::Bytes;
use rustix::fs::{Mode, openat};

use crate::{
    Error, IoContext, Manifest, Result, TreeRoot, error::is_absent, git::Repository, path,
    root::OPEN_TO_READ, secret::SecretSearch,
};

/// Remembers which files have been searched, so that a scan reads only those that have changed.
#[derive(Default)]
pub(super) struct SecretFiles {
    without_secrets: Manifest,
}

impl SecretFiles {
    /// The manifest's files that hold a secret.
    pub fn find(
        &mut self,
        root: &TreeRoot,
        manifest: &Manifest,
        secrets: &SecretSearch,
    ) -> Result<Vec<Bytes>> {
        if secrets.is_empty() {
            return Ok(Vec::new());
        }

        let mut cursor = root.cursor();
        let mut found = Vec::new();
        for change in self.without_secrets.changes(manifest) {
            if !change.to.is_some_and(|item| item.kind.is_file()) {
                continue;
            }
            let (folder, name) = path::split(change.path);
            let opened = cursor
                .folder(folder)
                .and_then(|folder| openat(folder, name, OPEN_TO_READ, Mode::empty()));
            let file = match opened {
                Err(error) if is_absent(error) => return Err(Error::Missing),
                opened => File::from(opened.at("open", path::native(change.path))?),
            };
            if secrets
                .find_in(file)
                .at("read", path::native(change.path))?
                .is_some()
            {
                found.push(Bytes::copy_from_slice(change.path));
            }
        }
        self.without_secrets = manifest.with(found.iter().map(|path| (&path[..], None)));
        Ok(found)
    }
}

/// Fails if a secret is in one of the objects that `revisions` selects.
pub(super) fn refuse_in_objects(
    repository: &Repository,
    revisions: &[u8],
    secrets: &SecretSearch,
) -> Result<()> {
    if secrets.is_empty() {
        return Ok(());
    }
    let git = &repository.git;
    let ids = git
        .command("rev-list --objects --no-object-names --stdin")
        .feed(revisions)?;
    git.command("cat-file --batch").exchange(
        &|code| code == 0,
        |stdin| stdin.write_all(&ids).at("write to", "git"),
        |objects| refuse_in(objects, secrets),
    )?;
    Ok(())
}

/// Fails if a secret is in the stream.
pub(super) fn refuse_in(stream: impl io::Read, secrets: &SecretSearch) -> Result<()> {
    match secrets.find_in(stream).at("read", "the new commits")? {
        Some(name) => Err(Error::HoldsSecret(name.into())),
        None => Ok(()),
    }
}
