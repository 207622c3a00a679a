//! Bringing the session's work into the user's folder, and taking it out again. The user's index
//! and HEAD are left alone.
//!
//! Both are a three-way merge of working files, in which *mine* is the user's folder and *theirs*
//! is what is brought into it. Each is one transaction on the folder, which `applier` runs:
//! 1. `lock`: lock the folder.
//! 2. `goal`: choose what to merge. `ancestor` works out what the user has taken in already.
//! 3. `plan`: work out the result. It uses `renames`, then `case` for the rules and `merge` for the
//!    content, and `settle` to recognise a conflict that the user has merged by hand.
//! 4. `flag`: find the files that need the user's consent.
//! 5. `write`: carry the plan out. It keeps copies (`kept`), and records the write first
//!    (`journal`).

mod ancestor;
mod applier;
mod case;
mod flag;
mod goal;
mod journal;
mod kept;
mod lock;
mod merge;
mod plan;
mod renames;
mod settle;
mod write;

pub use self::applier::Applier;

fn problem(path: &[u8], reason: &str) -> outrigger_protocol::control::PathProblem {
    outrigger_protocol::control::PathProblem {
        path: outrigger_workspace::path::show(path),
        reason: reason.into(),
        advice: None,
    }
}
