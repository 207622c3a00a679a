//! The caller's variables: which ones are kept with a session, and which ones a box gets.

use std::{collections::BTreeMap, path::Path};

use gateway_domain::{CallerEnvironment, environment::Loan};

use crate::{
    checkout::Packages,
    files,
    machine::Machine,
    table::{ECOSYSTEMS, Variable, managers::VERSION_MANAGERS, places::DEFAULT_PLACES},
    toolchains::Toolchains,
    urls,
};

/// Whether discovery reads this variable of the caller's.
fn is_caller_variable(name: &str) -> bool {
    let mut passed_on = ECOSYSTEMS.iter().flat_map(|ecosystem| ecosystem.variables);
    let mut of_managers = VERSION_MANAGERS
        .iter()
        .filter_map(|manager| manager.variable);
    matches!(name, "PATH" | "HOME")
        || DEFAULT_PLACES.iter().any(|(known, _)| *known == name)
        || passed_on.any(|variable| variable.name() == name)
        || of_managers.any(|pattern| files::name_matches(pattern, name))
}

/// The variables that discovery reads, from all of a command's. Credentials in URLs are removed,
/// since the result is stored.
pub fn caller_environment(variables: impl Iterator<Item = (String, String)>) -> CallerEnvironment {
    let wanted = variables.filter(|(name, _)| is_caller_variable(name));
    let safe = wanted.filter_map(|(name, value)| Some((name, urls::without_credentials(&value)?)));
    CallerEnvironment {
        variables: safe.collect(),
    }
}

/// The caller's variables that mean the same in the box, and those that its tools need.
pub fn box_variables(
    machine: &Machine,
    project: &[Packages],
    toolchains: &Toolchains<'_>,
    loan: &Loan,
) -> BTreeMap<String, String> {
    let mut variables = BTreeMap::new();
    let workspace = machine.workspace.to_string_lossy();
    for ecosystem in project.iter().map(|packages| packages.ecosystem) {
        for variable in ecosystem.variables {
            let value = machine.variable(variable.name());
            let value = value.filter(|value| holds_in_box(variable, value, toolchains, loan));
            if let Some(value) = value.and_then(urls::without_credentials) {
                variables.insert(variable.name().into(), value);
            }
        }
        for (name, value) in ecosystem.box_variables {
            variables.insert((*name).into(), value.replace("$WORKSPACE", &workspace));
        }
    }
    variables
}

/// A variable that names what the box lacks would break a tool that works without it.
fn holds_in_box(
    variable: &Variable,
    value: &str,
    toolchains: &Toolchains<'_>,
    loan: &Loan,
) -> bool {
    let path = match variable {
        Variable::Plain(_) => return true,
        Variable::Program(_) => value.split_whitespace().next(),
        Variable::Folder(_) | Variable::Installation(..) => value.split(':').next(),
    };
    let path = Path::new(path.unwrap_or_default());
    let real = path.canonicalize().unwrap_or_else(|_| path.into());
    if !path.is_absolute() || toolchains.box_has(&real) {
        return true;
    }
    let is_writable = !loan.home.as_os_str().is_empty() && real.starts_with(&loan.home);
    let mut roots = loan.copies.iter().map(|files| &files.root);
    let holds_loan = roots.any(|root| root.starts_with(&real)) || toolchains.lends_below(&real);
    matches!(variable, Variable::Folder(_)) && (is_writable || holds_loan)
}
