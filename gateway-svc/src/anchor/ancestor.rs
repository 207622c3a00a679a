//! What the user's folder has already taken in: the last apply, and any session commits that they have merged since.

use std::{collections::HashSet, fs, path::Path};

use bstr::ByteSlice;
use outrigger_workspace::{At, Content, Item, Kind, Manifest, git::is_id, path, pattern::Patterns, piece::Located};

use super::{Result, diff::MAX_TEXT, work::Work};

/// A path that differs between two commits, as the later one has it.
pub(super) struct Committed {
    pub path: Vec<u8>,
    /// Its kind and its blob. `None` if it is deleted.
    file: Option<(Kind, String)>,
}

impl Work {
    /// The common ancestor of an apply. Content that only git has goes into `scratch`, and is noted in `blobs`.
    pub fn ancestor(&self, from_start: bool, merged: &str, scratch: &Path, blobs: &mut Located) -> Result<Manifest> {
        let start = self.setup.base.head().unwrap_or_default();
        let (applied, merged_before) = match (from_start, self.ledger.merged.as_str()) {
            (true, _) => (self.base.manifest.clone(), start),
            (false, "") => (self.manifest(&self.ledger.applied)?, start),
            (false, commit) => (self.manifest(&self.ledger.applied)?, commit),
        };
        if merged.is_empty() || self.descends(0, merged, merged_before)? {
            return Ok(applied);
        }
        let later = self.committed(merged, &self.baseline.standings[0].head)?;
        let uncommitted = self.uncommitted()?;
        let moved_on: HashSet<&[u8]> =
            later.iter().map(|it| &it.path[..]).chain(uncommitted.iter().map(|it| it.path)).collect();
        let (taken, now) = (self.committed(merged_before, merged)?, &self.baseline.manifest);
        let mut loaded = Vec::new();
        let mut edits = Vec::new();
        let exclude = Patterns::parse(&self.setup.rules.exclude);
        for (number, Committed { path, file }) in taken.iter().enumerate() {
            if now.get(path).is_none() && exclude.covers(path) {
                continue;
            }
            // For a large file, whether it is committed is only a guess.
            let is_small = now.get(path).is_none_or(|item| item.content.size() <= MAX_TEXT);
            edits.extend(path::ancestors(path).filter(|_| file.is_some()).map(|folder| (folder, Some(Item::FOLDER))));
            match file {
                _ if is_small && !moved_on.contains(&path[..]) && now.get(path) != self.base.manifest.get(path) => {
                    edits.push((&path[..], now.get(path)));
                }
                None => edits.push((path, applied.get(path).filter(|item| *item == Item::FOLDER))),
                Some((kind, id)) => {
                    let copy = scratch.join(format!("merged-{number}"));
                    let save = |mut blob| fs::File::create(&copy).and_then(|mut to| std::io::copy(&mut blob, &mut to));
                    let read = self.repositories[0].git.command("cat-file blob").arg(id);
                    read.exchange(&|code| code == 0, |_| Ok(()), |blob| save(blob).at("write", &copy))?;
                    loaded.push((&path[..], *kind, blobs.add_file(&copy)?));
                }
            }
        }
        let loaded = loaded.iter().map(|(path, kind, it)| (*path, Some(Item { kind: *kind, content: Content(it) })));
        // A file that became a folder is named twice, and the folder wins.
        edits.sort_by_key(|(_, item)| item.is_some());
        Ok(applied.with(edits.into_iter().chain(loaded)))
    }

    /// The files that differ between two commits. The first may be empty, for an unborn branch.
    pub fn committed(&self, from: &str, to: &str) -> Result<Vec<Committed>> {
        let git = &self.repositories[0].git;
        let empty = || git.command("hash-object -t tree --stdin").feed(b"").map(|id| id.trim().to_str_lossy().into());
        let from: String = if from.is_empty() { empty()? } else { from.into() };
        let listed =
            git.command("diff-tree -r -z --raw --no-renames --ignore-submodules").args([&from, to]).output()?;
        let fields: Vec<&[u8]> = listed.split_str("\0").collect();
        let parse = |&[about, path]: &[&[u8]; 2]| {
            let about = about.to_str_lossy();
            let [_, mode, _, id, _] = Vec::from_iter(about.split(' '))[..] else { return None };
            let kinds = [("100644", Kind::File), ("100755", Kind::Executable), ("120000", Kind::Link)];
            let kind = kinds.into_iter().find(|(own, _)| *own == mode);
            Some(Committed { path: path.into(), file: kind.map(|(_, kind)| (kind, id.into())) })
        };
        Ok(fields.as_chunks().0.iter().filter_map(parse).collect())
    }

    /// The newest commit that both the session's branch and the user's HEAD have, if the session has made any.
    pub fn merged_by_user(&self) -> Option<String> {
        let head = self.range().and(self.ledger.exported.first())?;
        let common = self.users_git(0).ok()?.command("merge-base HEAD").arg(head).text().ok().filter(|id| is_id(id))?;
        let start = self.setup.base.head().unwrap_or_default();
        let is_ours = self.descends(0, start, &common).ok()? && common != start;
        is_ours.then_some(common)
    }
}
