//! Finding, before an apply writes it, what git, a shell or Outrigger would run or follow without being asked.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use bstr::ByteSlice;
use gateway_config::{expand_home, project::PROJECT_FILE_NAME};
use outrigger_protocol::control::PathProblem;
use outrigger_workspace::{
    ChunkSource, FileKind, Manifest, ManifestItem, PathChange, TreeRoot,
    path::{self, native},
};

use super::problem;
use crate::{
    Result, files,
    git::{
        Repos,
        settings::{GitSetting, GitSettings},
    },
    project::UserCheckout,
};

/// How many links are followed for one path. The kernel stops at the same number.
const MAX_HOPS: usize = 40;
/// The names by which git recognises and sets up a bare repository, in lower case.
const BARE_REPO_PARTS: [&[u8]; 5] = [b"head", b"objects", b"refs", b"commondir", b"config"];

/// Judges paths by how the user's folder will look once the work is applied.
pub struct Flagger<'a> {
    /// The user's folder as it is.
    pub root: &'a TreeRoot,
    /// The session's files, which are laid over it.
    pub result: &'a Manifest,
    /// Has the targets of the session's links.
    pub source: &'a dyn ChunkSource,
}

impl Flagger<'_> {
    /// The writes that need the user's consent, each with the reason.
    pub fn flag(
        &self,
        writes: &[PathChange<'_>],
        checkout: &UserCheckout,
        repos: &Repos,
    ) -> Result<Vec<PathProblem>> {
        if writes.is_empty() {
            return Ok(Vec::new());
        }
        let run_by_git = paths_run_by_git(checkout, repos)?;

        let mut flagged = Vec::new();
        let mut suspect_folders = BTreeSet::new();
        for change in writes {
            // Deleting the file counts too, since that drops its `sync.exclude`.
            if change
                .path
                .eq_ignore_ascii_case(PROJECT_FILE_NAME.as_bytes())
            {
                let reason = "it says what the project's boxes run, reach and are given; a changed \
                              one takes effect only when you trust it";
                flagged.push(problem(change.path, reason));
                continue;
            }
            let Some(item) = change.to else { continue };
            let (folder, name) = path::split(change.path);
            if BARE_REPO_PARTS
                .iter()
                .any(|part| name.eq_ignore_ascii_case(part))
            {
                suspect_folders.insert(folder);
            }

            if run_by_git.iter().any(|run| affects(change.path, item, run)) {
                let reason = "your git settings use it as a hook, a program or more settings";
                flagged.push(problem(change.path, reason));
            } else if item.kind == FileKind::Link && self.link_escapes(change.path)? {
                let reason = "a link that leads out of the folder or into git metadata";
                flagged.push(problem(change.path, reason));
            }
        }

        for folder in suspect_folders {
            if self.is_like_bare_repo(folder) {
                let shown = if folder.is_empty() { b"." } else { folder };
                let reason =
                    "shaped like a bare repository, whose settings git would obey in there";
                flagged.push(problem(shown, reason));
            }
        }
        Ok(flagged)
    }

    fn is_like_bare_repo(&self, folder: &[u8]) -> bool {
        let has_objects_and_refs =
            self.will_have(folder, "objects") && self.will_have(folder, "refs");
        self.will_have(folder, "HEAD")
            && (self.will_have(folder, "commondir") || has_objects_and_refs)
    }

    /// Whether a folder will hold this name, as it is or in lower case.
    fn will_have(&self, folder: &[u8], name: &str) -> bool {
        [name, &name.to_lowercase()].iter().any(|spelling| {
            let path = path::join(folder, spelling.as_bytes());
            self.result.get(&path).is_some() || self.root.path().join(native(&path)).exists()
        })
    }

    /// Whether following a link goes outside the folder or into a `.git`.
    fn link_escapes(&self, link: &[u8]) -> Result<bool> {
        // The names that are still to be followed, with the next one last.
        let mut remaining: Vec<Vec<u8>> = link.rsplit_str("/").map(Vec::from).collect();
        let mut position = Vec::new();
        let mut hops = 0;

        while hops <= MAX_HOPS
            && let Some(name) = remaining.pop()
        {
            match &name[..] {
                b"" | b"." => continue,
                b".." if position.is_empty() => return Ok(true),
                b".." => {
                    position.truncate(path::split(&position).0.len());
                    continue;
                }
                name if path::is_git(name) => return Ok(true),
                _ => {}
            }

            let next = path::join(&position, &name);
            match self.link_target(&next)? {
                Some(target) if target.starts_with(b"/") => return Ok(true),
                Some(target) => {
                    remaining.extend(target.rsplit_str("/").map(Vec::from));
                    hops += 1;
                }
                None => position = next,
            }
        }
        Ok(false)
    }

    /// `None` if the path will not be a link.
    fn link_target(&self, path: &[u8]) -> Result<Option<Vec<u8>>> {
        match self.result.get(path) {
            Some(item) if item.kind == FileKind::Link => Ok(Some(item.chunks.load(self.source)?)),
            Some(_) => Ok(None),
            None => {
                let target = fs::read_link(self.root.path().join(native(path))).ok();
                Ok(target.map(|target| path::bytes(&target).into()))
            }
        }
    }
}

/// Whether writing an item changes what git finds at or below a path that it runs.
fn affects(path: &[u8], item: ManifestItem<'_>, run_by_git: &[u8]) -> bool {
    let redirects = item.kind == FileKind::Link && path::is_within(run_by_git, path);
    item.kind.has_content() && (path::is_within(path, run_by_git) || redirects)
}

/// The paths in the project that the user's git runs or reads settings from.
fn paths_run_by_git(checkout: &UserCheckout, repos: &Repos) -> Result<Vec<Vec<u8>>> {
    let mut paths = Vec::new();
    for repo in repos.iter() {
        let Ok(git) = checkout.git(repo) else {
            continue;
        };
        let folder = checkout.folder(repo);
        for setting in GitSettings::read(&git)?.all() {
            paths.extend(paths_named_by(setting, &folder));
        }
        let hooks = checkout.common_dir(repo)?.join("hooks");
        paths.extend(files::entries_of(&hooks));
        paths.push(hooks);
    }

    let mut inside = Vec::new();
    for named in paths {
        let resolved = [
            named.canonicalize().ok(),
            direct_link_target(&named),
            Some(named),
        ];
        for path in resolved.iter().flatten() {
            if let Ok(relative) = path::normalize(path).strip_prefix(&checkout.root) {
                inside.push(path::bytes(relative).to_vec());
            }
        }
    }
    Ok(inside)
}

/// The hooks, programs or further settings that a setting of the repository in `folder` names.
fn paths_named_by(setting: &GitSetting, folder: &Path) -> Vec<PathBuf> {
    let key = setting.key.as_str();
    let value = expand_home(Path::new(&setting.value));

    if key == "core.hookspath" {
        // Husky's hooks in `_` run the scripts beside that folder.
        let hooks = match value.parent() {
            Some(parent) if value.ends_with("_") => parent,
            _ => &value,
        };
        return vec![folder.join(hooks)];
    }
    if key.starts_with("include") && key.ends_with(".path") {
        let including = setting.file.as_ref().map(|file| folder.join(file));
        return Vec::from_iter(including.and_then(|file| Some(file.parent()?.join(&value))));
    }

    let is_command = key == "core.fsmonitor"
        || key.starts_with("filter.")
        || key.ends_with(".textconv")
        || key.ends_with(".driver");
    if !is_command {
        return Vec::new();
    }
    let words = setting.value.split_ascii_whitespace();
    let paths = words.map(|word| folder.join(word.trim_matches(['"', '\''])));
    paths.filter(|path| path.is_file()).collect()
}

/// Where a link points, even if nothing is there yet.
fn direct_link_target(link: &Path) -> Option<PathBuf> {
    let folder = link.parent()?.canonicalize().ok()?;
    Some(folder.join(fs::read_link(link).ok()?))
}
