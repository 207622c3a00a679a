//! How to tell where a program's installation starts, and what in it is private.

/// A kind of folder that holds a program with all that it needs.
pub struct InstallationKind {
    /// A pattern for a path that only the top folder of such an installation has.
    pub marker: &'static str,
    /// Patterns for what to lend in its place when that folder also holds other things, as
    /// `~/.local` does.
    pub parts: &'static [&'static str],
}

/// The file that makes a folder a virtual environment of Python.
pub const VENV_MARKER: &str = "pyvenv.cfg";
/// The folder in which conda records the packages of an environment.
pub const CONDA_MARKER: &str = "conda-meta";

/// Folders whose programs depend on one another. These are looked for first, since an installation
/// of one tool may lie inside.
pub const PREFIXES: &[InstallationKind] = &[
    kind(VENV_MARKER, &["bin", "lib", "lib64", VENV_MARKER]),
    kind(CONDA_MARKER, &["bin", "lib"]),
    // Homebrew.
    kind("Cellar", &["Cellar", "bin", "include", "lib", "opt"]),
];

/// The installations of single tools.
pub const TOOLS: &[InstallationKind] = &[
    kind(
        "lib/python*/os.py",
        &["lib/python*", "lib/libpython*", "include/python*"],
    ),
    kind("lib/pypy*/os.py", &["lib/pypy*"]),
    kind("include/node/node.h", &["include/node"]),
    kind(
        "lib/rustlib",
        &["lib/rustlib", "lib/librustc*", "lib/libLLVM*"],
    ),
    // Go, a JDK, Maven and Gradle.
    kind("pkg/tool", &["pkg/tool", "pkg/include"]),
    kind("lib/jvm.cfg", &[]),
    kind("jre/lib/rt.jar", &[]),
    kind("bin/m2.conf", &[]),
    kind("lib/gradle-launcher*", &[]),
    kind("share/cmake*/Modules", &["share/cmake*"]),
    kind("lib/clang", &["lib/clang", "lib/libclang*", "lib/libLLVM*"]),
    kind("libexec/gcc", &["libexec/gcc", "lib/gcc", "include/c++"]),
    // Yarn's own installer.
    kind("bin/yarn.js", &[]),
];

/// Patterns for what stays home of any installation: settings that may hold credentials, other
/// projects' environments and downloads, and the data of servers.
pub const PRIVATE_PARTS: &[&str] = &[
    ".condarc",
    ".env",
    ".git",
    ".mambarc",
    "bin/postactivate",
    "bin/preactivate",
    // It records the URLs of channels, and the variables of `conda env config vars`.
    CONDA_MARKER,
    "condarc",
    "condarc.d",
    "conf/settings.xml",
    "envs",
    "etc/conda/activate.d/env_vars*",
    "etc/conda/env_vars.d",
    "etc/gitconfig",
    "etc/npmrc",
    "gradle.properties",
    "init.d/*.gradle*",
    "pip.conf",
    "pkgs",
    "src/*/.git/config",
    "var",
];

const fn kind(marker: &'static str, parts: &'static [&'static str]) -> InstallationKind {
    InstallationKind { marker, parts }
}
