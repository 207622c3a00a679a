//! Reading version files, and finding the installations that they name.
//!
//! A repository writes these files, so their text never becomes part of a path. It only picks among
//! the names that a manager's folder really has.

use std::path::{Path, PathBuf};

use crate::{
    files,
    machine::Machine,
    table::managers::{Layout, PROGRAM_FOLDERS, TOOL_ALIASES, VersionManager},
};

/// One version that a file or a variable asks for.
pub struct WantedVersion {
    /// The tool's name. Empty for a manager that has only one tool.
    pub tool: String,
    /// A version, the start of one, or a name such as `latest`.
    pub version: String,
}

/// What a version file asks for, in order.
pub fn parse_version_file(manager: &VersionManager, name: &str, text: &str) -> Vec<WantedVersion> {
    if name.ends_with(".toml") {
        return parse_mise_tools(text);
    }
    let lines = text.lines().map(|line| {
        let before_comment = line.split('#').next().unwrap_or_default();
        before_comment.split_whitespace().collect::<Vec<_>>()
    });
    let mut wanted = Vec::new();
    for words in lines {
        match (manager.layout, words.as_slice()) {
            (Layout::ToolsAndVersions, [tool, versions @ ..]) => {
                wanted.extend(versions.iter().map(|version| want(tool, version)));
            }
            // Go hands over only to a whole version. Its `toolchain` line wins over its `go` line.
            (_, ["toolchain", version]) if name.starts_with("go.") => {
                wanted.insert(0, want("", version.trim_start_matches("go")));
            }
            (_, ["go", version]) if version.matches('.').count() == 2 => {
                wanted.push(want("", version));
            }
            (_, [version]) if !name.starts_with("go.") => wanted.push(want("", version)),
            _ => {}
        }
    }
    wanted
}

fn parse_mise_tools(text: &str) -> Vec<WantedVersion> {
    let file: toml::Table = text.parse().unwrap_or_default();
    let tools = file.get("tools").and_then(toml::Value::as_table);
    let mut wanted = Vec::new();
    for (tool, value) in tools.into_iter().flatten() {
        let choices = match value {
            toml::Value::Array(choices) => choices.as_slice(),
            single => std::slice::from_ref(single),
        };
        let versions = choices
            .iter()
            .filter_map(|choice| choice.get("version").unwrap_or(choice).as_str());
        wanted.extend(versions.map(|version| want(tool, version)));
    }
    wanted
}

/// What the caller's variables ask of a manager.
pub fn wanted_by_variables(machine: &Machine, manager: &VersionManager) -> Vec<WantedVersion> {
    let Some(variable) = manager.variable else {
        return Vec::new();
    };
    let tools = match manager.layout {
        Layout::Versions(_) => vec![String::new()],
        Layout::ToolsAndVersions => {
            files::list_names(&machine.place(manager.installs).unwrap_or_default())
        }
    };
    let mut wanted = Vec::new();
    for tool in tools {
        let name = variable.replace('*', &tool.to_uppercase().replace('-', "_"));
        let versions = machine
            .variable(&name)
            .unwrap_or_default()
            .split([':', ' ']);
        let versions = versions.filter(|version| !version.is_empty());
        wanted.extend(versions.map(|version| want(&tool, version)));
    }
    wanted
}

fn want(tool: &str, version: &str) -> WantedVersion {
    // mise names the folder of `npm:@scope/tool` `npm-scope-tool`.
    let tool = tool.replace('@', "").replace([':', '/'], "-");
    WantedVersion {
        tool: usual_tool_name(&tool).into(),
        version: version.into(),
    }
}

fn usual_tool_name(name: &str) -> &str {
    let alias = TOOL_ALIASES.iter().find(|(alias, _)| *alias == name);
    alias.map_or(name, |(_, usual)| usual)
}

/// The installation in a manager's folder that best fits a wanted version.
pub fn find_installed(installs: &Path, layout: Layout, wanted: &WantedVersion) -> Option<PathBuf> {
    let (folder, prefix) = match layout {
        Layout::Versions(prefix) => (installs.to_path_buf(), prefix),
        Layout::ToolsAndVersions => {
            let mut tools = files::list_names(installs).into_iter();
            let tool = tools.find(|name| usual_tool_name(name) == wanted.tool)?;
            (installs.join(tool), "")
        }
    };
    let names = files::list_names(&folder);
    let version = wanted
        .version
        .strip_prefix(prefix)
        .unwrap_or(&wanted.version);
    let exact = format!("{prefix}{version}");
    if names.contains(&exact) {
        return Some(folder.join(exact));
    }

    let is_any = matches!(version, "latest" | "node" | "stable") || version.starts_with("lts");
    let start = if is_any {
        prefix.to_owned()
    } else {
        format!("{exact}.")
    };
    let fitting = names.iter().filter(|name| name.starts_with(&start));
    let newest = fitting.max_by_key(|name| numbers_in(name))?;
    Some(folder.join(newest))
}

fn numbers_in(name: &str) -> Vec<u64> {
    let runs = name.split(|letter: char| !letter.is_ascii_digit());
    runs.filter_map(|digits| digits.parse().ok()).collect()
}

/// Where an installation has its programs.
pub fn program_folder(installation: &Path) -> PathBuf {
    let mut folders = PROGRAM_FOLDERS
        .iter()
        .flat_map(|pattern| files::expand(installation, pattern));
    folders.next().unwrap_or_else(|| installation.into())
}
