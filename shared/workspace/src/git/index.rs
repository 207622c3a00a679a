//! What a git index says, apart from its cached file times: a table from path to stages.
//!
//! A value is the length of an id, then for each stage its mode (4 bytes), its flags (4 bytes) and its id.

use bstr::ByteSlice;

use super::{Git, digest};
use crate::{
    Error, Result, Source, path,
    stat_cache::{SECOND, Stamp},
    table::{Builder, Table},
};

/// The flags as git holds them in memory. The upper half is the index file's extended flags.
const STAGE: u32 = 0x3000;
const EXTENDED: u32 = 0x4000;
const ASSUME_UNCHANGED: u32 = 0x8000;
const INTENT_TO_ADD: u32 = 1 << 29;
const SKIP_WORKTREE: u32 = 1 << 30;
const KEPT_FLAGS: u32 = STAGE | ASSUME_UNCHANGED | INTENT_TO_ADD | SKIP_WORKTREE;
const GITLINK: u32 = 0o160_000;
const EXECUTABLE: u32 = 0o100_755;
const MODES: [u32; 4] = [0o100_644, EXECUTABLE, 0o120_000, GITLINK];

#[derive(Clone, Default, PartialEq)]
pub struct Index(Table);

#[derive(Clone, Copy)]
pub struct Stage<'a> {
    mode: u32,
    flags: u32,
    pub id: &'a [u8],
}

/// How a working file relates to what is staged for it.
#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum Likeness {
    Unknown,
    /// Git calls it unchanged, perhaps through a filter.
    Clean,
    /// It has the very bytes of the staged object.
    Exact,
}

impl<'a> Stage<'a> {
    pub fn is_gitlink(self) -> bool {
        self.mode == GITLINK
    }

    pub fn is_conflict(self) -> bool {
        self.flags & STAGE != 0
    }

    fn all(value: &'a [u8]) -> impl Iterator<Item = Self> {
        let word = |bytes: &[u8]| u32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]);
        let stage = move |bytes: &'a [u8]| Self {
            mode: word(bytes),
            flags: word(&bytes[4..]),
            id: &bytes[8..],
        };
        value[1..]
            .chunks_exact(8 + usize::from(value[0]))
            .map(stage)
    }

    fn encode(self, value: &mut Vec<u8>) {
        if value.is_empty() {
            value.push(self.id.len() as u8);
        }
        value.extend(
            [&self.mode.to_le_bytes(), &self.flags.to_le_bytes(), self.id]
                .into_iter()
                .flatten(),
        );
    }
}

impl Index {
    /// Reads a repository's index, and for each path the size and time at which git last found its file unchanged.
    pub fn list(git: &Git) -> Result<(Self, Vec<Stamp>)> {
        let output = git.command("ls-files -z --stage --debug").output()?;
        let mut table = Builder::default();
        let mut stamps = Vec::new();
        let mut value = Vec::new();
        let mut rest = &output[..];
        let mut last: Option<&[u8]> = None;
        while !rest.is_empty() {
            let (path, mode, flags, id, stamp) =
                parse_listed(&mut rest).ok_or(Error::Malformed("git's list of the index"))?;
            if last != Some(path) {
                last.replace(path)
                    .inspect(|done| table.push(done, &[&value]));
                value.clear();
                stamps.push(stamp);
            }
            Stage {
                mode,
                flags: flags & KEPT_FLAGS,
                id: &id,
            }
            .encode(&mut value);
        }
        last.inspect(|done| table.push(done, &[&value]));
        Ok((Self(table.finish()), stamps))
    }

    /// Checks an index from anywhere as git would check new entries.
    pub fn load(content: &[u8], source: &dyn Source, sha256: bool) -> Result<Self> {
        let length = if sha256 { 32 } else { 20 };
        let valid = |path: &[u8], value: &[u8]| {
            let Some(stages) = value
                .strip_prefix(&[length])
                .filter(|stages| !stages.is_empty())
            else {
                return false;
            };
            stages.len().is_multiple_of(8 + usize::from(length))
                && path::fault(path).is_none()
                && Stage::all(value)
                    .all(|stage| MODES.contains(&stage.mode) && stage.flags & !KEPT_FLAGS == 0)
                && Stage::all(value)
                    .zip(Stage::all(value).skip(1))
                    .all(|(a, b)| a.is_conflict() && a.flags & STAGE < b.flags & STAGE)
        };
        Table::load(content, source, valid).map(Self)
    }

    pub fn table(&self) -> &Table {
        &self.0
    }

    pub fn stages(&self) -> impl Iterator<Item = (&[u8], Stage<'_>)> {
        self.0
            .rows()
            .flat_map(|(path, value)| Stage::all(value).map(move |stage| (path, stage)))
    }

    /// The path of a row, with its staged file unless it is a conflict, a submodule or only intended.
    pub fn file(&self, number: usize) -> (&[u8], Option<&[u8]>) {
        let (path, value) = self.0.at(number);
        (
            path,
            Stage::all(value)
                .find(|stage| !stage.is_gitlink() && stage.flags & (STAGE | INTENT_TO_ADD) == 0)
                .map(|stage| stage.id),
        )
    }

    pub fn is_executable(&self, path: &[u8]) -> bool {
        self.0
            .get(path)
            .is_some_and(|value| Stage::all(value).any(|stage| stage.mode == EXECUTABLE))
    }

    /// The index with some paths marked so that git does not take their absence for a deletion.
    pub fn skipping(&self, absent: impl Fn(&[u8]) -> bool) -> Self {
        let mut table = Builder::default();
        let mut marked = Vec::new();
        for (path, value) in self.0.rows() {
            marked.clear();
            for mut stage in Stage::all(value) {
                stage.flags |= if !stage.is_conflict() && absent(path) {
                    SKIP_WORKTREE
                } else {
                    0
                };
                stage.encode(&mut marked);
            }
            table.push(path, &[&marked]);
        }
        Self(table.finish())
    }

    /// A git index file. Git reads no file whose `stamp`, by row and path, still holds.
    pub(super) fn encode(
        &self,
        sha256: bool,
        owner: [u32; 2],
        stamp: impl Fn(usize, &[u8]) -> Stamp,
    ) -> Vec<u8> {
        let version: u32 = if self.stages().any(|(_, stage)| stage.flags >> 16 != 0) {
            3
        } else {
            2
        };
        let mut file = [
            *b"DIRC",
            version.to_be_bytes(),
            (self.stages().count() as u32).to_be_bytes(),
        ]
        .concat();
        for (number, (path, value)) in self.0.rows().enumerate() {
            let Stamp {
                inode,
                size,
                modified,
                changed,
            } = stamp(number, path);
            for Stage { mode, flags, id } in Stage::all(value) {
                let start = file.len();
                let times = [
                    changed / SECOND,
                    changed % SECOND,
                    modified / SECOND,
                    modified % SECOND,
                ]
                .map(|time| time as u32);
                let words = times.into_iter().chain([
                    0,
                    inode as u32,
                    mode,
                    owner[0],
                    owner[1],
                    size as u32,
                ]);
                file.extend(words.flat_map(u32::to_be_bytes));
                file.extend(id);
                let extended = (flags >> 16) as u16;
                let basic =
                    flags | path.len().min(0xfff) as u32 | if extended == 0 { 0 } else { EXTENDED };
                file.extend((basic as u16).to_be_bytes());
                file.extend(extended.to_be_bytes().into_iter().filter(|_| extended != 0));
                file.extend(path);
                file.resize(start + (file.len() - start + 1).next_multiple_of(8), 0);
            }
        }
        file.extend(digest(&[&file], sha256));
        file
    }
}

/// A path with its mode, flags, id and stamp.
type Listed<'a> = (&'a [u8], u32, u32, Vec<u8>, Stamp);

/// Reads one entry: "MODE ID STAGE\tPATH\0", then five lines of times, sizes and flags.
fn parse_listed<'a>(rest: &mut &'a [u8]) -> Option<Listed<'a>> {
    let mut until = |end: &str| {
        let (field, after) = rest.split_once_str(end)?;
        *rest = after;
        Some(field)
    };
    let number = |field: &[u8], radix| i64::from_str_radix(field.to_str().ok()?, radix).ok();
    let mode = number(until(" ")?, 8)?;
    let id = hex::decode(until(" ")?).ok()?;
    let path = until("\t")
        .and_then(|_| until("\0"))
        .filter(|path| path.len() <= u16::MAX.into())?;
    until("mtime: ")?;
    let modified = number(until(":")?, 10)? * SECOND + number(until("\n")?, 10)?;
    let size = until("size: ").and_then(|_| number(until("\tflags: ")?, 10))?;
    let flags = number(until("\n")?, 16)?;
    Some((
        path,
        mode as u32,
        flags as u32,
        id,
        Stamp {
            size: size as u64,
            modified,
            ..Stamp::default()
        },
    ))
}
