//! The ignore files that are in force in a folder.

use std::{
    fs::File,
    io::{self, Read},
    os::fd::BorrowedFd,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use bstr::ByteSlice;
use rustix::fs::{Mode, openat};

use crate::{
    pattern::{PatternEffect, Patterns},
    root::OPEN_TO_READ,
};

/// Far more than any real ignore file. It bounds the time that matching one from a box can take.
const MAX_IGNORE_FILE_BYTES: u64 = 1 << 20;
/// For all the ignore files of a tree together. It bounds the memory that they take once parsed.
const MAX_IGNORE_TOTAL_BYTES: u64 = 16 << 20;
/// What each line adds to that total besides its text, since even a short pattern takes memory.
const LINE_COST_BYTES: usize = 8;

/// The ignore files of a folder and of those above it in the same repository. Clones are cheap.
#[derive(Clone, Default)]
pub(super) struct IgnoreStack(Option<Arc<IgnoreFile>>);

struct IgnoreFile {
    patterns: Patterns,
    /// The number of names in the path of the file's folder. Its patterns apply below those.
    depth: usize,
    outer: IgnoreStack,
}

/// Counts the ignore files that one walk has read.
#[derive(Default)]
pub(super) struct IgnoreBudget(AtomicU64);

impl IgnoreStack {
    /// Adds the text of an ignore file in `folder`. It overrides the files that were added before.
    pub fn push(&mut self, folder: &[u8], text: &[u8]) {
        let depth = if folder.is_empty() {
            0
        } else {
            folder.split_str("/").count()
        };
        let file = IgnoreFile {
            patterns: Patterns::parse(text),
            depth,
            outer: std::mem::take(self),
        };
        self.0 = Some(Arc::new(file));
    }

    /// Whether a path, given as its names, is ignored. The innermost file with a match decides.
    pub fn ignores(&self, names: &[&[u8]], is_folder: bool) -> bool {
        let mut stack = self;
        while let Some(file) = &stack.0 {
            if let Some(effect) = file.patterns.effect_on(&names[file.depth..], is_folder) {
                return effect == PatternEffect::Select;
            }
            stack = &file.outer;
        }
        false
    }
}

impl IgnoreBudget {
    /// Counts the text of one more ignore file, and fails if the total is then too large.
    pub fn charge(&self, text: &[u8]) -> io::Result<()> {
        let cost = (text.len() + LINE_COST_BYTES * text.lines().count()) as u64;
        let total = self.0.fetch_add(cost, Ordering::Relaxed) + cost;
        if total > MAX_IGNORE_TOTAL_BYTES {
            return Err(io::Error::other(
                "the .gitignore files come to more than 16 MiB; remove some",
            ));
        }
        Ok(())
    }
}

/// The text of a folder's `.gitignore`, up to the size limit. `None` if it cannot be read.
pub(super) fn read_ignore_file(folder: BorrowedFd<'_>) -> Option<Vec<u8>> {
    let file = openat(folder, ".gitignore", OPEN_TO_READ, Mode::empty()).ok()?;
    let mut text = Vec::new();
    File::from(file)
        .take(MAX_IGNORE_FILE_BYTES)
        .read_to_end(&mut text)
        .ok()?;
    Some(text)
}
