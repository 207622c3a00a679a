//! Rust, with Cargo and rustup.

use super::{
    BakesEnv, Cache, CacheLock, Companion, Ecosystem, Folder, Installer, RequiredProgram,
    SettingsFile, SettingsFormat, Variable,
};
use crate::caches::cargo;

/// Incremental state is most of a `target` folder, and Cargo does not need it to find a build
/// fresh.
const NOT_NEEDED_IN_TARGET: &[&str] = &["*/incremental", "*/*/incremental"];

/// The keys that decide what Cargo builds and where packages come from. `env` may hold secrets, and
/// a `build.target-dir` is shared with other projects.
const CARGO_KEYS: &[&str] = &[
    "alias",
    "build.incremental",
    "build.jobs",
    "build.rustc-wrapper",
    "build.rustdocflags",
    "build.rustflags",
    "build.target",
    "profile",
    "registries.*.index",
    "registries.*.protocol",
    "resolver",
    "source",
    "target.*.linker",
    "target.*.runner",
    "target.*.rustdocflags",
    "target.*.rustflags",
    "unstable",
];

pub const RUST: Ecosystem = Ecosystem {
    manifests: &["Cargo.toml"],
    required: &[RequiredProgram::new(
        "cargo",
        "cargo --version && rustc --version",
    )],
    programs: &[
        "rustc",
        "rustdoc",
        "rustfmt",
        "rustup",
        "clippy-driver",
        "cargo-*",
        "sccache",
        "wasm-pack",
        "wasm-bindgen*",
    ],
    companions: &[Companion {
        name: "rustup's toolchains",
        places: &["$RUSTUP_HOME/toolchains"],
        if_mentioned: None,
    }],
    folders: &[
        Folder::build("target").without(NOT_NEEDED_IN_TARGET),
        Folder::build("*")
            .holding(".rustc_info.json")
            .without(NOT_NEEDED_IN_TARGET),
        Folder::dependencies("vendor").beside_manifest(),
    ],
    generated_files: &["Cargo.lock", "rust-toolchain", "rust-toolchain.toml"],
    bakes_env: BakesEnv::IfMentioned(&[
        "dotenv_codegen",
        "dotenvy_macro",
        "dotenv-build",
        "load-dotenv",
    ]),
    caches: &[
        Cache {
            contents: "crates",
            place: "$CARGO_HOME/registry",
            lock: Some(CacheLock {
                file: "Cargo.lock",
                select: cargo::select_crates,
            }),
            whole: &["cache", "src", "index/*/.cache", "index/*/config.json"],
            left_out: &[],
        },
        Cache {
            contents: "git dependencies",
            place: "$CARGO_HOME/git",
            lock: Some(CacheLock {
                file: "Cargo.lock",
                select: cargo::select_repositories,
            }),
            whole: &[],
            // These hold the URL that was fetched, which may have a password in it.
            left_out: &[
                "db/*/config",
                "db/*/FETCH_HEAD",
                "db/*/logs",
                "checkouts/*/*/.git/config",
                "checkouts/*/*/.git/FETCH_HEAD",
                "checkouts/*/*/.git/logs",
                "checkouts/*/*/.git/modules",
            ],
        },
    ],
    settings: &[
        SettingsFile {
            place: "$CARGO_HOME/config.toml",
            format: SettingsFormat::Toml,
            keys: CARGO_KEYS,
            moved_places: &[],
        },
        SettingsFile {
            place: "$CARGO_HOME/config",
            format: SettingsFormat::Toml,
            keys: CARGO_KEYS,
            moved_places: &[],
        },
        SettingsFile {
            place: "$RUSTUP_HOME/settings.toml",
            format: SettingsFormat::Toml,
            keys: &[
                "version",
                "profile",
                "default_toolchain",
                "default_host_triple",
                "overrides.$WORKSPACE",
            ],
            moved_places: &[],
        },
    ],
    installers: &[Installer {
        lock: "Cargo.lock",
        if_file: None,
        command: "cargo fetch --locked",
        // A `registry+` source is a registry's name, and says nothing of where its files are.
        url_markers: &["source = \"sparse+", "source = \"git+"],
    }],
    // A build downloads only the crates of its own platform, so a cache is seldom complete.
    signs_of_install: &["target", "vendor"],
    builds_from_cache: true,
    variables: &[
        Variable::Folder("CARGO_HOME"),
        Variable::Folder("RUSTUP_HOME"),
        Variable::Folder("CARGO_TARGET_DIR"),
        Variable::Program("RUSTC_WRAPPER"),
        Variable::Plain("RUSTUP_TOOLCHAIN"),
        Variable::Plain("RUSTFLAGS"),
        Variable::Plain("RUSTDOCFLAGS"),
        Variable::Plain("CARGO_BUILD_TARGET"),
        Variable::Plain("CARGO_INCREMENTAL"),
    ],
    // The toolchains are read-only, so an install could only fail later and less clearly.
    box_variables: &[("RUSTUP_AUTO_INSTALL", "0")],
    ..Ecosystem::EMPTY
};
