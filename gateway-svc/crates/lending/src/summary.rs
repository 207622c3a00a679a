//! A loan in a few words.

use gateway_domain::environment::{LentKind, Loan};

use crate::machine::Machine;

/// How many paths of one kind are named before the rest are counted.
const MAX_NAMED: usize = 3;

/// A short name for each toolchain that is lent, and for the files other than packages.
pub fn summarize(machine: &Machine, loan: &Loan) -> Vec<String> {
    let mut summary = Vec::new();
    let mut lesser_programs = Vec::new();
    for toolchain in &loan.toolchains {
        let name = match &toolchain.version {
            Some(version) => format!("{} {version}", toolchain.name),
            None => toolchain.name.clone(),
        };
        match toolchain.paths.as_slice() {
            [] => {}
            [only] if only.is_file() => lesser_programs.push(toolchain.name.as_str()),
            _ if summary.contains(&name) => {}
            _ => summary.push(name),
        }
    }
    if !lesser_programs.is_empty() {
        summary.push(first_few(&lesser_programs));
    }

    for files in &loan.copies {
        if files.kind == LentKind::Packages {
            continue;
        }
        let mut entries: Vec<_> = files.entries.iter().collect();
        entries.sort_by_key(|entry| entry.components().count());
        let paths = entries.iter().map(|entry| files.root.join(entry));
        let shown: Vec<String> = paths.map(|path| machine.show(&path)).collect();
        summary.push(first_few(&shown));
    }
    summary
}

/// The first names of a list, and a count of the others.
pub fn first_few(names: &[impl AsRef<str>]) -> String {
    let first: Vec<&str> = names.iter().take(MAX_NAMED).map(AsRef::as_ref).collect();
    match names.len() - first.len() {
        0 => first.join(", "),
        others => format!("{} and {others} more", first.join(", ")),
    }
}
