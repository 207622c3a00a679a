//! The build systems of C and C++, and the tools that a project of any language may use.

use super::{Ecosystem, Folder, RequiredProgram, Variable};

/// A sub-project that the build cloned, whose remote may have a password in its URL.
const CLONED_SETTINGS: &[&str] = &["_deps/*/.git/config", "_deps/*/.git/FETCH_HEAD"];

pub const MAKE: Ecosystem = Ecosystem {
    manifests: &["Makefile", "GNUmakefile", "makefile", "Makefile.am"],
    required: &[RequiredProgram::new("make", "make --version")],
    folders: &[
        Folder::build("build").without(CLONED_SETTINGS),
        Folder::build("obj"),
        Folder::build(".deps").anywhere(),
        Folder::build(".libs").anywhere(),
    ],
    // Without its `.d` file, an object would look fresh after a change to a header.
    build_files: &["*.o", "*.d", "*.a", "*.lo", "*.la", "*.so", "*.so.*"],
    ..Ecosystem::EMPTY
};

pub const AUTOTOOLS: Ecosystem = Ecosystem {
    manifests: &["configure.ac"],
    programs: &["autoconf", "autoreconf", "automake", "libtoolize"],
    folders: &[
        Folder::build("autom4te.cache"),
        Folder::build("build-aux"),
        Folder::build("m4"),
        Folder::build("*").holding("config.status"),
    ],
    generated_files: &[
        ".dirstamp",
        "Makefile",
        "Makefile.in",
        "aclocal.m4",
        "ar-lib",
        "compile",
        "config.guess",
        "config.h",
        "config.h.in",
        "config.status",
        "config.sub",
        "configure",
        "depcomp",
        "install-sh",
        "libtool",
        "libtool.m4",
        "lt*.m4",
        "ltmain.sh",
        "missing",
        "stamp-h1",
        "test-driver",
        "ylwrap",
    ],
    ..Ecosystem::EMPTY
};

const fn cmake_build(pattern: &'static str) -> Folder {
    Folder::build(pattern)
        .holding("CMakeCache.txt")
        .without(CLONED_SETTINGS)
}

pub const CMAKE: Ecosystem = Ecosystem {
    manifests: &["CMakeLists.txt"],
    required: &[RequiredProgram::new("cmake", "cmake --version")],
    folders: &[
        cmake_build("*").anywhere(),
        cmake_build("build/*"),
        cmake_build("out/build/*"),
    ],
    variables: &[
        Variable::Plain("CMAKE_PREFIX_PATH"),
        Variable::Plain("CMAKE_GENERATOR"),
    ],
    ..Ecosystem::EMPTY
};

pub const MESON: Ecosystem = Ecosystem {
    manifests: &["meson.build"],
    required: &[RequiredProgram::new("meson", "meson --version")],
    // Meson's test log lists the environment of the last run.
    folders: &[Folder::build("*")
        .holding("meson-private")
        .without(&["meson-logs/*"])],
    ..Ecosystem::EMPTY
};

/// The tools that mise manages are found without it. Its own program is lent for `mise run`.
pub const MISE: Ecosystem = Ecosystem {
    manifests: &["mise.toml", ".mise.toml"],
    programs: &["mise"],
    variables: &[Variable::Folder("MISE_DATA_DIR")],
    box_variables: &[
        ("MISE_TRUSTED_CONFIG_PATHS", "$WORKSPACE"),
        ("MISE_OFFLINE", "1"),
    ],
    ..Ecosystem::EMPTY
};

/// Compilers for native extensions, task runners, and the servers and browsers that tests start.
pub const ANY_PROJECT: Ecosystem = Ecosystem {
    programs: &[
        "cc",
        "c++",
        "gcc",
        "g++",
        "clang",
        "clang++",
        "ld.lld",
        "mold",
        "ccache",
        "make",
        "cmake",
        "ctest",
        "ninja",
        "pkg-config",
        "protoc",
        "buf",
        "just",
        "task",
        "jq",
        "rg",
        "shellcheck",
        "sqlite3",
        "psql",
        "pg_ctl",
        "pg_config",
        "redis-server",
        "mysqld",
        "mongod",
        "chromedriver",
        "geckodriver",
    ],
    generated_files: &[".tool-versions"],
    variables: &[
        Variable::Folder("XDG_CACHE_HOME"),
        Variable::Folder("XDG_CONFIG_HOME"),
        Variable::Folder("XDG_DATA_HOME"),
        Variable::Folder("CONDA_PREFIX"),
        Variable::Program("CC"),
        Variable::Program("CXX"),
        Variable::Program("AR"),
        Variable::Program("CHROME_BIN"),
        Variable::Plain("CFLAGS"),
        Variable::Plain("CPPFLAGS"),
        Variable::Plain("CXXFLAGS"),
        Variable::Plain("LDFLAGS"),
        Variable::Plain("LD_LIBRARY_PATH"),
        Variable::Plain("PKG_CONFIG_PATH"),
    ],
    ..Ecosystem::EMPTY
};
