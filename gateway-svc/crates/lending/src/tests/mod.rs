//! Discovery on homes and checkouts that each test builds on disk, with real git.

mod caches;
mod checkout;
mod settings;
mod setup;
mod toolchains;

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    process::Command,
};

use gateway_domain::CallerEnvironment;

use crate::{Discovery, LendRequest, discover, links::Trail};

/// A user's home with a project in `~/project`. In a path, `~` is the home, and a relative one
/// starts at the project.
struct Home {
    folder: tempfile::TempDir,
    home: PathBuf,
    root: PathBuf,
    variables: BTreeMap<String, String>,
    working_directory: &'static str,
    private_paths: Vec<PathBuf>,
    trusted_caches: Vec<PathBuf>,
    excluded: Vec<String>,
    box_is_another_user: bool,
}

impl Home {
    /// The project is a git checkout that ignores these patterns.
    fn ignoring(patterns: &str) -> Self {
        let home = Self::plain();
        home.git("init --quiet");
        home.git("config core.excludesFile /dev/null");
        home.write(".gitignore", &patterns.replace(' ', "\n"));
        home
    }

    fn plain() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let home = folder.path().canonicalize().unwrap().join("home");
        let root = home.join("project");
        fs::create_dir_all(&root).unwrap();
        Self {
            folder,
            variables: [("HOME".into(), home.display().to_string())].into(),
            home,
            root,
            working_directory: "",
            private_paths: Vec::new(),
            trusted_caches: Vec::new(),
            excluded: Vec::new(),
            box_is_another_user: false,
        }
    }

    fn path(&self, path: &str) -> PathBuf {
        crate::files::normalize(&self.root.join(self.expand(path)))
    }

    fn expand(&self, text: &str) -> String {
        text.replace('~', self.home.to_str().unwrap())
    }

    fn shorten(&self, path: impl AsRef<Path>) -> String {
        let text = path.as_ref().to_str().unwrap();
        let text = text.replace(&format!("{}/", self.root.display()), "");
        text.replace(self.home.to_str().unwrap(), "~")
    }

    fn set(&mut self, name: &str, value: &str) {
        self.variables.insert(name.into(), self.expand(value));
    }

    fn write(&self, path: &str, text: &str) {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, self.expand(text)).unwrap();
    }

    /// Makes empty files, whose paths are separated by white space.
    fn touch(&self, paths: &str) {
        for path in paths.split_whitespace() {
            self.write(path, "");
        }
    }

    fn script(&self, path: &str, text: &str) {
        self.write(path, text);
        fs::set_permissions(self.path(path), fs::Permissions::from_mode(0o755)).unwrap();
    }

    fn programs(&self, paths: &str) {
        for path in paths.split_whitespace() {
            self.script(path, "");
        }
    }

    fn link(&self, path: &str, target: &str) {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        symlink(self.expand(target), path).unwrap();
    }

    fn python(&self, prefix: &str) {
        self.programs(&format!("{prefix}/bin/python3.12"));
        self.link(&format!("{prefix}/bin/python3"), "python3.12");
        self.touch(&format!("{prefix}/lib/python3.12/os.py"));
    }

    fn venv(&self, path: &str, python: &str) {
        self.write(&format!("{path}/pyvenv.cfg"), "version = 3.12.1\n");
        self.link(&format!("{path}/bin/python"), python);
        self.link(&format!("{path}/bin/python3"), "python");
    }

    fn git(&self, words: &str) {
        let mut git = Command::new("git");
        git.current_dir(&self.root).args(words.split(' '));
        let output = git.output().unwrap();
        assert!(output.status.success(), "git {words}: {output:?}");
    }

    fn discover(&self) -> Discovery {
        let found = discover(&LendRequest {
            root: &self.root,
            working_directory: Path::new(self.working_directory),
            caller: &CallerEnvironment {
                variables: self.variables.clone(),
            },
            private_paths: &self.private_paths,
            trusted_caches: &self.trusted_caches,
            excluded: &self.excluded,
            box_is_another_user: self.box_is_another_user,
        });
        assert_is_well_formed(&found);
        found
    }

    fn mounts(&self, found: &Discovery) -> Vec<String> {
        let paths = found.loan.toolchains.iter().flat_map(|tool| &tool.paths);
        sorted(paths.map(|path| self.shorten(path)))
    }

    fn links(&self, found: &Discovery) -> Vec<String> {
        sorted(found.loan.links.iter().map(|link| self.shorten(&link.path)))
    }

    fn search_path(&self, found: &Discovery) -> Vec<String> {
        let folders = found.loan.path.iter();
        folders.map(|folder| self.shorten(folder)).collect()
    }

    /// The copy-on-write entries. A path that is left out of one starts with `-`.
    fn copies(&self, found: &Discovery) -> Vec<String> {
        let mut paths = Vec::new();
        for files in &found.loan.copies {
            let shorten = |path| self.shorten(files.root.join(path));
            paths.extend(files.entries.iter().map(shorten));
            paths.extend(
                files
                    .left_out
                    .iter()
                    .map(|path| format!("-{}", shorten(path))),
            );
        }
        sorted(paths.into_iter())
    }

    fn made_file<'a>(&self, found: &'a Discovery, path: &str) -> &'a str {
        let mut files = found.loan.files.iter();
        let file = files.find(|file| file.path == self.path(path));
        &file.unwrap_or_else(|| panic!("{path} is not made")).text
    }
}

/// What a sandbox relies on: mounts are real paths, and none lies in another.
fn assert_is_well_formed(found: &Discovery) {
    let toolchains = found.loan.toolchains.iter();
    let mounts: Vec<_> = toolchains.flat_map(|tool| &tool.paths).collect();
    for mount in &mounts {
        assert!(Trail::follow(mount).unwrap().links.is_empty(), "{mount:?}");
        let holders = mounts.iter().filter(|other| mount.starts_with(other));
        assert_eq!(holders.count(), 1, "{mount:?}");
    }
}

fn sorted(texts: impl Iterator<Item = String>) -> Vec<String> {
    let mut texts: Vec<_> = texts.collect();
    texts.sort();
    texts
}

/// Paths that are separated by white space, sorted.
fn list(paths: &str) -> Vec<String> {
    sorted(paths.split_whitespace().map(String::from))
}

fn stayed_home(found: &Discovery) -> Vec<String> {
    sorted(
        found
            .stayed_home
            .iter()
            .map(|path| path.display().to_string()),
    )
}
