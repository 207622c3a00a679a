//! What Outrigger knows about languages and their tools, as data. Each ecosystem is one row.
//!
//! In every row, a *pattern* is a path in which `*` stands for any part of one name, and a final
//! slash asks for a folder. A *place* is a pattern that starts with `~` or with a `$VARIABLE` of the
//! caller's. [`places`] has the defaults of those variables.
//!
//! - `python`, `node`, `rust`, `go`, `jvm`, `native`: the rows of [`ECOSYSTEMS`].
//! - [`managers`]: the version managers, and the folders in which toolchains are kept.
//! - [`installations`]: how to tell where a program's installation starts, and what in it is
//!   private.

mod go;
pub mod installations;
mod jvm;
pub mod managers;
mod native;
mod node;
pub mod places;
mod python;
mod rust;

use std::path::Path;

use gateway_domain::environment::LentKind;

use crate::caches::Selection;

/// Every ecosystem. The order is that of the proposed set-up and of the summary.
pub const ECOSYSTEMS: &[Ecosystem] = &[
    python::PYTHON,
    python::CONDA,
    node::NODE,
    rust::RUST,
    go::GO,
    jvm::MAVEN,
    jvm::GRADLE,
    native::MAKE,
    native::AUTOTOOLS,
    native::CMAKE,
    native::MESON,
    native::MISE,
    native::ANY_PROJECT,
];

/// Whether a file of this name is a manifest or a lock file of an ecosystem that installs packages.
pub fn describes_dependencies(name: &str) -> bool {
    let mut rows = ECOSYSTEMS.iter().filter(|row| !row.installers.is_empty());
    rows.any(|row| {
        let mut installers = row.installers.iter();
        row.manifests.contains(&name) || installers.any(|installer| installer.lock == name)
    })
}

/// A language or build system, and all that its projects borrow.
pub struct Ecosystem {
    /// The names of the files that make their folder a package of this ecosystem.
    pub manifests: &'static [&'static str],
    /// File extensions that call for the ecosystem in a project that has none of its manifests.
    /// With neither manifests nor extensions, the row applies to every project.
    pub extensions: &'static [&'static str],
    /// The programs that no project of the ecosystem can do without.
    pub required: &'static [RequiredProgram],
    /// Patterns for further programs, which are lent if they are on the caller's `PATH`.
    pub programs: &'static [&'static str],
    /// Installed software that those programs use without finding it on `PATH`.
    pub companions: &'static [Companion],
    /// The ignored folders of a package that are lent.
    pub folders: &'static [Folder],
    /// Patterns for the names of ignored files that a build makes anywhere in a package.
    pub build_files: &'static [&'static str],
    /// Likewise for generated files that are inputs of a build, such as a lock file.
    pub generated_files: &'static [&'static str],
    /// When a build may copy the values of a `.env` file into its output.
    pub bakes_env: BakesEnv,
    /// Whether a build copies the files under `src` into its output, ignored ones included.
    pub copies_sources: bool,
    /// Where a package's virtual environment may be.
    pub environments: &'static [EnvironmentRule],
    /// Folders of a package to search for programs after the caller's `PATH`.
    pub program_folders: &'static [&'static str],
    /// The download caches.
    pub caches: &'static [Cache],
    /// The user's own settings of the tools.
    pub settings: &'static [SettingsFile],
    /// The commands that install dependencies. The first whose lock file exists is a package's.
    pub installers: &'static [Installer],
    /// Paths in a package that show that no install is needed, if the box gets them.
    pub signs_of_install: &'static [&'static str],
    /// Whether a build reads dependencies straight from the caches, with no install.
    pub builds_from_cache: bool,
    /// The caller's variables that the box gets too.
    pub variables: &'static [Variable],
    /// Variables that the tools need in a box. `$WORKSPACE` stands for the workspace's path.
    pub box_variables: &'static [(&'static str, &'static str)],
    /// Likewise, but only if the box gets the project's virtual environment.
    pub environment_variables: &'static [(&'static str, &'static str)],
}

impl Ecosystem {
    /// What a row has where it says nothing.
    const EMPTY: Self = Self {
        manifests: &[],
        extensions: &[],
        required: &[],
        programs: &[],
        companions: &[],
        folders: &[],
        build_files: &[],
        generated_files: &[],
        bakes_env: BakesEnv::IfMentioned(&[".env"]),
        copies_sources: false,
        environments: &[],
        program_folders: &[],
        caches: &[],
        settings: &[],
        installers: &[],
        signs_of_install: &[],
        builds_from_cache: false,
        variables: &[],
        box_variables: &[],
        environment_variables: &[],
    };
}

/// A program that is named to the user, and that `doctor` tries.
pub struct RequiredProgram {
    /// Its name on `PATH`.
    pub name: &'static str,
    /// A shell command that succeeds if it works.
    pub probe: &'static str,
    /// A file that a package must have for the program to be needed.
    pub if_file: Option<&'static str>,
}

impl RequiredProgram {
    const fn new(name: &'static str, probe: &'static str) -> Self {
        Self {
            name,
            probe,
            if_file: None,
        }
    }

    const fn if_file(mut self, name: &'static str) -> Self {
        self.if_file = Some(name);
        self
    }
}

/// Installed software that is lent read-only beside an ecosystem's programs.
pub struct Companion {
    /// What to call it.
    pub name: &'static str,
    /// Where it is.
    pub places: &'static [&'static str],
    /// A word that a manifest must hold for it to be lent.
    pub if_mentioned: Option<&'static str>,
}

/// An ignored folder of the checkout that is lent.
pub struct Folder {
    /// A pattern for its path, from a package's folder.
    pub pattern: &'static str,
    /// What it holds.
    pub kind: LentKind,
    /// Whether the pattern also counts from folders that have no manifest.
    pub is_anywhere: bool,
    /// An ignored file that it must hold.
    pub marker: Option<&'static str>,
    /// Patterns for paths in it that stay home.
    pub left_out: &'static [&'static str],
}

impl Folder {
    const fn dependencies(pattern: &'static str) -> Self {
        Self {
            pattern,
            kind: LentKind::Dependencies,
            is_anywhere: true,
            marker: None,
            left_out: &[],
        }
    }

    const fn build(pattern: &'static str) -> Self {
        Self {
            kind: LentKind::Build,
            is_anywhere: false,
            ..Self::dependencies(pattern)
        }
    }

    const fn anywhere(mut self) -> Self {
        self.is_anywhere = true;
        self
    }

    const fn beside_manifest(mut self) -> Self {
        self.is_anywhere = false;
        self
    }

    const fn holding(mut self, marker: &'static str) -> Self {
        self.marker = Some(marker);
        self
    }

    const fn without(mut self, left_out: &'static [&'static str]) -> Self {
        self.left_out = left_out;
        self
    }
}

/// When build output may hold the values of a `.env` file.
pub enum BakesEnv {
    /// The usual tools read that file unasked.
    Always,
    /// Only if a manifest holds one of these words.
    IfMentioned(&'static [&'static str]),
}

/// One way in which a package has a virtual environment.
pub enum EnvironmentRule {
    /// It is the one that the caller has activated, which this variable names.
    Activated(&'static str),
    /// It is a folder of the package with this name, or a link to one.
    InPackage(&'static str),
    /// It is in this place, and its name holds Poetry's hash of the package's path.
    ByPathHash(&'static str),
    /// It is in this place, and its file `.project` holds the package's path.
    ByProjectFile(&'static str),
    /// It is in a toolchain store, and this file of the package gives its name as `name: NAME`.
    NamedIn(&'static str),
}

/// A folder of downloads that several projects share.
pub struct Cache {
    /// What it holds, as a plural noun.
    pub contents: &'static str,
    /// Where it is.
    pub place: &'static str,
    /// How to pick one project's part of it.
    pub lock: Option<CacheLock>,
    /// Patterns for what is lent to a trusted project that has no lock file.
    pub whole: &'static [&'static str],
    /// Patterns for paths that stay home in either case.
    pub left_out: &'static [&'static str],
}

/// The file that names a project's part of a cache.
pub struct CacheLock {
    /// Its path from a package's folder.
    pub file: &'static str,
    /// Given the file's text and the package's folder, adds the packages that it names.
    pub select: fn(&str, &Path, &mut Selection),
}

/// A file of the user's settings. The box gets a file that is made from the listed keys.
pub struct SettingsFile {
    /// Where it is.
    pub place: &'static str,
    /// How it is written.
    pub format: SettingsFormat,
    /// Patterns for the keys to keep, with `.` between the levels of a nested one. `$WORKSPACE`
    /// matches a key that is a path in or above the workspace.
    pub keys: &'static [&'static str],
    /// Keys that move a place, each with that place's variable.
    pub moved_places: &'static [(&'static str, &'static str)],
}

/// The keys of settings that name a registry, each with the variable that does the same. A box with no
/// loan gets no settings files, so its proposed set-up sets these.
pub const REGISTRY_VARIABLES: &[(&str, &str)] = &[
    ("index-url", "PIP_INDEX_URL"),
    ("index-url", "UV_DEFAULT_INDEX"),
    ("extra-index-url", "PIP_EXTRA_INDEX_URL"),
    ("trusted-host", "PIP_TRUSTED_HOST"),
    ("registry", "NPM_CONFIG_REGISTRY"),
    ("npmRegistryServer", "YARN_NPM_REGISTRY_SERVER"),
    ("GOPROXY", "GOPROXY"),
];

/// The syntax of a [`SettingsFile`].
#[derive(Clone, Copy)]
pub enum SettingsFormat {
    /// One key and its value on a line, perhaps in `[sections]`.
    Lines,
    /// TOML.
    Toml,
    /// Maven's `settings.xml`.
    MavenXml,
}

/// A command that installs what a lock file names.
pub struct Installer {
    /// The lock file.
    pub lock: &'static str,
    /// Another file that the package must have.
    pub if_file: Option<&'static str>,
    /// The command to propose.
    pub command: &'static str,
    /// What comes before the URL of a download on a line of the lock file.
    pub url_markers: &'static [&'static str],
}

/// A variable of the caller's that the box gets too.
pub enum Variable {
    /// Its value is passed on, without any credentials in URLs.
    Plain(&'static str),
    /// It names a folder, and is passed on if the box has that folder or can make it.
    Folder(&'static str),
    /// It names an installation, which is lent through the given program in it.
    Installation(&'static str, &'static str),
    /// Its first word is a program, which is lent.
    Program(&'static str),
}

impl Variable {
    /// The variable's name.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Plain(name)
            | Self::Folder(name)
            | Self::Installation(name, _)
            | Self::Program(name) => name,
        }
    }
}
