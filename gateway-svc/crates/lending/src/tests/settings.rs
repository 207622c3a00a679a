//! The settings and variables that a box gets. `hunter2` stands for every credential.

use super::Home;
use crate::{caller_environment, urls};

#[test]
fn mirrors_reach_the_box_and_credentials_do_not() {
    let home = Home::ignoring("");
    home.touch("package.json pyproject.toml Cargo.toml pom.xml go.mod");
    let npm = "registry=https://me:hunter2@npm.example.com/ ; hunter2\r\n\
               //npm.example.com/:_authToken=hunter2\r\n_auth = hunter2\r\n\
               @work:registry=https://example.com:8443/\r\n@b:registry=https://example.com/${KEY}";
    home.write("~/.npmrc", npm);
    let yarn = "npmRegistryServer: \"https://npm.example.com\"\nnpmAuthToken: hunter2\n\
                npmScopes:\n  work:\n    npmAuthToken: hunter2\n    nodeLinker: hunter2\n";
    home.write("~/.yarnrc.yml", yarn);
    let pip = "[global]\nextra-index-url =\n  https://hunter2@py.example.com/simple\n\
               proxy = http://me:hunter2@proxy.example.com\n[other]\npassword = hunter2";
    home.write("~/.config/pip/pip.conf", pip);
    let cargo = "[registries.work]\nindex = 'sparse+https://rs.example.com/'\ntoken = 'hunter2'\n\
                 [env]\nKEY = 'hunter2'\n[source.a]\ntoken = 'hunter2'\n\
                 [build]\nrustflags = ['-C', 'debuginfo=0']\ntarget-dir = '/hunter2'";
    home.write("~/.cargo/config.toml", cargo);
    let maven = "<settings><servers><server><id>a</id><password>hunter2</password></server>\
                 </servers><!-- <mirror><id>hunter2</id></mirror> --><mirrors><mirror><id>a</id>\
                 <mirrorOf>*</mirrorOf><url>https://mvn.example.com/</url></mirror></mirrors>";
    home.write("~/.m2/settings.xml", maven);
    home.write(
        "~/.config/go/env",
        "GOPROXY=https://a:hunter2@go.example.com,direct",
    );

    let found = home.discover();
    assert!(!format!("{found:?}").contains("hunter2"), "{found:#?}");
    let expected = [
        (
            "~/.npmrc",
            "registry=https://npm.example.com/\n@work:registry=https://example.com:8443/\n",
        ),
        (
            "~/.yarnrc.yml",
            "npmRegistryServer: \"https://npm.example.com\"\n",
        ),
        (
            "~/.config/pip/pip.conf",
            "[global]\nextra-index-url =\n  https://py.example.com/simple\n",
        ),
        (
            "~/.config/go/env",
            "GOPROXY=https://go.example.com,direct\n",
        ),
    ];
    for (path, text) in expected {
        assert_eq!(home.made_file(&found, path), text);
    }
    let cargo = home.made_file(&found, "~/.cargo/config.toml");
    assert!(cargo.contains("rs.example.com") && cargo.contains("debuginfo=0"));
    let maven = home.made_file(&found, "~/.m2/settings.xml");
    assert!(maven.contains("<mirror><id>a</id><mirrorOf>*</mirrorOf>"));
    let hosts = "example.com example.com:8443 go.example.com mvn.example.com npm.example.com
        py.example.com rs.example.com";
    assert_eq!(found.registry_hosts, super::list(hosts));
}

#[test]
fn a_url_loses_its_user_and_is_dropped_for_a_token() {
    let cases = [
        (
            "https://a:p@ss@example.com/x",
            Some("https://example.com/x"),
        ),
        (
            "https://a:p,w'd@example.com/x",
            Some("https://example.com/x"),
        ),
        ("https://a:p/w@example.com/x", Some("https://example.com/x")),
        (
            "https://example.com/@scope/x",
            Some("https://example.com/@scope/x"),
        ),
        (
            "https://example.com/api/npm-remote-virtual/",
            Some("https://example.com/api/npm-remote-virtual/"),
        ),
        (
            "http://a.example.com,http://u:p@b.example.com",
            Some("http://a.example.com,http://b.example.com"),
        ),
        ("https://example.com/x?key=1", None),
        ("https://example.com/Xy7fK2mPq9RtZw4L/team/", None),
        ("https://example.com/t/0123456789abcdef0123/", None),
    ];
    for (url, expected) in cases {
        assert_eq!(urls::without_credentials(url).as_deref(), expected, "{url}");
    }
}

#[test]
fn only_toolchain_variables_are_kept_with_a_session() {
    let given = [
        ("ASDF_NODEJS_VERSION", "22"),
        ("AWS_SECRET_ACCESS_KEY", "hunter2"),
        ("CARGO_REGISTRY_TOKEN", "hunter2"),
        ("PATH", "/bin"),
        ("PIP_INDEX_URL", "https://me:hunter2@example.com/simple"),
    ];
    let kept = caller_environment(given.map(|(a, b)| (a.into(), b.into())).into_iter());
    let values: Vec<_> = kept.variables.values().collect();
    assert_eq!(values, ["22", "/bin", "https://example.com/simple"]);
}

#[test]
fn a_variable_that_names_what_the_box_lacks_is_not_passed_on() {
    let mut home = Home::ignoring("");
    home.touch("Cargo.toml pom.xml ~/jdk/lib/jvm.cfg");
    home.programs("~/jdk/bin/java");
    home.set("JAVA_HOME", "~/jdk");
    home.set("MAVEN_HOME", "~/gone");
    home.set("CARGO_TARGET_DIR", "/mnt/shared-target");
    home.set("RUSTFLAGS", "-D warnings");
    home.set("GOFLAGS", "-race");

    let found = home.discover();
    let names: Vec<_> = found.loan.variables.keys().collect();
    assert_eq!(names, ["JAVA_HOME", "RUSTFLAGS", "RUSTUP_AUTO_INSTALL"]);
    assert_eq!(home.mounts(&found), ["~/jdk"]);
}
