//! The caller's `PATH`, with each version manager's choice in place of its shims.
//!
//! A shim would need its manager, the manager's settings and a shell in the box, and costs tens of
//! milliseconds at every start. The folder that it would pick needs none of that.

use std::{
    cell::OnceCell,
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use super::{
    ProjectView, Toolchains,
    versions::{self, WantedVersion},
};
use crate::{
    checkout::is_main_folder,
    files,
    machine::{Machine, is_system},
    table::managers::{Activation, Layout, VERSION_MANAGERS, VersionManager},
};

/// The programs of the virtual environment that a proposed set-up makes.
const SET_UP_ENVIRONMENT: &str = ".venv/bin";

/// The folders in which programs are looked for, in order.
#[derive(Default)]
pub struct SearchPath {
    folders: Vec<SearchFolder>,
    /// The tools that the project names for mise or asdf. They are lent whatever they are.
    pub pinned: Vec<PinnedTool>,
    /// A sentence for each version that the project names and that is not installed.
    pub warnings: Vec<String>,
}

/// An installation that a project's version file names.
pub struct PinnedTool {
    /// The tool's name.
    pub tool: String,
    /// Where it is installed.
    pub folder: PathBuf,
}

struct SearchFolder {
    /// The path through which programs are found. Build files record that one, so a box needs the
    /// links in it too.
    given: PathBuf,
    real: PathBuf,
    names: OnceCell<Vec<String>>,
}

/// The versions that one file, or the caller's variables, ask for.
struct Choice {
    /// The file, if it is the project's.
    project_file: Option<PathBuf>,
    wanted: Vec<WantedVersion>,
}

impl SearchPath {
    /// Reads the caller's `PATH` and the version files.
    pub fn new(machine: &Machine, project: ProjectView<'_>) -> Self {
        let listed = machine.variable("PATH").unwrap_or_default().split(':');
        let mut folders: Vec<PathBuf> = listed.map(PathBuf::from).collect();
        let mut search_path = Self::default();
        for manager in VERSION_MANAGERS {
            search_path.apply_manager(machine, project, manager, &mut folders);
        }
        for folder in folders {
            search_path.push(machine, folder);
        }
        search_path
    }

    fn apply_manager(
        &mut self,
        machine: &Machine,
        project: ProjectView<'_>,
        manager: &VersionManager,
        folders: &mut Vec<PathBuf>,
    ) {
        let Some(installs) = machine.place(manager.installs).filter(|path| path.is_dir()) else {
            return;
        };
        let shims = match manager.activation {
            Activation::Shims(place) => machine.place(place),
            Activation::Shell | Activation::Handover => None,
        };
        let shims_at = folders.iter().position(|path| Some(path) == shims.as_ref());
        folders.retain(|path| Some(path) != shims.as_ref());

        let mut choices = read_choices(machine, project, manager);
        if shims_at.is_none() {
            choices.retain(|choice| choice.project_file.is_some());
        }
        let mut chosen = Vec::new();
        for choice in &choices {
            for wanted in &choice.wanted {
                let installation = versions::find_installed(&installs, manager.layout, wanted);
                match (installation, &choice.project_file) {
                    (Some(folder), project_file) => {
                        chosen.push(versions::program_folder(&folder));
                        if project_file.is_some() && manager.layout == Layout::ToolsAndVersions {
                            let tool = wanted.tool.clone();
                            self.pinned.push(PinnedTool { tool, folder });
                        }
                    }
                    (None, Some(file)) if shims_at.is_some() && wanted.version != "system" => {
                        self.warn_of_missing(machine, manager, file);
                    }
                    (None, _) => {}
                }
            }
        }

        let at = match manager.activation {
            Activation::Handover => 0,
            Activation::Shims(_) | Activation::Shell => shims_at.unwrap_or(folders.len()),
        };
        folders.splice(at..at, chosen);
    }

    fn warn_of_missing(&mut self, machine: &Machine, manager: &VersionManager, file: &Path) {
        self.warnings.push(format!(
            "{} names a version that {} has not installed.",
            machine.show(file),
            manager.name
        ));
    }

    fn push(&mut self, machine: &Machine, given: PathBuf) {
        // A relative folder means something else in each working directory.
        if !given.is_absolute() {
            return;
        }
        let Ok(mut real) = given.canonicalize() else {
            return;
        };
        let is_in_workspace = machine.is_in_workspace(&given);
        if is_in_workspace {
            // The repository may have made this a link, so the lender has to see that link.
            real.clone_from(&given);
        }
        if self.folders.iter().any(|folder| folder.real == real) {
            return;
        }
        // A link outside the home is most often one shell's own, as fnm makes under `/run`.
        let is_lasting = machine.home().is_some_and(|home| given.starts_with(home));
        self.folders.push(SearchFolder {
            given: if is_lasting { given } else { real.clone() },
            real,
            names: OnceCell::new(),
        });
    }

    /// The real folders, in order.
    pub fn real_folders(&self) -> impl Iterator<Item = &Path> {
        self.folders.iter().map(|folder| folder.real.as_path())
    }

    /// The program that a shell would run for this word.
    pub fn find(&self, word: &str) -> Option<PathBuf> {
        let mut paths = self.folders.iter().map(|folder| folder.given.join(word));
        paths.find(|path| files::is_program(path))
    }

    /// The programs whose names match a pattern, with their names.
    pub fn find_matching(&self, pattern: &str) -> Vec<(String, PathBuf)> {
        let mut names = BTreeSet::new();
        if pattern.contains('*') {
            // The system's folders are large, and every box has them.
            for folder in self
                .folders
                .iter()
                .filter(|folder| !is_system(&folder.real))
            {
                let listed = folder.names.get_or_init(|| files::list_names(&folder.real));
                let listed = listed.iter().map(String::as_str);
                names.extend(listed.filter(|name| files::name_matches(pattern, name)));
            }
        } else {
            names.insert(pattern);
        }
        names
            .into_iter()
            .filter_map(|name| Some((name.to_owned(), self.find(name)?)))
            .collect()
    }

    /// The folders that the box has, in the caller's order, and then the project's own.
    pub fn in_box(
        &self,
        machine: &Machine,
        project: ProjectView<'_>,
        toolchains: &Toolchains<'_>,
    ) -> Vec<String> {
        let mut folders: Vec<PathBuf> = self.real_folders().map(Path::to_path_buf).collect();
        folders.retain(|folder| toolchains.box_has_programs_in(folder));

        let above = project.working_directory.ancestors();
        for folder in above.take_while(|folder| machine.is_in_workspace(folder)) {
            let relative = folder.strip_prefix(&machine.workspace).unwrap_or(folder);
            let relative = relative.to_string_lossy();
            let rows = project.packages.iter();
            let rows = rows.filter(|packages| packages.folders.contains(relative.as_ref()));
            let names = rows.flat_map(|packages| packages.ecosystem.program_folders);
            for programs in names.map(|name| folder.join(name)) {
                // An environment that is not at home is one that set-up makes, and is meant to be used.
                if programs.ends_with(SET_UP_ENVIRONMENT) && !programs.exists() {
                    folders.insert(0, programs);
                } else {
                    folders.push(programs);
                }
            }
        }

        let mut path = Vec::new();
        for folder in folders.iter().filter_map(|folder| folder.to_str()) {
            if !folder.contains(':') && !path.iter().any(|listed| listed == folder) {
                path.push(folder.to_owned());
            }
        }
        path
    }
}

/// The choices of a manager, strongest first. A tool's first choice hides the later ones, except
/// that each of a monorepo's packages keeps its own.
fn read_choices(
    machine: &Machine,
    project: ProjectView<'_>,
    manager: &VersionManager,
) -> Vec<Choice> {
    let mut choices = vec![Choice {
        project_file: None,
        wanted: versions::wanted_by_variables(machine, manager),
    }];
    // A file above the project is the user's default, which a package's own choice overrules.
    let mut defaults_start = choices.len();
    for folder in project.working_directory.ancestors() {
        let paths = manager.files.iter().map(|name| folder.join(name));
        choices.extend(paths.filter_map(|path| read_choice(machine, manager, path)));
        if machine.is_in_workspace(folder) {
            defaults_start = choices.len();
        }
    }
    let global_files = manager.global_files.iter();
    let global_files = global_files.filter_map(|place| machine.place(place));
    choices.extend(global_files.filter_map(|path| read_choice(machine, manager, path)));

    let mut decided = BTreeSet::new();
    for choice in &mut choices {
        choice
            .wanted
            .retain(|wanted| !decided.contains(&wanted.tool));
        decided.extend(choice.wanted.iter().map(|wanted| wanted.tool.clone()));
    }

    let mut of_packages = Vec::new();
    let folders = project
        .packages
        .iter()
        .flat_map(|packages| &packages.folders);
    for folder in folders
        .filter(|folder| is_main_folder(folder))
        .collect::<BTreeSet<_>>()
    {
        let folder = machine.workspace.join(folder);
        if !project.working_directory.starts_with(&folder) {
            let paths = manager.files.iter().map(|name| folder.join(name));
            of_packages.extend(paths.filter_map(|path| read_choice(machine, manager, path)));
        }
    }
    choices.splice(defaults_start..defaults_start, of_packages);
    choices
}

fn read_choice(machine: &Machine, manager: &VersionManager, path: PathBuf) -> Option<Choice> {
    let is_projects = machine.is_in_workspace(&path);
    let text = if is_projects {
        files::read_project_file(&path)?
    } else {
        files::read_user_file(&path)?
    };
    Some(Choice {
        wanted: versions::parse_version_file(manager, files::file_name(&path), &text),
        project_file: is_projects.then_some(path),
    })
}
