//! Following each program to all that it needs, and collecting the result.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use gateway_domain::environment::{LentFiles, LentKind, LentLink, Loan, MadeFile, Toolchain};

use super::{
    environments::Environment,
    installation::{Installation, version_in},
    search_path::SearchPath,
    stores::Stores,
};
use crate::{
    files,
    links::Trail,
    machine::{Machine, is_system},
    table::installations::{CONDA_MARKER, VENV_MARKER},
};

/// The longest `#!` line that the kernel reads.
const MAX_SHEBANG_BYTES: u64 = 256;

/// Who chose a path.
#[derive(Clone, Copy, PartialEq)]
pub enum Namer {
    /// The user, by their `PATH`, variables or tools' own records.
    User,
    /// The project's files, which anybody may have written. Such a path is lent only from a store.
    Repository,
}

/// The toolchains that are lent so far.
pub struct Toolchains<'a> {
    machine: &'a Machine,
    stores: Stores,
    search_folders: Vec<PathBuf>,
    toolchains: Vec<Toolchain>,
    /// The virtual environments outside the workspace, which are lent copy-on-write.
    environments: Vec<LentFiles>,
    /// The top folder of each installation that is lent, but for its private parts.
    roots: BTreeSet<PathBuf>,
    /// The real programs that have been followed.
    programs: BTreeSet<PathBuf>,
    links: BTreeMap<PathBuf, PathBuf>,
    /// What the box lacks although the project needs it, as sentences.
    pub warnings: BTreeSet<String>,
}

impl<'a> Toolchains<'a> {
    /// Starts with nothing lent.
    pub fn new(machine: &'a Machine) -> Self {
        Self {
            machine,
            stores: Stores::find(machine),
            search_folders: Vec::new(),
            toolchains: Vec::new(),
            environments: Vec::new(),
            roots: BTreeSet::new(),
            programs: BTreeSet::new(),
            links: BTreeMap::new(),
            warnings: BTreeSet::new(),
        }
    }

    pub(super) fn stores(&self) -> &Stores {
        &self.stores
    }

    pub(super) fn use_search_path(&mut self, search_path: &SearchPath) {
        self.search_folders = search_path.real_folders().map(Path::to_path_buf).collect();
        self.warnings.extend(search_path.warnings.iter().cloned());
    }

    /// Lends a program, and names it in the loan even if every box has it already.
    pub(super) fn lend_required_program(&mut self, name: &str, path: &Path) {
        self.lend_program(name, path, Namer::User);
        if !self.toolchains.iter().any(|known| known.name == name) {
            let real = path.canonicalize().unwrap_or_default();
            self.toolchains.push(Toolchain {
                name: name.into(),
                version: version_in(files::file_name(&real)),
                paths: Vec::new(),
            });
        }
    }

    /// Lends the program at a path, with the links to it, its installation and its interpreter.
    pub(super) fn lend_program(&mut self, name: &str, path: &Path, namer: Namer) {
        let Some(real) = self.follow_checked(path, namer) else {
            return;
        };
        let is_outside = !is_system(&real) && !self.machine.is_in_workspace(&real);
        if !is_outside || !files::is_program(&real) || !self.programs.insert(real.clone()) {
            return;
        }
        if self.machine.is_private(&real) {
            self.warn_not_lent(path, &real, "lies among the Gateway's files or credentials");
            return;
        }

        if !self.box_has(&real) {
            let installation = Installation::of_program(self.machine, &self.stores, &real);
            let mut version = version_in(files::file_name(&real));
            let mut paths = Vec::new();
            if let Some(installation) = &installation {
                version = installation.version_of(name).or(version);
                paths = self.claim_installation(installation);
            }
            // Of a folder such as `~/.local`, the parts that are lent do not hold the program.
            paths.push(real.clone());
            self.add_toolchain(name, version, paths);
            if let Some(installation) = installation {
                // This need not be the Python that `python3` starts, so it must not have that name.
                let python = format!("Python for {name}");
                self.lend_base_of_venv(&python, &installation.root, Namer::User);
            }
        }
        if let Some(interpreter) = self.interpreter_of(&real) {
            self.lend_program(files::file_name(&interpreter), &interpreter, Namer::User);
        }
    }

    /// Lends an installation that a version file names.
    pub(super) fn lend_installation(&mut self, name: &str, path: &Path) {
        let Some(real) = self.follow_checked(path, Namer::Repository) else {
            return;
        };
        if !self.box_has(&real) && self.stores.installation_holding(&real) == Some(&real) {
            let installation = Installation::whole(&real);
            let paths = self.claim_installation(&installation);
            self.add_toolchain(name, installation.version_of(name), paths);
        }
    }

    /// Lends files and folders that the table names.
    pub(super) fn lend_companion(&mut self, name: &str, paths: &[PathBuf]) {
        let real_paths = paths.iter().filter_map(|path| self.follow(path)).collect();
        self.add_toolchain(name, None, real_paths);
    }

    /// Lends an environment that lies outside the workspace. One inside it is an ignored folder.
    pub(super) fn lend_environment(&mut self, environment: &Environment) {
        let Some(real) = self.follow_checked(&environment.path, environment.namer) else {
            return;
        };
        let python = real.join("bin/python");
        let installation = Installation::of_program(self.machine, &self.stores, &python);
        let Some(installation) = installation.filter(|found| found.root == real) else {
            return;
        };
        if self.box_has(&real) || !installation.is_whole() {
            return;
        }
        // A conda environment is too large to copy. A copy outside the home would hide the rest of
        // its folder, such as `/opt`.
        let home = self
            .machine
            .home()
            .and_then(|home| home.canonicalize().ok());
        let is_in_home = home.is_some_and(|home| real.starts_with(home));
        if !is_in_home || !real.join(VENV_MARKER).exists() {
            let paths = self.claim_installation(&installation);
            self.add_toolchain("python3", installation.version_of("python3"), paths);
            return;
        }

        let root = real.with_file_name("").components().collect::<PathBuf>();
        let private_paths = installation.private_paths();
        let left_out = private_paths
            .iter()
            .flat_map(|path| path.strip_prefix(&root));
        self.environments.push(LentFiles {
            kind: LentKind::Dependencies,
            entries: vec![files::file_name(&real).into()],
            left_out: left_out.map(Path::to_path_buf).collect(),
            root,
        });
        self.roots.insert(real);
    }

    /// Lends the Python that an environment was made from. Returns whether the box has the
    /// environment itself.
    pub(super) fn lend_interpreter_of(&mut self, environment: &Environment) -> bool {
        let real = environment.path.canonicalize().unwrap_or_default();
        if !self.box_has(&real) {
            return false;
        }
        let is_in_workspace = self.machine.is_in_workspace(&real);
        let namer = if is_in_workspace {
            Namer::Repository
        } else {
            Namer::User
        };
        self.lend_base_of_venv("python3", &real, namer);
        true
    }

    fn lend_base_of_venv(&mut self, name: &str, root: &Path, namer: Namer) {
        let Some(settings) = files::read_project_file(&root.join(VENV_MARKER)) else {
            return;
        };
        let python = root.join("bin/python");
        if python.is_symlink() {
            self.lend_program(name, &python, namer);
            return;
        }
        // An environment that was made with `--copies` has only this record of its base.
        let mut pairs = settings.lines().filter_map(|line| line.split_once('='));
        if let Some((_, folder)) = pairs.find(|(key, _)| key.trim() == "home") {
            self.lend_program(name, &Path::new(folder.trim()).join("python3"), namer);
        }
    }

    /// The program that a script's `#!` line names.
    fn interpreter_of(&self, script: &Path) -> Option<PathBuf> {
        let line = files::read_first_line(script, MAX_SHEBANG_BYTES)?;
        let mut words = line.strip_prefix("#!")?.split_whitespace();
        let first = Path::new(words.next()?);
        if files::file_name(first) != "env" {
            return Some(first.into());
        }
        let name = words.find(|word| !word.starts_with('-') && !word.contains('='))?;
        let mut paths = self.search_folders.iter().map(|folder| folder.join(name));
        paths.find(|path| files::is_program(path))
    }

    /// The real path of `path`. The links on the way are lent.
    pub fn follow(&mut self, path: &Path) -> Option<PathBuf> {
        self.follow_checked(path, Namer::User)
    }

    /// Like [`Self::follow`], but refuses a path that the repository had a hand in, unless it leads
    /// to a toolchain that the user is known to have.
    fn follow_checked(&mut self, path: &Path, namer: Namer) -> Option<PathBuf> {
        let trail = Trail::follow(path)?;
        let mut links = trail.links.iter();
        let is_named = namer == Namer::Repository
            || links.any(|link| self.machine.is_in_workspace(&link.path));
        if is_named && !self.may_repository_name(&trail.real) {
            self.warn_not_lent(path, &trail.real, "is in no known toolchain store");
            return None;
        }
        for link in trail.links {
            self.links.insert(link.path, link.target);
        }
        Some(trail.real)
    }

    fn may_repository_name(&self, real: &Path) -> bool {
        if self.box_has(real) || self.stores.installation_holding(real).is_some() {
            return true;
        }
        // An installation on the user's own PATH, such as `/opt/python3.12`, counts as a store.
        let is_on_path = self
            .search_folders
            .iter()
            .any(|folder| real.parent() == Some(folder));
        let installation = Installation::of_program(self.machine, &self.stores, real);
        let is_python = files::file_name(real).starts_with("python");
        is_on_path && is_python && installation.is_some()
    }

    fn warn_not_lent(&mut self, path: &Path, real: &Path, reason: &str) {
        let subject = if path == real {
            self.machine.show(path)
        } else {
            let target = self.machine.show(real);
            format!("{} leads to {target}, which", self.machine.show(path))
        };
        self.warnings
            .insert(format!("{subject} {reason}, so the box does not have it."));
    }

    /// The paths to lend of an installation. Links among them are lent as links.
    fn claim_installation(&mut self, installation: &Installation) -> Vec<PathBuf> {
        if installation.is_whole() && self.machine.may_lend(&installation.root) {
            self.roots.insert(installation.root.clone());
        }
        let mut paths = Vec::new();
        for path in installation.lendable_paths() {
            match fs::read_link(&path) {
                Ok(target) if target.to_str().is_some() => {
                    self.links.insert(path, target);
                }
                Ok(_) => {}
                Err(_) => paths.extend(self.follow(&path)),
            }
        }
        paths
    }

    fn add_toolchain(&mut self, name: &str, version: Option<String>, paths: Vec<PathBuf>) {
        let machine = self.machine;
        let is_closed = |path: &&PathBuf| machine.may_lend(path) && machine.is_closed_to_box(path);
        if let Some(closed) = paths.iter().find(is_closed) {
            let closed = machine.show(closed);
            self.warnings.insert(format!(
                "Only its owner may use {closed}, and root's boxes run as another user, so the box \
                 does not have this {name}. Open it with `chmod -R go+rX`."
            ));
            return;
        }

        let mut new_paths: Vec<PathBuf> = Vec::new();
        for path in paths {
            let is_lent =
                self.is_mounted(&path) || new_paths.iter().any(|new| path.starts_with(new));
            if !is_lent && self.machine.may_lend(&path) {
                new_paths.push(path);
            }
        }
        if new_paths.is_empty() {
            return;
        }
        for known in &mut self.toolchains {
            let is_inside_new = |path: &PathBuf| new_paths.iter().any(|new| path.starts_with(new));
            known.paths.retain(|path| !is_inside_new(path));
        }
        self.toolchains.push(Toolchain {
            name: name.into(),
            version,
            paths: new_paths,
        });
    }

    fn lent_paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.toolchains
            .iter()
            .flat_map(|toolchain| &toolchain.paths)
    }

    /// Whether a real path lies in a folder that the box gets as a whole.
    fn is_mounted(&self, path: &Path) -> bool {
        let mut environments = self.environments.iter();
        is_system(path)
            || self.machine.is_in_workspace(path)
            || self.lent_paths().any(|lent| path.starts_with(lent))
            || environments.any(|files| path.starts_with(files.root.join(&files.entries[0])))
    }

    /// Whether the box has a real path, as far as toolchains go.
    pub fn box_has(&self, path: &Path) -> bool {
        self.roots.contains(path) || self.is_mounted(path)
    }

    /// Whether the box has a real folder, or any program or link in it.
    pub(super) fn box_has_programs_in(&self, folder: &Path) -> bool {
        let mut inside = self.lent_paths().chain(self.links.keys());
        self.box_has(folder) || inside.any(|path| path.parent() == Some(folder))
    }

    /// Whether a toolchain lies in a real folder.
    pub fn lends_below(&self, folder: &Path) -> bool {
        self.lent_paths().any(|path| path.starts_with(folder))
    }

    /// Moves the result into a loan.
    pub fn add_to(self, loan: &mut Loan) {
        let links = self.links.iter().filter(|(path, _)| !self.is_mounted(path));
        loan.links = links
            .map(|(path, target)| LentLink {
                path: path.clone(),
                target: target.clone(),
            })
            .collect();
        // conda's records stay home, and this file is how its tools know an environment.
        for root in self
            .roots
            .iter()
            .filter(|root| root.join(CONDA_MARKER).is_dir())
        {
            if !self.is_mounted(root) {
                loan.files.push(MadeFile {
                    path: root.join(CONDA_MARKER).join("history"),
                    text: String::new(),
                });
            }
        }
        loan.toolchains = self.toolchains;
        loan.copies.extend(self.environments);
    }
}
