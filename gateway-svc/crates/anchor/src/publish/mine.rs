//! The work that the user had not committed when the session began, and recognising it in the session's commits.
//!
//! An agent's `git add -A` sweeps that work into its commits, where `diff` does not show it, since it is part of the
//! starting snapshot. It is recognised by its object id or, once the agent has edited or moved it, by its lines.

use std::{
    collections::{HashMap, HashSet},
    hash::{DefaultHasher, Hasher},
};

use bstr::ByteSlice;
use outrigger_workspace::{Item, git::Likeness, path};

use crate::{
    Result, child,
    diff::MAX_TEXT,
    history::{self, Blob, Touch},
    job::Job,
    record::Inherited,
    work::{Version, Work},
};

/// Text whose lines are remembered. Further files are known by their path and object id only.
const MAX_REMEMBERED: u64 = 64 << 20;
/// Fewer of a file's bytes than this, found in another file, may be chance.
const TELLING_BYTES: usize = 32;

#[derive(Default)]
pub struct MyChanges {
    files: Vec<MyFile>,
    /// Positions in `files`: by path, by object id, by size for those too large to read, and by the hash of a line.
    by_path: HashMap<Vec<u8>, usize>,
    by_id: HashMap<String, usize>,
    by_size: HashMap<u64, usize>,
    by_line: HashMap<u64, Vec<usize>>,
    /// The objects of the commit that the user had checked out.
    pub committed_ids: HashSet<String>,
}

#[derive(Default)]
struct MyFile {
    path: Vec<u8>,
    is_untracked: bool,
    is_deleted: bool,
    /// The session has since removed it, perhaps by renaming it.
    is_gone: bool,
    /// `None` when the lines are not known, so that any new version counts as the user's.
    lines: Option<EditedLines>,
}

#[derive(Default)]
struct EditedLines {
    added_bytes: usize,
    removed: Vec<u64>,
}

/// A path at which the user's folder or index differed from their HEAD.
struct Difference<'a> {
    path: &'a [u8],
    committed: Option<&'a Blob>,
    /// If that is not the committed version.
    staged: Option<String>,
    working: Option<Item<'a>>,
}

/// The versions of a file around one commit, where they are small enough to read.
pub struct Versions<'a> {
    pub old: &'a [u8],
    pub new: Option<&'a [u8]>,
    pub new_size: u64,
}

impl Work {
    /// What a child session must know of the user's checkout, since it starts from this session's commits.
    pub fn inheritance(&self) -> Result<Option<Inherited>> {
        if self.setup.inherited.is_some() || self.repositories.is_empty() {
            return Ok(self.setup.inherited.clone());
        }
        let head = self.setup.base.head().unwrap_or_default();
        let committed = history::files_of(&self.repositories[0].git, head)?;
        let uncommitted = self
            .differences(&committed)?
            .iter()
            .map(|difference| difference.path.to_vec())
            .collect();
        Ok(Some(Inherited {
            commits: self.users_commits(),
            uncommitted,
        }))
    }

    /// The commit that the user had checked out, and any that they were merging.
    pub(super) fn users_commits(&self) -> Vec<String> {
        match &self.setup.inherited {
            Some(inherited) => inherited.commits.clone(),
            None => self.base.standings[0].commits().cloned().collect(),
        }
    }

    /// `version` is the one being published.
    pub(super) fn my_changes(&self, version: &Version, job: &Job) -> Result<MyChanges> {
        let git = &self.repositories[0].git;
        let mut mine = MyChanges::default();
        let committed = history::files_of(git, self.setup.base.head().unwrap_or_default())?;
        let mut differences = self.differences(&committed)?;
        if let Some(inherited) = &self.setup.inherited {
            // The rest is the parent session's work.
            let paths: HashSet<&[u8]> = inherited.uncommitted.iter().map(Vec::as_slice).collect();
            differences.retain(|difference| paths.contains(difference.path));
        } else {
            mine.committed_ids = committed.values().map(|blob| blob.id.clone()).collect();
        }

        let stored_ids = |difference: &Difference<'_>| {
            difference
                .committed
                .map(|blob| blob.id.clone())
                .into_iter()
                .chain(difference.staged.clone())
        };
        let ids: Vec<String> = differences.iter().flat_map(stored_ids).collect();
        let sizes = history::sizes(git, &ids)?;
        let mut room = MAX_REMEMBERED;
        let mut take_room = |size: u64| {
            let fits = size <= MAX_TEXT.min(room);
            if fits {
                room -= size;
            }
            fits
        };
        let readable: Vec<&String> = ids
            .iter()
            .filter(|id| sizes.get(*id).is_some_and(|size| take_room(*size)))
            .collect();
        let mut stored: HashMap<&str, Vec<u8>> = HashMap::new();
        history::read_blobs(git, &readable, |position, data| {
            _ = stored.insert(readable[position], data)
        })?;

        for difference in &differences {
            job.check()?;
            let number = mine.add(MyFile {
                path: difference.path.into(),
                is_untracked: difference.committed.is_none(),
                is_deleted: difference.working.is_none(),
                is_gone: version.manifest.get(difference.path).is_none(),
                lines: None,
            });
            let size = difference.working.map_or(0, |item| item.content.size());
            if size > MAX_TEXT {
                mine.by_size.insert(size, number);
                continue;
            }
            let working = difference
                .working
                .map(|item| item.content.load(self))
                .transpose()?;
            let mut ids = Vec::from_iter(difference.staged.clone());
            ids.extend(working.iter().flat_map(|data| self.blob_ids(data)));
            ids.retain(|id| difference.committed.is_none_or(|blob| blob.id != *id));
            mine.by_id.extend(ids.into_iter().map(|id| (id, number)));

            let read = |id: Option<&String>| {
                id.map_or(Some(&[][..]), |id| {
                    stored.get(id.as_str()).map(Vec::as_slice)
                })
            };
            let working = working.unwrap_or_default();
            if let (Some(before), Some(staged)) = (
                read(difference.committed.map(|blob| &blob.id)),
                read(difference.staged.as_ref()),
            ) && [before, staged, &working].into_iter().all(is_text)
                && take_room(size)
            {
                mine.note_lines(number, before, staged, &working);
            }
        }
        // The parent may have committed the user's work, whose lines are then not known here.
        for path in self
            .setup
            .inherited
            .iter()
            .flat_map(|inherited| &inherited.uncommitted)
        {
            mine.add(MyFile {
                path: path.clone(),
                is_deleted: true,
                ..MyFile::default()
            });
        }
        Ok(mine)
    }

    /// Compares the starting snapshot and its index with the files of its head commit.
    fn differences<'a>(
        &'a self,
        committed: &'a HashMap<Vec<u8>, Blob>,
    ) -> Result<Vec<Difference<'a>>> {
        let index = &self.base.standings[0].index;
        let likeness = self.likeness(0, &self.base);
        let files = self
            .base
            .manifest
            .items()
            .filter(|(_, item)| item.kind.has_content());
        let mut paths: Vec<&[u8]> = files.map(|(path, _)| path).collect();
        paths.extend(committed.keys().map(Vec::as_slice));
        paths.extend(index.table().rows().map(|(path, _)| path));
        paths.sort_unstable();
        paths.dedup();
        paths.retain(|path| !self.is_in_submodule(path) && !path::within(path, child::FOLDER));

        let mut differences = Vec::new();
        for path in paths {
            let committed = committed.get(path);
            let committed_id = committed.map(|blob| &blob.id);
            let row = index.table().find(path);
            let indexed = row.and_then(|row| index.file(row).1).map(hex::encode);
            let working = self
                .base
                .manifest
                .get(path)
                .filter(|item| item.kind.has_content());
            let is_as_indexed = row
                .and_then(|row| likeness.get(row))
                .is_some_and(|known| *known != Likeness::Unknown as u8);
            let is_clean = match (working, committed_id) {
                _ if indexed.as_ref() != committed_id => false,
                (None, None) => true,
                (None, Some(_)) | (Some(_), None) => false,
                (Some(item), Some(id)) => {
                    is_as_indexed
                        || item.content.size() <= MAX_TEXT
                            && self.blob_ids(&item.content.load(self)?).contains(id)
                }
            };
            if !is_clean {
                let staged = indexed.filter(|id| Some(id) != committed_id);
                differences.push(Difference {
                    path,
                    committed,
                    staged,
                    working,
                });
            }
        }
        Ok(differences)
    }
}

impl MyChanges {
    /// Whether [`Self::find`] needs the content of files.
    pub fn has_lines(&self) -> bool {
        self.files.iter().any(|file| file.lines.is_some())
    }

    /// Says how one commit's change to a path holds the user's uncommitted work, if it does.
    pub fn find(&self, touch: &Touch, versions: &Versions<'_>) -> Option<String> {
        let same_path = self.by_path.get(&touch.path).copied();
        let Some(new) = &touch.new else {
            let is_mine = same_path.is_some_and(|number| self.files[number].is_deleted)
                && !touch.is_submodule;
            return is_mine.then(|| "your uncommitted deletion".into());
        };
        if touch.old.as_ref().is_some_and(|old| old.id == new.id) {
            return None;
        }
        let old_lines: HashSet<u64> = lines(versions.old).map(|(hash, _)| hash).collect();
        let new_lines: HashMap<u64, usize> = lines(versions.new.unwrap_or_default()).collect();
        let mut found_bytes: HashMap<usize, usize> = HashMap::new();
        for (hash, length) in new_lines
            .iter()
            .filter(|(hash, _)| !old_lines.contains(hash))
        {
            for number in self.by_line.get(hash).into_iter().flatten() {
                *found_bytes.entry(*number).or_default() += length;
            }
        }
        let identical = self
            .by_id
            .get(&new.id)
            .or(self.by_size.get(&versions.new_size))
            .copied();

        if let Some(number) = same_path {
            let file = &self.files[number];
            let is_removed = |hash: &u64| old_lines.contains(hash) && !new_lines.contains_key(hash);
            let holds_my_lines = match (&file.lines, versions.new) {
                (Some(lines), Some(_)) => {
                    found_bytes.contains_key(&number) || lines.removed.iter().any(is_removed)
                }
                _ => true,
            };
            if holds_my_lines || identical == same_path || file.is_untracked && touch.old.is_none()
            {
                return Some(
                    if file.is_untracked {
                        "your uncommitted file"
                    } else {
                        "your uncommitted edits"
                    }
                    .into(),
                );
            }
        }
        let is_mostly_there = |(number, bytes): &(usize, usize)| {
            let file = &self.files[*number];
            let is_most = file
                .lines
                .as_ref()
                .is_some_and(|lines| bytes * 2 > lines.added_bytes);
            is_most && (file.is_gone || *bytes >= TELLING_BYTES)
        };
        let copied = found_bytes
            .into_iter()
            .filter(is_mostly_there)
            .map(|(number, _)| number)
            .min();
        // All empty files are alike.
        let origin = if versions.new_size > 0 {
            identical.or(copied)
        } else {
            None
        };
        origin.map(|number| {
            format!(
                "your uncommitted work from {}",
                path::show(&self.files[number].path)
            )
        })
    }

    fn add(&mut self, file: MyFile) -> usize {
        self.by_path.insert(file.path.clone(), self.files.len());
        self.files.push(file);
        self.files.len() - 1
    }

    fn note_lines(&mut self, number: usize, committed: &[u8], staged: &[u8], working: &[u8]) {
        let before: HashMap<u64, usize> = lines(committed).collect();
        let now: HashMap<u64, usize> = lines(working).collect();
        let mut added: HashMap<u64, usize> = lines(staged).chain(lines(working)).collect();
        added.retain(|hash, _| !before.contains_key(hash));
        let mut removed: Vec<u64> = before
            .into_keys()
            .filter(|hash| !now.contains_key(hash))
            .collect();
        // A line that the user replaced says nothing if the agent replaces it too; the user's new lines do.
        if !added.is_empty() {
            removed.clear();
        }
        for hash in added.keys() {
            self.by_line.entry(*hash).or_default().push(number);
        }
        // An edit that only moves, repeats or indents lines leaves nothing to know it by.
        if !added.is_empty() || !removed.is_empty() {
            self.files[number].lines = Some(EditedLines {
                added_bytes: added.values().sum(),
                removed,
            });
        }
    }
}

/// Neither binary, nor a pointer that stands for a file in LFS.
fn is_text(data: &[u8]) -> bool {
    !data.contains(&0) && !data.starts_with(b"version https://git-lfs")
}

/// The hash and length of each line that is not blank, without the space around it.
fn lines(data: &[u8]) -> impl Iterator<Item = (u64, usize)> {
    let hash = |line: &[u8]| {
        let mut hasher = DefaultHasher::new();
        hasher.write(line);
        (hasher.finish(), line.len())
    };
    data.lines()
        .map(<[u8]>::trim_ascii)
        .filter(|line| !line.is_empty())
        .map(hash)
}
