//! What `doctor` has found out about one profile.

use gateway_domain::advice::Problem;
use serde::Serialize;

use crate::Error;

/// How one of `doctor`'s checks went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum DoctorOutcome {
    /// Nothing is wrong.
    Passed,
    /// It works, but the user should know something.
    Warning,
    /// Sessions would fail on it.
    Failed,
    /// It was not tried.
    Skipped,
}

impl DoctorOutcome {
    /// The word that `doctor` prints.
    pub fn word(self) -> &'static str {
        self.into()
    }
}

/// The result of one of `doctor`'s checks.
#[derive(Clone, Debug)]
pub struct DoctorFinding {
    /// The check's name, such as `ssh`.
    pub check: &'static str,
    /// How it went.
    pub outcome: DoctorOutcome,
    /// What was seen, and for a failure the fix.
    pub detail: Problem,
}

/// The findings so far, in the order of the checks.
#[derive(Default)]
pub(super) struct ProfileReport {
    findings: Vec<DoctorFinding>,
}

impl ProfileReport {
    pub fn add(&mut self, check: &'static str, outcome: DoctorOutcome, detail: impl Into<Problem>) {
        self.findings.push(DoctorFinding {
            check,
            outcome,
            detail: detail.into(),
        });
    }

    pub fn pass(&mut self, check: &'static str, detail: impl Into<String>) {
        self.add(check, DoctorOutcome::Passed, detail.into());
    }

    /// Gives the value of a success. A failure is added to the report, and gives `None`.
    pub fn require<T>(&mut self, check: &'static str, result: Result<T, Error>) -> Option<T> {
        if let Err(error) = &result {
            self.add(check, DoctorOutcome::Failed, gateway_text::chain(error));
        }
        result.ok()
    }

    /// Adds the result of a hygiene check. `if_clean` is the detail when it found nothing.
    pub fn add_hygiene(
        &mut self,
        check: &'static str,
        result: Result<Vec<String>, Error>,
        if_clean: &str,
    ) {
        let Some(warnings) = self.require(check, result) else {
            return;
        };
        if warnings.is_empty() {
            self.pass(check, if_clean);
        } else {
            self.add(check, DoctorOutcome::Warning, warnings.join(", "));
        }
    }

    pub fn into_findings(self) -> Vec<DoctorFinding> {
        self.findings
    }
}
