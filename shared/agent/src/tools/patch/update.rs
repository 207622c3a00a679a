//! Makes the bytes of a patched file. Every line that a patch keeps is copied from the file.

use bstr::ByteSlice;

use super::parse::{PatchChunk, PatchLine};
use crate::{
    text::{BYTE_ORDER_MARK, trim_line_end},
    tools::{
        answer::{ToolError, quote},
        edit::miss,
        encoding,
        file_context::FileToolContext,
    },
};

/// Ways to compare a line of the patch with one of the file, strictest first. Models miscopy white
/// space at the end of a line. Indentation must match, since added lines would share the mistake.
const COMPARISONS: [fn(&str) -> &str; 2] = [|line| line, str::trim_end];

/// A file whose chunks are being applied, from the top down.
struct FileUpdate<'a> {
    context: &'a FileToolContext,
    /// The lines after the last chunk, each with its ending.
    rest: &'a [u8],
    updated: Vec<u8>,
    /// The ending of the last line that had one. An added line takes it.
    ending: &'static [u8],
}

/// The content of the file at `path` after these chunks.
pub fn apply(
    context: &FileToolContext,
    path: &str,
    content: &[u8],
    chunks: &[PatchChunk<'_>],
) -> Result<Vec<u8>, ToolError> {
    let cannot =
        |cause: &str| ToolError::cannot("change", path, cause.trim_end_matches(['.', '\n']));
    if chunks.is_empty() {
        return Ok(content.into());
    }
    if let Some(cause) = encoding::why_not_text(content) {
        return Err(cannot(cause));
    }
    let lines = chunks.iter().flat_map(|chunk| &chunk.lines);
    let additions = lines.filter_map(|line| match line {
        PatchLine::Added(text) => Some(*text),
        PatchLine::Kept(_) | PatchLine::Removed(_) => None,
    });
    encoding::check_additions(content, additions).map_err(cannot)?;

    let mut update = FileUpdate::new(context, content);
    for chunk in chunks {
        update
            .apply(chunk, content)
            .map_err(|cause| cannot(&cause))?;
    }
    let lacked_final_ending = !content.is_empty() && !content.ends_with(b"\n");
    Ok(update.finish(lacked_final_ending))
}

impl<'a> FileUpdate<'a> {
    fn new(context: &'a FileToolContext, content: &'a [u8]) -> Self {
        let rest = content.strip_prefix(BYTE_ORDER_MARK).unwrap_or(content);
        let first_line = rest.lines_with_terminator().next().unwrap_or_default();
        Self {
            context,
            rest,
            updated: content[..content.len() - rest.len()].into(),
            ending: ending_of(first_line).unwrap_or(b"\n"),
        }
    }

    /// Fails with the cause. `whole` is the file before any change.
    fn apply(&mut self, chunk: &PatchChunk<'_>, whole: &[u8]) -> Result<(), String> {
        let old = old_lines(chunk);
        for (index, landmark) in chunk.landmarks.iter().enumerate() {
            let mut lines = self.rest.lines();
            let found =
                lines.position(|line| line.to_str_lossy().trim_start().starts_with(landmark));
            let missing = || format!("no line after the last change is `{}`", quote(landmark));
            self.keep(found.ok_or_else(missing)?);

            // Models sometimes repeat the last landmark as the first line of the change.
            let is_last = index + 1 == chunk.landmarks.len();
            let is_repeated = old
                .first()
                .is_some_and(|line| line.trim().starts_with(landmark));
            if !(is_last && is_repeated) {
                self.keep(1);
            }
        }

        let is_appended = old.is_empty() && (chunk.landmarks.is_empty() || chunk.is_at_end);
        if is_appended {
            self.keep(usize::MAX);
        } else if !old.is_empty() {
            let start = self.find(&old, chunk.is_at_end)?.ok_or_else(|| {
                let explanation = miss::explain(whole, &old.join("\n"), "");
                format!(
                    "a chunk's lines are not in it, or not below the chunk before. {explanation}"
                )
            })?;
            self.keep(start);
        }

        for line in &chunk.lines {
            match line {
                PatchLine::Kept(_) => self.keep(1),
                PatchLine::Removed(_) => drop(self.next_line()),
                PatchLine::Added(text) => self.push(text.as_bytes()),
            }
        }
        Ok(())
    }

    /// How many of the remaining lines come before the first place that has `old`.
    fn find(&self, old: &[&str], is_at_end: bool) -> Result<Option<usize>, String> {
        for compared in COMPARISONS {
            let mut from = self.rest.lines();
            for start in 0.. {
                let mut lines = from.clone();
                let fits = old.iter().all(|wanted| {
                    let line = lines.next().map(ByteSlice::to_str_lossy);
                    line.is_some_and(|line| compared(&line) == compared(wanted))
                });
                if fits && (!is_at_end || lines.next().is_none()) {
                    return Ok(Some(start));
                }
                if from.next().is_none() {
                    break;
                }
                let stopped = self.context.check_not_stopped();
                stopped.map_err(|error| error.to_string())?;
            }
        }
        Ok(None)
    }

    /// Takes the next line, without its ending.
    fn next_line(&mut self) -> Option<&'a [u8]> {
        let line = self.rest.lines_with_terminator().next()?;
        self.rest = &self.rest[line.len()..];
        self.ending = ending_of(line).unwrap_or(self.ending);
        Some(trim_line_end(line))
    }

    /// Copies up to `count` lines.
    fn keep(&mut self, count: usize) {
        for _ in 0..count {
            let Some(line) = self.next_line() else {
                return;
            };
            self.push(line);
        }
    }

    fn push(&mut self, line: &[u8]) {
        self.updated.extend(line);
        self.updated.extend(self.ending);
    }

    fn finish(mut self, lacked_final_ending: bool) -> Vec<u8> {
        self.keep(usize::MAX);
        if lacked_final_ending {
            let length = trim_line_end(&self.updated).len();
            self.updated.truncate(length);
        }
        self.updated
    }
}

/// The lines that the file must have.
fn old_lines<'a>(chunk: &PatchChunk<'a>) -> Vec<&'a str> {
    let old = chunk.lines.iter().filter_map(|line| match line {
        PatchLine::Kept(text) | PatchLine::Removed(text) => Some(*text),
        PatchLine::Added(_) => None,
    });
    old.collect()
}

fn ending_of(line: &[u8]) -> Option<&'static [u8]> {
    match line {
        [.., b'\r', b'\n'] => Some(b"\r\n"),
        [.., b'\n'] => Some(b"\n"),
        _ => None,
    }
}
