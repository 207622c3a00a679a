//! The user's own skills. They stay in the config folder, and the Gateway reads them for the model.

use std::{
    io,
    path::{Component, Path},
};

use super::skills::{self, PERSONAL_FOLDER};
use crate::{
    files::{MissingParents, WorkspaceFiles, read_up_to},
    workplace::MachineKind,
};

const MAX_FILE_BYTES: usize = 100_000;

/// Whether the config folder holds any skill. It blocks.
pub fn has_personal_skills(config_folder: &Path) -> bool {
    !skills::personal(config_folder).is_empty()
}

/// Reads a text file of a personal skill, by a path such as `release/SKILL.md`. It blocks.
///
/// The config folder may hold keys. So the path stays inside one skill's folder, and passes no hidden
/// file such as `.env`.
pub fn read_personal_skill(config_folder: &Path, path: &Path) -> io::Result<String> {
    let is_plain = |part| matches!(part, Component::Normal(name) if !is_hidden(name.as_ref()));
    let mut parts = path.iter();
    let Some(skill) = parts.next().filter(|_| path.components().all(is_plain)) else {
        return Err(io::Error::other(
            "give a path such as NAME/SKILL.md, with no hidden part",
        ));
    };
    let folder = config_folder.join(PERSONAL_FOLDER).join(skill);
    if !folder.join("SKILL.md").is_file() {
        return Err(io::Error::other("there is no such skill"));
    }

    // The index of skills follows a `SKILL.md` that is a link, as dotfile managers make them.
    let is_main_file = parts.as_path() == Path::new("SKILL.md");
    let site = if is_main_file {
        MachineKind::Box
    } else {
        MachineKind::Gateway
    };
    let files = WorkspaceFiles::new(&folder, Path::new(""), site);
    let file = files
        .resolve(parts.as_path(), MissingParents::Fail)
        .map_err(io::Error::other)?;
    if file.name().is_some_and(is_hidden) {
        return Err(io::Error::other("it links to a hidden file"));
    }
    let bytes = read_up_to(file.open().map_err(io::Error::other)?, MAX_FILE_BYTES + 1)?;
    if bytes.len() > MAX_FILE_BYTES || bytes.contains(&0) {
        return Err(io::Error::other(format!(
            "it is not text of at most {MAX_FILE_BYTES} bytes"
        )));
    }
    Ok(String::from_utf8_lossy(&bytes).into())
}

fn is_hidden(name: &Path) -> bool {
    name.as_os_str().as_encoded_bytes().starts_with(b".")
}
