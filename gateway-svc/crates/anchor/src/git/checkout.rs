//! Finding the checkout that a folder belongs to, and sharing LFS objects between repositories.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
};

use outrigger_workspace::{
    IoContext,
    git::{Git, lfs},
};

use crate::{Error, Result};

/// The top of the checkout that a folder belongs to. A folder that the checkout ignores belongs to
/// none. Nor does one below the top of a checkout that contains the user's home, which would bring
/// the whole home along. Fails inside a git directory.
pub fn top_of(folder: &Path) -> Result<Option<PathBuf>> {
    if folder.components().any(|name| name.as_os_str() == ".git") || is_git_dir(folder) {
        return Err(Error::NoCheckout(folder.into()));
    }
    let Some(top) = folder.ancestors().find(|above| is_checkout(above)) else {
        return Ok(None);
    };

    if top != folder && (holds_home(top) || is_ignored(folder)?) {
        return Ok(None);
    }
    Ok(Some(top.into()))
}

/// Gives one git directory these LFS objects of another, where it has them.
pub fn share_lfs_objects(from: &Path, to: &Path, ids: &[String]) -> Result<()> {
    for id in ids {
        let name = lfs::object_path(id);
        let original = from.join(&name);
        let copy = to.join(&name);
        if original.exists() && !copy.exists() {
            link_or_copy(&original, &copy).at("write", &copy)?;
        }
    }
    Ok(())
}

/// LFS objects never change, so a hard link is as good as a copy.
fn link_or_copy(original: &Path, copy: &Path) -> io::Result<()> {
    if let Some(folder) = copy.parent() {
        fs::create_dir_all(folder)?;
    }
    if fs::hard_link(original, copy).is_ok() {
        return Ok(());
    }

    let partial = copy.with_extension("partial");
    fs::copy(original, &partial)?;
    fs::rename(&partial, copy)
}

fn is_checkout(folder: &Path) -> bool {
    let dot_git = folder.join(".git");
    dot_git.is_file() || is_git_dir(&dot_git)
}

fn is_git_dir(folder: &Path) -> bool {
    folder.join("HEAD").is_file() && folder.join("objects").is_dir() && folder.join("refs").is_dir()
}

fn holds_home(folder: &Path) -> bool {
    let home = env::home_dir().and_then(|home| home.canonicalize().ok());
    home.is_some_and(|home| home.starts_with(folder))
}

fn is_ignored(folder: &Path) -> Result<bool> {
    let check = Git::Users(folder.into()).command("check-ignore --quiet .");
    Ok(check.output_if_any()?.is_some())
}
