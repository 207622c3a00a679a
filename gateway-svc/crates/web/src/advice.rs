//! Words the way out of a problem for the browser.

use gateway_domain::advice::{Advice, Problem, Remedy};
use outrigger_protocol::control;

use crate::sentence::sentence;

/// A problem's cause, followed by what the page offers for it.
pub fn worded(problem: &Problem) -> String {
    match &problem.advice {
        Some(advice) => format!("{problem}{}", words(advice)),
        None => problem.to_string(),
    }
}

/// An error and its way out, as a sentence.
pub fn explain(error: &gateway_ops::Error) -> String {
    sentence(&worded(error.problem()))
}

/// A text of the control API's messages, followed by what the page offers for its advice.
pub fn advised(text: &str, advice: Option<&control::Advice>) -> String {
    worded(&Problem {
        cause: text.into(),
        advice: advice.and_then(Advice::from_proto),
    })
}

/// What follows a cause, starting with the punctuation that joins the two.
fn words(advice: &Advice) -> String {
    let Advice {
        remedy, argument, ..
    } = advice;
    match remedy {
        Remedy::ListCheckpoints => "; the Changes tab lists those that are kept".into(),
        Remedy::ReadAudit => "; the box's audit may say why".into(),
        Remedy::DestroyBox | Remedy::ServeOrDestroyBox => "; destroy it instead".into(),
        Remedy::ForceDestroyBox => ", and stays until you destroy it".into(),
        Remedy::Cancel => ", or stop it".into(),
        Remedy::ChooseModel => ", or choose another model".into(),
        Remedy::ForceMove => ", or give the box up and go on from the last checkpoint".into(),
        Remedy::LeaveFilesBehind => ", or give the box up and leave them behind".into(),
        Remedy::StartOnProfile => {
            format!("; use another profile, or start a new session on {argument}")
        }
        Remedy::StartOnProfileOrMove => {
            format!("; move the session to the Gateway, or start a new one on {argument}")
        }
        Remedy::SalvageAndDelete => {
            ". Export its transcript, apply its work, and then delete it".into()
        }
        Remedy::SalvageAndRestart => {
            ". Export its transcript, apply its work, and go on in a new session".into()
        }
        Remedy::Resolve => "; choose a side".into(),
        Remedy::Restore => "; restore that on the Changes tab to bring it back".into(),
        Remedy::NameFolder => "; choose a folder that exists".into(),
        Remedy::NameCheckout => "; choose a folder of a checkout".into(),
        Remedy::LocateProject => "; give the project's folder when you apply or publish".into(),
        Remedy::Apply => "; apply the work instead".into(),
        Remedy::OrApply => ", or apply the work instead".into(),
        Remedy::KeepMine => "; if you have finished merging, keep your side".into(),
        Remedy::NameRemote => "; name a remote, or set publish.remote".into(),
        Remedy::PublishAgain => ", and you can publish again".into(),
        Remedy::RaiseMaxCost => "; change the limit in the session's settings to go on".into(),
        // The page shows these lists and choices itself, or cannot meet the problem.
        Remedy::Init
        | Remedy::Serve
        | Remedy::ServeToResume
        | Remedy::ListSessions
        | Remedy::ListBoxes
        | Remedy::ListSnapshots
        | Remedy::NamePaths
        | Remedy::TrustProject
        | Remedy::ShowProject
        | Remedy::AllowHost
        | Remedy::AllowSetUpHost
        | Remedy::LeasePaidBox
        | Remedy::SendMyChanges
        | Remedy::DropCommits
        | Remedy::SendMyChangesAndDropCommits => String::new(),
    }
}
