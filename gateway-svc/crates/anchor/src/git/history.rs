//! Reading commits, trees and blobs with git's plumbing, in the anchor's repository or the user's.

use std::{
    collections::HashMap,
    io::{self, BufRead, BufReader, Read, Write},
};

use bstr::ByteSlice;
use outrigger_protocol::control::Commit;
use outrigger_workspace::{At, Kind, git::Git};

use super::Result;

/// Commits that are described in one list.
pub(super) const MAX_COMMITS: usize = 1000;
/// Characters of a subject or a name.
const MAX_LINE: usize = 200;

/// A file in a commit.
#[derive(Clone, PartialEq)]
pub(super) struct Blob {
    pub kind: Kind,
    pub id: String,
}

/// What one commit does to one path.
pub(super) struct Touch {
    pub path: Vec<u8>,
    /// In the first parent. `None` also for a submodule.
    pub old: Option<Blob>,
    pub new: Option<Blob>,
    pub is_submodule: bool,
}

impl Blob {
    /// `None` for an absent file or a submodule.
    fn new(mode: &[u8], id: &[u8]) -> Option<Self> {
        let kind = match mode {
            b"100644" | b"100664" => Kind::File,
            b"100755" => Kind::Executable,
            b"120000" => Kind::Link,
            _ => return None,
        };
        Some(Self {
            kind,
            id: id.to_str_lossy().into(),
        })
    }
}

/// Every file of a commit, by path. An unborn branch's empty id has none.
pub(super) fn files_of(git: &Git, commit: &str) -> Result<HashMap<Vec<u8>, Blob>> {
    if commit.is_empty() {
        return Ok(HashMap::new());
    }
    let listed = git
        .command("ls-tree -r -z --full-tree")
        .arg(commit)
        .output()?;
    let parse = |entry: &[u8]| {
        let (about, path) = entry.split_once_str("\t")?;
        let mut words = about.split_str(" ");
        Some((path.to_vec(), Blob::new(words.next()?, words.nth(1)?)?))
    };
    Ok(listed.split_str("\0").filter_map(parse).collect())
}

/// The commits that the `tips` reach and the `known` ones do not, children before parents.
pub(super) fn between(git: &Git, tips: &[String], known: &[String]) -> Result<Vec<String>> {
    if tips.is_empty() {
        return Ok(Vec::new());
    }
    let wanted = outrigger_workspace::git::Repository::wanting(tips, known);
    let listed = git.command("rev-list --topo-order --stdin").feed(&wanted)?;
    Ok(ByteSlice::lines(&listed[..])
        .map(|id| id.to_str_lossy().into())
        .collect())
}

/// The first [`MAX_COMMITS`] of these commits, for people.
pub(super) fn describe(git: &Git, commits: &[String]) -> Result<Vec<Commit>> {
    if commits.is_empty() {
        return Ok(Vec::new());
    }
    let shown = &commits[..commits.len().min(MAX_COMMITS)];
    log(
        git,
        &["--no-walk=unsorted".into(), "--stdin".into()],
        &one_per_line(shown),
    )
}

/// The newest [`MAX_COMMITS`] of a range, for people.
pub(super) fn describe_range(git: &Git, range: &[String]) -> Result<Vec<Commit>> {
    log(git, &[&[format!("-{MAX_COMMITS}")], range].concat(), b"")
}

fn log(git: &Git, selection: &[String], input: &[u8]) -> Result<Vec<Commit>> {
    let format = format!("--format=%H%x00%ct%x00%<({MAX_LINE},trunc)%an%x00%<({MAX_LINE},trunc)%s");
    let log = git
        .command("log -z --no-show-signature --no-notes --encoding=UTF-8")
        .arg(format);
    let printed = log.args(selection).arg("--").feed(input)?;
    let printed = printed.to_str_lossy();
    let fields: Vec<&str> = printed.split('\0').collect();
    let commit = |[id, time, author, subject]: &[&str; 4]| Commit {
        id: (*id).into(),
        at_ms: time.parse::<i64>().unwrap_or_default().saturating_mul(1000),
        author: gateway_text::one_line(author, MAX_LINE),
        subject: gateway_text::one_line(subject, MAX_LINE),
    };
    Ok(fields.as_chunks().0.iter().map(commit).collect())
}

/// What each of the commits does, in their order. A merge touches only the paths that differ from all its parents.
pub(super) fn touches(git: &Git, commits: &[String]) -> Result<Vec<Touch>> {
    let list = "diff-tree --stdin --root -r -c -z --raw --no-abbrev --no-commit-id --no-renames --ignore-submodules=none";
    Ok(parse_touches(
        &git.command(list).feed(&one_per_line(commits))?,
    ))
}

/// The files that differ between two commits. The first may be empty, for an unborn branch.
pub(super) fn touches_between(git: &Git, from: &str, to: &str) -> Result<Vec<Touch>> {
    let from = if from.is_empty() {
        empty_tree(git)?
    } else {
        from.into()
    };
    let listed = git
        .command("diff-tree -r -z --raw --no-renames --ignore-submodules")
        .args([&from, to])
        .output()?;
    Ok(parse_touches(&listed))
}

pub(super) fn empty_tree(git: &Git) -> Result<String> {
    Ok(git.command("hash-object -t tree --stdin").text()?)
}

/// Reads pairs of fields: a colon for each parent, the modes, the ids and a status; then the path.
fn parse_touches(listed: &[u8]) -> Vec<Touch> {
    let parse = |about: &[u8], path: &[u8]| {
        let parents = about.iter().take_while(|byte| **byte == b':').count();
        let words: Vec<&[u8]> = about[parents..].split_str(" ").collect();
        let (modes, ids) = words.split_at_checked(parents + 1)?;
        Some(Touch {
            path: path.into(),
            old: Blob::new(modes[0], ids.first()?),
            new: Blob::new(modes[parents], ids.get(parents)?),
            is_submodule: modes[parents] == b"160000",
        })
    };
    let mut fields = listed.split_str("\0");
    let mut touches = Vec::new();
    while let Some(about) = fields.find(|field| field.starts_with(b":")) {
        touches.extend(fields.next().and_then(|path| parse(about, path)));
    }
    touches
}

/// The size of each of the objects that the repository has.
pub(super) fn sizes<'a>(
    git: &Git,
    ids: impl IntoIterator<Item = &'a String>,
) -> Result<HashMap<String, u64>> {
    let check = git
        .command("cat-file --buffer")
        .arg("--batch-check=%(objectname) %(objectsize)");
    let listed = check
        .env("GIT_NO_LAZY_FETCH", "1")
        .feed(&one_per_line(ids))?;
    let parse = |line: &[u8]| {
        let (id, size) = line.to_str().ok()?.split_once(' ')?;
        Some((id.to_owned(), size.parse().ok()?))
    };
    Ok(ByteSlice::lines(&listed[..]).filter_map(parse).collect())
}

/// Passes the position and the bytes of each blob to `each`, in order. The caller has bounded their sizes.
pub(super) fn read_blobs(
    git: &Git,
    ids: &[&String],
    mut each: impl FnMut(usize, Vec<u8>),
) -> Result<()> {
    if ids.is_empty() {
        return Ok(());
    }
    let wanted = one_per_line(ids.iter().copied());
    let feed = |stdin: &mut dyn Write| stdin.write_all(&wanted).at("write to", "git");
    let drain = |stdout| {
        let mut stream = BufReader::new(stdout);
        for position in 0..ids.len() {
            each(
                position,
                read_blob(&mut stream).at("read a file from", "git")?,
            );
        }
        Ok(())
    };
    git.command("cat-file --buffer")
        .arg("--batch=%(objectsize)")
        .exchange(&|code| code == 0, feed, drain)?;
    Ok(())
}

fn read_blob(stream: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut header = String::new();
    stream.read_line(&mut header)?;
    let size: u64 = header
        .trim_end()
        .parse()
        .map_err(|_| io::Error::other(header.trim_end().to_owned()))?;
    let mut data = Vec::new();
    // A newline follows the bytes.
    stream.take(size + 1).read_to_end(&mut data)?;
    data.pop();
    Ok(data)
}

pub(super) fn one_per_line<'a>(ids: impl IntoIterator<Item = &'a String>) -> Vec<u8> {
    ids.into_iter()
        .flat_map(|id| id.bytes().chain(*b"\n"))
        .collect()
}
