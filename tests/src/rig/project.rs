//! Folders for sessions to work on.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{Rig, Scratch};

pub struct Project {
    pub path: PathBuf,
    scratch: Arc<Scratch>,
}

impl Rig {
    /// An empty folder in the user's home.
    pub fn empty_project(&self, name: &str) -> Project {
        let project = self.folder(self.scratch.user_home().join(name));
        self.scratch.make_dir(&project.path);
        project
    }

    /// `README.md` ("hello\n") and `src/lib.txt` ("one\ntwo\nthree\n"), with no repository.
    pub fn plain_project(&self, name: &str) -> Project {
        let project = self.empty_project(name);
        project.write("README.md", "hello\n");
        project.write("src/lib.txt", "one\ntwo\nthree\n");
        project
    }

    /// The same files, in one commit on `main`.
    pub fn git_project(&self, name: &str) -> Project {
        let project = self.plain_project(name);
        project.git(["init", "-q"]);
        project.commit("Start");
        project
    }

    /// A bare repository that is the project's `origin`, and has its `main`.
    pub fn origin_of(&self, project: &Project) -> Project {
        let origin = self.empty_project("origin");
        origin.git(["init", "-q", "--bare"]);
        project.git(["remote", "add", "origin", origin.dir()]);
        project.git(["push", "-q", "origin", "main"]);
        origin
    }

    /// The same helpers on any folder, such as an anchor.
    pub fn folder(&self, path: impl Into<PathBuf>) -> Project {
        Project {
            path: path.into(),
            scratch: self.scratch.clone(),
        }
    }
}

impl Project {
    /// The path, for `--dir`.
    pub fn dir(&self) -> &str {
        self.path.to_str().expect("a UTF-8 path")
    }

    pub fn write(&self, file: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        self.scratch.write(&self.path.join(file), content);
    }

    #[track_caller]
    pub fn read(&self, file: impl AsRef<Path>) -> String {
        let path = self.path.join(file);
        fs::read_to_string(&path)
            .unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display()))
    }

    pub fn has(&self, file: impl AsRef<Path>) -> bool {
        self.path.join(file).symlink_metadata().is_ok()
    }

    /// Runs git here, and gives its output without the last newline.
    #[track_caller]
    pub fn git(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> String {
        self.scratch
            .run(
                self.scratch
                    .command("git")
                    .args(args)
                    .current_dir(&self.path),
            )
            .trim_end_matches('\n')
            .into()
    }

    /// Runs a shell script here, stopping at its first failure, and gives its output.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.scratch.run(
            self.scratch
                .command("sh")
                .args(["-ec", script])
                .current_dir(&self.path),
        )
    }

    /// Commits everything, and gives the commit's id.
    pub fn commit(&self, subject: &str) -> String {
        self.git(["add", "-A"]);
        self.git(["commit", "-q", "--allow-empty", "-m", subject]);
        self.git(["rev-parse", "HEAD"])
    }

    /// The working files, index and HEAD: all that must change only through `apply`.
    pub fn checkout(&self) -> BTreeMap<PathBuf, String> {
        let mut state = tree(&self.path);
        if self.has(".git") {
            state.insert(".git/index".into(), self.git(["ls-files", "--stage"]));
            state.insert(
                ".git/HEAD".into(),
                self.sh("git symbolic-ref -q HEAD || :; git rev-parse -q --verify HEAD || :"),
            );
        }
        state
    }
}

/// Every file and link below a folder, outside any `.git`, with its kind and content hash or target.
pub fn tree(root: &Path) -> BTreeMap<PathBuf, String> {
    let mut found = BTreeMap::new();
    let mut folders = vec![PathBuf::new()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(root.join(&folder)).expect("a readable folder") {
            let entry = entry.expect("a folder entry");
            let name = folder.join(entry.file_name());
            let metadata = entry.metadata().expect("metadata");
            if entry.file_name() == ".git" {
                continue;
            } else if metadata.is_dir() {
                folders.push(name);
            } else if metadata.is_symlink() {
                found.insert(
                    name,
                    format!("link to {:?}", fs::read_link(entry.path()).expect("a link")),
                );
            } else if metadata.is_file() {
                let kind = if metadata.permissions().mode() & 0o100 == 0 {
                    "file"
                } else {
                    "program"
                };
                let mut hasher = blake3::Hasher::new();
                fs::File::open(entry.path())
                    .and_then(|file| hasher.update_reader(file))
                    .expect("a readable file");
                found.insert(
                    name,
                    format!("{kind} {:.16}", hasher.finalize().to_hex().as_str()),
                );
            }
        }
    }
    found
}
