//! What is lent to a box, and what stays home.

use std::path::PathBuf;

use outrigger_tests::rig::{Account, Project, Rig, tree};

use super::{exec, output_of, settings::assert_has};

/// Every file that must stay home holds this word.
const PRIVATE: &str = "kept-at-home";
const NODE: &str = ".nvm/versions/node/v99.0.0";
const CRATES: &str = ".cargo/registry";

async fn lending_rig(account: Account) -> Rig {
    let rig = Rig::as_account(account).await;
    rig.configure("profiles.sandbox.lend = 'auto'");
    rig
}

/// A home with a toolchain and caches, and with credentials and other projects' code among them.
fn furnish_home(rig: &Rig) -> Project {
    let home = rig.folder(rig.scratch.user_home());
    home.write(
        format!("{NODE}/bin/node"),
        "#!/bin/sh\necho the lent node\n",
    );
    home.sh(&format!("chmod +x {NODE}/bin/node"));
    let path = format!("{}/{NODE}/bin:/usr/local/bin:/usr/bin:/bin", home.dir());
    rig.scratch.set_variable("PATH", path);

    home.write(format!("{CRATES}/index/mirror/config.json"), "{}");
    home.write(
        format!("{CRATES}/cache/mirror/wanted-1.0.0.crate"),
        "wanted\n",
    );
    home.write(
        ".npmrc",
        format!("registry=https://example.com/\n//example.com/:_authToken={PRIVATE}\n"),
    );
    home.write(
        ".cargo/config.toml",
        format!("[registry]\ntoken = '{PRIVATE}'\n"),
    );
    for name in [
        "diary.txt",
        ".ssh/id_ed25519",
        ".local/share/notes",
        ".cargo/credentials.toml",
        "other/node_modules/demo/index.js",
        &format!("{CRATES}/cache/mirror/other-1.0.0.crate"),
        &format!("{NODE}/etc/npmrc"),
    ] {
        home.write(name, PRIVATE);
    }
    home
}

/// A monorepo with its packages installed, and with ignored files that are none of a box's business.
fn installed_project(rig: &Rig) -> Project {
    let project = rig.git_project("app");
    project.write("package.json", "{}");
    project.write("web/package.json", "{}");
    project.write("Cargo.toml", "[package]\nname = 'app'\n");
    let lock = "[[package]]\nname = \"wanted\"\nversion = \"1.0.0\"\nsource = \"sparse+https://example.com/\"\n";
    project.write("Cargo.lock", lock);
    project.write(".gitignore", "node_modules\ndist\n.env\n*.sqlite\n");
    project.commit("Use Node and Rust");

    project.write("node_modules/demo/index.js", "demo\n");
    project.write("web/node_modules/ui/index.js", "ui\n");
    for name in [
        ".env",
        "customers.sqlite",
        "web/dist/baked.js",
        "node_modules/.cache/baked.js",
    ] {
        project.write(name, PRIVATE);
    }
    project
}

async fn a_box_has_what_the_project_needs_and_nothing_else(account: Account) {
    let rig = lending_rig(account).await;
    let home = furnish_home(&rig);
    let project = installed_project(&rig);
    let before = tree(&home.path);
    rig.serve().await;
    rig.run("s", &project, "sandbox", &exec("true")).await;

    let look = format!(
        "pwd; node; cat node_modules/demo/index.js web/node_modules/ui/index.js ~/.npmrc \
         ~/{CRATES}/cache/mirror/wanted-1.0.0.crate; git status --short"
    );
    let expected = format!(
        "{}\nthe lent node\ndemo\nui\nregistry=https://example.com/\nwanted",
        project.dir()
    );
    assert_eq!(output_of(&rig, "s", &look).await, expected);
    let search =
        "grep -rls 'kept-at-hom[e]' ~ /tmp /etc /var/tmp /proc/self/environ; echo searched";
    assert_eq!(output_of(&rig, "s", search).await, "searched");

    let work = format!(
        "set -e; git mv web site; git mv src lib; git commit -qm Move; echo changed > site/node_modules/ui/index.js
         rm -rf node_modules ~/.cargo; echo new > ~/diary.txt
         echo changed 2>/dev/null > ~/{NODE}/bin/node || echo read-only"
    );
    assert_eq!(output_of(&rig, "s", &work).await, "read-only");
    assert_eq!(tree(&home.path), before);
    assert_eq!(
        rig.anchor("s").await.git(["log", "-1", "--format=%s"]),
        "Move"
    );
    let anchor = tree(&rig.anchor("s").await.path);
    let is_lent = |path: &&PathBuf| path.iter().any(|name| name == "node_modules");
    assert_eq!(anchor.keys().find(is_lent), None);
    assert!(anchor.contains_key(&PathBuf::from("site/package.json")));
}

#[tokio::test]
async fn a_box_of_the_current_account_borrows_only_what_the_project_needs() {
    a_box_has_what_the_project_needs_and_nothing_else(Account::Current).await;
}

#[tokio::test]
async fn a_box_of_an_ordinary_account_borrows_only_what_the_project_needs() {
    a_box_has_what_the_project_needs_and_nothing_else(Account::Ordinary).await;
}

#[tokio::test]
async fn a_link_in_the_repository_opens_nothing_of_the_home() {
    let rig = lending_rig(Account::Ordinary).await;
    let home = furnish_home(&rig);
    home.write("papers/pyvenv.cfg", PRIVATE);
    home.write("papers/bin/python", PRIVATE);
    let project = rig.git_project("app");
    project.write("package.json", "{}");
    project.write("pyproject.toml", "");
    project.write(".nvmrc", "../../../papers\n");
    project.sh("ln -s ../papers .venv; ln -s ../other/node_modules node_modules");
    project.commit("Point at the home");
    rig.serve().await;

    rig.run("s", &project, "sandbox", &exec("true")).await;
    let search = "grep -Rls 'kept-at-hom[e]' ~; echo searched";
    assert_eq!(output_of(&rig, "s", search).await, "searched");
    let shown = rig.cli(["project", "show", "--dir", project.dir()]).await;
    assert_has(&shown.ok(), &[".venv leads to ~/papers"]);
}

#[tokio::test]
async fn with_no_lock_file_a_cache_is_lent_only_once_it_is_trusted() {
    let rig = lending_rig(Account::Current).await;
    let home = rig.folder(rig.scratch.user_home());
    home.write(".m2/repository/org/demo/demo.jar", "jar\n");
    let settings = format!(
        "<settings><servers><server><password>{PRIVATE}</password></server></servers></settings>"
    );
    home.write(".m2/settings.xml", settings);
    let project = rig.git_project("app");
    project.write("pom.xml", "<project/>");
    project.commit("Use Maven");
    rig.serve().await;

    let look = "cat ~/.m2/repository/org/demo/demo.jar 2>/dev/null; grep -rls 'kept-at-hom[e]' ~; echo end";
    rig.run("s", &project, "sandbox", &exec("true")).await;
    assert_eq!(output_of(&rig, "s", look).await, "end");
    rig.cli(["project", "trust", "--dir", project.dir()])
        .await
        .ok();
    assert_eq!(output_of(&rig, "s", look).await, "jar\nend");
}

/// A project whose `dist` and `node_modules` are lent.
fn built_project(rig: &Rig) -> Project {
    let project = rig.git_project("app");
    project.write("package.json", "{}");
    project.write(".gitignore", "node_modules\ndist\n");
    project.commit("Use Node");
    project.write("node_modules/demo/index.js", "demo\n");
    project.write("dist/app.js", "built\n");
    project
}

#[tokio::test]
async fn keys_deep_in_build_output_stay_home() {
    let rig = lending_rig(Account::Ordinary).await;
    let project = built_project(&rig);
    project.write("dist/certs/server.pem", "-----BEGIN PRIVATE KEY-----\n");
    project.write("dist/config/.env", PRIVATE);
    rig.serve().await;
    rig.run("s", &project, "sandbox", &exec("true")).await;
    let listed = output_of(
        &rig,
        "s",
        "find dist /opt/outrigger/lent/*/dist -type f -printf '%P\\n'",
    )
    .await;
    assert_eq!(listed, "app.js\napp.js");
}

#[tokio::test]
async fn a_session_is_lent_nothing_that_it_does_not_ignore_and_hears_of_a_checkout_that_has_moved_on()
 {
    let rig = lending_rig(Account::Current).await;
    let project = built_project(&rig);
    rig.serve().await;
    rig.run("s", &project, "sandbox", &exec("true")).await;
    rig.cli(["env", "destroy", "--all"]).await.ok();

    project.write(".gitignore", "node_modules\ndist\n/lib/\n");
    project.write("lib/later.js", "");
    project.write("package.json", r#"{"name": "other"}"#);
    project.commit("Move on");
    let status = output_of(&rig, "s", "git status --short; cat dist/app.js").await;
    assert_eq!(status, "built");
    let mut told = rig.entries("s").await;
    told.retain(|entry| {
        entry
            .text
            .contains(r#"files in ".gitignore", "package.json""#)
    });
    let kinds: Vec<_> = told.iter().map(|entry| &entry.kind).collect();
    assert_eq!(kinds, ["notice", "note"]);
}

#[tokio::test]
async fn lent_files_that_one_session_changed_reach_no_other() {
    let rig = lending_rig(Account::Current).await;
    let project = built_project(&rig);
    rig.serve().await;
    rig.run(
        "first",
        &project,
        "sandbox",
        &exec("echo broken > dist/app.js"),
    )
    .await;
    rig.cli(["move", "first", "--to", "local"]).await.ok();

    rig.run("second", &project, "sandbox", &exec("true")).await;
    assert_eq!(output_of(&rig, "second", "cat dist/app.js").await, "built");
    rig.cli(["move", "first", "--to", "sandbox"]).await.ok();
    assert_eq!(output_of(&rig, "first", "cat dist/app.js").await, "broken");
}

#[tokio::test]
async fn old_files_that_are_moved_into_a_lent_folder_are_kept_once_git_stops_ignoring_it() {
    for overlay in [true, false] {
        let rig = lending_rig(Account::Ordinary).await;
        rig.configure(&format!(
            "profiles.sandbox = {{ setup = 'true', settings.overlay = {overlay} }}"
        ));
        let project = built_project(&rig);
        rig.serve().await;
        rig.run("first", &project, "sandbox", &exec("true")).await;

        let work = ": > .gitignore; mv src README.md dist";
        rig.run("s", &project, "sandbox", &exec(work)).await;
        let kept = tree(&rig.anchor("s").await.path);
        let kept: Vec<_> = kept.keys().filter_map(|path| path.to_str()).collect();
        assert_eq!(
            kept,
            [
                ".gitignore",
                "dist/README.md",
                "dist/src/lib.txt",
                "package.json"
            ]
        );
    }
}
