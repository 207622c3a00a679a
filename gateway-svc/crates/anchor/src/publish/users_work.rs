//! Recognising, in the session's commits, the work that the user had not committed when the session
//! began.
//!
//! An agent's `git add -A` sweeps that work into its commits. A diff does not show it there, since
//! it is part of the starting snapshot. It is recognised by its object id or, once the agent has
//! edited or moved it, by its lines.

use std::{
    collections::{HashMap, HashSet},
    hash::{DefaultHasher, Hasher},
    time::{Duration, Instant},
};

use bstr::ByteSlice;
use outrigger_workspace::path;
use similar::{Algorithm, DiffTag, capture_diff_slices_deadline};

use crate::{
    Result,
    files::MAX_TEXT,
    git::{
        ObjectId, Repo, Repos,
        history::{self, CommittedChange},
    },
    job::AnchorJob,
    review::{self, UncommittedPath},
    store::{AnchorStore, Version},
};

/// How many bytes of text have their lines remembered. Further files are known only by their path
/// and object id.
const MAX_REMEMBERED_BYTES: u64 = 64 << 20;
/// Fewer of a file's bytes than this, found in another file, may be chance.
const MIN_TELLING_BYTES: usize = 32;
/// After this long, the comparison of one file gives a coarser result instead of a later one.
const DIFF_TIME: Duration = Duration::from_secs(1);

/// The hash of a line, without the space around it.
type LineHash = u64;

/// An index of the user's uncommitted work. Its maps lead to positions in `files`.
#[derive(Default)]
pub struct UsersWork {
    files: Vec<UsersFile>,
    by_path: HashMap<Vec<u8>, usize>,
    by_id: HashMap<ObjectId, usize>,
    /// Has only the files that are too large to read.
    by_size: HashMap<u64, usize>,
    by_added_line: HashMap<LineHash, Vec<usize>>,
    /// The files of the commit that the user had checked out.
    committed_ids: HashSet<ObjectId>,
    /// Their paths.
    committed_paths: HashSet<Vec<u8>>,
}

#[derive(Default)]
struct UsersFile {
    path: Vec<u8>,
    is_untracked: bool,
    is_deleted_by_user: bool,
    /// The session may have done that by renaming it.
    is_removed_by_session: bool,
    /// `None` when the lines are not known, so that any new version counts as the user's.
    lines: Option<EditedLines>,
}

struct EditedLines {
    added_bytes: usize,
    removed: Vec<LineHash>,
}

/// The content of a file before and after one commit, where it is small enough to read.
pub struct ChangedContent<'a> {
    /// Empty if it is absent or was not read.
    pub old: &'a [u8],
    pub new: Option<&'a [u8]>,
    new_size: u64,
}

/// Reads the committed, staged and working versions of the user's files, within a budget of memory.
struct VersionReader<'a> {
    store: &'a AnchorStore,
    top: &'a Repo,
    blobs: HashMap<ObjectId, Vec<u8>>,
    remaining_bytes: u64,
}

impl<'a> ChangedContent<'a> {
    pub fn read(old: &'a [u8], new: &'a [u8]) -> Self {
        Self {
            old,
            new: Some(new),
            new_size: new.len() as u64,
        }
    }

    pub fn unread(new_size: u64) -> Self {
        Self {
            old: &[],
            new: None,
            new_size,
        }
    }
}

/// Building the index.
impl UsersWork {
    /// `published` is the version that is being published.
    pub fn gather(
        store: &AnchorStore,
        repos: &Repos,
        top: &Repo,
        published: &Version,
        job: &AnchorJob,
    ) -> Result<Self> {
        let mut work = Self::default();
        let committed = history::files_of(top.git(), store.base().head().as_ref())?;
        let mut uncommitted = review::uncommitted_at_start(store, repos, top, &committed)?;
        if let Some(inherited) = &store.spec.inherited {
            // The rest is the parent session's work.
            let paths: HashSet<&[u8]> = inherited.uncommitted.iter().map(Vec::as_slice).collect();
            uncommitted.retain(|found| paths.contains(found.path));
        } else {
            work.committed_paths = committed.keys().cloned().collect();
            work.committed_ids = committed.values().map(|blob| blob.id.clone()).collect();
        }

        let mut reader = VersionReader::new(store, top, &uncommitted)?;
        for found in &uncommitted {
            job.check_cancelled()?;
            let number = work.add(UsersFile {
                path: found.path.into(),
                is_untracked: found.committed.is_none(),
                is_deleted_by_user: found.working.is_none(),
                is_removed_by_session: published.manifest.get(found.path).is_none(),
                lines: None,
            });
            work.index_content(number, found, &mut reader)?;
        }

        // The parent may have committed the user's work, whose lines are then not known here. So
        // any change to one of its paths counts, a deletion too.
        for path in store
            .spec
            .inherited
            .iter()
            .flat_map(|inherited| &inherited.uncommitted)
        {
            work.add(UsersFile {
                path: path.clone(),
                is_deleted_by_user: true,
                ..UsersFile::default()
            });
        }
        Ok(work)
    }

    fn add(&mut self, file: UsersFile) -> usize {
        let number = self.files.len();
        self.by_path.insert(file.path.clone(), number);
        self.files.push(file);
        number
    }

    fn index_content(
        &mut self,
        number: usize,
        found: &UncommittedPath<'_>,
        reader: &mut VersionReader<'_>,
    ) -> Result<()> {
        let size = found.working.map_or(0, |item| item.chunks.size());
        if size > MAX_TEXT {
            self.by_size.insert(size, number);
            return Ok(());
        }

        let mut ids = Vec::from_iter(found.staged.clone());
        let mut working = Vec::new();
        if let Some(item) = found.working {
            working = item.chunks.load(reader.store)?;
            ids.extend(reader.top.possible_blob_ids(&working));
        }
        ids.retain(|id| Some(id) != found.committed.as_ref());
        self.by_id.extend(ids.into_iter().map(|id| (id, number)));

        if let Some(committed) = reader.text(found.committed.as_ref())
            && let Some(staged) = reader.text(found.staged.as_ref())
            && is_text(&working)
            && reader.has_room(size)
        {
            self.index_lines(number, committed, staged, &working);
            reader.remaining_bytes -= size;
        }
        Ok(())
    }

    fn index_lines(&mut self, number: usize, committed: &[u8], staged: &[u8], working: &[u8]) {
        let before = line_lengths(committed);
        let now = line_lengths(working);
        let mut added = line_lengths(staged);
        added.extend(&now);
        added.retain(|line, _| !before.contains_key(line));

        // A line that the user replaced says nothing if the agent replaces it too. The user's new
        // lines do.
        let mut removed = if added.is_empty() {
            before.into_keys().collect()
        } else {
            lines_deleted_outright(committed, working)
        };
        removed.retain(|line| !now.contains_key(line));

        for line in added.keys() {
            self.by_added_line.entry(*line).or_default().push(number);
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

/// Using the index.
impl UsersWork {
    /// Whether [`Self::recognise`] needs the content of files.
    pub fn needs_content(&self) -> bool {
        self.files.iter().any(|file| file.lines.is_some())
    }

    /// Whether the commit that the user had checked out has this blob.
    pub fn has_committed_blob(&self, id: &ObjectId) -> bool {
        self.committed_ids.contains(id)
    }

    /// Whether the commit that the user had checked out has a file at this path.
    pub fn has_committed_path(&self, path: &[u8]) -> bool {
        self.committed_paths.contains(path)
    }

    /// Says how one commit's change to a path holds the user's uncommitted work, if it does.
    pub fn recognise(
        &self,
        change: &CommittedChange,
        content: &ChangedContent<'_>,
    ) -> Option<String> {
        let same_path = self.by_path.get(&change.path).copied();
        let Some(new) = &change.new else {
            if self.files[same_path?].is_deleted_by_user && !change.is_submodule {
                return Some("your uncommitted deletion".into());
            }
            return None;
        };
        if change.old.as_ref().is_some_and(|old| old.id == new.id) {
            return None;
        }

        let old_lines = line_lengths(content.old);
        let new_lines = line_lengths(content.new.unwrap_or_default());
        let added_bytes = self.bytes_taken_from_each_file(&old_lines, &new_lines);
        let identical = self
            .by_id
            .get(&new.id)
            .or(self.by_size.get(&content.new_size))
            .copied();

        if let Some(number) = same_path {
            let file = &self.files[number];
            let has_users_lines = match (&file.lines, content.new) {
                (Some(lines), Some(_)) => {
                    let mut removed = lines.removed.iter();
                    added_bytes.contains_key(&number)
                        || removed.any(|line| {
                            old_lines.contains_key(line) && !new_lines.contains_key(line)
                        })
                }
                _ => true,
            };
            let starts_tracking = file.is_untracked && change.old.is_none();
            if has_users_lines || identical == same_path || starts_tracking {
                return Some(file.describe().into());
            }
        }

        // All empty files are alike, so none counts as a copy.
        if content.new_size == 0 {
            return None;
        }
        let copied = added_bytes
            .iter()
            .filter(|(number, bytes)| self.files[**number].is_mostly_in(**bytes));
        let origin = identical.or(copied.map(|(number, _)| *number).min())?;
        Some(format!(
            "your uncommitted work from {}",
            path::show(&self.files[origin].path)
        ))
    }

    /// For each of the user's files, how many bytes of its added lines a change brings in.
    fn bytes_taken_from_each_file(
        &self,
        old_lines: &HashMap<LineHash, usize>,
        new_lines: &HashMap<LineHash, usize>,
    ) -> HashMap<usize, usize> {
        let mut bytes = HashMap::new();
        for (line, length) in new_lines
            .iter()
            .filter(|(line, _)| !old_lines.contains_key(line))
        {
            for number in self.by_added_line.get(line).into_iter().flatten() {
                *bytes.entry(*number).or_default() += length;
            }
        }
        bytes
    }
}

impl UsersFile {
    fn describe(&self) -> &'static str {
        if self.is_untracked {
            "your uncommitted file"
        } else {
            "your uncommitted edits"
        }
    }

    /// Whether another file that has this many bytes of the user's added lines counts as a copy.
    fn is_mostly_in(&self, bytes: usize) -> bool {
        let is_most = self
            .lines
            .as_ref()
            .is_some_and(|lines| bytes * 2 > lines.added_bytes);
        is_most && (self.is_removed_by_session || bytes >= MIN_TELLING_BYTES)
    }
}

impl<'a> VersionReader<'a> {
    /// Reads the committed and staged versions at once, with one git process.
    fn new(
        store: &'a AnchorStore,
        top: &'a Repo,
        uncommitted: &[UncommittedPath<'_>],
    ) -> Result<Self> {
        let mut reader = Self {
            store,
            top,
            blobs: HashMap::new(),
            remaining_bytes: MAX_REMEMBERED_BYTES,
        };
        let ids: Vec<&ObjectId> = uncommitted
            .iter()
            .flat_map(|found| found.committed.iter().chain(&found.staged))
            .collect();
        let sizes = history::sizes(top.git(), ids.iter().copied())?;

        let mut readable = Vec::new();
        for id in ids {
            if let Some(&size) = sizes.get(id)
                && reader.has_room(size)
            {
                reader.remaining_bytes -= size;
                readable.push(id);
            }
        }
        history::read_blobs(top.git(), &readable, |position, data| {
            reader.blobs.insert(readable[position].clone(), data);
        })?;
        Ok(reader)
    }

    fn has_room(&self, size: u64) -> bool {
        size <= MAX_TEXT.min(self.remaining_bytes)
    }

    /// An absent version is empty. `None` for one that was not read, or is not text.
    fn text(&self, id: Option<&ObjectId>) -> Option<&[u8]> {
        match id {
            Some(id) => self
                .blobs
                .get(id)
                .map(Vec::as_slice)
                .filter(|data| is_text(data)),
            None => Some(&[]),
        }
    }
}

/// Neither binary, nor a pointer that stands for a file in LFS.
fn is_text(data: &[u8]) -> bool {
    !data.contains(&0) && !data.starts_with(b"version https://git-lfs")
}

/// The length of each distinct line that is not blank.
fn line_lengths(data: &[u8]) -> HashMap<LineHash, usize> {
    trimmed_lines(data)
        .map(|line| (hash_line(line), line.len()))
        .collect()
}

/// The lines that an edit removes without putting others in their place.
fn lines_deleted_outright(before: &[u8], after: &[u8]) -> Vec<LineHash> {
    let before: Vec<LineHash> = trimmed_lines(before).map(hash_line).collect();
    let after: Vec<LineHash> = trimmed_lines(after).map(hash_line).collect();
    let deadline = Instant::now() + DIFF_TIME;

    let mut deleted = Vec::new();
    for edit in capture_diff_slices_deadline(Algorithm::Myers, &before, &after, Some(deadline)) {
        if edit.tag() == DiffTag::Delete {
            deleted.extend(&before[edit.old_range()]);
        }
    }
    deleted
}

fn trimmed_lines(data: &[u8]) -> impl Iterator<Item = &[u8]> {
    data.lines()
        .map(<[u8]>::trim_ascii)
        .filter(|line| !line.is_empty())
}

fn hash_line(line: &[u8]) -> LineHash {
    let mut hasher = DefaultHasher::new();
    hasher.write(line);
    hasher.finish()
}
