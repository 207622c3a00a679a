//! Finding a package's virtual environment, in its folder or in a tool's store.

use std::path::{Path, PathBuf};

use base64::{Engine, engine::general_purpose::URL_SAFE};
use sha2::{Digest, Sha256};

use super::{ProjectView, lender::Namer, stores::Stores};
use crate::{
    checkout::{Packages, is_main_folder},
    files,
    machine::Machine,
    table::{
        EnvironmentRule,
        installations::{CONDA_MARKER, VENV_MARKER},
    },
};

/// How many letters of the hash Poetry puts in a name.
const POETRY_HASH_LENGTH: usize = 8;

/// A virtual environment of Python or conda.
pub struct Environment {
    /// Where it is. This may be a link.
    pub path: PathBuf,
    /// The folder of the package that uses it.
    pub package_folder: String,
    /// Who chose that path.
    pub namer: Namer,
}

/// The environments of all of a project's packages.
pub fn find_all(machine: &Machine, project: ProjectView<'_>, stores: &Stores) -> Vec<Environment> {
    let mut found = Vec::new();
    for folder in project.dependency_folders {
        let (package_folder, _) = folder.rsplit_once('/').unwrap_or_default();
        let path = machine.workspace.join(folder);
        // tox and nox keep one environment for each of their sessions.
        let mut paths = Vec::new();
        if matches!(files::file_name(&path), ".tox" | ".nox") {
            paths = files::expand(&path, "*/");
        }
        paths.push(path);
        found.extend(paths.into_iter().map(|path| Environment {
            path,
            package_folder: package_folder.into(),
            namer: Namer::Repository,
        }));
    }
    for packages in project.packages {
        for folder in packages.folders.iter().filter(|path| is_main_folder(path)) {
            for rule in packages.ecosystem.environments {
                found.extend(find_by_rule(machine, stores, packages, folder, rule));
            }
        }
    }
    found.retain(|environment| {
        let path = &environment.path;
        path.join(VENV_MARKER).is_file() || path.join(CONDA_MARKER).is_dir()
    });
    found
}

fn find_by_rule(
    machine: &Machine,
    stores: &Stores,
    packages: &Packages,
    folder: &str,
    rule: &EnvironmentRule,
) -> Vec<Environment> {
    let package = packages.path_of(folder);
    let (paths, namer) = match rule {
        EnvironmentRule::Activated(variable) => {
            let path = machine.variable(variable).map(|path| package.join(path));
            (Vec::from_iter(path), Namer::User)
        }
        EnvironmentRule::InPackage(name) => (vec![package.join(name)], Namer::Repository),
        EnvironmentRule::ByPathHash(place) => {
            let place = format!("{place}/*-{}-py*", poetry_hash(&package));
            (machine.expand_place(&place), Namer::User)
        }
        EnvironmentRule::ByProjectFile(place) => {
            let mut paths = machine.expand_place(&format!("{place}/*"));
            paths.retain(|path| is_for_project(path, &package));
            (paths, Namer::User)
        }
        EnvironmentRule::NamedIn(file) => {
            let name = environment_name(&package.join(file)).unwrap_or_default();
            let mut paths = stores.named(&name);
            paths.retain(|path| path.join(CONDA_MARKER).is_dir());
            (paths, Namer::Repository)
        }
    };
    let environments = paths.into_iter().map(|path| Environment {
        path,
        package_folder: folder.into(),
        namer,
    });
    environments.collect()
}

/// The part of an environment's name by which Poetry tells projects of one name apart.
pub fn poetry_hash(package: &Path) -> String {
    let digest = Sha256::digest(package.as_os_str().as_encoded_bytes());
    let mut hash = URL_SAFE.encode(digest.as_slice());
    hash.truncate(POETRY_HASH_LENGTH);
    hash
}

fn is_for_project(environment: &Path, package: &Path) -> bool {
    let project = files::read_user_file(&environment.join(".project"));
    project.is_some_and(|project| Path::new(project.trim()) == package)
}

fn environment_name(file: &Path) -> Option<String> {
    let text = files::read_project_file(file)?;
    let value = text.lines().find_map(|line| line.strip_prefix("name:"))?;
    let name = value.split_whitespace().next()?;
    Some(name.trim_matches(['"', '\'']).to_owned())
}
