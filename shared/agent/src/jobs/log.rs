//! A command's output. Memory holds only what one result can show; longer output also goes to a file with no name,
//! which no crash can leave behind.

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, Cursor, Read},
    os::unix::fs::FileExt,
    sync::Arc,
};

use memchr::{memchr, memmem, memrchr};

use crate::text::{cut_character, remark, whole_characters};

/// What one result shows: about 8,000 tokens.
const SHOWN_BYTES: usize = 30_000;
/// Of which this much is from the start. The verdict of a build or a test run is at the end.
const HEAD_BYTES: usize = 10_000;
/// A cut moves this far to fall between lines.
const LINE_SLACK: usize = 500;
/// How much of the file a search holds at a time.
const SEARCH_BYTES: usize = 256 << 10;
/// What is saved of one command, so that a flood cannot fill the disk.
pub const SAVED_BYTES: u64 = 64 << 20;

#[derive(Default)]
pub struct Log {
    total: u64,
    /// The last `SHOWN_BYTES`.
    recent: VecDeque<u8>,
    /// How much the model has been given, and the first `HEAD_BYTES` after that.
    given: u64,
    unread_head: Vec<u8>,
    /// The file, once there is one, and how much of the output it holds.
    file: Option<Arc<File>>,
    saved: u64,
}

/// Bytes that must be in the file before they are added to the log.
pub struct Spill {
    pub file: Option<Arc<File>>,
    pub offset: u64,
    pub bytes: Vec<u8>,
}

impl Log {
    pub fn is_long(&self) -> bool {
        self.total > SHOWN_BYTES as u64
    }

    pub fn is_flood(&self) -> bool {
        self.total > SAVED_BYTES
    }

    pub fn saved(&self) -> u64 {
        self.saved
    }

    pub fn spill_for(&self, chunk: &[u8]) -> Option<Spill> {
        let mut bytes = match self.is_long() {
            false if self.recent.len() + chunk.len() > SHOWN_BYTES => self.last(self.recent.len()),
            // After a failed write the file stays as it is, since it may have no gaps.
            true if self.saved == self.total && self.saved < SAVED_BYTES => Vec::new(),
            _ => return None,
        };
        bytes.extend(chunk);
        bytes.truncate((SAVED_BYTES - self.saved) as usize);
        Some(Spill {
            file: self.file.clone(),
            offset: self.saved,
            bytes,
        })
    }

    /// `spilled` is the file and its new length, if a spill was written for this chunk.
    pub fn push(&mut self, chunk: &[u8], spilled: Option<(Arc<File>, u64)>) {
        if let Some((file, length)) = spilled {
            self.file = Some(file);
            self.saved = length;
        }
        self.total += chunk.len() as u64;
        self.unread_head
            .extend(&chunk[..chunk.len().min(HEAD_BYTES - self.unread_head.len())]);
        let kept = &chunk[chunk.len().saturating_sub(SHOWN_BYTES)..];
        self.recent
            .drain(..(self.recent.len() + kept.len()).saturating_sub(SHOWN_BYTES));
        self.recent.extend(kept);
    }

    /// What the model has not been given yet. While `more_to_come`, half a character is left for next time.
    pub fn take_unread(&mut self, id: &str, more_to_come: bool) -> String {
        let unread = self.total - self.given;
        let fits = unread <= SHOWN_BYTES as u64;
        let mut tail = self.last(if fits {
            unread as usize
        } else {
            SHOWN_BYTES - HEAD_BYTES
        });
        let held_back = tail.split_off(if more_to_come {
            whole_characters(&tail)
        } else {
            tail.len()
        });
        self.given = self.total - held_back.len() as u64;
        let head = std::mem::replace(&mut self.unread_head, held_back);
        if fits {
            return decode(&tail);
        }
        let line_end = memrchr(b'\n', &head)
            .map(|at| at + 1)
            .filter(|end| head.len() - end < LINE_SLACK);
        let head = &head[..line_end.unwrap_or_else(|| whole_characters(&head))];
        let tail = &tail[memchr(b'\n', &tail[..LINE_SLACK])
            .map_or_else(|| cut_character(&tail), |at| at + 1)..];
        let left_out = unread - (head.len() + tail.len() + self.unread_head.len()) as u64;
        let rest = match self.saved {
            0 => "They could not be saved.".to_owned(),
            saved if saved < self.total => {
                format!("read and grep take the path output:{id} for the first {saved}.")
            }
            _ => format!("read and grep take the path output:{id} for all of it."),
        };
        let mut text = decode(head);
        remark(
            &mut text,
            &format!("{left_out} of {unread} bytes left out. {rest}"),
        );
        text + "\n" + &decode(tail)
    }

    /// Whether the unread output has the text. `searched` carries how far an earlier call looked.
    pub fn unread_has(&self, text: &str, searched: &mut u64) -> bool {
        let from = std::mem::replace(searched, self.total)
            .saturating_sub(text.len() as u64)
            .max(self.given);
        let has = |bytes: &[u8]| memmem::find(bytes, text.as_bytes()).is_some();
        let in_file = |file: &Arc<File>| {
            let mut part = Vec::new();
            (from..self.saved).step_by(SEARCH_BYTES).any(|position| {
                part.clear();
                let mut saved = Saved {
                    file: file.clone(),
                    position,
                }
                .take((SEARCH_BYTES + text.len()) as u64);
                saved.read_to_end(&mut part).is_ok() && has(&part)
            })
        };
        has(&self.unread_head)
            || has(&self.last((self.total - from).min(SHOWN_BYTES as u64) as usize))
            || self.total - from > SHOWN_BYTES as u64 && self.file.as_ref().is_some_and(in_file)
    }

    /// The newest text after `position`, at most `limit` bytes of it. Moves `position` past it.
    pub fn live(&self, position: &mut u64, limit: usize) -> String {
        let new = self.total - *position;
        let bytes = self.last(new.min(limit as u64) as usize);
        let end = whole_characters(&bytes);
        *position = self.total - (bytes.len() - end) as u64;
        if new <= limit as u64 {
            decode(&bytes[..end])
        } else {
            format!("\n…\n{}", decode(&bytes[cut_character(&bytes)..end]))
        }
    }

    /// All that was kept, from the start.
    pub fn reader(&self) -> Box<dyn Read + Send> {
        match &self.file {
            Some(file) => Box::new(
                Saved {
                    file: file.clone(),
                    position: 0,
                }
                .take(self.saved),
            ),
            None => Box::new(Cursor::new(self.last(self.recent.len()))),
        }
    }

    fn last(&self, count: usize) -> Vec<u8> {
        self.recent
            .range(self.recent.len() - count..)
            .copied()
            .collect()
    }
}

/// Reads at a position of its own, because the file is shared.
struct Saved {
    file: Arc<File>,
    position: u64,
}

impl Read for Saved {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file
            .read_at(buffer, self.position)
            .inspect(|&count| self.position += count as u64)
    }
}

fn decode(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
