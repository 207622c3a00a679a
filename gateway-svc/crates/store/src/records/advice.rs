//! The way out of a problem, stored beside the problem's text.

use gateway_domain::advice::{Advice, Problem};
use serde::{Deserialize, Serialize};

/// An [`Advice`]. Release 0.1.0 stored none: its texts hold their advice as words.
#[derive(Serialize, Deserialize)]
pub struct AdviceRecord {
    remedy: String,
    subject: String,
    argument: String,
}

impl AdviceRecord {
    /// The advice of a problem, if there is one and it has any.
    pub fn of(problem: Option<&Problem>) -> Option<Self> {
        problem?.advice.as_ref().map(Self::from)
    }

    /// The value of a column of its own.
    pub fn to_json(&self) -> String {
        super::to_json(self)
    }

    /// `None` for a remedy that this version does not know.
    pub fn into_advice(self) -> Option<Advice> {
        Some(Advice {
            remedy: self.remedy.parse().ok()?,
            subject: self.subject,
            argument: self.argument,
        })
    }
}

impl From<&Advice> for AdviceRecord {
    fn from(advice: &Advice) -> Self {
        Self {
            remedy: <&str>::from(advice.remedy).into(),
            subject: advice.subject.clone(),
            argument: advice.argument.clone(),
        }
    }
}

/// The stored text of a problem.
pub fn cause_of(problem: Option<&Problem>) -> Option<String> {
    Some(problem?.cause.clone())
}

/// Puts a problem together from its stored text and advice.
pub fn problem(cause: Option<String>, advice: Option<AdviceRecord>) -> Option<Problem> {
    Some(Problem {
        cause: cause?,
        advice: advice.and_then(AdviceRecord::into_advice),
    })
}
