//! Finding, before `apply` writes, what git or a shell would run or follow without being asked.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use bstr::ByteSlice;
use outrigger_protocol::control::PathProblem;
use outrigger_workspace::{
    Change, Kind, Manifest, Root,
    path::{self, native},
};

use super::plan::problem;
use crate::{Result, checkout::Settings, project::Project, work::Work};
use gateway_config::expand_home;

/// Links followed for one path, as the kernel counts them.
const MAX_HOPS: usize = 40;

impl Work {
    pub(super) fn flag(
        &self,
        project: &Project,
        root: &Root,
        plan: &[Change<'_>],
        result: &Manifest,
    ) -> Result<Vec<PathProblem>> {
        let mut flagged = Vec::new();
        let mut folders = BTreeSet::new();
        let run_by_git = if plan.is_empty() {
            Vec::new()
        } else {
            self.run_by_git(project)?
        };
        for (path, item) in plan
            .iter()
            .filter_map(|change| Some((change.path, change.to?)))
        {
            let (folder, name) = path::split(path);
            if ["head", "objects", "refs", "commondir", "config"]
                .iter()
                .any(|part| name.eq_ignore_ascii_case(part.as_bytes()))
            {
                folders.insert(folder);
            }
            let is_run = |own: &Vec<u8>| {
                path::within(path, own) || item.kind == Kind::Link && path::within(own, path)
            };
            if item.kind.has_content() && run_by_git.iter().any(is_run) {
                flagged.push(problem(
                    path,
                    "your git settings use it as a hook, a program or more settings",
                ));
            } else if item.kind == Kind::Link && self.leaves(root, path, result)? {
                flagged.push(problem(
                    path,
                    "a link that leads out of the folder or into git metadata",
                ));
            }
        }
        for folder in folders {
            let has = |name: &str| {
                let spellings = [name.to_owned(), name.to_lowercase()]
                    .map(|name| path::join(folder, name.as_bytes()));
                spellings.iter().any(|path| {
                    result.get(path).is_some() || root.path().join(native(path)).exists()
                })
            };
            if has("HEAD") && (has("commondir") || has("objects") && has("refs")) {
                let shown = if folder.is_empty() { b"." } else { folder };
                flagged.push(problem(
                    shown,
                    "shaped like a bare repository, whose settings git would obey in there",
                ));
            }
        }
        Ok(flagged)
    }

    /// Whether following a link, once the work is applied, goes outside the tree or into a `.git`.
    fn leaves(&self, root: &Root, link: &[u8], result: &Manifest) -> Result<bool> {
        let mut ahead: Vec<Vec<u8>> = link.rsplit_str("/").map(Vec::from).collect();
        let mut at = Vec::new();
        let mut hops = 0;
        while let Some(name) = ahead.pop().filter(|_| hops <= MAX_HOPS) {
            let next = path::join(&at, &name);
            let target = match (&name[..], result.get(&next)) {
                (b"" | b".", _) => continue,
                (b"..", _) if at.is_empty() => return Ok(true),
                (b"..", _) => {
                    at.truncate(path::split(&at).0.len());
                    continue;
                }
                _ if path::is_git(&name) => return Ok(true),
                (_, Some(item)) => (item.kind == Kind::Link)
                    .then(|| item.content.load(self))
                    .transpose()?,
                (_, None) => fs::read_link(root.path().join(native(&next)))
                    .ok()
                    .map(|target| path::bytes(&target).into()),
            };
            match target {
                Some(target) if target.starts_with(b"/") => return Ok(true),
                Some(target) => {
                    ahead.extend(target.rsplit_str("/").map(Vec::from));
                    hops += 1;
                }
                None => at = next,
            }
        }
        Ok(false)
    }

    /// The paths in the tree that the user's git runs or reads settings from.
    fn run_by_git(&self, project: &Project) -> Result<Vec<Vec<u8>>> {
        let mut paths = Vec::new();
        for (number, repository) in self.repositories.iter().enumerate() {
            let Ok(git) = project.git(&repository.rules.prefix) else {
                continue;
            };
            let folder = project.folder(&repository.rules.prefix);
            for setting in Settings::read(&git)?.all() {
                let key = setting.key.as_str();
                let value = expand_home(Path::new(&setting.value));
                let file = setting.file.as_ref().map(|file| folder.join(file));
                if key == "core.hookspath" {
                    // Husky's hooks in `_` run the scripts beside that folder.
                    paths.push(folder.join(if value.ends_with("_") {
                        value.parent().unwrap_or(&value)
                    } else {
                        &value
                    }));
                } else if key.starts_with("include") && key.ends_with(".path") {
                    paths.extend(file.and_then(|file| Some(file.parent()?.join(&value))));
                } else if key == "core.fsmonitor"
                    || key.starts_with("filter.")
                    || key.ends_with(".textconv")
                    || key.ends_with(".driver")
                {
                    let words = setting
                        .value
                        .split_ascii_whitespace()
                        .map(|word| folder.join(word.trim_matches(['"', '\''])));
                    paths.extend(words.filter(|word| word.is_file()));
                }
            }
            let hooks = self.users_common_dir(project, number)?.join("hooks");
            paths.extend(
                fs::read_dir(&hooks)
                    .into_iter()
                    .flatten()
                    .flatten()
                    .map(|hook| hook.path())
                    .chain([hooks]),
            );
        }
        // A link counts even if its target is not there yet.
        let target = |link: &PathBuf| {
            Some(
                link.parent()?
                    .canonicalize()
                    .ok()?
                    .join(fs::read_link(link).ok()?),
            )
        };
        let targets: Vec<_> = paths
            .iter()
            .flat_map(|path| [path.canonicalize().ok(), target(path)])
            .flatten()
            .collect();
        paths.extend(targets);
        Ok(paths
            .iter()
            .filter_map(|path| {
                Some(path::bytes(path::resolved(path).strip_prefix(&project.root).ok()?).to_vec())
            })
            .collect())
    }
}
