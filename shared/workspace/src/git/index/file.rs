//! Writing an index in git's own format, which `man gitformat-index` describes.

use super::{GitIndex, IndexStage};
use crate::{
    git::id::digest,
    stamp::{FileStamp, SECOND},
};

const SIGNATURE: [u8; 4] = *b"DIRC";
/// Set in an entry's flags when extended flags follow them. That needs version 3 of the format.
const HAS_EXTENDED_FLAGS: u16 = 0x4000;
/// An entry's flags hold the length of its path, or this number if the path is longer.
const MAX_RECORDED_PATH_LENGTH: usize = 0xfff;
const ENTRY_ALIGNMENT: usize = 8;

/// The account that owns the working files. Git takes a file with another owner for changed.
#[derive(Clone, Copy)]
pub(in crate::git) struct FileOwner {
    pub uid: u32,
    pub gid: u32,
}

impl GitIndex {
    /// The bytes of an index file. `stamp_of` is given each row's number and path. Git will not
    /// read a working file that still has the stamp that it returns.
    pub(in crate::git) fn encode(
        &self,
        uses_sha256: bool,
        owner: FileOwner,
        stamp_of: impl Fn(usize, &[u8]) -> FileStamp,
    ) -> Vec<u8> {
        let has_extended_flags = self.stages().any(|(_, stage)| extended_flags(stage) != 0);
        let version: u32 = if has_extended_flags { 3 } else { 2 };
        let entry_count = self.stages().count() as u32;
        let mut file = [SIGNATURE, version.to_be_bytes(), entry_count.to_be_bytes()].concat();

        for (row, (path, value)) in self.0.rows().enumerate() {
            let stamp = stamp_of(row, path);
            for stage in IndexStage::decode_all(value) {
                append_entry(&mut file, path, stage, stamp, owner);
            }
        }

        let checksum = digest(&[&file], uses_sha256);
        file.extend(checksum);
        file
    }
}

fn append_entry(
    file: &mut Vec<u8>,
    path: &[u8],
    stage: IndexStage<'_>,
    stamp: FileStamp,
    owner: FileOwner,
) {
    let start = file.len();
    // Git does not compare the device unless it was built to.
    let device = 0;
    let stat_fields = [
        (stamp.changed / SECOND) as u32,
        (stamp.changed % SECOND) as u32,
        (stamp.modified / SECOND) as u32,
        (stamp.modified % SECOND) as u32,
        device,
        stamp.inode as u32,
        stage.mode,
        owner.uid,
        owner.gid,
        stamp.size as u32,
    ];
    for field in stat_fields {
        file.extend(field.to_be_bytes());
    }
    file.extend_from_slice(stage.id);

    let flags = stage.flags as u16 | path.len().min(MAX_RECORDED_PATH_LENGTH) as u16;
    match extended_flags(stage) {
        0 => file.extend(flags.to_be_bytes()),
        extended => {
            file.extend((flags | HAS_EXTENDED_FLAGS).to_be_bytes());
            file.extend(extended.to_be_bytes());
        }
    }

    // At least one zero byte ends the path, and more of them pad the entry.
    file.extend_from_slice(path);
    let entry_bytes = (file.len() - start + 1).next_multiple_of(ENTRY_ALIGNMENT);
    file.resize(start + entry_bytes, 0);
}

/// The upper half of the flags that git holds in memory, which the file stores apart.
fn extended_flags(stage: IndexStage<'_>) -> u16 {
    (stage.flags >> 16) as u16
}
