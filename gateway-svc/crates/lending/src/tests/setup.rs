//! The proposed set-up, and the inputs of set-up commands.

use outrigger_workspace::pattern::Patterns;

use super::Home;
use crate::{setup_inputs, table::ECOSYSTEMS};

#[test]
fn a_fresh_clone_gets_an_install_for_each_lock_file_of_its_own() {
    let home = Home::ignoring("node_modules");
    home.touch(
        "pyproject.toml uv.lock requirements.txt examples/a/package.json examples/a/yarn.lock",
    );
    home.write("it's web/package.json", "");
    let lock = "\"resolved\": \"https://me:pw@npm.example.com/a.tgz\",\n\
                \"url\": \"https://funding.example.com\",\n\
                \"resolved\": \"http://127.0.0.1:4873/b.tgz\",\n\
                \"resolved\": \"https://*.example.com/c.tgz\",\n\"resolved\": \"packages/d\"";
    home.write("it's web/package-lock.json", lock);

    let found = home.discover();
    let both = r"uv sync --frozen && (cd './it'\''s web' && npm ci)";
    assert_eq!(found.proposed_setup.unwrap(), both);
    assert_eq!(found.registry_hosts, ["127.0.0.1:4873", "npm.example.com"]);

    home.write("it's web/node_modules/a/index.js", "");
    let found = home.discover();
    assert_eq!(found.proposed_setup.unwrap(), "uv sync --frozen");
    assert_eq!(found.setup_without_loan.unwrap(), both);
}

#[test]
fn every_proposed_command_has_its_lock_file_among_its_inputs_and_no_source() {
    for installer in ECOSYSTEMS.iter().flat_map(|row| row.installers) {
        let command = format!("(cd ./app && {})", installer.command);
        let inputs = setup_inputs(&command).unwrap_or_else(|| panic!("{command}"));
        let inputs = Patterns::parse(inputs.join("\n").as_bytes());
        assert!(
            inputs.covers(format!("app/{}", installer.lock).as_bytes()),
            "{command}"
        );
        assert!(!inputs.covers(b"app/main.py") && !inputs.covers(b"app/main.ts"));
    }
}

#[test]
fn only_a_command_that_is_known_exactly_has_inputs() {
    let known = [
        "CI=1 npm ci --registry http://127.0.0.1:4873 --ignore-scripts",
        "uv sync --extra test\r\ncargo fetch",
        "python3 -m venv .venv; . .venv/bin/activate; pip install -e '.[test]' pytest",
        "pip install -r requirements/dev.pip",
    ];
    for command in known {
        assert!(setup_inputs(command).is_some(), "{command}");
    }
    let unknown = [
        "npm ci && npm run build",
        "npm install ./packages/a",
        "yarn --silent build",
        "pip install .",
        "pip install -e. -rextra.pip",
        "uv sync --no-editable",
        "./scripts/npm ci",
        "npm ci $(cat flags)",
        "npm ci || ./fix",
        "cargo build",
        "echo 'unfinished",
    ];
    for command in unknown {
        assert_eq!(setup_inputs(command), None, "{command}");
    }
}

#[test]
fn a_box_with_no_loan_installs_from_the_users_mirror() {
    let mut home = Home::ignoring("");
    home.touch("requirements.txt");
    let settings = "[global]\nindex-url = https://me:pw@pip.example.com/simple\n";
    home.write("~/.config/pip/pip.conf", settings);
    home.set("UV_DEFAULT_INDEX", "https://uv.example.com");

    let command = home.discover().setup_without_loan.unwrap();
    let start = "export PIP_INDEX_URL='https://pip.example.com/simple' \
                 UV_DEFAULT_INDEX='https://uv.example.com' && python3 -m venv";
    assert!(command.starts_with(start), "{command}");
    assert!(setup_inputs(&command).is_some());
}

#[test]
fn an_environment_that_only_set_up_can_make_comes_first_on_the_path() {
    let mut home = Home::ignoring(".venv");
    home.touch("requirements.txt");
    home.set("PATH", "/usr/bin");
    assert_eq!(
        home.search_path(&home.discover()),
        [".venv/bin", "/usr/bin"]
    );

    // The user has one, and has not activated it.
    home.venv(".venv", "/usr/bin/python3");
    assert_eq!(
        home.search_path(&home.discover()),
        ["/usr/bin", ".venv/bin"]
    );
}
