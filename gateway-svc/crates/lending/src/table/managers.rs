//! The version managers, and the folders in which toolchains are kept.

/// A tool that keeps several versions of toolchains, and picks among them by files.
pub struct VersionManager {
    /// What to call it.
    pub name: &'static str,
    /// The place that holds its installations.
    pub installs: &'static str,
    /// How that place is arranged.
    pub layout: Layout,
    /// How the chosen versions get onto `PATH`.
    pub activation: Activation,
    /// The variable that overrides every file. `*` stands for a tool's name in capitals.
    pub variable: Option<&'static str>,
    /// The files that choose versions for their folder and those below it, strongest first.
    pub files: &'static [&'static str],
    /// The places of the files that choose versions where no folder does.
    pub global_files: &'static [&'static str],
}

/// How a version manager names its installations.
#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    /// It has one tool, with a folder for each version. A folder's name is this text and then the
    /// version.
    Versions(&'static str),
    /// It has a folder for each tool, and in that a folder for each version.
    ToolsAndVersions,
}

/// How a version manager's choice takes effect.
#[derive(Clone, Copy)]
pub enum Activation {
    /// This place is on `PATH`, and its programs start the chosen version. If it is not on `PATH`,
    /// the manager acts as [`Self::Shell`].
    Shims(&'static str),
    /// The user's shell puts a version on `PATH`. The project's choice only fills in where that has
    /// no such program.
    Shell,
    /// The program on `PATH` hands over to the project's version, if that has been downloaded.
    Handover,
}

const fn like_rbenv(
    name: &'static str,
    installs: &'static str,
    shims: &'static str,
) -> VersionManager {
    VersionManager {
        name,
        installs,
        layout: Layout::Versions(""),
        activation: Activation::Shims(shims),
        variable: None,
        files: &[],
        global_files: &[],
    }
}

const fn like_nvm(name: &'static str, installs: &'static str) -> VersionManager {
    VersionManager {
        name,
        installs,
        layout: Layout::Versions("v"),
        activation: Activation::Shell,
        variable: None,
        files: &[".nvmrc", ".node-version"],
        global_files: &[],
    }
}

/// Every version manager but rustup, whose own small program runs in the box.
pub const VERSION_MANAGERS: &[VersionManager] = &[
    VersionManager {
        variable: Some("PYENV_VERSION"),
        files: &[".python-version"],
        global_files: &["$PYENV_ROOT/version"],
        ..like_rbenv("pyenv", "$PYENV_ROOT/versions", "$PYENV_ROOT/shims")
    },
    VersionManager {
        variable: Some("NODENV_VERSION"),
        files: &[".node-version"],
        global_files: &["$NODENV_ROOT/version"],
        ..like_rbenv("nodenv", "$NODENV_ROOT/versions", "$NODENV_ROOT/shims")
    },
    VersionManager {
        variable: Some("GOENV_VERSION"),
        files: &[".go-version"],
        global_files: &["$GOENV_ROOT/version"],
        ..like_rbenv("goenv", "$GOENV_ROOT/versions", "$GOENV_ROOT/shims")
    },
    VersionManager {
        variable: Some("JENV_VERSION"),
        files: &[".java-version"],
        global_files: &["$JENV_ROOT/version"],
        ..like_rbenv("jenv", "$JENV_ROOT/versions", "$JENV_ROOT/shims")
    },
    like_nvm("nvm", "$NVM_DIR/versions/node"),
    like_nvm("fnm", "$FNM_DIR/node-versions"),
    VersionManager {
        name: "asdf",
        installs: "$ASDF_DATA_DIR/installs",
        layout: Layout::ToolsAndVersions,
        activation: Activation::Shims("$ASDF_DATA_DIR/shims"),
        variable: Some("ASDF_*_VERSION"),
        files: &[".tool-versions"],
        global_files: &["~/.tool-versions"],
    },
    VersionManager {
        name: "mise",
        installs: "$MISE_DATA_DIR/installs",
        layout: Layout::ToolsAndVersions,
        activation: Activation::Shims("$MISE_DATA_DIR/shims"),
        variable: Some("MISE_*_VERSION"),
        files: &[
            "mise.local.toml",
            ".mise.local.toml",
            "mise.toml",
            ".mise.toml",
            ".mise/config.toml",
            ".config/mise.toml",
            ".tool-versions",
        ],
        global_files: &["$XDG_CONFIG_HOME/mise/config.toml", "~/.tool-versions"],
    },
    VersionManager {
        name: "go",
        installs: "$GOMODCACHE/golang.org",
        layout: Layout::Versions("toolchain@v0.0.1-go"),
        activation: Activation::Handover,
        variable: None,
        files: &["go.work", "go.mod"],
        global_files: &[],
    },
];

/// Names that mise and asdf give to one tool.
pub const TOOL_ALIASES: &[(&str, &str)] = &[("nodejs", "node"), ("golang", "go")];

/// Patterns for where an installation has its programs. The first that exists counts, and otherwise
/// the installation's own folder does.
pub const PROGRAM_FOLDERS: &[&str] = &["bin", "installation/bin", "go/bin", "*/bin"];

/// The places that are toolchain stores besides those of [`VERSION_MANAGERS`]. Each folder in one
/// is an installation or a virtual environment.
pub const OTHER_STORES: &[&str] = &[
    "$UV_PYTHON_INSTALL_DIR",
    "$POETRY_VIRTUALENVS_PATH",
    "$WORKON_HOME",
    "~/.virtualenvs",
    "~/.venvs",
    "$XDG_DATA_HOME/pdm/python",
    "$XDG_DATA_HOME/pdm/venvs",
    "~/.rye/py",
    "~/.conda/envs",
    "$MAMBA_ROOT_PREFIX/envs",
    "$XDG_DATA_HOME/mamba/envs",
    "~/anaconda3/envs",
    "~/miniconda3/envs",
    "~/miniforge3/envs",
    "$SDKMAN_DIR/candidates/*",
    "~/.jdks",
];

/// The file in which conda lists the path of every environment that it has made.
pub const CONDA_ENVIRONMENT_LIST: &str = "~/.conda/environments.txt";
