//! Reads a patch. It does no I/O.

use crate::tools::answer::quote;

const BEGIN: &str = "*** Begin Patch";
const END: &str = "*** End Patch";
const ADD: &str = "*** Add File:";
const UPDATE: &str = "*** Update File:";
const DELETE: &str = "*** Delete File:";
const MOVE: &str = "*** Move to:";
const END_OF_FILE: &str = "*** End of File";
const CHUNK_START: &str = "@@";

/// The part of a patch that is about one file.
pub struct FilePatch<'a> {
    pub path: &'a str,
    pub action: FileAction<'a>,
}

pub enum FileAction<'a> {
    /// Holds the new file's content.
    Add(String),
    Delete,
    Update {
        moved_to: Option<&'a str>,
        /// In the order of their places in the file.
        chunks: Vec<PatchChunk<'a>>,
    },
}

/// A change at one place in a file.
#[derive(Default)]
pub struct PatchChunk<'a> {
    /// Lines that come before the change, outermost first, such as a class's and a method's.
    pub landmarks: Vec<&'a str>,
    pub lines: Vec<PatchLine<'a>>,
    /// Whether its lines are the file's last.
    pub is_at_end: bool,
}

#[derive(Clone, Copy)]
pub enum PatchLine<'a> {
    Kept(&'a str),
    Removed(&'a str),
    Added(&'a str),
}

/// Fails with a sentence for the model.
pub fn parse(patch: &str) -> Result<Vec<FilePatch<'_>>, String> {
    // A patch without its last line may have been cut short, and half of a change must not be made.
    let body = patch.trim().strip_prefix(BEGIN);
    let Some(body) = body.and_then(|rest| rest.strip_suffix(END)) else {
        return Err(format!(
            "A patch must start with `{BEGIN}` and end with `{END}`."
        ));
    };

    let mut files: Vec<FilePatch<'_>> = Vec::new();
    for (line, number) in body.trim_end_matches(['\r', '\n']).lines().zip(1..) {
        let added = match (FilePatch::from_header(line), files.last_mut()) {
            (Some(file), earlier) => {
                if let Some(earlier) = earlier {
                    earlier.action.drop_blank_lines_at_end();
                }
                files.push(file);
                Ok(())
            }
            (None, Some(file)) => file.action.add_line(line),
            (None, None) if line.trim().is_empty() => Ok(()),
            (None, None) => Err("must name a file"),
        };
        added.map_err(|rule| format!("Line {number} of the patch {rule}: {}", quote(line)))?;
    }
    if files.is_empty() {
        return Err("The patch names no file.".into());
    }
    Ok(files)
}

impl<'a> FilePatch<'a> {
    fn from_header(line: &'a str) -> Option<Self> {
        let (path, action) = if let Some(path) = line.strip_prefix(ADD) {
            (path, FileAction::Add(String::new()))
        } else if let Some(path) = line.strip_prefix(DELETE) {
            (path, FileAction::Delete)
        } else {
            let action = FileAction::Update {
                moved_to: None,
                chunks: Vec::new(),
            };
            (line.strip_prefix(UPDATE)?, action)
        };
        let path = path.trim();
        Some(Self { path, action })
    }
}

impl<'a> FileAction<'a> {
    /// Empty lines before the next file's header only set the two apart.
    fn drop_blank_lines_at_end(&mut self) {
        if let Self::Update { chunks, .. } = self
            && let Some(last) = chunks.last_mut()
            && !last.is_at_end
        {
            while let [_, .., PatchLine::Kept("")] = last.lines[..] {
                last.lines.pop();
            }
        }
    }

    /// Fails with the rule that the line breaks.
    fn add_line(&mut self, line: &'a str) -> Result<(), &'static str> {
        match self {
            Self::Add(content) => {
                let text = line.strip_prefix('+').or(line.is_empty().then_some(""));
                content.extend([text.ok_or("must start with `+`")?, "\n"]);
            }
            Self::Delete if line.trim().is_empty() => {}
            Self::Delete => return Err("must name a file"),
            Self::Update { moved_to, chunks } => match line.strip_prefix(MOVE) {
                Some(path) => *moved_to = Some(path.trim()),
                None => add_to_chunks(chunks, line)?,
            },
        }
        Ok(())
    }
}

fn add_to_chunks<'a>(chunks: &mut Vec<PatchChunk<'a>>, line: &'a str) -> Result<(), &'static str> {
    let landmark = line.strip_prefix(CHUNK_START).map(str::trim);
    let starts_chunk = match chunks.last() {
        Some(last) => landmark.is_some() && !last.lines.is_empty(),
        None => true,
    };
    if starts_chunk {
        chunks.push(PatchChunk::default());
    }
    let chunk = chunks.last_mut().expect("there is a chunk");

    match (landmark, line.split_at_checked(1)) {
        // Line numbers, as in a unified diff, are no text of the file.
        (Some(text), _) if text.is_empty() || text.ends_with(CHUNK_START) => {}
        (Some(text), _) => chunk.landmarks.push(text),
        (None, Some((" ", text))) => chunk.lines.push(PatchLine::Kept(text)),
        (None, Some(("-", text))) => chunk.lines.push(PatchLine::Removed(text)),
        (None, Some(("+", text))) => chunk.lines.push(PatchLine::Added(text)),
        // Models leave out the space before an empty line.
        _ if line.is_empty() => chunk.lines.push(PatchLine::Kept("")),
        _ if line.trim_end() == END_OF_FILE => chunk.is_at_end = true,
        _ => return Err("must start with a space, `-`, `+` or `@@`"),
    }
    Ok(())
}
