//! Which ignored paths of a checkout are lent.

use super::{Home, list, stayed_home};

#[test]
fn only_recognised_ignored_paths_of_a_monorepo_are_lent() {
    let home = Home::ignoring("node_modules target dist .next *.egg-info _version.py data *.log");
    home.touch(
        "web/package.json web/node_modules/a/index.js web/node_modules/.cache/x web/dist/app.js
         web/.next/server.js core/Cargo.toml core/target/debug/app core/target/debug/incremental/x
         api/pyproject.toml api/src/api.egg-info/PKG-INFO api/src/api/_version.py
         dist/release.tar data/customers.csv debug.log target/notes",
    );
    // The environment ignores itself, as uv's and those of Python 3.13 do.
    home.touch("api/env/pyvenv.cfg api/env/pip.conf api/env/lib/a.py");
    home.write("api/env/.gitignore", "*");

    let found = home.discover();
    let lent = "web/node_modules -web/node_modules/.cache web/dist core/target
        -core/target/debug/incremental api/src/api.egg-info api/src/api/_version.py api/env
        -api/env/pip.conf";
    assert_eq!(home.copies(&found), list(lent));
    assert_eq!(
        stayed_home(&found),
        list("web/.next dist data debug.log target")
    );
}

#[test]
fn a_folder_that_git_does_not_ignore_travels_and_is_not_lent() {
    let home = Home::ignoring("");
    home.touch("package.json node_modules/a/index.js dist/app.js");
    assert_eq!(home.copies(&home.discover()), list(""));
}

#[test]
fn the_ignored_part_of_a_folder_with_tracked_files_is_lent() {
    let home = Home::ignoring("build/* !build/.keep .yarn");
    home.touch("package.json build/.keep build/app.js build/.env.local .yarn/cache/a.zip .yarn/x");
    home.git("add .");
    home.touch("Makefile");
    // The stray `.env.local` might have been read by the build.
    assert_eq!(home.copies(&home.discover()), list(".yarn/cache"));

    std::fs::remove_file(home.path("build/.env.local")).unwrap();
    assert_eq!(
        home.copies(&home.discover()),
        list(".yarn/cache build/app.js")
    );
}

#[test]
fn what_is_ignored_in_a_tracked_vendor_folder_stays_home() {
    let home = Home::ignoring("*.db");
    home.touch("go.mod Cargo.toml vendor/acme/t.go vendor/acme/customers.db");
    home.git("add .");
    let found = home.discover();
    assert_eq!(home.copies(&found), list(""));
    assert_eq!(stayed_home(&found), list("vendor/acme/customers.db"));
}

#[test]
fn a_tracked_marker_does_not_make_a_folder_lendable() {
    let home = Home::ignoring("private/*");
    home.touch("CMakeLists.txt a.py private/CMakeCache.txt private/pyvenv.cfg private/keys.json");
    home.git("add --force private/CMakeCache.txt private/pyvenv.cfg");
    assert_eq!(home.copies(&home.discover()), list(""));
}

#[test]
fn output_that_may_hold_env_values_stays_home_even_if_another_row_knows_it() {
    let home = Home::ignoring(".env node_modules build target");
    home.touch(".env package.json Makefile Cargo.toml node_modules/a/x build/app.js target/app");
    let found = home.discover();
    assert_eq!(home.copies(&found), list("node_modules target"));
    assert_eq!(stayed_home(&found), list(".env build"));
    assert!(found.warnings[0].contains("contents of .env"), "{found:?}");

    home.write("Cargo.toml", "[dependencies]\ndotenvy_macro = '1'");
    assert_eq!(home.copies(&home.discover()), list("node_modules"));
}

#[test]
fn output_that_copies_an_ignored_resource_stays_home() {
    let home = Home::ignoring("target local.properties .DS_Store");
    home.touch("pom.xml src/A.java src/.DS_Store target/classes/A.class target/surefire-reports/a");
    let lent = list("target -target/surefire-reports");
    assert_eq!(home.copies(&home.discover()), lent);

    home.touch("src/main/resources/local.properties");
    assert_eq!(home.copies(&home.discover()), list(""));
}

#[test]
fn secrets_repositories_and_the_gateways_files_in_a_lent_folder_stay_home() {
    let mut home = Home::ignoring("target node_modules dist");
    home.touch(
        "Cargo.toml package.json target/app target/id_rsa target/.git/config dist/gateway/db
         node_modules/.npmrc node_modules/process.env/index.js",
    );
    home.private_paths.push(home.path("dist/gateway"));
    let lent = "target -target/id_rsa -target/.git node_modules -node_modules/.npmrc";
    assert_eq!(home.copies(&home.discover()), list(lent));
}

#[test]
fn what_the_user_excludes_is_not_lent() {
    let mut home = Home::ignoring("target node_modules");
    home.touch("Cargo.toml package.json target/app node_modules/a/x node_modules/@work/b/x");
    home.touch("node_modules/c/fixtures/x");
    home.excluded = list("/target/ node_modules/@work/ /node_modules/*/fixtures");
    let lent = "node_modules -node_modules/@work -node_modules/c/fixtures";
    assert_eq!(home.copies(&home.discover()), list(lent));
}

#[test]
fn objects_are_lent_with_their_dependency_files() {
    let home = Home::ignoring("*.o *.d app config.h");
    home.touch("Makefile src/a.c src/a.o src/a.d app config.h conf.d/site");
    let found = home.discover();
    assert_eq!(home.copies(&found), list("src/a.o src/a.d"));
    assert_eq!(stayed_home(&found), list("app config.h conf.d"));
}

#[test]
fn a_submodules_dependencies_are_lent() {
    let home = Home::ignoring("");
    home.git("init --quiet ui");
    home.write("ui/.gitignore", "node_modules");
    home.touch("ui/package.json ui/node_modules/a/index.js");
    home.git("-C ui add .");
    home.git("-C ui -c user.name=Test -c user.email=test@example.com commit --quiet -m Start");
    home.git("add ui");
    assert_eq!(home.copies(&home.discover()), list("ui/node_modules"));
}

#[test]
fn a_plain_folder_lends_none_of_its_files_but_gets_its_toolchain() {
    let home = Home::plain();
    home.python("~/.pyenv/versions/3.12.1");
    home.venv("env", "~/.pyenv/versions/3.12.1/bin/python3");
    home.touch("requirements.txt package.json package-lock.json node_modules/a/Cargo.toml");
    let found = home.discover();
    assert_eq!(home.copies(&found), list(""));
    assert_eq!(home.mounts(&found), list("~/.pyenv/versions/3.12.1"));
    assert_eq!(found.proposed_setup, None);
}

#[test]
fn paths_outside_the_project_are_named_and_not_lent() {
    let home = Home::ignoring("node_modules");
    home.touch("~/lib/Cargo.toml ~/linked/package.json ~/notes/a inner/Cargo.toml package.json");
    let manifest = "a = { path = '../../lib' }\nb = { path = '../inner' }\nreadme = '../../notes'";
    home.write("app/Cargo.toml", manifest);
    home.link("node_modules/linked", "../../linked");
    home.link("notes", "~/notes");
    home.link("inside", "inner");
    home.git("add .");

    let found = home.discover();
    let ending = "which is outside the project and is not in the box.";
    let expected = [
        format!("app/Cargo.toml leads to ~/lib, {ending}"),
        format!("node_modules/linked leads to ~/linked, {ending}"),
        format!("notes leads to ~/notes, {ending}"),
    ];
    assert_eq!(found.warnings, expected);
    assert_eq!(home.mounts(&found), list(""));
}

#[test]
fn a_pipe_in_place_of_a_lock_file_and_a_broken_repository_do_not_stop_discovery() {
    let home = Home::ignoring("");
    home.touch("Cargo.toml");
    let mode = rustix::fs::Mode::RWXU;
    let pipe = rustix::fs::FileType::Fifo;
    rustix::fs::mknodat(rustix::fs::CWD, home.path("Cargo.lock"), pipe, mode, 0).unwrap();
    assert_eq!(home.discover().warnings, list(""));

    home.write(".git/index", "not an index");
    let warnings = home.discover().warnings;
    assert!(warnings[0].starts_with("Nothing is lent"), "{warnings:?}");
}

#[test]
fn ignored_files_among_sources_stay_home_whatever_their_folder_is_called() {
    let home = Home::ignoring("*.local.js certs *.o dist");
    home.touch("package.json Makefile lib/index.js build/Dockerfile dist/app.js");
    home.git("add .");
    home.touch("lib/config.local.js build/certs/server.key build/main.o");
    let found = home.discover();
    assert_eq!(home.copies(&found), list("dist build/main.o"));
    assert_eq!(stayed_home(&found), list("lib/config.local.js build/certs"));
}
