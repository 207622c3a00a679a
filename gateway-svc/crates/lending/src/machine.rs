//! The user's machine as the caller sees it: where the table's places are, and what is never lent.

use std::{
    collections::BTreeMap,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use crate::{
    LendRequest, files,
    table::places::{CREDENTIAL_PLACES, DEFAULT_PLACES, SHARED_PLACES, SYSTEM_FOLDERS},
};

/// The caller's variables, and the limits on what a loan may hold.
pub struct Machine {
    /// The root of the user's checkout.
    pub workspace: PathBuf,
    variables: BTreeMap<String, String>,
    /// The places that a tool's settings have moved, by their variables.
    moved_places: BTreeMap<&'static str, PathBuf>,
    /// No lent path holds one of these.
    shared_folders: Vec<PathBuf>,
    /// No lent path holds one of these, or lies in one.
    private_paths: Vec<PathBuf>,
    box_is_another_user: bool,
}

impl Machine {
    /// Resolves the folders that are off limits.
    pub fn new(request: &LendRequest<'_>) -> Self {
        let mut machine = Self {
            workspace: request.root.into(),
            variables: request.caller.variables.clone(),
            moved_places: BTreeMap::new(),
            shared_folders: Vec::new(),
            private_paths: Vec::new(),
            box_is_another_user: request.box_is_another_user,
        };
        machine.shared_folders = machine.real_places(SHARED_PLACES);
        machine.shared_folders.push(request.root.into());
        machine.private_paths = machine.real_places(CREDENTIAL_PLACES);
        let private_paths = request.private_paths.iter();
        machine
            .private_paths
            .extend(private_paths.map(|path| real_or_given(path)));
        machine
    }

    /// A variable of the caller's, unless it is empty.
    pub fn variable(&self, name: &str) -> Option<&str> {
        let value = self.variables.get(name)?;
        (!value.is_empty()).then_some(value.as_str())
    }

    /// The caller's home, with any links that `HOME` has in it.
    pub fn home(&self) -> Option<&Path> {
        let home = Path::new(self.variable("HOME")?);
        let is_usable = home.is_absolute() && home.parent().is_some();
        is_usable.then_some(home)
    }

    /// Records that a tool's settings put a place elsewhere. The caller's variable still wins.
    pub fn move_place(&mut self, variable: &'static str, value: &str) {
        let value = value.replace("${user.home}", "~");
        let path = match value.strip_prefix("~/") {
            Some(rest) => self.home().map(|home| home.join(rest)),
            None => Some(PathBuf::from(value)),
        };
        if let Some(path) = path.filter(|path| path.is_absolute()) {
            self.moved_places.insert(variable, path);
        }
    }

    /// The path of a place that has no `*` in it. It need not exist.
    pub fn place(&self, place: &str) -> Option<PathBuf> {
        let (start, rest) = place.split_once('/').unwrap_or((place, ""));
        let mut path = self.start_of_place(start)?;
        path.extend(Path::new(rest));
        Some(path)
    }

    /// The existing paths that a place matches.
    pub fn expand_place(&self, place: &str) -> Vec<PathBuf> {
        let (start, rest) = place.split_once('/').unwrap_or((place, ""));
        match self.start_of_place(start) {
            Some(folder) => files::expand(&folder, rest),
            None => Vec::new(),
        }
    }

    fn start_of_place(&self, start: &str) -> Option<PathBuf> {
        let Some(name) = start.strip_prefix('$') else {
            return self.home().map(Path::to_path_buf);
        };
        // GOPATH is a list, whose first folder has the cache.
        let first = self.variable(name).and_then(|list| list.split(':').next());
        if let Some(path) = first.filter(|path| path.starts_with('/')) {
            return Some(path.into());
        }
        if let Some(path) = self.moved_places.get(name) {
            return Some(path.clone());
        }
        let (_, default) = DEFAULT_PLACES.iter().find(|(known, _)| *known == name)?;
        self.place(default)
    }

    fn real_places(&self, places: &[&str]) -> Vec<PathBuf> {
        let paths = places.iter().filter_map(|place| self.place(place));
        paths.map(|path| real_or_given(&path)).collect()
    }

    /// Whether a real path outside the workspace may be lent with all that is in it.
    pub fn may_lend(&self, path: &Path) -> bool {
        // A folder such as `/opt` is nobody's installation.
        let is_top_level = path.parent().and_then(Path::parent).is_none();
        let mut shared_folders = self.shared_folders.iter();
        let holds_shared = shared_folders.any(|shared| shared.starts_with(path));
        !is_top_level && !holds_shared && !self.is_in_workspace(path) && !self.is_private(path)
    }

    /// Whether a real path holds, or lies in, credentials or the Gateway's own files.
    pub fn is_private(&self, path: &Path) -> bool {
        self.private_paths
            .iter()
            .any(|private| private.starts_with(path) || path.starts_with(private))
    }

    /// Whether this is a folder or a program whose permissions shut a box's user out.
    pub fn is_closed_to_box(&self, path: &Path) -> bool {
        const OWNER_EXECUTES: u32 = 0o100;
        const OTHERS_READ_AND_EXECUTE: u32 = 0o005;
        let is_closed = |mode: u32| {
            mode & OWNER_EXECUTES != 0 && mode & OTHERS_READ_AND_EXECUTE != OTHERS_READ_AND_EXECUTE
        };
        self.box_is_another_user && path.metadata().is_ok_and(|it| is_closed(it.mode()))
    }

    /// Whether a path is the workspace or lies in it.
    pub fn is_in_workspace(&self, path: &Path) -> bool {
        path.starts_with(&self.workspace)
    }

    /// A path for people to read: from the workspace, or with `~` for the home.
    pub fn show(&self, path: &Path) -> String {
        if let Ok(relative) = path.strip_prefix(&self.workspace) {
            return relative.display().to_string();
        }
        match self.home().and_then(|home| path.strip_prefix(home).ok()) {
            Some(relative) => format!("~/{}", relative.display()),
            None => path.display().to_string(),
        }
    }
}

/// Whether every sandbox has this path.
pub fn is_system(path: &Path) -> bool {
    SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder))
}

fn real_or_given(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.into())
}
