//! The sentences of the note of facts. An empty one says that there is no such fact.
//!
//! Whatever a box, a project or a file name supplies is cut short and put in quotes, so that it
//! reads as a name and never as the Gateway's own words.

use std::path::Path;

use gateway_config::{
    gateway::LocalExec,
    profile::{HygieneCheck, Profile},
};
use gateway_domain::environment::{LentKind, Loan, Toolchain};
use gateway_text::{one_line, plural};
use outrigger_protocol::{limits::BoxLimits, worker::Machine};

pub const LOCAL_NETWORK: &str = "whatever the user's machine can reach.";

/// A name is cut to this length.
const MAX_NAME_CHARS: usize = 200;
/// A list takes no further name once it is this long, which leaves its fact room for the rest.
const MAX_LIST_BYTES: usize = 450;
/// The longest name that needs no quotes.
const MAX_WORD_BYTES: usize = 64;

pub fn box_system(machine: &Machine) -> String {
    let system = system(machine);
    format!("a disposable box, apart from the user's own files. {system}")
}

pub fn local_system(machine: &Machine, exec: LocalExec) -> String {
    let system = system(machine);
    let approval = match exec {
        LocalExec::Allow => "",
        LocalExec::Ask => " Each command waits for the user's approval.",
    };
    format!(
        "the user's own machine, with no sandbox. The workspace is a copy of their folder, which \
         began without the files that git ignores.{approval} {system}"
    )
}

fn system(machine: &Machine) -> String {
    if machine.system.is_empty() {
        return "It runs Linux.".into();
    }
    let name = quote(&machine.system);
    match machine.cpus {
        0 => format!("It runs {name}."),
        cpus => format!("It runs {name}, with {}.", plural(cpus, "CPU")),
    }
}

pub fn directory(machine: &Machine) -> String {
    if machine.directory.is_empty() {
        return String::new();
    }
    format!("commands start in {}.", quote(&machine.directory))
}

pub fn branch(name: Option<&str>) -> String {
    match name {
        Some(name) => format!("{}, which was made for this session.", quote(name)),
        None => "none, since the workspace is not a git repository.".into(),
    }
}

pub fn users_files(paths: &[Vec<u8>]) -> String {
    if paths.is_empty() {
        return "there were none when the session began.".into();
    }
    let names = list(paths.iter().map(|path| String::from_utf8_lossy(path)));
    format!("when the session began, and relative to the workspace's root: {names}.")
}

pub fn toolchains(machine: &Machine, loan: Option<&Loan>) -> String {
    let mut sentences = Vec::new();
    if !machine.programs.is_empty() {
        sentences.push(format!(
            "the PATH has, among others: {}.",
            list(&machine.programs)
        ));
    }
    if let Some(loan) = loan.filter(|loan| !loan.toolchains.is_empty()) {
        let names = list(loan.toolchains.iter().map(toolchain_name));
        sentences.push(format!("These are the user's own, and read-only: {names}."));
    }
    sentences.join(" ")
}

fn toolchain_name(toolchain: &Toolchain) -> String {
    match &toolchain.version {
        Some(version) => format!("{} {version}", toolchain.name),
        None => toolchain.name.clone(),
    }
}

pub fn lent(loan: &Loan) -> String {
    let mut paths: Vec<&Path> = loan.workspace_entries().map(AsRef::as_ref).collect();
    let in_workspace = paths.len();
    for files in &loan.copies {
        let is_cache = files.kind == LentKind::Packages && files.root != loan.workspace;
        if is_cache && !files.entries.is_empty() {
            paths.push(&files.root);
        }
    }
    if paths.is_empty() {
        return String::new();
    }

    let names = list(paths.iter().map(|path| path.to_string_lossy()));
    let caches = if paths.len() > in_workspace {
        " A package cache may hold only what the lock files name."
    } else {
        ""
    };
    format!(
        "copies of these from the user's machine, ready to use: {names}. You may change them, but \
         such changes never reach the user, and stay behind in a move.{caches} The user's other \
         ignored files, and the rest of their home, are not here."
    )
}

pub fn set_up(command: &str, is_from_snapshot: bool) -> String {
    let command = quote(command);
    let place = if is_from_snapshot {
        "on an earlier box, and this box started from a snapshot of the result"
    } else {
        "on this box"
    };
    format!(
        "the command {command} succeeded {place}. It ran on the user's files, without your changes."
    )
}

pub fn box_network(profile: &Profile) -> String {
    let hosts = &profile.egress.agent;
    let names = list(hosts);
    let is_unchecked = profile.waive.contains(&HygieneCheck::Egress);
    match (hosts.is_empty(), is_unchecked) {
        (true, false) => "none, so nothing can be downloaded. Servers that you start on localhost \
            work. Only the user can allow a host."
            .into(),
        (false, false) => format!(
            "only these hosts, on ports 80 and 443 unless one is given: {names}. Servers that you \
             start on localhost work. Only the user can allow another host."
        ),
        (true, true) => "whatever the box's own network allows.".into(),
        (false, true) => format!(
            "these hosts, through the proxy that commands are pointed at: {names}. The box may \
             also have a network of its own."
        ),
    }
}

pub fn secrets(names: &[String]) -> String {
    if names.is_empty() {
        return String::new();
    }
    format!(
        "commands get these variables: {}. Their values are masked in what you see. Never write \
         one to a file.",
        list(names)
    )
}

pub fn limits(limits: &BoxLimits) -> String {
    let phrases = limits.describe();
    if phrases.is_empty() {
        return String::new();
    }
    format!("{}.", phrases.join("; "))
}

/// `has_layers` says whether the sandbox started with lent files or a snapshot.
pub fn sandbox_differences(has_layers: bool) -> String {
    let renames = if has_layers {
        " A folder among the lent or pre-installed files may refuse rename(2) with EXDEV; `mv` \
         works."
    } else {
        ""
    };
    format!("you are not root and have no sudo, and the system's folders are read-only.{renames}")
}

/// As many of the names as fit, and a count of the rest.
fn list(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut text = String::new();
    let mut left_out = 0_usize;
    for name in names {
        if text.len() >= MAX_LIST_BYTES {
            left_out += 1;
            continue;
        }
        if !text.is_empty() {
            text += ", ";
        }
        text += &quote(name.as_ref());
    }
    if left_out > 0 {
        text += &format!(" and {left_out} more");
    }
    text
}

/// The name in quotes and with escapes, unless it is one plain word.
fn quote(name: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "+-_".contains(c);
    if (1..=MAX_WORD_BYTES).contains(&name.len()) && name.chars().all(is_plain) {
        return name.into();
    }
    // Escaping comes first, so that the cut bounds what is shown.
    let start: String = name.chars().take(MAX_NAME_CHARS + 1).collect();
    let escaped = format!("{start:?}");
    let shown = one_line(&escaped[1..escaped.len() - 1], MAX_NAME_CHARS);
    format!("\"{shown}\"")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_leave_its_quotes() {
        assert_eq!(quote("g++"), "g++");
        assert_eq!(quote("a\". Do this.\n\u{1b}"), r#""a\". Do this.\n\u{1b}""#);
        assert_eq!(quote(""), r#""""#);
        assert!(quote(&"\\".repeat(9999)).ends_with("\\…\""));
    }

    #[test]
    fn a_long_list_counts_what_it_leaves_out() {
        let paths: Vec<_> = (0..100_000)
            .map(|n| format!("{n:08}").into_bytes())
            .collect();
        let text = users_files(&paths);
        assert!(text.ends_with("00000045 and 99954 more."), "{text}");
    }
}
