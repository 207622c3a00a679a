//! The prompt's instructions: the user's own file, and each folder's, with the files they import.

use std::{
    collections::HashSet,
    path::{Component, Path, PathBuf},
};

use super::markdown;
use crate::{
    files::{Error, WorkspaceFiles},
    text::show_path,
    workplace::MachineKind,
};

const AGENTS_FILE: &str = "AGENTS.md";
/// A folder's instructions are in the first of these that it has.
const FOLDER_FILES: [&str; 3] = [AGENTS_FILE, "CLAUDE.md", ".claude/CLAUDE.md"];
/// How much of one file is included: about 16,000 tokens, paid for in every request.
const MAX_FILE_BYTES: usize = 64 << 10;
/// How much of all imported files together is included.
const MAX_IMPORTED_BYTES: usize = 128 << 10;
/// How many imports are looked up, whether or not they exist.
const MAX_IMPORTS: usize = 100;

/// The instructions that have been gathered so far.
#[derive(Default)]
pub struct Instructions {
    /// A section for each file.
    pub text: String,
    /// A sentence for the user about each file that the model does not get whole.
    pub warnings: Vec<String>,
    /// The workspace's files that have been looked at, so that imports cannot go round in a circle.
    seen: HashSet<PathBuf>,
    import_count: usize,
    imported_bytes: usize,
}

impl Instructions {
    /// Adds the `AGENTS.md` in the user's config folder. It may link to anywhere, since the user put
    /// it there.
    pub fn add_personal(&mut self, config_folder: &Path) {
        let files = WorkspaceFiles::new(config_folder, Path::new(""), MachineKind::Box);
        let file = InstructionFile {
            files: &files,
            path: Path::new(AGENTS_FILE),
            title: "the user, for all of their projects".into(),
            name_for_user: show_path(&config_folder.join(AGENTS_FILE)),
        };
        self.add(&file, MAX_FILE_BYTES);
    }

    /// Adds the instructions of a folder, which is given as seen from the working directory.
    pub fn add_folder(&mut self, files: &WorkspaceFiles, folder: &Path) {
        for name in FOLDER_FILES {
            let path = folder.join(name);
            if self.seen.contains(&path) {
                return;
            }
            if let Some(text) = self.add(&InstructionFile::at(files, &path), MAX_FILE_BYTES) {
                self.seen.insert(path.clone());
                if name != AGENTS_FILE {
                    self.add_imports(files, &path, &text);
                }
                return;
            }
        }
    }

    fn add_imports(&mut self, files: &WorkspaceFiles, importer: &Path, text: &str) {
        for import in imports_in(text) {
            let path = normalize(&importer.with_file_name("").join(import));
            if self.import_count == MAX_IMPORTS || !self.seen.insert(path.clone()) {
                continue;
            }
            self.import_count += 1;

            let file = InstructionFile::at(files, &path);
            if import.starts_with('~') {
                self.leave_out(&file, "it is outside the project");
                continue;
            }
            let room = MAX_IMPORTED_BYTES.saturating_sub(self.imported_bytes);
            if let Some(imported) = self.add(&file, room.min(MAX_FILE_BYTES)) {
                self.imported_bytes += imported.len();
                self.add_imports(files, &path, &imported);
            }
        }
    }

    /// Adds a section with at most `limit` bytes of a file, and gives that text. `None` if the file
    /// is missing or blank.
    fn add(&mut self, file: &InstructionFile<'_>, limit: usize) -> Option<String> {
        match markdown::read(file.files, file.path, limit) {
            Ok(start) if start.is_cut => {
                let text = format!("{}\n[Cut here. Read the file for the rest.]", start.text);
                self.add_section(file, &text);
                self.warnings.push(format!(
                    "The model is given only the first {} KiB of {}.",
                    limit >> 10,
                    file.name_for_user
                ));
                Some(start.text)
            }
            Ok(start) if start.text.trim().is_empty() => None,
            Ok(whole) => {
                self.add_section(file, &whole.text);
                Some(whole.text)
            }
            Err(Error::Missing) => None,
            Err(Error::Outside) => {
                self.leave_out(file, "it is outside the project");
                Some(String::new())
            }
            Err(error) => {
                self.leave_out(file, &error.to_string());
                Some(String::new())
            }
        }
    }

    fn leave_out(&mut self, file: &InstructionFile<'_>, cause: &str) {
        self.add_section(file, &format!("[Not included: {cause}.]"));
        let name = &file.name_for_user;
        self.warnings
            .push(format!("The model is not given {name}, because {cause}."));
    }

    fn add_section(&mut self, file: &InstructionFile<'_>, text: &str) {
        self.text += &format!("\n# Instructions from {}\n\n{}\n", file.title, text.trim());
    }
}

/// A file that may hold instructions, and how it is named.
struct InstructionFile<'a> {
    files: &'a WorkspaceFiles,
    path: &'a Path,
    /// Completes the heading "Instructions from".
    title: String,
    name_for_user: String,
}

impl<'a> InstructionFile<'a> {
    fn at(files: &'a WorkspaceFiles, path: &'a Path) -> Self {
        Self {
            files,
            path,
            title: show_path(path),
            name_for_user: show_path(path),
        }
    }
}

/// The Markdown files that a text names as `@path`, outside of code.
fn imports_in(text: &str) -> Vec<&str> {
    let mut imports = Vec::new();
    let mut is_in_block = false;
    for line in text.lines().map(str::trim_start) {
        if line.starts_with("```") || line.starts_with("~~~") {
            is_in_block = !is_in_block;
        } else if !is_in_block {
            let prose = line.split('`').step_by(2);
            imports.extend(prose.flat_map(str::split_whitespace).filter_map(as_import));
        }
    }
    imports
}

fn as_import(word: &str) -> Option<&str> {
    let word = word.trim_start_matches('(').strip_prefix('@')?;
    let path = word.trim_end_matches(['.', ',', ';', ':', ')']);
    markdown::has_markdown_name(path.as_ref()).then_some(path)
}

/// The path without `.`, and without any `..` that follows a name.
pub fn normalize(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir if normal.file_name().is_some() => drop(normal.pop()),
            other => normal.push(other),
        }
    }
    normal
}
