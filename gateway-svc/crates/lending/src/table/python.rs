//! Python, with venv, uv, Poetry, Pipenv, PDM and conda.

use super::{
    Companion, Ecosystem, EnvironmentRule, Folder, Installer, RequiredProgram, SettingsFile,
    SettingsFormat, Variable,
    installations::{CONDA_MARKER, PRIVATE_PARTS, VENV_MARKER},
};

const PIP_KEYS: &[&str] = &["index-url", "extra-index-url", "trusted-host"];

// No download cache is lent. A virtual environment is complete in itself, and pip and uv key their
// caches by URL and not by what a lock file says.
pub const PYTHON: Ecosystem = Ecosystem {
    manifests: &[
        "pyproject.toml",
        "setup.py",
        "setup.cfg",
        "requirements.txt",
        "requirements-dev.txt",
        "Pipfile",
        "tox.ini",
    ],
    extensions: &["py"],
    required: &[
        RequiredProgram::new("python3", "python3 -c 'import json, zlib'"),
        RequiredProgram::new("uv", "uv --version").if_file("uv.lock"),
        RequiredProgram::new("poetry", "poetry --version").if_file("poetry.lock"),
    ],
    programs: &[
        "python",
        "python3.*",
        "pip",
        "pip3",
        "uv",
        "uvx",
        "poetry",
        "pipenv",
        "pdm",
        "hatch",
        "pytest",
        "tox",
        "nox",
        "coverage",
        "ruff",
        "mypy",
        "pyright",
        "black",
        "isort",
        "flake8",
        "pylint",
        "maturin",
        "cython",
    ],
    companions: &[
        Companion {
            name: "Python's user packages",
            places: &["$PYTHONUSERBASE/lib/python3.*/site-packages"],
            if_mentioned: None,
        },
        super::node::PLAYWRIGHT_BROWSERS,
    ],
    folders: &[
        Folder::dependencies("*")
            .holding(VENV_MARKER)
            .without(PRIVATE_PARTS),
        Folder::dependencies(".tox").without(&["*/log"]),
        Folder::dependencies(".nox"),
        Folder::dependencies("*.egg-info"),
        Folder::dependencies(".eggs"),
        // An editable install by meson-python or scikit-build imports from here.
        Folder::build("build/cp3*"),
    ],
    build_files: &["*.so"],
    generated_files: &[
        "uv.lock",
        "poetry.lock",
        "pdm.lock",
        "Pipfile.lock",
        ".python-version",
        ".pdm-python",
        "_version.py",
        "__version__.py",
        "version.py",
    ],
    environments: &[
        EnvironmentRule::Activated("VIRTUAL_ENV"),
        EnvironmentRule::Activated("UV_PROJECT_ENVIRONMENT"),
        EnvironmentRule::InPackage(".venv"),
        EnvironmentRule::InPackage("venv"),
        EnvironmentRule::ByPathHash("$POETRY_VIRTUALENVS_PATH"),
        EnvironmentRule::ByProjectFile("$WORKON_HOME"),
    ],
    program_folders: &[".venv/bin"],
    settings: &[
        SettingsFile {
            place: "$XDG_CONFIG_HOME/pip/pip.conf",
            format: SettingsFormat::Lines,
            keys: PIP_KEYS,
            moved_places: &[],
        },
        SettingsFile {
            place: "~/.pip/pip.conf",
            format: SettingsFormat::Lines,
            keys: PIP_KEYS,
            moved_places: &[],
        },
        SettingsFile {
            place: "$XDG_CONFIG_HOME/uv/uv.toml",
            format: SettingsFormat::Toml,
            keys: &[
                "index-url",
                "extra-index-url",
                "index.name",
                "index.url",
                "index.default",
                "index.explicit",
                "python-preference",
            ],
            moved_places: &[],
        },
        SettingsFile {
            place: "$XDG_CONFIG_HOME/pypoetry/config.toml",
            format: SettingsFormat::Toml,
            keys: &["cache-dir", "virtualenvs"],
            moved_places: &[
                ("cache-dir", "POETRY_CACHE_DIR"),
                ("virtualenvs.path", "POETRY_VIRTUALENVS_PATH"),
            ],
        },
    ],
    installers: &[
        Installer {
            lock: "uv.lock",
            if_file: None,
            command: "uv sync --frozen",
            url_markers: &["registry = ", "url = ", "git = "],
        },
        Installer {
            lock: "poetry.lock",
            if_file: None,
            command: "poetry install --no-interaction",
            url_markers: &["url = "],
        },
        Installer {
            lock: "pdm.lock",
            if_file: None,
            command: "pdm sync",
            url_markers: &["url = "],
        },
        Installer {
            lock: "Pipfile.lock",
            if_file: None,
            command: "pipenv sync --dev",
            url_markers: &["\"url\": "],
        },
        // Before Python 3.13 a virtual environment does not make git ignore it, and it would come
        // back as the agent's work.
        Installer {
            lock: "requirements-dev.txt",
            if_file: Some("requirements.txt"),
            command: "python3 -m venv .venv && echo '*' > .venv/.gitignore && \
                      .venv/bin/pip install -r requirements.txt -r requirements-dev.txt",
            url_markers: &["index-url", "-i "],
        },
        Installer {
            lock: "requirements.txt",
            if_file: None,
            command: "python3 -m venv .venv && echo '*' > .venv/.gitignore && \
                      .venv/bin/pip install -r requirements.txt",
            url_markers: &["index-url", "-i "],
        },
    ],
    variables: &[
        Variable::Installation("VIRTUAL_ENV", "bin/python"),
        Variable::Folder("UV_PROJECT_ENVIRONMENT"),
        Variable::Folder("UV_PYTHON_INSTALL_DIR"),
        Variable::Folder("POETRY_CACHE_DIR"),
        Variable::Folder("POETRY_VIRTUALENVS_PATH"),
        Variable::Folder("WORKON_HOME"),
        Variable::Folder("PYTHONUSERBASE"),
        Variable::Folder("PLAYWRIGHT_BROWSERS_PATH"),
        Variable::Plain("PYTHONPATH"),
        Variable::Plain("PIP_INDEX_URL"),
        Variable::Plain("PIP_EXTRA_INDEX_URL"),
        Variable::Plain("PIP_TRUSTED_HOST"),
        Variable::Plain("UV_DEFAULT_INDEX"),
        Variable::Plain("UV_INDEX_URL"),
    ],
    // `uv run` goes by the change time of `pyproject.toml`, which no copy keeps. It would build the
    // project again, and download the build's tools to do so.
    environment_variables: &[("UV_NO_SYNC", "1")],
    ..Ecosystem::EMPTY
};

pub const CONDA: Ecosystem = Ecosystem {
    manifests: &["environment.yml", "environment.yaml"],
    programs: &["conda", "mamba", "micromamba"],
    folders: &[Folder::dependencies("*")
        .holding(CONDA_MARKER)
        .without(PRIVATE_PARTS)],
    environments: &[
        EnvironmentRule::NamedIn("environment.yml"),
        EnvironmentRule::NamedIn("environment.yaml"),
    ],
    variables: &[Variable::Folder("MAMBA_ROOT_PREFIX")],
    ..Ecosystem::EMPTY
};
