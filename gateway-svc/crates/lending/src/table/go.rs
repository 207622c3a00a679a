//! Go.

use super::{
    Cache, CacheLock, Ecosystem, Folder, Installer, RequiredProgram, SettingsFile, SettingsFormat,
    Variable,
};
use crate::caches::go;

pub const GO: Ecosystem = Ecosystem {
    manifests: &["go.mod"],
    required: &[RequiredProgram::new("go", "go version && go list fmt")],
    programs: &[
        "gofmt",
        "goimports",
        "golangci-lint",
        "gotestsum",
        "staticcheck",
        "stringer",
        "mockgen",
        "ginkgo",
        "protoc-gen-go*",
    ],
    folders: &[Folder::dependencies("vendor").beside_manifest()],
    generated_files: &["go.sum", "go.work", "go.work.sum"],
    caches: &[
        Cache {
            contents: "Go modules",
            place: "$GOMODCACHE",
            lock: Some(CacheLock {
                file: "go.sum",
                select: go::select_modules,
            }),
            whole: &[],
            left_out: &[],
        },
        // Its files are named by hashes that only the compiler can work out.
        Cache {
            contents: "compiled Go packages",
            place: "$GOCACHE",
            lock: None,
            whole: &["*"],
            left_out: &[],
        },
    ],
    settings: &[SettingsFile {
        place: "$XDG_CONFIG_HOME/go/env",
        format: SettingsFormat::Lines,
        keys: &[
            "CC",
            "CGO_*",
            "CXX",
            "GO111MODULE",
            "GOCACHE",
            "GOEXPERIMENT",
            "GOFLAGS",
            "GOMODCACHE",
            "GONOPROXY",
            "GONOSUMDB",
            "GOPATH",
            "GOPRIVATE",
            "GOPROXY",
            "GOSUMDB",
            "GOTOOLCHAIN",
        ],
        moved_places: &[
            ("GOCACHE", "GOCACHE"),
            ("GOMODCACHE", "GOMODCACHE"),
            ("GOPATH", "GOPATH"),
        ],
    }],
    installers: &[Installer {
        lock: "go.sum",
        if_file: None,
        command: "go mod download",
        url_markers: &[],
    }],
    signs_of_install: &["vendor", "vendor/modules.txt"],
    builds_from_cache: true,
    variables: &[
        Variable::Installation("GOROOT", "bin/go"),
        Variable::Folder("GOCACHE"),
        Variable::Folder("GOMODCACHE"),
        Variable::Folder("GOPATH"),
        Variable::Plain("CGO_ENABLED"),
        Variable::Plain("GOEXPERIMENT"),
        Variable::Plain("GOFLAGS"),
        Variable::Plain("GONOSUMDB"),
        Variable::Plain("GOPRIVATE"),
        Variable::Plain("GOPROXY"),
        Variable::Plain("GOSUMDB"),
        Variable::Plain("GOTOOLCHAIN"),
    ],
    ..Ecosystem::EMPTY
};
