//! A command's output.
//!
//! Memory holds only what one result can show. Longer output is also *spilled* to a file. The file
//! has no name, so no crash can leave it behind.

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, Cursor, Read},
    mem,
    os::unix::fs::FileExt,
    path::Path,
    sync::Arc,
};

use memchr::{memchr, memmem, memrchr};

use crate::text::{add_remark, trim_partial_end, trim_partial_start};

/// How much output one result shows: about 8,000 tokens.
const SHOWN_BYTES: usize = 30_000;
/// How much of that is from the start of longer output. More is from the end, because that is where
/// a build or a test run gives its verdict.
const HEAD_BYTES: usize = 10_000;
const TAIL_BYTES: usize = SHOWN_BYTES - HEAD_BYTES;
/// A cut moves by up to this many bytes so that it falls between two lines.
const LINE_SLACK: usize = 500;
/// How much of the file a search holds in memory at a time.
const SEARCH_BYTES: usize = 256 << 10;
/// How much of one command's output is saved, so that a flood cannot fill the disk.
pub const MAX_SAVED_BYTES: u64 = 64 << 20;

/// The output of one job so far. Positions in it count bytes from its start.
#[derive(Default)]
pub struct OutputLog {
    total_len: u64,
    /// The last [`SHOWN_BYTES`] of the output.
    recent: VecDeque<u8>,
    /// The position up to which the model has been given the output.
    read_position: u64,
    /// The first [`HEAD_BYTES`] after `read_position`.
    unread_head: Vec<u8>,
    /// `None` until the output is too long for `recent`, or if no file could be written.
    saved: Option<SavedOutput>,
}

/// A file that holds the start of the output, with no gaps.
pub struct SavedOutput {
    file: Arc<File>,
    len: u64,
}

/// Bytes to add to the file. They are written apart from the log, so that the log's lock is not
/// held while the disk is slow.
pub struct OutputSpill {
    /// `None` if the file has yet to be made.
    file: Option<Arc<File>>,
    offset: u64,
    bytes: Vec<u8>,
}

impl OutputSpill {
    /// Writes the bytes, to a new file in `folder` if there is no file yet. It blocks.
    pub fn write(self, folder: &Path) -> io::Result<SavedOutput> {
        let file = match self.file {
            Some(file) => file,
            None => Arc::new(tempfile::tempfile_in(folder)?),
        };
        file.write_all_at(&self.bytes, self.offset)?;
        let len = self.offset + self.bytes.len() as u64;
        Ok(SavedOutput { file, len })
    }
}

impl OutputLog {
    /// Whether there is more output than one result shows.
    pub fn is_long(&self) -> bool {
        self.total_len > SHOWN_BYTES as u64
    }

    /// Whether there is more output than is saved.
    pub fn is_flood(&self) -> bool {
        self.total_len > MAX_SAVED_BYTES
    }

    /// The size of the file, or 0 if there is none.
    pub fn saved_len(&self) -> u64 {
        self.saved.as_ref().map_or(0, |saved| saved.len)
    }

    /// What to write to the file before `chunk` is given to [`Self::push`].
    pub fn spill_for(&self, chunk: &[u8]) -> Option<OutputSpill> {
        let saved_len = self.saved_len();
        let mut bytes = if self.is_long() {
            // After a failed write the file stays as it is, because it may have no gaps.
            let is_up_to_date = saved_len == self.total_len;
            if !is_up_to_date || saved_len >= MAX_SAVED_BYTES {
                return None;
            }
            Vec::new()
        } else {
            if self.recent.len() + chunk.len() <= SHOWN_BYTES {
                return None;
            }
            // This chunk makes the output long, so the file starts with all that came before it.
            self.last_bytes(self.recent.len())
        };

        bytes.extend(chunk);
        bytes.truncate((MAX_SAVED_BYTES - saved_len) as usize);
        Some(OutputSpill {
            file: self.saved.as_ref().map(|saved| saved.file.clone()),
            offset: saved_len,
            bytes,
        })
    }

    /// Adds output. `saved` is the result of the chunk's spill, if one was written.
    pub fn push(&mut self, chunk: &[u8], saved: Option<SavedOutput>) {
        if saved.is_some() {
            self.saved = saved;
        }
        self.total_len += chunk.len() as u64;

        let room_in_head = HEAD_BYTES - self.unread_head.len();
        self.unread_head
            .extend(&chunk[..chunk.len().min(room_in_head)]);

        let newest = &chunk[chunk.len().saturating_sub(SHOWN_BYTES)..];
        let excess = (self.recent.len() + newest.len()).saturating_sub(SHOWN_BYTES);
        self.recent.drain(..excess);
        self.recent.extend(newest);
    }

    /// The output that the model has not been given yet, of a job that will write no more.
    pub fn take_all_unread(&mut self, job_id: &str) -> String {
        self.take_unread(job_id, self.unread_tail(), Vec::new())
    }

    /// The same for a job that may write more. Half a character at the end is left for next time.
    pub fn take_unread_so_far(&mut self, job_id: &str) -> String {
        let mut tail = self.unread_tail();
        let held_back = tail.split_off(trim_partial_end(&tail).len());
        self.take_unread(job_id, tail, held_back)
    }

    /// Whether the unread output contains `text`. `searched` is the position up to which an earlier
    /// call looked, and is moved to the end.
    pub fn unread_contains(&self, text: &str, searched: &mut u64) -> bool {
        // A match may have begun just before the end of the last search.
        let overlap_start = searched.saturating_sub(text.len() as u64);
        let start = overlap_start.max(self.read_position);
        *searched = self.total_len;

        let new_len = self.total_len - start;
        let len_in_memory = new_len.min(SHOWN_BYTES as u64);
        if contains(&self.unread_head, text)
            || contains(&self.last_bytes(len_in_memory as usize), text)
        {
            return true;
        }
        match &self.saved {
            Some(saved) if new_len > len_in_memory => saved.contains(text, start),
            _ => false,
        }
    }

    /// The newest output after `position`, at most `limit` bytes of it. Moves `position` past it.
    pub fn live_text(&self, position: &mut u64, limit: usize) -> String {
        let new_len = self.total_len - *position;
        let bytes = self.last_bytes(new_len.min(limit as u64) as usize);
        let whole = trim_partial_end(&bytes);
        *position = self.total_len - (bytes.len() - whole.len()) as u64;

        if new_len <= limit as u64 {
            decode(whole)
        } else {
            format!("\n…\n{}", decode(trim_partial_start(whole)))
        }
    }

    /// The end of the output, at most `limit` bytes of it.
    pub fn last_text(&self, limit: usize) -> String {
        decode(&self.last_bytes(limit.min(self.recent.len())))
    }

    /// Reads all that was kept of the output, from its start.
    pub fn reader(&self) -> Box<dyn Read + Send> {
        match &self.saved {
            Some(saved) => Box::new(saved.reader_at(0).take(saved.len)),
            None => Box::new(Cursor::new(self.last_bytes(self.recent.len()))),
        }
    }

    fn unread_len(&self) -> u64 {
        self.total_len - self.read_position
    }

    fn does_unread_fit(&self) -> bool {
        self.unread_len() <= SHOWN_BYTES as u64
    }

    /// All of the unread output if one result can show it, and otherwise its end.
    fn unread_tail(&self) -> Vec<u8> {
        if self.does_unread_fit() {
            self.last_bytes(self.unread_len() as usize)
        } else {
            self.last_bytes(TAIL_BYTES)
        }
    }

    /// Marks all but `held_back` as read, and words it. `tail` and `held_back` are the two parts of
    /// [`Self::unread_tail`].
    fn take_unread(&mut self, job_id: &str, tail: Vec<u8>, held_back: Vec<u8>) -> String {
        let unread_len = self.unread_len();
        let does_fit = self.does_unread_fit();
        let held_back_len = held_back.len();
        self.read_position = self.total_len - held_back_len as u64;
        let head = mem::replace(&mut self.unread_head, held_back);
        if does_fit {
            return decode(&tail);
        }

        let head = end_between_lines(&head);
        let tail = start_between_lines(&tail);
        let left_out = unread_len - (head.len() + tail.len() + held_back_len) as u64;
        let advice = self.how_to_read_the_rest(job_id);

        let mut text = decode(head);
        add_remark(
            &mut text,
            &format!("{left_out} of {unread_len} bytes left out. {advice}"),
        );
        text + "\n" + &decode(tail)
    }

    fn how_to_read_the_rest(&self, job_id: &str) -> String {
        match self.saved_len() {
            0 => "They could not be saved.".to_owned(),
            saved_len if saved_len < self.total_len => {
                format!("read and grep take the path output:{job_id} for the first {saved_len}.")
            }
            _ => format!("read and grep take the path output:{job_id} for all of it."),
        }
    }

    /// `count` must be no more than the length of `recent`.
    fn last_bytes(&self, count: usize) -> Vec<u8> {
        let start = self.recent.len() - count;
        self.recent.range(start..).copied().collect()
    }
}

impl SavedOutput {
    fn reader_at(&self, position: u64) -> PositionedReader {
        PositionedReader {
            file: self.file.clone(),
            position,
        }
    }

    /// Whether `text` is in the file at or after `start`.
    fn contains(&self, text: &str, start: u64) -> bool {
        // Each part overlaps the next, so that a match across two parts is found.
        let part_len = (SEARCH_BYTES + text.len()) as u64;
        let mut part = Vec::new();
        (start..self.len).step_by(SEARCH_BYTES).any(|position| {
            part.clear();
            let read = self
                .reader_at(position)
                .take(part_len)
                .read_to_end(&mut part);
            read.is_ok() && contains(&part, text)
        })
    }
}

/// Reads a file at a position of its own, because the file is shared.
struct PositionedReader {
    file: Arc<File>,
    position: u64,
}

impl Read for PositionedReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(buffer, self.position)?;
        self.position += count as u64;
        Ok(count)
    }
}

/// Shortens `head` to the end of a line if one is near, and otherwise to the end of a character.
fn end_between_lines(head: &[u8]) -> &[u8] {
    match memrchr(b'\n', head) {
        Some(last_lf) if head.len() - last_lf <= LINE_SLACK => &head[..=last_lf],
        _ => trim_partial_end(head),
    }
}

/// Starts `tail` at a line if one is near, and otherwise at a character.
fn start_between_lines(tail: &[u8]) -> &[u8] {
    match memchr(b'\n', &tail[..LINE_SLACK]) {
        Some(first_lf) => &tail[first_lf + 1..],
        None => trim_partial_start(tail),
    }
}

fn contains(bytes: &[u8], text: &str) -> bool {
    memmem::find(bytes, text.as_bytes()).is_some()
}

fn decode(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
