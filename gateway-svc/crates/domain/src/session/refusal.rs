//! A host that a box wanted and was refused: who is told, and the record that is kept.

use strum::VariantArray;

use super::Draft;
use crate::{
    advice::{Problem, Remedy},
    audit::{Audit, AuditKind},
    entry::NoticeLevel,
};

/// Which of a box's two host lists is in force.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, VariantArray)]
pub enum EgressPhase {
    /// The set-up command is running.
    SetUp,
    /// The box is sealed, and runs the agent's commands.
    Agent,
}

/// A host that was missing from a list.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RefusedHost {
    /// The entry that would allow it, such as `git.example.com:22`.
    pub host: String,
    /// The list that lacked it.
    pub phase: EgressPhase,
}

impl EgressPhase {
    /// Both phases.
    pub const ALL: &[Self] = Self::VARIANTS;

    /// The outcome in the audit row of a host that this phase's list lacked. It is stored, and is
    /// how those rows are found again.
    pub fn refusal_outcome(self) -> &'static str {
        match self {
            Self::SetUp => "not among the hosts of set-up",
            Self::Agent => "not among the hosts of the agent",
        }
    }
}

impl Draft {
    /// Records a refusal, and tells the user and the model of it, since most tools hide the reason.
    /// `problem` says what is wrong with the host, and `folder` is the user's.
    pub fn host_refused(&mut self, refused: &RefusedHost, problem: &str, folder: &str) {
        let RefusedHost { host, phase } = refused;
        self.audit(Audit::new(
            AuditKind::Refusal,
            host,
            phase.refusal_outcome(),
        ));

        let (cause, remedy) = match phase {
            EgressPhase::SetUp => ("A connection of set-up was refused", Remedy::AllowSetUpHost),
            EgressPhase::Agent => ("A connection was refused", Remedy::AllowHost),
        };
        let advice = remedy.on(folder).with_argument(host);
        let notice = Problem::new(format!("{cause}: {problem}"), advice);
        self.notice(NoticeLevel::Warning, notice);

        if *phase == EgressPhase::Agent {
            self.note(format!(
                "{cause}: {problem}. Trying again will not help. Only the user can change that \
                 list: if the task needs it, ask them to allow {host} for this project."
            ));
        }
    }
}
