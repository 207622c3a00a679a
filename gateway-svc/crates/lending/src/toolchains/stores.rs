//! The folders in which toolchains are kept. A repository may name a toolchain only in one of them.

use std::path::{Path, PathBuf};

use crate::{
    files,
    machine::Machine,
    table::managers::{CONDA_ENVIRONMENT_LIST, Layout, OTHER_STORES, VERSION_MANAGERS},
};

/// The toolchain stores of this machine, with links resolved.
pub struct Stores {
    /// Each folder in one of these is an installation.
    stores: Vec<PathBuf>,
    /// The environments that conda has recorded, wherever they are.
    conda_environments: Vec<PathBuf>,
}

impl Stores {
    /// Finds the stores that exist.
    pub fn find(machine: &Machine) -> Self {
        let mut stores = Vec::new();
        for manager in VERSION_MANAGERS {
            stores.extend(match manager.layout {
                Layout::Versions(_) => machine.expand_place(manager.installs),
                Layout::ToolsAndVersions => {
                    machine.expand_place(&format!("{}/*/", manager.installs))
                }
            });
        }
        for place in OTHER_STORES {
            stores.extend(machine.expand_place(place));
        }

        let list = machine.place(CONDA_ENVIRONMENT_LIST);
        let list = list.and_then(|path| files::read_user_file(&path));
        let listed = list.iter().flat_map(|text| text.lines()).map(PathBuf::from);
        Self {
            stores: lendable(machine, stores),
            conda_environments: lendable(machine, listed),
        }
    }

    /// The installation in a store that holds a real path.
    pub fn installation_holding<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        path.ancestors().find(|folder| {
            let mut stores = self.stores.iter();
            stores.any(|store| folder.parent() == Some(store))
                || self.conda_environments.iter().any(|known| known == folder)
        })
    }

    /// The installations that have this name.
    pub fn named(&self, name: &str) -> Vec<PathBuf> {
        if !files::is_plain_name(name) {
            return Vec::new();
        }
        let mut found = self.conda_environments.clone();
        found.retain(|path| files::file_name(path) == name);
        let in_stores = self.stores.iter().map(|store| store.join(name));
        found.extend(in_stores.filter(|path| path.is_dir()));
        found
    }
}

/// A variable such as `WORKON_HOME=~` must not make a store of the whole home.
fn lendable(machine: &Machine, paths: impl IntoIterator<Item = PathBuf>) -> Vec<PathBuf> {
    let absolute = paths.into_iter().filter(|path| path.is_absolute());
    let real = absolute.filter_map(|path| path.canonicalize().ok());
    real.filter(|path| machine.may_lend(path)).collect()
}
