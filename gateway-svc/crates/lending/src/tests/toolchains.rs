//! Which programs and installations are lent.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
};

use super::{Home, list};

fn node(home: &Home, prefix: &str) {
    home.programs(&format!("{prefix}/bin/node"));
    home.touch(&format!("{prefix}/include/node/node.h"));
}

#[test]
fn a_shim_gives_way_to_the_version_that_it_would_pick() {
    let mut home = Home::ignoring("");
    for version in ["3.9.1", "3.12.9", "3.12.10", "3.13.0"] {
        home.python(&format!("~/.pyenv/versions/{version}"));
    }
    home.programs("~/.pyenv/shims/python3 ~/bin/deploy");
    home.write("~/.pyenv/version", "3.9.1\n");
    home.set("PATH", "~/bin:~/.pyenv/shims:.:");
    home.touch("a.py");
    assert_eq!(home.mounts(&home.discover()), ["~/.pyenv/versions/3.9.1"]);

    home.write(".python-version", "\u{feff}3.12\r\n");
    let found = home.discover();
    assert_eq!(home.mounts(&found), ["~/.pyenv/versions/3.12.10"]);
    let path = [".venv/bin", "~/.pyenv/versions/3.12.10/bin"];
    assert_eq!(home.search_path(&found), path);
    assert_eq!(found.summary, ["python3 3.12.10"]);

    home.set("PYENV_VERSION", "3.13.0");
    assert_eq!(home.mounts(&home.discover()), ["~/.pyenv/versions/3.13.0"]);
}

#[test]
fn a_version_file_cannot_name_a_path() {
    let mut home = Home::ignoring("");
    home.python("~/private");
    home.touch("a.py ~/.pyenv/versions/3.1/x ~/.pyenv/shims/x ~/.asdf/installs/python/3.1/x");
    home.touch("~/.local/share/mise/installs/python/3.1/x ~/.nvm/versions/node/v1/x");
    home.set("PATH", "~/.pyenv/shims:~/.asdf/shims");
    for version in ["../../private", "../../../private", "~/private", "..", "."] {
        home.write(".python-version", version);
        home.write(".nvmrc", version);
        let tools = format!("python {version} path:{version}\n.. ..\n{version} bin");
        home.write(".tool-versions", &tools);
        home.write("mise.toml", &format!("[tools]\npython = '{version}'"));
        let found = home.discover();
        assert_eq!(home.mounts(&found), list(""), "{version}");
        let warning = ".python-version names a version that pyenv has not installed.";
        assert!(found.warnings.contains(&warning.into()), "{found:?}");
    }
}

#[test]
fn mise_and_asdf_lend_what_the_project_pins_and_not_the_users_other_tools() {
    let mut home = Home::ignoring("");
    node(&home, "~/.asdf/installs/nodejs/22.1.0");
    node(&home, "~/.asdf/installs/nodejs/20.1.0");
    home.programs(
        "~/.asdf/installs/golang/1.22.0/go/bin/go ~/.asdf/installs/vault/1.0/bin/vault
         ~/.local/share/mise/installs/terraform/1.9.2/terraform",
    );
    home.write(
        "~/.tool-versions",
        "nodejs 20.1.0\nvault 1.0\ngolang 1.22.0",
    );
    home.write("web/.tool-versions", "nodejs 22.1.0 # the current one");
    home.write("mise.toml", "[tools]\nterraform = { version = '1.9' }");
    home.touch("web/package.json go.mod");
    home.set("PATH", "~/.asdf/shims");

    let found = home.discover();
    let expected = "~/.asdf/installs/nodejs/22.1.0 ~/.asdf/installs/golang/1.22.0
        ~/.local/share/mise/installs/terraform/1.9.2";
    assert_eq!(home.mounts(&found), list(expected));
    let path = [
        "~/.asdf/installs/nodejs/22.1.0/bin",
        "~/.asdf/installs/golang/1.22.0/go/bin",
        "~/.local/share/mise/installs/terraform/1.9.2",
    ];
    assert_eq!(home.search_path(&found), path);
}

#[test]
fn the_shells_node_wins_over_the_projects_and_a_link_of_one_shell_is_resolved() {
    let mut home = Home::ignoring("");
    node(&home, "~/.nvm/versions/node/v18.2.0");
    node(
        &home,
        "~/.local/share/fnm/node-versions/v22.1.0/installation",
    );
    home.touch("web/package.json");
    home.write(".nvmrc", "18");
    home.working_directory = "web";
    assert_eq!(
        home.mounts(&home.discover()),
        ["~/.nvm/versions/node/v18.2.0"]
    );

    let shell_link = home.folder.path().join("run/fnm_multishells/1");
    let installation = "~/.local/share/fnm/node-versions/v22.1.0/installation";
    home.link(shell_link.to_str().unwrap(), installation);
    home.set("PATH", &format!("{}/bin", shell_link.display()));
    let found = home.discover();
    assert_eq!(
        home.mounts(&found),
        ["~/.local/share/fnm/node-versions/v22.1.0"]
    );
    assert_eq!(home.links(&found), list(""));
    let path = [
        format!("{installation}/bin"),
        "web/node_modules/.bin".into(),
    ];
    assert_eq!(home.search_path(&found), path);
}

#[test]
fn a_linked_tool_brings_its_environment_and_interpreter_but_not_its_neighbours() {
    let mut home = Home::ignoring("");
    let tool = "~/.local/share/pipx/venvs/poetry";
    home.python("~/pythons/3.12");
    home.venv(tool, "~/pythons/3.12/bin/python3");
    home.script(
        &format!("{tool}/bin/poetry"),
        &format!("#!{tool}/bin/python\n"),
    );
    home.link(
        "~/.local/bin/poetry",
        "../share/pipx/venvs/poetry/bin/poetry",
    );
    home.programs("~/.local/bin/uv ~/.local/bin/deploy ~/.local/bin/cargo");
    home.touch("pyproject.toml");
    home.set("PATH", "~/.local/bin");

    let found = home.discover();
    let expected = format!("{tool} ~/pythons/3.12 ~/.local/bin/uv");
    assert_eq!(home.mounts(&found), list(&expected));
    assert_eq!(home.links(&found), ["~/.local/bin/poetry"]);
    assert_eq!(home.search_path(&found), [".venv/bin", "~/.local/bin"]);
}

#[test]
fn a_toolchain_installed_straight_into_the_home_or_dot_local_is_lent_in_parts() {
    let mut home = Home::ignoring("");
    home.python("~/.local");
    node(&home, "~");
    home.touch("~/lib/node_modules/npm/package.json ~/lib/node_modules/mine/package.json");
    home.script(
        "~/lib/node_modules/npm/bin/npm-cli.js",
        "#!/usr/bin/env node\n",
    );
    home.link("~/bin/npm", "../lib/node_modules/npm/bin/npm-cli.js");
    home.touch("a.py package.json ~/.local/share/keyrings/login");
    home.set("PATH", "~/.local/bin:~/bin");

    let expected = "~/.local/bin/python3.12 ~/.local/lib/python3.12 ~/bin/node ~/include/node
        ~/lib/node_modules/npm";
    assert_eq!(home.mounts(&home.discover()), list(expected));
}

#[test]
fn the_private_parts_of_an_installation_stay_home() {
    let mut home = Home::ignoring("");
    home.python("~/conda");
    home.touch(
        "a.py ~/conda/.condarc ~/conda/envs/other/x ~/conda/pkgs/x ~/conda/etc/npmrc
         ~/conda/etc/fonts/x ~/conda/conda-meta/python-dateutil-2.9.0-0.json
         ~/conda/conda-meta/python-3.12.4-h1.json",
    );
    home.link("~/conda/lib64", "lib");
    home.set("PATH", "~/conda/bin");

    let found = home.discover();
    let expected = "~/conda/bin ~/conda/lib ~/conda/etc/fonts";
    assert_eq!(home.mounts(&found), list(expected));
    assert_eq!(home.links(&found), ["~/conda/lib64"]);
    assert_eq!(home.made_file(&found, "~/conda/conda-meta/history"), "");
    assert_eq!(found.summary, ["python3 3.12.4"]);
}

#[test]
fn no_toolchain_holds_or_lies_in_the_gateways_files() {
    let mut home = Home::ignoring("");
    home.python("~/tools");
    home.programs("~/gateway/bin/uv");
    home.touch("a.py ~/tools/share/api-key");
    home.private_paths = vec![home.path("~/tools/share/api-key"), home.path("~/gateway")];
    home.set("PATH", "~/tools/bin:~/gateway/bin");

    let found = home.discover();
    let expected = "~/tools/bin/python3.12 ~/tools/lib/python3.12";
    assert_eq!(home.mounts(&found), list(expected));
    assert!(found.warnings[0].starts_with("~/gateway/bin/uv lies among"));
}

#[test]
fn what_a_projects_environment_names_is_lent_only_from_a_store() {
    let mut home = Home::ignoring(".venv");
    home.python("~/.local/share/uv/python/cpython-3.12.4-linux");
    home.python("~/private");
    home.touch("a/pyproject.toml b/pyproject.toml c/pyproject.toml d/pyproject.toml");
    home.venv(
        "a/.venv",
        "~/.local/share/uv/python/cpython-3.12.4-linux/bin/python3",
    );
    home.venv("b/.venv", "~/private/bin/python3");
    home.venv("~/other/.venv", "~/private/bin/python3");
    home.link("c/.venv", "~/other/.venv");
    home.write("d/.venv/pyvenv.cfg", "home = ~/private/bin");
    // Activating an environment does not make its links the user's own.
    home.set("PATH", "~/project/b/.venv/bin:~/project/c/.venv/bin");
    home.set("VIRTUAL_ENV", "~/project/c/.venv");

    let found = home.discover();
    let expected = ["~/.local/share/uv/python/cpython-3.12.4-linux"];
    assert_eq!(home.mounts(&found), expected);
    assert_eq!(home.copies(&found), list("a/.venv b/.venv c/.venv d/.venv"));
    let warning = "c/.venv leads to ~/other/.venv, which is in no known toolchain store, so the \
                   box does not have it.";
    assert!(found.warnings.contains(&warning.into()), "{found:?}");
}

#[test]
fn environments_in_stores_are_found_for_their_own_project_only() {
    let home = Home::ignoring("");
    home.python("~/.pyenv/versions/3.12.1");
    let python = "~/.pyenv/versions/3.12.1/bin/python3";
    let hash = crate::toolchains::poetry_hash(&home.root);
    let poetry = format!("~/.cache/pypoetry/virtualenvs/app-{hash}-py3.12");
    home.venv(&poetry, python);
    home.venv("~/.cache/pypoetry/virtualenvs/app-AAAAAAAA-py3.12", python);
    for (name, project) in [("app-1", "~/project\n"), ("app-2", "~/other")] {
        home.venv(&format!("~/.local/share/virtualenvs/{name}"), python);
        home.write(
            &format!("~/.local/share/virtualenvs/{name}/.project"),
            project,
        );
    }
    home.touch("pyproject.toml ~/envs/lab/conda-meta/history ~/envs/lab/bin/python");
    home.write("~/.conda/environments.txt", "~/envs/lab\n~\n");
    home.write("environment.yml", "name: lab\n");

    let found = home.discover();
    let copies = format!("{poetry} ~/.local/share/virtualenvs/app-1");
    assert_eq!(home.copies(&found), list(&copies));
    assert_eq!(
        home.mounts(&found),
        list("~/.pyenv/versions/3.12.1 ~/envs/lab/bin")
    );
    assert_eq!(found.loan.variables["UV_NO_SYNC"], "1");
}

#[test]
fn rustup_runs_in_the_box_without_the_rest_of_cargos_home() {
    let mut home = Home::ignoring("");
    home.programs("~/.cargo/bin/rustup ~/.cargo/bin/cargo-nextest ~/.cargo/bin/my-tool");
    home.link("~/.cargo/bin/cargo", "rustup");
    home.touch("Cargo.toml ~/.cargo/credentials.toml ~/.rustup/toolchains/stable/bin/cargo");
    let settings = "default_toolchain = 'stable'\n[overrides]\n'~/project' = 'a'\n'~/other' = 'b'";
    home.write("~/.rustup/settings.toml", settings);
    home.set("PATH", "~/.cargo/bin");

    let found = home.discover();
    let expected = "~/.cargo/bin/rustup ~/.cargo/bin/cargo-nextest ~/.rustup/toolchains";
    assert_eq!(home.mounts(&found), list(expected));
    assert_eq!(home.links(&found), ["~/.cargo/bin/cargo"]);
    let made = home.made_file(&found, "~/.rustup/settings.toml");
    let expected = "default_toolchain = \"stable\"\n\n[overrides]\n\"~/project\" = \"a\"\n";
    assert_eq!(made, home.expand(expected));
    assert_eq!(found.probes.len(), 1);
    assert_eq!(found.probes[0].name, "cargo");
}

#[test]
fn go_hands_over_to_the_toolchain_that_the_module_names() {
    let mut home = Home::ignoring("");
    let downloaded = "~/go/pkg/mod/golang.org/toolchain@v0.0.1-go1.23.4.linux-amd64";
    home.programs(&format!(
        "~/sdk/go/bin/go ~/sdk/go/pkg/tool/x {downloaded}/bin/go"
    ));
    home.set("PATH", "~/sdk/go/bin");
    home.write("go.mod", "module app\n\ngo 1.23\n");
    assert_eq!(home.mounts(&home.discover()), ["~/sdk/go"]);

    home.write("go.mod", "module app\n\ngo 1.23\n\ntoolchain go1.23.4\n");
    let found = home.discover();
    assert_eq!(home.mounts(&found), [downloaded]);
    assert_eq!(found.summary, ["go 1.23.4"]);
}

#[test]
fn a_home_behind_a_link_keeps_both_of_its_paths() {
    let mut home = Home::ignoring("");
    home.link("~/../alias", "home");
    home.python("~/python");
    home.touch("a.py package.json");
    home.write("~/.npmrc", "registry=https://example.com/");
    home.set("HOME", home.path("~/../alias").to_str().unwrap());
    home.set("PATH", home.path("~/../alias/python/bin").to_str().unwrap());

    let found = home.discover();
    assert_eq!(found.loan.home, home.home);
    assert_eq!(found.loan.links[0].path, home.path("~/../alias"));
    assert_eq!(home.mounts(&found), ["~/python"]);
    assert!(home.made_file(&found, "~/.npmrc").contains("example.com"));
}

#[test]
fn a_circle_of_links_or_of_interpreters_ends() {
    let mut home = Home::ignoring("");
    home.link("~/bin/python3", "python");
    home.link("~/bin/python", "python3");
    home.script("~/bin/pip", "#!~/bin/tox");
    home.script("~/bin/tox", "#!/usr/bin/env -S pip --flag");
    home.touch("a.py");
    home.set("PATH", "~/bin");
    assert_eq!(home.mounts(&home.discover()), list("~/bin/pip ~/bin/tox"));
}

#[test]
fn a_toolchain_that_a_box_could_not_run_is_named_in_a_warning_and_not_as_lent() {
    let mut home = Home::ignoring("");
    let prefix = "~/.nvm/versions/node/v18.0.0";
    node(&home, prefix);
    home.touch("package.json");
    home.set("PATH", &format!("{prefix}/bin"));
    fs::set_permissions(home.path(prefix), Permissions::from_mode(0o700)).unwrap();
    assert_eq!(home.discover().summary, ["node 18.0.0"]);

    home.box_is_another_user = true;
    let found = home.discover();
    assert_eq!(home.mounts(&found), list(""));
    assert_eq!(found.summary, list(""));
    assert!(found.warnings[0].contains(prefix), "{found:?}");
}
