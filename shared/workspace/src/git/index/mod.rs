//! What a git index says, apart from its cached file times: a table from each path to its stages.
//!
//! A path has one stage, or up to three during a conflict. Its value in the table is the length of
//! an object id (1 byte), and then for each stage its mode (4 bytes), its flags (4 bytes) and its
//! id. The numbers are little-endian.
//!
//! - `ls_files`: reading an index, through git.
//! - `file`: writing an index in git's own format.

mod file;
mod ls_files;

pub(super) use self::file::FileOwner;
use crate::{
    ChunkSource, Result, path,
    table::{Table, TableBuilder},
};

// The flags of a stage, as git holds them in memory.
/// 0 for an ordinary path. During a conflict, 1 is the base, 2 is ours and 3 is theirs.
const STAGE_NUMBER: u32 = 0x3000;
const ASSUME_UNCHANGED: u32 = 0x8000;
const INTENT_TO_ADD: u32 = 1 << 29;
const SKIP_WORKTREE: u32 = 1 << 30;
/// The flags that travel. Git's others only describe its own work in progress.
const KEPT_FLAGS: u32 = STAGE_NUMBER | ASSUME_UNCHANGED | INTENT_TO_ADD | SKIP_WORKTREE;

const FILE_MODE: u32 = 0o100_644;
const EXECUTABLE_MODE: u32 = 0o100_755;
const LINK_MODE: u32 = 0o120_000;
const GITLINK_MODE: u32 = 0o160_000;
const VALID_MODES: [u32; 4] = [FILE_MODE, EXECUTABLE_MODE, LINK_MODE, GITLINK_MODE];

/// The size of a stage's mode and flags in the table.
const STAGE_HEADER_BYTES: usize = 8;

/// The staged state of one repository. Its paths are relative to that repository's own folder.
#[derive(Clone, Default, PartialEq)]
pub struct GitIndex(Table);

/// One staged version of a path.
#[derive(Clone, Copy)]
pub struct IndexStage<'a> {
    mode: u32,
    flags: u32,
    /// The id of the staged object, as raw bytes.
    pub id: &'a [u8],
}

/// How well a working file matches what is staged for it. The numbers of the variants are stored
/// and sent, so their order is fixed.
#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum IndexMatch {
    /// The file may differ, so git must read it to find out.
    Unknown,
    /// Git would call the file unchanged, perhaps only after passing it through a filter.
    Clean,
    /// The file has the very bytes of the staged object.
    Exact,
}

impl<'a> IndexStage<'a> {
    /// Whether this is a submodule's commit, which is not an object of this repository.
    pub fn is_gitlink(self) -> bool {
        self.mode == GITLINK_MODE
    }

    fn is_conflict(self) -> bool {
        self.number() != 0
    }

    /// The stage number, still in its place among the flags.
    fn number(self) -> u32 {
        self.flags & STAGE_NUMBER
    }

    fn is_staged_file(self) -> bool {
        !self.is_gitlink() && !self.is_conflict() && self.flags & INTENT_TO_ADD == 0
    }

    fn is_valid(self) -> bool {
        VALID_MODES.contains(&self.mode) && self.flags & !KEPT_FLAGS == 0
    }

    /// The stages in a value of the table.
    fn decode_all(value: &'a [u8]) -> impl Iterator<Item = Self> {
        let id_length = usize::from(value[0]);
        let stages = value[1..].chunks_exact(STAGE_HEADER_BYTES + id_length);
        stages.map(|stage| Self {
            mode: u32::from_le_bytes([stage[0], stage[1], stage[2], stage[3]]),
            flags: u32::from_le_bytes([stage[4], stage[5], stage[6], stage[7]]),
            id: &stage[STAGE_HEADER_BYTES..],
        })
    }

    /// Adds the stage to a value of the table, which is empty before its first stage.
    fn append_to(self, value: &mut Vec<u8>) {
        if value.is_empty() {
            value.push(self.id.len() as u8);
        }
        value.extend(self.mode.to_le_bytes());
        value.extend(self.flags.to_le_bytes());
        value.extend_from_slice(self.id);
    }
}

impl GitIndex {
    /// Reads an untrusted index from its chunks, and checks it as git would check new entries.
    pub fn load(chunk_list: &[u8], source: &dyn ChunkSource, uses_sha256: bool) -> Result<Self> {
        let id_length = if uses_sha256 { 32 } else { 20 };
        let table = Table::load(chunk_list, source, |path, value| {
            is_valid_value(value, id_length) && path::rejection_reason(path).is_none()
        })?;
        Ok(Self(table))
    }

    /// The table that encodes the index, with one row for each path.
    pub fn table(&self) -> &Table {
        &self.0
    }

    /// Every stage with its path, in order.
    pub fn stages(&self) -> impl Iterator<Item = (&[u8], IndexStage<'_>)> {
        self.0
            .rows()
            .flat_map(|(path, value)| IndexStage::decode_all(value).map(move |stage| (path, stage)))
    }

    /// The path of a row, and the id of the file that is staged for it. There is no id for a
    /// conflict, a submodule, or a path from `git add --intent-to-add`.
    pub fn staged_file(&self, row: usize) -> (&[u8], Option<&[u8]>) {
        let (path, value) = self.0.at(row);
        let staged = IndexStage::decode_all(value).find(|stage| stage.is_staged_file());
        (path, staged.map(|stage| stage.id))
    }

    /// Whether any stage of the path is an executable file.
    pub fn is_executable(&self, path: &[u8]) -> bool {
        let Some(value) = self.0.get(path) else {
            return false;
        };
        IndexStage::decode_all(value).any(|stage| stage.mode == EXECUTABLE_MODE)
    }

    /// A copy in which the absent paths have git's skip-worktree flag, so that git does not take
    /// their absence for a deletion.
    pub fn with_skip_worktree(&self, is_absent: impl Fn(&[u8]) -> bool) -> Self {
        let mut table = TableBuilder::default();
        let mut new_value = Vec::new();
        for (path, value) in self.0.rows() {
            new_value.clear();
            for mut stage in IndexStage::decode_all(value) {
                if !stage.is_conflict() && is_absent(path) {
                    stage.flags |= SKIP_WORKTREE;
                }
                stage.append_to(&mut new_value);
            }
            table.push(path, &[&new_value]);
        }
        Self(table.finish())
    }
}

/// Whether a value holds either one valid stage, or several stages of a conflict in ascending
/// order.
fn is_valid_value(value: &[u8], id_length: u8) -> bool {
    let Some(stages) = value.strip_prefix(&[id_length]) else {
        return false;
    };
    let stage_bytes = STAGE_HEADER_BYTES + usize::from(id_length);
    if stages.is_empty() || !stages.len().is_multiple_of(stage_bytes) {
        return false;
    }

    let mut neighbours = IndexStage::decode_all(value).zip(IndexStage::decode_all(value).skip(1));
    IndexStage::decode_all(value).all(IndexStage::is_valid)
        && neighbours.all(|(first, second)| first.is_conflict() && first.number() < second.number())
}
