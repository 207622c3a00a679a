//! The programs that a project calls for, as the caller's `PATH` resolves them. Nothing is run.
//!
//! - `search_path`: the caller's `PATH`, with each version manager's choice in place of its shims.
//! - `versions`: reading version files, and finding the installations that they name.
//! - `stores`: the folders in which toolchains are kept.
//! - `installation`: the folder that a program belongs to, and what of it can be lent.
//! - `environments`: finding a package's virtual environment.
//! - `lender`: following each program to all that it needs, and collecting the result.

mod environments;
mod installation;
mod lender;
mod search_path;
mod stores;
mod versions;

use std::{collections::BTreeSet, path::Path};

use outrigger_protocol::shell;

#[cfg(test)]
pub use self::environments::poetry_hash;
pub use self::lender::Toolchains;
use self::{lender::Namer, search_path::SearchPath};
use crate::{
    Probe,
    checkout::Packages,
    machine::Machine,
    table::{RequiredProgram, Variable},
};

/// What the search for a project's programs found, besides the paths to lend.
#[derive(Default)]
pub struct ProgramReport {
    /// The box's `PATH`.
    pub path: Vec<String>,
    /// A command for each required program and virtual environment.
    pub probes: Vec<Probe>,
    /// The folders of the packages that have a virtual environment.
    pub folders_with_environment: BTreeSet<String>,
}

/// The parts of a project that decide which toolchains it gets.
#[derive(Clone, Copy)]
pub struct ProjectView<'a> {
    /// Its ecosystems.
    pub packages: &'a [Packages],
    /// The absolute folder in which commands run.
    pub working_directory: &'a Path,
    /// Its lent or travelling folders of dependencies.
    pub dependency_folders: &'a [&'a str],
}

/// Adds every toolchain that the project calls for to `toolchains`.
pub fn lend_all(
    machine: &Machine,
    project: ProjectView<'_>,
    toolchains: &mut Toolchains<'_>,
) -> ProgramReport {
    let mut report = ProgramReport::default();
    let search_path = SearchPath::new(machine, project);
    toolchains.use_search_path(&search_path);

    // An environment outside the workspace comes first. It is lent copy-on-write, and would be lent
    // read-only if its `python` were met on PATH before that.
    let environments = environments::find_all(machine, project, toolchains.stores());
    for environment in &environments {
        toolchains.lend_environment(environment);
    }
    for packages in project.packages {
        lend_programs(machine, packages, &search_path, toolchains, &mut report);
    }
    for environment in &environments {
        if toolchains.lend_interpreter_of(environment) {
            report.add_environment(machine, environment);
        }
    }
    for pinned in &search_path.pinned {
        toolchains.lend_installation(&pinned.tool, &pinned.folder);
    }

    report.path = search_path.in_box(machine, project, toolchains);
    report
}

fn lend_programs(
    machine: &Machine,
    packages: &Packages,
    search_path: &SearchPath,
    toolchains: &mut Toolchains<'_>,
    report: &mut ProgramReport,
) {
    let ecosystem = packages.ecosystem;
    for required in ecosystem.required {
        let is_needed = is_needed(packages, required);
        match search_path.find(required.name) {
            Some(program) if is_needed => {
                toolchains.lend_required_program(required.name, &program);
                report.add_probe(required.name, required.probe.into());
            }
            Some(program) => toolchains.lend_program(required.name, &program, Namer::User),
            None if is_needed => report.add_probe(required.name, required.probe.into()),
            None => {}
        }
    }
    for pattern in ecosystem.programs {
        for (name, program) in search_path.find_matching(pattern) {
            toolchains.lend_program(&name, &program, Namer::User);
        }
    }
    for variable in ecosystem.variables {
        lend_program_of_variable(machine, variable, search_path, toolchains);
    }
    for companion in ecosystem.companions {
        let places = companion.places.iter();
        let paths: Vec<_> = places
            .flat_map(|place| machine.expand_place(place))
            .collect();
        if !paths.is_empty()
            && companion
                .if_mentioned
                .is_none_or(|word| packages.mentions(word))
        {
            toolchains.lend_companion(companion.name, &paths);
        }
    }
}

/// Whether one of the project's main packages cannot do without a program.
fn is_needed(packages: &Packages, required: &RequiredProgram) -> bool {
    packages.main_folders().any(|folder| {
        required
            .if_file
            .is_none_or(|name| packages.has_file(folder, name))
    })
}

fn lend_program_of_variable(
    machine: &Machine,
    variable: &Variable,
    search_path: &SearchPath,
    toolchains: &mut Toolchains<'_>,
) {
    let Some(value) = machine.variable(variable.name()) else {
        return;
    };
    let program = match variable {
        Variable::Installation(_, program) => Some(Path::new(value).join(program)),
        Variable::Program(_) => {
            let word = value.split_whitespace().next().unwrap_or_default();
            search_path.find(word)
        }
        Variable::Plain(_) | Variable::Folder(_) => None,
    };
    if let Some(program) = program {
        toolchains.lend_program(crate::files::file_name(&program), &program, Namer::User);
    }
}

impl ProgramReport {
    fn add_probe(&mut self, name: &str, command: String) {
        if !self.probes.iter().any(|probe| probe.name == name) {
            self.probes.push(Probe {
                name: name.into(),
                command,
            });
        }
    }

    fn add_environment(&mut self, machine: &Machine, environment: &environments::Environment) {
        let python = environment.path.join("bin/python");
        if python.exists() && crate::checkout::is_main_folder(&environment.package_folder) {
            let python = shell::word(&python.to_string_lossy());
            let command = format!("{python} -c 'import json, zlib'");
            self.add_probe(&machine.show(&environment.path), command);
        }
        self.folders_with_environment
            .insert(environment.package_folder.clone());
    }
}
