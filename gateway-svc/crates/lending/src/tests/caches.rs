//! Which parts of download caches are lent.

use base64::{Engine, engine::general_purpose::STANDARD};

use super::{Home, list};

fn locked_crate(name: &str, version: &str, source: &str) -> String {
    format!(
        "[[package]]\r\nname = \"{name}\"\r\nversion = \"{version}\"\r\nsource = \"{source}\"\r\n"
    )
}

fn cache_crate(home: &Home, row: &str, folder: &str) {
    home.touch(&format!(
        "~/.cargo/registry/index/r-1/.cache/{row} ~/.cargo/registry/index/r-1/config.json
         ~/.cargo/registry/cache/r-1/{folder}.crate ~/.cargo/registry/src/r-1/{folder}/lib.rs"
    ));
}

#[test]
fn only_the_locked_crates_are_lent_even_to_a_trusted_project() {
    let mut home = Home::ignoring("Cargo.lock");
    cache_crate(&home, "3/l/log", "log-0.4.1");
    cache_crate(&home, "3/l/log", "log-0.3.0");
    cache_crate(&home, "se/cr/secret", "secret-1.0.0");
    home.touch("Cargo.toml ~/.cargo/registry/index/r-1/.cache/wi/na/winapi");
    let source = "sparse+https://example.com/";
    let lock = locked_crate("log", "0.4.1", source) + &locked_crate("WinApi", "0.3.9", source);
    home.write("Cargo.lock", &lock);
    home.trusted_caches.push(home.path("~/.cargo/registry"));

    let found = home.discover();
    let expected = "Cargo.lock ~/.cargo/registry/cache/r-1/log-0.4.1.crate
        ~/.cargo/registry/src/r-1/log-0.4.1 ~/.cargo/registry/index/r-1/config.json
        ~/.cargo/registry/index/r-1/.cache/3/l/log ~/.cargo/registry/index/r-1/.cache/wi/na/winapi";
    assert_eq!(home.copies(&found), list(expected));
    assert_eq!(
        found.summary,
        ["Cargo.lock", "crates (1) from ~/.cargo/registry"]
    );
    assert_eq!(found.registry_hosts, ["example.com"]);
}

#[test]
fn a_whole_cache_needs_trust() {
    let mut home = Home::ignoring("");
    home.touch("pom.xml ~/.m2/repository/org/a.jar ~/.m2/settings-security.xml");
    let found = home.discover();
    assert_eq!(home.copies(&found), list(""));
    assert_eq!(found.needs_trust, [home.path("~/.m2/repository")]);

    home.trusted_caches = found.needs_trust;
    let found = home.discover();
    assert_eq!(home.copies(&found), ["~/.m2/repository/org"]);
    assert!(found.needs_trust.is_empty());
}

#[test]
fn a_cache_that_is_the_home_is_never_lent() {
    let mut home = Home::ignoring("");
    home.touch("go.mod ~/notes");
    home.set("GOCACHE", "~");
    home.trusted_caches.push(home.path("~"));
    assert_eq!(home.copies(&home.discover()), list(""));
}

#[test]
fn a_git_dependency_is_lent_by_its_commit_and_without_its_remote() {
    let home = Home::ignoring("");
    home.touch(
        "Cargo.toml ~/.cargo/git/db/lib-1/config ~/.cargo/git/db/lib-1/FETCH_HEAD
         ~/.cargo/git/db/lib-2/HEAD ~/.cargo/git/checkouts/lib-1/abcdef1/.git/config
         ~/.cargo/git/checkouts/lib-1/1111111/x ~/.cargo/git/checkouts/lib-2/2222222/x",
    );
    let source = "git+https://example.com/team/lib.git?branch=main#abcdef1234";
    home.write("Cargo.lock", &locked_crate("lib", "1.0.0", source));
    let expected = "~/.cargo/git/db/lib-1 -~/.cargo/git/db/lib-1/config
        -~/.cargo/git/db/lib-1/FETCH_HEAD ~/.cargo/git/checkouts/lib-1/abcdef1
        -~/.cargo/git/checkouts/lib-1/abcdef1/.git/config";
    assert_eq!(home.copies(&home.discover()), list(expected));
}

#[test]
fn npm_and_yarn_packages_are_lent_by_hash_and_by_resolution() {
    let home = Home::ignoring("");
    let store = "~/.npm/_cacache/content-v2/sha512";
    let tarball = format!("{store}/ab/ab/{}", "ab".repeat(62));
    home.touch(&format!(
        "package.json {tarball} {store}/ab/ab/other ~/.npm/_cacache/index-v5/a"
    ));
    let hash = STANDARD.encode([0xab; 64]);
    home.write(
        "package-lock.json",
        &format!("{{\"integrity\": \"sha512-{hash}\"}}"),
    );
    let yarn = "~/.yarn/berry/cache";
    home.touch(&format!(
        "{yarn}/@a-b-npm-1.0.0-f00-10c0.zip {yarn}/@a-b-npm-2.0.0-f00-10c0.zip"
    ));
    home.write(
        "yarn.lock",
        "\"@a/b@npm:^1\":\n  resolution: \"@a/b@npm:1.0.0\"\n",
    );

    let expected = format!("{tarball} {yarn}/@a-b-npm-1.0.0-f00-10c0.zip");
    assert_eq!(home.copies(&home.discover()), list(&expected));
}

#[test]
fn go_modules_are_lent_from_where_the_users_settings_put_them() {
    let home = Home::ignoring("");
    home.write("~/.config/go/env", "GOPATH=~/gopath\n");
    let cache = "~/gopath/pkg/mod";
    let records = format!("{cache}/cache/download/example.com/!lib/@v");
    home.touch(&format!(
        "{cache}/example.com/!lib@v1.0.0/a.go {cache}/example.com/!lib@v0.9.0/a.go
         {records}/v1.0.0.mod {records}/v1.0.0.ziphash {records}/v0.9.0.mod {records}/v0.9.0.zip
         {cache}/cache/vcs/1/config"
    ));
    home.write("go.mod", "module app\nrequire example.com/Lib v1.0.0\n");
    let sums = "example.com/Lib v0.9.0/go.mod h1:a\nexample.com/Lib v1.0.0 h1:b\n\
                example.com/unused v1.0.0 h1:c\n";
    home.write("go.sum", sums);

    let found = home.discover();
    let expected = format!(
        "{cache}/example.com/!lib@v1.0.0 {records}/v1.0.0.mod {records}/v1.0.0.ziphash
         {records}/v0.9.0.mod"
    );
    assert_eq!(home.copies(&found), list(&expected));
    assert_eq!(found.proposed_setup, None);

    home.write(
        "go.mod",
        "module app\nrequire (\n\texample.com/unused v1.0.0\n)\n",
    );
    assert_eq!(home.discover().proposed_setup.unwrap(), "go mod download");
}

#[test]
fn a_lock_file_cannot_name_a_path_or_be_another_projects() {
    let home = Home::ignoring("");
    cache_crate(&home, "se/cr/secret", "secret-1.0.0");
    home.touch(
        "Cargo.toml go.mod package.json build.gradle other/Cargo.toml ~/go/pkg/mod/a@v1/x
         ~/go/pkg/b@v1/x ~/.npm/_cacache/content-v2/sha512/ab/ab/ab ~/.gradle/wrapper/dists/a/x",
    );
    let source = "registry+https://example.com/";
    let mut lock = locked_crate("../../src/r-1/secret", "1.0.0", source);
    lock += &locked_crate("secret", "1.0.0/..", source).replace("secret", "é");
    lock += &locked_crate("", "", source);
    lock += &locked_crate("..", "", "git+/#");
    home.write("Cargo.lock", &lock);
    home.write("go.sum", "../b v1 h1:a\na v1/.. h1:a\n~/go/pkg/b v1 h1:a\n");
    home.write("package-lock.json", "\"integrity\": \"sha512-q6ur\"");
    home.write(
        "gradle/wrapper/gradle-wrapper.properties",
        "distributionUrl=a/...zip",
    );
    home.write("~/elsewhere.lock", &locked_crate("secret", "1.0.0", source));
    home.link("other/Cargo.lock", "~/elsewhere.lock");
    assert_eq!(home.copies(&home.discover()), list(""));
}
