//! Tests, builds and installs in a box, beside the same at home.

use std::{env, fmt::Write, net::SocketAddr, path::PathBuf};

use axum::{Router, extract::Path, routing::get};
use outrigger_tests::rig::{Project, Rig};
use serde_json::json;
use tokio::{net::TcpListener, task::spawn_blocking};

use super::{at_home, delete, first_commands, in_box, lending_rig, output};
use crate::{
    fixtures,
    report::{Report, Target, medians},
};

/// Enough for a build of a few seconds.
const MODULES: usize = 150;
const PACKAGES: usize = 450;
const FILES_IN_PACKAGE: usize = 20;
const TEST: &str = "cargo test --offline --lib 2>&1";
const CLEAN_BUILD: &str = "rm -rf target && cargo build --offline --quiet";
/// With an empty cache, so that every package is downloaded.
const INSTALL: &str = "rm -rf node_modules cache && npm ci --cache cache --no-audit --no-fund";
/// What a first test run may take besides its share, in milliseconds.
const FIRST_RUN_ALLOWANCE: f64 = 1000.0;

pub async fn build(report: &mut Report, runs: u32) {
    let rig = lending_rig().await;
    let default_home = || env::home_dir().expect("a home").join(".rustup").into();
    let rustup_home = env::var_os("RUSTUP_HOME").unwrap_or_else(default_home);
    rig.scratch.set_variable("RUSTUP_HOME", rustup_home);
    rig.serve().await;
    let project = rust_project(&rig);

    let mut samples = Vec::new();
    for _ in 0..runs {
        project.sh(TEST);
        let test_at_home = at_home(&project, TEST);
        first_commands(&rig, &["s".into()], &project, "true").await;
        let first_test = in_box(&rig, "s", TEST).await;
        let printed = output(&rig, "s").await;
        assert!(!printed.contains("Compiling"), "{printed}");

        let build_in_box = in_box(&rig, "s", CLEAN_BUILD).await;
        delete(&rig, "s").await;
        let build_at_home = at_home(&project, CLEAN_BUILD);
        samples.push([test_at_home, first_test, build_at_home, build_in_box]);
    }
    let [test_at_home, first_test, build_at_home, build_in_box] = medians(&samples);
    let target = Target::Within {
        times: 1.1 + FIRST_RUN_ALLOWANCE / test_at_home,
        of: test_at_home,
    };
    report.row("ready_first_test", first_test, "ms", target);
    let target = Target::Within {
        times: 1.05,
        of: build_at_home,
    };
    report.row("ready_clean_build", build_in_box, "ms", target);
}

pub async fn install(report: &mut Report, runs: u32) {
    let rig = lending_rig().await;
    let package = fixtures::sources(&rig, "mirror/package", FILES_IN_PACKAGE, 5000);
    package.write("package.json", "{}");
    package.sh("tar -C .. -czf ../package.tgz package");
    let mirror = serve_archive(package.path.with_extension("tgz")).await;
    rig.configure(&format!("profiles.sandbox.egress.agent = ['{mirror}']"));
    rig.serve().await;
    let project = node_project(&rig, mirror);
    first_commands(&rig, &["s".into()], &project, "true").await;

    let mut samples = Vec::new();
    for _ in 0..runs {
        // The mirror runs on this runtime, so the install must not block it.
        let home = rig.folder(&project.path);
        let direct = spawn_blocking(move || at_home(&home, INSTALL)).await;
        let through_proxy = in_box(&rig, "s", INSTALL).await;
        samples.push([direct.expect("the install"), through_proxy]);
    }
    let [direct, through_proxy] = medians(&samples);
    let target = Target::Within {
        times: 1.1,
        of: direct,
    };
    report.row("ready_install_through_proxy", through_proxy, "ms", target);
}

fn rust_project(rig: &Rig) -> Project {
    let project = rig.git_project("crate");
    project.write(
        "Cargo.toml",
        "[package]\nname = 'timed'\nedition = '2021'\n",
    );
    project.write(".gitignore", "target\n");
    let mut root = String::new();
    for number in 0..MODULES {
        writeln!(root, "pub mod m{number};").ok();
        let module = "
            #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
            pub struct Key(pub String);
            pub fn count(keys: Vec<Key>) -> usize { std::collections::BTreeSet::from_iter(keys).len() }
            #[test] fn counts() { assert_eq!(count(vec![Key(String::new()); 2]), 1); }";
        project.write(format!("src/m{number}.rs"), module);
    }
    project.write("src/lib.rs", root);
    project.sh("cargo generate-lockfile --offline");
    project.commit("Add a crate");
    project
}

fn node_project(rig: &Rig, mirror: SocketAddr) -> Project {
    let project = rig.git_project("app");
    let mut manifest = json!({ "name": "app", "dependencies": {} });
    let mut packages = json!({});
    for number in 0..PACKAGES {
        manifest["dependencies"][format!("p{number}")] = json!("1.0.0");
        let resolved = format!("http://{mirror}/p{number}.tgz");
        packages[format!("node_modules/p{number}")] =
            json!({ "version": "1.0.0", "resolved": resolved });
    }
    packages[""] = manifest.clone();
    let lock = json!({ "name": "app", "lockfileVersion": 3, "packages": packages });
    project.write("package.json", manifest.to_string());
    project.write("package-lock.json", lock.to_string());
    project.write(".npmrc", "update-notifier=false\n");
    project.write(".gitignore", "node_modules\ncache\n");
    project.commit("Depend on packages");
    project
}

/// Serves one archive under every name, until the benchmark ends.
async fn serve_archive(archive: PathBuf) -> SocketAddr {
    let bytes = bytes::Bytes::from(std::fs::read(archive).expect("the archive"));
    let router = Router::new().route("/{name}", get(async move |_: Path<String>| bytes));
    // A box reaches 127.0.0.1 without the proxy.
    let listener = TcpListener::bind("127.0.0.2:0").await.expect("a port");
    let address = listener.local_addr().expect("its address");
    tokio::spawn(async { axum::serve(listener, router).await });
    address
}
