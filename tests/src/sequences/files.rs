//! The map of file contents, and reading one from a folder or from what plain tools print.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
};

/// The lines of a new file. Each is unique in its sequence, so that content can be followed through merges.
pub const LINES: usize = 7;

pub type Files = BTreeMap<String, File>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct File {
    pub kind: Kind,
    /// The content, or a link's target.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Regular,
    Executable,
    Link,
}

/// A folder, as `scripts::describe` printed it.
#[derive(Debug, Default)]
pub struct Description {
    /// Ignored ones too.
    pub files: Files,
    pub tracked: BTreeSet<String>,
    /// The paths that git neither tracks nor ignores.
    pub untracked: BTreeSet<String>,
    /// Empty in a plain folder.
    pub head: String,
    pub index: Vec<String>,
    /// The commits of its branches and stash entries.
    pub tips: BTreeSet<String>,
}

impl Kind {
    fn of_mode(mode: u32) -> Self {
        if mode & 0o100 == 0 {
            Self::Regular
        } else {
            Self::Executable
        }
    }
}

impl Description {
    pub fn parse(output: &str) -> Self {
        let mut found = Self::default();
        for line in output.lines() {
            if let Some((path, text)) = line
                .strip_prefix("./")
                .and_then(|line| line.split_once(':'))
            {
                found
                    .files
                    .get_mut(path)
                    .expect("find lists what grep reads")
                    .text += &format!("{text}\n");
                continue;
            }
            match words(line)[..] {
                ["file", mode, path] => {
                    let kind = Kind::of_mode(u32::from_str_radix(mode, 8).expect("an octal mode"));
                    found.files.insert(
                        path.into(),
                        File {
                            kind,
                            text: String::new(),
                        },
                    );
                }
                ["link", target, path] => {
                    found.files.insert(
                        path.into(),
                        File {
                            kind: Kind::Link,
                            text: target.into(),
                        },
                    );
                }
                ["?", path] => {
                    found.untracked.insert(path.into());
                }
                [_tag, _mode, _id, _stage, path] => {
                    found.tracked.insert(path.into());
                    found.index.push(line.into());
                }
                [id, "HEAD"] => found.head = id.into(),
                [id] | [id, _] => {
                    found.tips.insert(id.into());
                }
                _ => panic!("cannot read the line {line:?} of:\n{output}"),
            }
        }
        found
    }

    pub fn is_ignored(&self, path: &str) -> bool {
        !self.head.is_empty() && !self.tracked.contains(path) && !self.untracked.contains(path)
    }
}

/// Splits a line of a description. A path comes last, and git puts spaces into some that it makes.
fn words(line: &str) -> Vec<&str> {
    let count = match line.split(' ').next() {
        Some("?") => 2,
        Some("file" | "link") => 3,
        _ => 5,
    };
    line.splitn(count, [' ', '\t']).collect()
}

/// Every file and link below a folder, outside `.git`.
pub fn read(root: &Path) -> Files {
    let mut files = Files::new();
    let mut folders = vec![root.to_path_buf()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).expect("a readable folder") {
            let path = entry.expect("a folder entry").path();
            let name = path
                .strip_prefix(root)
                .expect("a path below the root")
                .to_string_lossy()
                .into_owned();
            let metadata = path.symlink_metadata().expect("metadata");
            if name == ".git" {
                continue;
            } else if metadata.is_dir() {
                folders.push(path);
            } else if metadata.is_symlink() {
                let text = fs::read_link(path)
                    .expect("a link")
                    .to_string_lossy()
                    .into();
                files.insert(
                    name,
                    File {
                        kind: Kind::Link,
                        text,
                    },
                );
            } else {
                let text = fs::read_to_string(path).expect("a text file");
                files.insert(
                    name,
                    File {
                        kind: Kind::of_mode(metadata.permissions().mode()),
                        text,
                    },
                );
            }
        }
    }
    files
}

/// Makes a folder that holds just these files.
pub fn write(root: &Path, files: &Files) {
    fs::remove_dir_all(root).ok();
    fs::create_dir_all(root).expect("the scratch folder is ours");
    for (name, file) in files {
        let path = root.join(name);
        fs::create_dir_all(path.parent().expect("a folder")).expect("the scratch folder is ours");
        if file.kind == Kind::Link {
            symlink(&file.text, path).expect("a new link");
        } else {
            let mode = if file.kind == Kind::Executable {
                0o755
            } else {
                0o644
            };
            fs::write(&path, &file.text).expect("a new file");
            fs::set_permissions(path, fs::Permissions::from_mode(mode)).expect("the file is ours");
        }
    }
}

/// The paths at which two maps differ.
pub fn changed(from: &Files, to: &Files) -> BTreeSet<String> {
    from.keys()
        .chain(to.keys())
        .filter(|path| from.get(*path) != to.get(*path))
        .cloned()
        .collect()
}

/// Whether the two cannot both exist: they are the same path, or one would be a folder of the other.
pub fn clash(one: &str, other: &str) -> bool {
    Path::new(one).starts_with(other) || Path::new(other).starts_with(one)
}

/// The unique lines of a text, which leaves out ignore patterns and conflict markers.
pub fn unique_lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines()
        .filter(|line| line.starts_with(|first: char| first.is_ascii_lowercase()))
}

/// The unique lines of all the files, wherever they are.
pub fn content(files: &Files) -> BTreeSet<&str> {
    files
        .values()
        .flat_map(|file| unique_lines(&file.text))
        .collect()
}

/// Fails with the message, and each path that differs.
#[track_caller]
pub fn assert_same(found: &Files, expected: &Files, message: &str) {
    let describe = |path: String| {
        format!(
            "\n{path}: {:?}\n  instead of {:?}",
            found.get(&path),
            expected.get(&path)
        )
    };
    let differences: String = changed(found, expected).into_iter().map(describe).collect();
    assert!(differences.is_empty(), "{message}{differences}");
}
