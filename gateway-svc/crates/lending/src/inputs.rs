//! The files that the usual set-up commands read. A snapshot is used again while they are the same.
//!
//! A pattern too many costs a needless set-up, and one too few gives a stale box. So each list errs
//! on the long side, and a command that is not known exactly has no list.

use std::collections::BTreeSet;

use crate::{files, shell};

/// The files that choose a toolchain's version.
const VERSION_FILES: &[&str] = &[".tool-versions", "mise.toml", ".mise.toml"];
const NODE: &[&str] = &[
    "package.json",
    "package-lock.json",
    "npm-shrinkwrap.json",
    "pnpm-lock.yaml",
    "pnpm-workspace.yaml",
    ".pnpmfile.cjs",
    "yarn.lock",
    ".yarnrc",
    ".yarnrc.yml",
    ".yarn/",
    "bun.lock",
    "bun.lockb",
    "bunfig.toml",
    ".npmrc",
    ".nvmrc",
    ".node-version",
    "patches/",
    "*.tgz",
    "*.prisma",
    "*.gyp",
];
const PYTHON: &[&str] = &[
    "pyproject.toml",
    "setup.py",
    "setup.cfg",
    "*.lock",
    "pylock*.toml",
    "Pipfile",
    "uv.toml",
    "poetry.toml",
    ".python-version",
    "*.txt",
    "*.in",
    "*.whl",
];
/// What an install compiles, if a package of the project has a native extension.
const NATIVE_SOURCES: &[&str] = &[
    "*.c",
    "*.cc",
    "*.cpp",
    "*.h",
    "*.hpp",
    "*.pyx",
    "*.pxd",
    "*.rs",
    "Cargo.toml",
    "meson.build",
];
const RUST: &[&str] = &[
    "Cargo.toml",
    "Cargo.lock",
    ".cargo/",
    "rust-toolchain",
    "rust-toolchain.toml",
];
const GO: &[&str] = &["go.mod", "go.sum", "go.work", "go.work.sum"];
const MAVEN: &[&str] = &["pom.xml", ".mvn/", "mvnw"];
/// Options that make an install copy the project's own code.
const COPYING_OPTIONS: &[&str] = &["--no-editable", "--install-links"];

/// The first words of a command that takes only options after them, and what it reads.
const COMMANDS: &[(&str, &[&[&str]])] = &[
    ("npm ci", &[NODE, NATIVE_SOURCES]),
    ("npm install", &[NODE, NATIVE_SOURCES]),
    ("npm i", &[NODE, NATIVE_SOURCES]),
    ("pnpm install", &[NODE, NATIVE_SOURCES]),
    ("pnpm i", &[NODE, NATIVE_SOURCES]),
    ("yarn install", &[NODE, NATIVE_SOURCES]),
    ("yarn", &[NODE, NATIVE_SOURCES]),
    ("bun install", &[NODE, NATIVE_SOURCES]),
    ("corepack enable", &[]),
    ("uv sync", &[PYTHON, NATIVE_SOURCES]),
    ("uv venv", &[PYTHON]),
    ("poetry install", &[PYTHON, NATIVE_SOURCES]),
    ("poetry sync", &[PYTHON, NATIVE_SOURCES]),
    ("pdm install", &[PYTHON, NATIVE_SOURCES]),
    ("pdm sync", &[PYTHON, NATIVE_SOURCES]),
    ("pipenv install", &[PYTHON, NATIVE_SOURCES]),
    ("pipenv sync", &[PYTHON, NATIVE_SOURCES]),
    ("cargo fetch", &[RUST]),
    ("go mod download", &[GO]),
    ("mvn dependency:go-offline", &[MAVEN]),
    ("mvnw dependency:go-offline", &[MAVEN]),
];

/// Patterns, in the syntax of `.gitignore`, for the files that the result of a set-up command
/// depends on. `None` for a command that is not one of the usual ones.
pub fn setup_inputs(command: &str) -> Option<Vec<String>> {
    let mut patterns: BTreeSet<String> = VERSION_FILES.iter().map(|name| (*name).into()).collect();
    for words in shell::split_commands(command)? {
        // Leading words such as `CI=1` set variables.
        let words = words.iter().map(String::as_str);
        let mut words: Vec<&str> = words.skip_while(|word| word.contains('=')).collect();
        if let Some(program) = words.first_mut() {
            *program = tool_name(program)?;
        }
        patterns.extend(inputs_of_command(&words)?);
    }
    Some(patterns.into_iter().collect())
}

/// The name of a program. `None` for a script of the project's own, whatever it is called.
fn tool_name(program: &str) -> Option<&str> {
    let (folder, name) = program.rsplit_once('/').unwrap_or(("", program));
    let is_installed = folder.is_empty() || folder.starts_with('/') || folder.ends_with("venv/bin");
    if !is_installed && name != "mvnw" {
        return None;
    }
    Some(match name {
        "pip3" => "pip",
        _ if name.starts_with("python") => "python",
        _ => name,
    })
}

fn inputs_of_command(words: &[&str]) -> Option<Vec<String>> {
    match words {
        [] | ["cd" | "echo" | "export" | "mkdir" | "set" | "true", ..] => Some(Vec::new()),
        ["." | "source", script] if script.ends_with("venv/bin/activate") => Some(Vec::new()),
        ["python", "-m", "venv", ..] => Some(vec![".python-version".into()]),
        ["python", "-m", "pip", "install", arguments @ ..]
        | ["uv", "pip", "install", arguments @ ..]
        | ["pip", "install", arguments @ ..] => inputs_of_pip(arguments),
        _ => inputs_of_listed_command(words),
    }
}

fn inputs_of_listed_command(words: &[&str]) -> Option<Vec<String>> {
    let (options, subcommand): (Vec<&str>, Vec<&str>) =
        words.iter().partition(|word| word.starts_with('-'));
    if options
        .iter()
        .any(|option| COPYING_OPTIONS.contains(option))
    {
        return None;
    }
    // What follows the subcommand may be an option's value, such as a registry or a group.
    let value_count = words
        .windows(2)
        .filter(|pair| pair[0].starts_with("--") && is_option_value(pair[0], pair[1]))
        .count();
    let subcommand = subcommand.get(..subcommand.len().checked_sub(value_count)?)?;
    let subcommand = subcommand.join(" ");
    let (_, lists) = COMMANDS.iter().find(|(known, _)| *known == subcommand)?;
    let patterns = lists.iter().copied().flatten();
    Some(patterns.map(|pattern| (*pattern).into()).collect())
}

fn is_option_value(option: &str, word: &str) -> bool {
    let takes_value = [
        "--extra",
        "--group",
        "--with",
        "--without",
        "--only",
        "--omit",
        "--python",
    ];
    !word.starts_with('-') && (takes_value.contains(&option) || word.contains("://"))
}

fn inputs_of_pip(arguments: &[&str]) -> Option<Vec<String>> {
    let mut patterns: Vec<&str> = PYTHON.to_vec();
    let mut previous = "";
    for argument in arguments {
        let is_path = argument.starts_with('.') || argument.contains('/');
        match previous {
            "-e" | "--editable" => patterns.extend(NATIVE_SOURCES),
            "-r" | "--requirement" | "-c" | "--constraint" => {
                let name = argument.rsplit('/').next().unwrap_or(argument);
                if !files::is_plain_name(name) || name.contains(['*', '?', '[', '!']) {
                    return None;
                }
                // Such a file may itself hold `-e .`.
                patterns.extend(NATIVE_SOURCES);
                patterns.push(name);
            }
            _ if is_joined_option(argument) => return None,
            // A plain install of a folder copies all of its code.
            _ if is_path && !argument.contains("://") => return None,
            _ => {}
        }
        previous = argument;
    }
    Some(patterns.into_iter().map(String::from).collect())
}

/// Whether a word is an option of pip's that names a file, with that file in the same word.
fn is_joined_option(word: &str) -> bool {
    let options = [
        "-e",
        "-r",
        "-c",
        "--editable=",
        "--requirement=",
        "--constraint=",
    ];
    options
        .iter()
        .any(|option| word.starts_with(option) && word != *option)
}
