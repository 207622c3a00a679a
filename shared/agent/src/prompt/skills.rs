//! The prompt's index of skills. A skill is a folder with a `SKILL.md`, in the Agent Skills format.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use super::markdown::{self, front_matter_value};
use crate::{
    files::{MissingParents, WorkspaceFiles},
    text::{clip, show_path},
    workplace::MachineKind,
};

/// Where skills are looked for, in the root and in each folder down to the working directory.
const SKILL_FOLDERS: [&str; 3] = [".agents/skills", ".claude/skills", "skills"];
/// Where the user's own skills are, in the config folder.
pub const PERSONAL_FOLDER: &str = "skills";
const MAX_LISTED_SKILLS: usize = 200;
/// The format's own limit on a name.
const MAX_NAME_BYTES: usize = 64;
/// The format's own limit on a description.
const MAX_DESCRIPTION_BYTES: usize = 1024;
/// How much of a `SKILL.md` is read to find its name and description.
const MAX_FRONT_MATTER_BYTES: usize = 16 << 10;

pub struct Skill {
    name: String,
    description: String,
    /// The `SKILL.md`, as seen from the working directory or from the folder of personal skills.
    path: PathBuf,
    is_personal: bool,
}

impl Skill {
    fn index_row(&self) -> String {
        let name = clip(&self.name, MAX_NAME_BYTES);
        let description = clip(&self.description, MAX_DESCRIPTION_BYTES);
        let tool = if self.is_personal { "read_skill " } else { "" };
        format!(
            "- {name} ({tool}{}): {description}\n",
            show_path(&self.path)
        )
    }
}

/// The prompt's section on skills, or nothing if there are none. `folders` has the root first.
pub fn index(files: &WorkspaceFiles, folders: &[PathBuf], config_folder: &Path) -> String {
    // The nearest folder goes first, so that of two skills with one name the nearer is listed.
    let mut skills = Vec::new();
    for folder in folders.iter().rev() {
        for skill_folder in SKILL_FOLDERS {
            skills.extend(skills_in(files, &folder.join(skill_folder)));
        }
    }
    skills.extend(personal(config_folder));
    let mut names = HashSet::new();
    skills.retain(|skill| names.insert(skill.name.clone()));
    if skills.is_empty() {
        return String::new();
    }

    let mut index =
        "\n# Skills\n\nWhen a task fits one of these, read its file first and follow it.\n\n"
            .to_owned();
    index.extend(skills.iter().take(MAX_LISTED_SKILLS).map(Skill::index_row));
    if skills.len() > MAX_LISTED_SKILLS {
        let more = skills.len() - MAX_LISTED_SKILLS;
        index += &format!("[{more} more are not listed. Find them with glob.]\n");
    }
    index
}

/// The user's own skills. They may link to anywhere, since the user put them there.
pub fn personal(config_folder: &Path) -> Vec<Skill> {
    let folder = config_folder.join(PERSONAL_FOLDER);
    let files = WorkspaceFiles::new(&folder, Path::new(""), MachineKind::Box);
    let mut skills = skills_in(&files, Path::new(""));
    for skill in &mut skills {
        skill.is_personal = true;
    }
    skills
}

/// The skills directly under `folder`. Whatever cannot be read is left out.
fn skills_in(files: &WorkspaceFiles, folder: &Path) -> Vec<Skill> {
    let entries = match files.resolve(folder, MissingParents::Fail) {
        Ok(resolved) if resolved.is_folder() => resolved.list().unwrap_or_default(),
        _ => Vec::new(),
    };
    entries
        .iter()
        .filter_map(|entry| read_skill(files, folder, entry.name.as_ref()))
        .collect()
}

fn read_skill(files: &WorkspaceFiles, parent: &Path, folder_name: &Path) -> Option<Skill> {
    let path = parent.join(folder_name).join("SKILL.md");
    let text = markdown::read(files, &path, MAX_FRONT_MATTER_BYTES)
        .ok()?
        .text;
    let name = front_matter_value(&text, "name");
    let description = front_matter_value(&text, "description");
    Some(Skill {
        name: name.unwrap_or_else(|| show_path(folder_name)),
        description: description.unwrap_or_else(|| "(no description)".into()),
        path,
        is_personal: false,
    })
}
