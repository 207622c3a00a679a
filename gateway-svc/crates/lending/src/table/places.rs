//! The variables that say where tools keep their files.

/// Each variable, with the place that it stands for when the caller has not set it.
pub const DEFAULT_PLACES: &[(&str, &str)] = &[
    ("XDG_CACHE_HOME", "~/.cache"),
    ("XDG_CONFIG_HOME", "~/.config"),
    ("XDG_DATA_HOME", "~/.local/share"),
    ("ASDF_DATA_DIR", "~/.asdf"),
    ("CARGO_HOME", "~/.cargo"),
    ("COREPACK_HOME", "$XDG_CACHE_HOME/node/corepack"),
    ("CYPRESS_CACHE_FOLDER", "$XDG_CACHE_HOME/Cypress"),
    ("FNM_DIR", "$XDG_DATA_HOME/fnm"),
    ("GOCACHE", "$XDG_CACHE_HOME/go-build"),
    ("GOENV_ROOT", "~/.goenv"),
    ("GOMODCACHE", "$GOPATH/pkg/mod"),
    ("GOPATH", "~/go"),
    ("GRADLE_USER_HOME", "~/.gradle"),
    ("JENV_ROOT", "~/.jenv"),
    ("MAMBA_ROOT_PREFIX", "~/micromamba"),
    // Maven has no such variable. Its settings move this place.
    ("MAVEN_REPOSITORY", "~/.m2/repository"),
    ("MISE_DATA_DIR", "$XDG_DATA_HOME/mise"),
    ("NODENV_ROOT", "~/.nodenv"),
    ("NPM_CONFIG_CACHE", "~/.npm"),
    ("NVM_DIR", "~/.nvm"),
    ("PLAYWRIGHT_BROWSERS_PATH", "$XDG_CACHE_HOME/ms-playwright"),
    ("PNPM_HOME", "$XDG_DATA_HOME/pnpm"),
    ("POETRY_CACHE_DIR", "$XDG_CACHE_HOME/pypoetry"),
    ("POETRY_VIRTUALENVS_PATH", "$POETRY_CACHE_DIR/virtualenvs"),
    ("PUPPETEER_CACHE_DIR", "~/.cache/puppeteer"),
    ("PYENV_ROOT", "~/.pyenv"),
    ("PYTHONUSERBASE", "~/.local"),
    ("RUSTUP_HOME", "~/.rustup"),
    ("SDKMAN_DIR", "~/.sdkman"),
    ("UV_PYTHON_INSTALL_DIR", "$XDG_DATA_HOME/uv/python"),
    ("WORKON_HOME", "$XDG_DATA_HOME/virtualenvs"),
    ("YARN_GLOBAL_FOLDER", "~/.yarn/berry"),
];

/// Folders that hold the files of many programs. None is lent whole, nor is a folder above one.
pub const SHARED_PLACES: &[&str] = &[
    "~",
    "~/.local",
    "~/.local/bin",
    "~/.local/lib",
    "~/.local/state",
    "$XDG_CACHE_HOME",
    "$XDG_CONFIG_HOME",
    "$XDG_DATA_HOME",
    "$CARGO_HOME",
    "$GRADLE_USER_HOME",
    "~/.m2",
];

/// Folders of credentials. Nothing in one is lent.
pub const CREDENTIAL_PLACES: &[&str] = &[
    "~/.aws",
    "~/.azure",
    "~/.docker",
    "~/.gnupg",
    "~/.kube",
    "~/.password-store",
    "~/.ssh",
    "$XDG_CONFIG_HOME/gcloud",
    "$XDG_CONFIG_HOME/gh",
    "$XDG_CONFIG_HOME/git",
];

/// The folders that every sandbox has.
pub const SYSTEM_FOLDERS: &[&str] = &[
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/nix/store",
    "/etc/alternatives",
];
