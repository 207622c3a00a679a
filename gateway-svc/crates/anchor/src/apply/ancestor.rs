//! What the user's folder has already taken in: the last apply, and any session commits that they have merged since.

use std::{collections::HashSet, fs, path::Path};

use outrigger_workspace::{
    At, Content, Item, Manifest,
    git::{Git, is_id},
    path,
    pattern::Patterns,
    piece::Located,
};

use crate::{
    Result,
    diff::MAX_TEXT,
    history::{self, Blob, Touch},
    project::Project,
    work::{Version, Work},
};

impl Work {
    /// The common ancestor of an apply. Content that only git has goes into `scratch`, and is noted in `blobs`.
    pub(super) fn ancestor(
        &self,
        version: &Version,
        from_start: bool,
        merged: &str,
        scratch: &Path,
        blobs: &mut Located,
    ) -> Result<Manifest> {
        let start = self.setup.base.head().unwrap_or_default();
        let (applied, merged_before) = match (from_start, self.ledger.merged.as_str()) {
            (true, _) => (self.base.manifest.clone(), start),
            (false, "") => (self.manifest(&self.ledger.applied)?, start),
            (false, commit) => (self.manifest(&self.ledger.applied)?, commit),
        };
        if merged.is_empty() || self.descends(0, merged, merged_before)? {
            return Ok(applied);
        }
        let later = self.committed(merged, &version.standings[0].head)?;
        let uncommitted = self.uncommitted_in(version)?;
        let moved_on: HashSet<&[u8]> = later
            .iter()
            .map(|it| &it.path[..])
            .chain(uncommitted.iter().map(|it| it.path))
            .collect();
        let taken = self.committed(merged_before, merged)?;
        let now = &version.manifest;
        let mut loaded = Vec::new();
        let mut edits = Vec::new();
        let exclude = Patterns::parse(&self.setup.rules.exclude);
        for (
            number,
            Touch {
                path, new: file, ..
            },
        ) in taken.iter().enumerate()
        {
            if now.get(path).is_none() && exclude.covers(path) {
                continue;
            }
            // For a large file, whether it is committed is only a guess.
            let is_small = now
                .get(path)
                .is_none_or(|item| item.content.size() <= MAX_TEXT);
            edits.extend(
                path::ancestors(path)
                    .filter(|_| file.is_some())
                    .map(|folder| (folder, Some(Item::FOLDER))),
            );
            match file {
                _ if is_small
                    && !moved_on.contains(&path[..])
                    && now.get(path) != self.base.manifest.get(path) =>
                {
                    edits.push((&path[..], now.get(path)));
                }
                None => edits.push((path, applied.get(path).filter(|item| *item == Item::FOLDER))),
                Some(Blob { kind, id }) => {
                    let copy = scratch.join(format!("merged-{number}"));
                    let save = |mut blob| {
                        fs::File::create(&copy).and_then(|mut to| std::io::copy(&mut blob, &mut to))
                    };
                    let read = self.repositories[0].git.command("cat-file blob").arg(id);
                    read.exchange(
                        &|code| code == 0,
                        |_| Ok(()),
                        |blob| save(blob).at("write", &copy),
                    )?;
                    loaded.push((&path[..], *kind, blobs.add_file(&copy)?));
                }
            }
        }
        let loaded = loaded.iter().map(|(path, kind, it)| {
            (
                *path,
                Some(Item {
                    kind: *kind,
                    content: Content(it),
                }),
            )
        });
        // A file that became a folder is named twice, and the folder wins.
        edits.sort_by_key(|(_, item)| item.is_some());
        Ok(applied.with(edits.into_iter().chain(loaded)))
    }

    /// The files that differ between two commits. The first may be empty, for an unborn branch.
    pub fn committed(&self, from: &str, to: &str) -> Result<Vec<Touch>> {
        history::touches_between(&self.repositories[0].git, from, to)
    }

    /// The newest commit that both the version and the user's HEAD have, if the session has made any.
    pub(super) fn merged_by_user(&self, project: &Project, version: &Version) -> Option<String> {
        self.range_of(version)?;
        let exported = self.ledger.exported.first()?;
        let mut common = merge_base(&project.git(b"").ok()?, "HEAD", exported)?;
        let head = version.head_commit()?;
        if head != exported {
            common = merge_base(&self.repositories[0].git, &common, head)?;
        }
        let start = self.setup.base.head().unwrap_or_default();
        let is_ours = self.descends(0, start, &common).ok()? && common != start;
        is_ours.then_some(common)
    }
}

fn merge_base(git: &Git, one: &str, other: &str) -> Option<String> {
    git.command("merge-base")
        .args([one, other])
        .text()
        .ok()
        .filter(|id| is_id(id))
}
