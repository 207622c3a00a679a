//! Telling from a manifest that an install does more than fetch packages. It may then read any file
//! of the project.

use crate::shell;

/// Patterns for the files that [`reads_any_file`] can judge.
pub const MANIFESTS: &[&str] = &["package.json", "pyproject.toml", "*.txt", "*.in"];

/// The scripts of its own that a package runs as it is installed.
const INSTALL_SCRIPTS: &[&str] = &[
    "preinstall",
    "install",
    "postinstall",
    "prepublish",
    "preprepare",
    "prepare",
    "postprepare",
];
/// Programs that read no file of the project but the usual inputs.
const HARMLESS_PROGRAMS: &[&str] = &[
    "echo",
    "exit",
    "husky",
    "is-ci",
    "lefthook",
    "node-gyp",
    "only-allow",
    "patch-package",
    "simple-git-hooks",
    "true",
];
/// How a `pyproject.toml` starts a dependency on a folder.
const PATH_DEPENDENCIES: &[&str] = &["{ path =", "{path =", "{path=", "@ file:"];

/// Whether the manifest at this path has an install run the project's own code, or copy it.
pub fn reads_any_file(path: &[u8], content: &[u8]) -> bool {
    let text = String::from_utf8_lossy(content);
    let text = text.trim_start_matches('\u{feff}');
    if path.ends_with(b"package.json") {
        text.contains("\"file:") || has_install_script(text)
    } else if path.ends_with(b"pyproject.toml") {
        PATH_DEPENDENCIES.iter().any(|start| text.contains(start))
    } else if path.ends_with(b".txt") || path.ends_with(b".in") {
        text.lines().any(is_local_requirement)
    } else {
        false
    }
}

fn has_install_script(text: &str) -> bool {
    // No install accepts a manifest that is not JSON, so that one is test data.
    let manifest: serde_json::Value = serde_json::from_str(text).unwrap_or_default();
    let mut scripts = INSTALL_SCRIPTS
        .iter()
        .filter_map(|name| manifest["scripts"][name].as_str());
    scripts.any(|script| !is_harmless(script))
}

fn is_harmless(script: &str) -> bool {
    let Some(commands) = shell::split_commands(&script.replace("||", ";")) else {
        return false;
    };
    commands.iter().all(|words| {
        let program = words
            .iter()
            .find(|word| *word != "npx" && !word.starts_with('-'));
        program.is_some_and(|program| HARMLESS_PROGRAMS.contains(&program.as_str()))
    })
}

/// An editable install, which starts with `-e`, copies nothing.
fn is_local_requirement(line: &str) -> bool {
    let line = line.trim();
    let is_path = ["./", "../", ".["]
        .iter()
        .any(|start| line.starts_with(start));
    is_path || line == "." || line.contains("@ file:")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_install_that_runs_or_copies_the_projects_code_reads_any_file() {
        let cases = [
            (
                "package.json",
                r#"{"scripts": {"test": "node t.js"}}"#,
                false,
            ),
            (
                "package.json",
                r#"{"scripts": {"prepare": "is-ci || npx husky install"}}"#,
                false,
            ),
            (
                "a/package.json",
                r#"{"scripts": {"postinstall": "husky && node gen.js"}}"#,
                true,
            ),
            ("package.json", r#"{"dependencies": {"a": "file:a"}}"#, true),
            ("requirements.txt", "six==1.16\r\n-e .\r\n", false),
            ("requirements.txt", "six==1.16\r\n.[test]\r\n", true),
            (
                "pyproject.toml",
                "[tool.hatch.version]\npath = 'a.py'",
                false,
            ),
            ("pyproject.toml", "a = { path = 'libs/a' }", true),
        ];
        for (path, text, expected) in cases {
            assert_eq!(
                reads_any_file(path.as_bytes(), text.as_bytes()),
                expected,
                "{text}"
            );
        }
    }
}
