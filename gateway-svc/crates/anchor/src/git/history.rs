//! Reading commits, trees and blobs with git's plumbing, in the anchor's repository or the user's.

use std::{
    collections::HashMap,
    io::{self, BufRead, BufReader, Read, Write},
};

use bstr::ByteSlice;
use outrigger_protocol::control::Commit;
use outrigger_workspace::{
    FileKind, IoContext,
    git::{Git, Repository},
};

use super::{ObjectId, is_success};
use crate::Result;

/// How many commits are described in one list.
const MAX_COMMITS: usize = 1000;
/// How many characters of a subject or an author's name are shown.
const MAX_LINE: usize = 200;

/// The files and links of a commit, by path.
pub type CommitFiles = HashMap<Vec<u8>, Blob>;

/// A file or link in a commit.
#[derive(Clone, PartialEq)]
pub struct Blob {
    pub kind: FileKind,
    pub id: ObjectId,
}

/// What one commit does to one path.
pub struct CommittedChange {
    pub path: Vec<u8>,
    /// The file in the first parent. `None` if it is absent, or a submodule.
    pub old: Option<Blob>,
    /// The file in the commit. `None` if it is absent, or a submodule.
    pub new: Option<Blob>,
    pub is_submodule: bool,
}

/// The commits that `head` reaches and `base` does not.
pub struct CommitRange {
    pub head: ObjectId,
    /// `None` for all the history of `head`.
    pub base: Option<ObjectId>,
}

impl Blob {
    /// `None` for an absent file or a submodule.
    fn new(mode: &[u8], id: &[u8]) -> Option<Self> {
        let kind = match mode {
            b"100644" | b"100664" => FileKind::File,
            b"100755" => FileKind::Executable,
            b"120000" => FileKind::Link,
            _ => return None,
        };
        Some(Self {
            kind,
            id: ObjectId::trusted(id),
        })
    }
}

impl CommitRange {
    /// The range as arguments for `git log`.
    pub fn revisions(&self) -> Vec<String> {
        let mut revisions = vec![self.head.to_string()];
        revisions.extend(self.base.iter().map(|base| format!("^{base}")));
        revisions
    }
}

/// Every file of a commit, by path. An unborn branch has none.
pub fn files_of(git: &Git, commit: Option<&ObjectId>) -> Result<CommitFiles> {
    let Some(commit) = commit else {
        return Ok(HashMap::new());
    };
    let listed = git
        .command("ls-tree -r -z --full-tree")
        .arg(commit)
        .output()?;
    Ok(listed
        .split_str("\0")
        .filter_map(parse_tree_entry)
        .collect())
}

/// The commits that the `tips` reach and the `known` ones do not, children before parents.
pub fn between(git: &Git, tips: &[ObjectId], known: &[ObjectId]) -> Result<Vec<ObjectId>> {
    if tips.is_empty() {
        return Ok(Vec::new());
    }
    let list = git.command("rev-list --topo-order --stdin");
    let listed = list.feed(&Repository::revision_input(tips, known))?;
    Ok(ByteSlice::lines(&listed[..])
        .map(ObjectId::trusted)
        .collect())
}

/// The newest commit that a revision and a commit both reach, or `None` if git cannot tell.
pub fn merge_base(git: &Git, revision: &str, commit: &ObjectId) -> Option<ObjectId> {
    let printed = git.command("merge-base").arg(revision).arg(commit).text();
    ObjectId::parse(&printed.ok()?)
}

/// Describes the first [`MAX_COMMITS`] of these commits, for people.
pub fn describe(git: &Git, commits: &[ObjectId]) -> Result<Vec<Commit>> {
    if commits.is_empty() {
        return Ok(Vec::new());
    }
    let selection = ["--no-walk=unsorted".into(), "--stdin".into()];
    log(
        git,
        &selection,
        &one_per_line(commits.iter().take(MAX_COMMITS)),
    )
}

/// Describes the newest [`MAX_COMMITS`] of a range, for people.
pub fn describe_range(git: &Git, range: &CommitRange) -> Result<Vec<Commit>> {
    let mut selection = vec![format!("-{MAX_COMMITS}")];
    selection.extend(range.revisions());
    log(git, &selection, b"")
}

/// What each of the commits does, in their order. A merge changes only the paths that differ from
/// all its parents.
pub fn changes_of(git: &Git, commits: &[ObjectId]) -> Result<Vec<CommittedChange>> {
    let list = git.command(
        "diff-tree --stdin --root -r -c -z --raw --no-abbrev --no-commit-id --no-renames \
         --ignore-submodules=none",
    );
    Ok(parse_changes(&list.feed(&one_per_line(commits))?))
}

/// The files that differ between two commits. `from` is `None` for an unborn branch.
pub fn changes_between(
    git: &Git,
    from: Option<&ObjectId>,
    to: &ObjectId,
) -> Result<Vec<CommittedChange>> {
    let from = match from {
        Some(commit) => commit.clone(),
        None => empty_tree(git)?,
    };
    let list = git.command("diff-tree -r -z --raw --no-renames --ignore-submodules");
    Ok(parse_changes(&list.args([&from, to]).output()?))
}

pub fn empty_tree(git: &Git) -> Result<ObjectId> {
    Ok(ObjectId::trusted(
        git.command("hash-object -t tree --stdin").text()?,
    ))
}

/// The size of each of these objects that the repository has. A partial clone fetches none.
pub fn sizes<'a>(
    git: &Git,
    ids: impl IntoIterator<Item = &'a ObjectId>,
) -> Result<HashMap<ObjectId, u64>> {
    let listed = git
        .command("cat-file --buffer")
        .arg("--batch-check=%(objectname) %(objectsize)")
        .env("GIT_NO_LAZY_FETCH", "1")
        .feed(&one_per_line(ids))?;
    Ok(ByteSlice::lines(&listed[..])
        .filter_map(parse_size)
        .collect())
}

/// Passes the position and the bytes of each blob to `each`, in order. The caller has bounded their
/// sizes.
pub fn read_blobs(
    git: &Git,
    ids: &[&ObjectId],
    mut each: impl FnMut(usize, Vec<u8>),
) -> Result<()> {
    if ids.is_empty() {
        return Ok(());
    }
    let wanted = one_per_line(ids.iter().copied());
    let batch = git
        .command("cat-file --buffer")
        .arg("--batch=%(objectsize)");
    batch.exchange(
        &is_success,
        |stdin: &mut dyn Write| stdin.write_all(&wanted).at("write to", "git"),
        |stdout| {
            let mut stream = BufReader::new(stdout);
            for position in 0..ids.len() {
                let data = read_blob(&mut stream).at("read a file from", "git")?;
                each(position, data);
            }
            Ok(())
        },
    )?;
    Ok(())
}

pub fn one_per_line<'a>(ids: impl IntoIterator<Item = &'a ObjectId>) -> Vec<u8> {
    ids.into_iter()
        .flat_map(|id| id.as_str().bytes().chain(*b"\n"))
        .collect()
}

/// Reads one count of `--numstat`. It is `None` for a binary file.
pub fn parse_line_count(field: &[u8]) -> Option<u64> {
    field.to_str().ok()?.parse().ok()
}

fn log(git: &Git, selection: &[String], input: &[u8]) -> Result<Vec<Commit>> {
    let format = format!("--format=%H%x00%ct%x00%<({MAX_LINE},trunc)%an%x00%<({MAX_LINE},trunc)%s");
    let printed = git
        .command("log -z --no-show-signature --no-notes --encoding=UTF-8")
        .arg(format)
        .args(selection)
        .arg("--")
        .feed(input)?;

    let printed = printed.to_str_lossy();
    let fields: Vec<&str> = printed.split('\0').collect();
    let (commits, _) = fields.as_chunks();
    Ok(commits.iter().map(parse_commit).collect())
}

fn parse_commit([id, seconds, author, subject]: &[&str; 4]) -> Commit {
    Commit {
        id: (*id).into(),
        at_ms: seconds
            .parse::<i64>()
            .unwrap_or_default()
            .saturating_mul(1000),
        author: gateway_text::one_line(author, MAX_LINE),
        subject: gateway_text::one_line(subject, MAX_LINE),
    }
}

/// Reads `MODE TYPE ID<tab>PATH`.
fn parse_tree_entry(entry: &[u8]) -> Option<(Vec<u8>, Blob)> {
    let (header, path) = entry.split_once_str("\t")?;
    let mut words = header.split_str(" ");
    let mode = words.next()?;
    let id = words.nth(1)?;
    Some((path.to_vec(), Blob::new(mode, id)?))
}

/// Reads `ID SIZE`. For an object that is not there, git prints a word in place of the size.
fn parse_size(line: &[u8]) -> Option<(ObjectId, u64)> {
    let (id, size) = line.to_str().ok()?.split_once(' ')?;
    Some((ObjectId::trusted(id), size.parse().ok()?))
}

/// Reads the output of `diff-tree -z --raw`: a header and a path for each change.
fn parse_changes(listed: &[u8]) -> Vec<CommittedChange> {
    let mut fields = listed.split_str("\0");
    let mut changes = Vec::new();
    while let Some(header) = fields.find(|field| field.starts_with(b":")) {
        changes.extend(fields.next().and_then(|path| parse_change(header, path)));
    }
    changes
}

/// The header has a colon for each parent, then the modes, the ids and a status.
fn parse_change(header: &[u8], path: &[u8]) -> Option<CommittedChange> {
    let parents = header.iter().take_while(|byte| **byte == b':').count();
    let words: Vec<&[u8]> = header[parents..].split_str(" ").collect();
    let (modes, ids) = words.split_at_checked(parents + 1)?;
    Some(CommittedChange {
        path: path.into(),
        old: Blob::new(modes[0], ids.first()?),
        new: Blob::new(modes[parents], ids.get(parents)?),
        is_submodule: modes[parents] == b"160000",
    })
}

fn read_blob(stream: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut header = String::new();
    stream.read_line(&mut header)?;
    let header = header.trim_end();
    let size: u64 = header
        .parse()
        .map_err(|_| io::Error::other(header.to_owned()))?;

    // A newline follows the bytes.
    let mut data = Vec::new();
    stream.take(size + 1).read_to_end(&mut data)?;
    data.pop();
    Ok(data)
}
