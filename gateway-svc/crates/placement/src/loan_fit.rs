//! Fitting a loan to a session whose files are no longer those of the user's checkout.

use std::path::PathBuf;

use gateway_anchor::LoanFit;
use gateway_domain::environment::{LentKind, Loan};
use gateway_text::one_line;

const MAX_NAMED: usize = 5;
const MAX_NAME_CHARS: usize = 200;

/// Takes out of a loan what the session must not get. Gives a warning if the rest may not suit it.
pub(crate) fn fit_loan(loan: &mut Loan, fit: &LoanFit) -> Option<String> {
    let mut kinds = Vec::new();
    for files in &mut loan.copies {
        if files.root == loan.workspace {
            files.entries.retain(|entry| !fit.unignored.contains(entry));
            if !files.entries.is_empty() {
                kinds.push(files.kind);
            }
        }
    }

    let mut causes = Vec::new();
    if kinds.contains(&LentKind::Dependencies) {
        causes.extend(
            fit.differing
                .iter()
                .filter(|file| describes_dependencies(file)),
        );
    }
    // What the session itself has changed is newer than the output, as after an edit at home.
    if kinds.contains(&LentKind::Build) {
        causes.extend(&fit.changed_at_home);
    }
    causes.sort();
    causes.dedup();
    if causes.is_empty() {
        return None;
    }
    Some(format!(
        "The lent dependencies and build output come from the project's checkout, which now differs \
         from this session's files in {}. They may need an install or a build.",
        first_few(&causes)
    ))
}

fn describes_dependencies(file: &std::path::Path) -> bool {
    let name = file.file_name().unwrap_or_default();
    gateway_lending::describes_dependencies(&name.to_string_lossy())
}

fn first_few(paths: &[&PathBuf]) -> String {
    let names = paths.iter().take(MAX_NAMED);
    let names: Vec<_> = names
        .map(|path| one_line(&format!("{path:?}"), MAX_NAME_CHARS))
        .collect();
    match paths.len() - names.len() {
        0 => names.join(", "),
        others => format!("{} and {others} more", names.join(", ")),
    }
}
