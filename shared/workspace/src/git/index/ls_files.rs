//! Reading an index from the output of `git ls-files -z --stage --debug`.

use bstr::ByteSlice;

use super::{GitIndex, IndexStage, KEPT_FLAGS};
use crate::{
    Error, Result,
    git::Git,
    stamp::{FileStamp, SECOND},
    table::TableBuilder,
};

/// One stage of one path, as git lists it.
struct ListedStage<'a> {
    path: &'a [u8],
    mode: u32,
    flags: u32,
    id: Vec<u8>,
    stamp: FileStamp,
}

/// The output that has not been parsed yet.
struct LsFilesOutput<'a>(&'a [u8]);

impl GitIndex {
    /// Reads a repository's index. It also returns a stamp for each row, which holds only the size
    /// and the modification time at which git last found that file unchanged.
    pub fn list(git: &Git) -> Result<(Self, Vec<FileStamp>)> {
        let output = git.command("ls-files -z --stage --debug").output()?;
        let mut output = LsFilesOutput(&output);

        let mut table = TableBuilder::default();
        let mut stamps = Vec::new();
        // The stages of one path come one after another, and are gathered into one row.
        let mut row_path: Option<&[u8]> = None;
        let mut row_value = Vec::new();
        while !output.0.is_empty() {
            let listed = output
                .take_stage()
                .ok_or(Error::Malformed("git's list of the index"))?;
            if row_path != Some(listed.path) {
                if let Some(finished_path) = row_path {
                    table.push(finished_path, &[&row_value]);
                }
                row_path = Some(listed.path);
                row_value.clear();
                stamps.push(listed.stamp);
            }
            let stage = IndexStage {
                mode: listed.mode,
                flags: listed.flags & KEPT_FLAGS,
                id: &listed.id,
            };
            stage.append_to(&mut row_value);
        }
        if let Some(finished_path) = row_path {
            table.push(finished_path, &[&row_value]);
        }
        Ok((Self(table.finish()), stamps))
    }
}

impl<'a> LsFilesOutput<'a> {
    /// Reads `MODE ID STAGE\tPATH\0`, and then five lines of times, sizes and flags.
    fn take_stage(&mut self) -> Option<ListedStage<'a>> {
        let mode = self.take_number(" ", 8)?;
        let id = hex::decode(self.take_until(" ")?).ok()?;
        self.take_until("\t")?;
        let path = self.take_until("\0")?;
        if path.len() > usize::from(u16::MAX) {
            // No table can hold such a key.
            return None;
        }

        self.take_until("mtime: ")?;
        let seconds = self.take_number(":", 10)?;
        let nanoseconds = self.take_number("\n", 10)?;
        self.take_until("size: ")?;
        let size = self.take_number("\tflags: ", 10)?;
        let flags = self.take_number("\n", 16)?;
        Some(ListedStage {
            path,
            mode: mode as u32,
            flags: flags as u32,
            id,
            stamp: FileStamp {
                size: size as u64,
                modified: seconds * SECOND + nanoseconds,
                ..FileStamp::default()
            },
        })
    }

    /// Returns what comes before the next `end`, and moves past that `end`.
    fn take_until(&mut self, end: &str) -> Option<&'a [u8]> {
        let (field, rest) = self.0.split_once_str(end)?;
        self.0 = rest;
        Some(field)
    }

    fn take_number(&mut self, end: &str, radix: u32) -> Option<i64> {
        let digits = self.take_until(end)?.to_str().ok()?;
        i64::from_str_radix(digits, radix).ok()
    }
}
