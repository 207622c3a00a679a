//! What went wrong and the way out of it, as data.
//!
//! The same problem can reach a terminal, which offers a command, or a browser, which offers a
//! button. So the layers below them only name a [`Remedy`], and each front end words it.

use std::{error::Error, fmt};

use outrigger_protocol::control;
use strum::{EnumString, IntoStaticStr};

/// Something that a person is told: an error, a notice or the reason for a state.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Problem {
    /// What happened, in words that suit every front end.
    pub cause: String,
    /// The way out, if it depends on the front end.
    pub advice: Option<Advice>,
}

/// A remedy, with what it is to be used on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Advice {
    /// What to do.
    pub remedy: Remedy,
    /// The session's name, the box's id or the project's folder. Empty if the remedy does not mention one.
    pub subject: String,
    /// A further value that the remedy mentions. Empty if there is none.
    pub argument: String,
}

/// What an operator can do about a problem. The names are stored, and are in the control API.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Remedy {
    /// Write a config file.
    Init,
    /// Start a Gateway that keeps running.
    Serve,
    /// Start a Gateway that keeps running, which resumes the session.
    ServeToResume,
    /// Look at the list of sessions.
    ListSessions,
    /// Look at the list of boxes.
    ListBoxes,
    /// Look at the list of set-up snapshots.
    ListSnapshots,
    /// Look at the session's checkpoints.
    ListCheckpoints,
    /// Read the audit of the box `subject`.
    ReadAudit,
    /// Destroy the box in the usual way.
    DestroyBox,
    /// Leave the box `subject` to a running Gateway, or destroy it.
    ServeOrDestroyBox,
    /// Destroy the box `subject`, giving up what it holds.
    ForceDestroyBox,
    /// Cancel the turn or the move.
    Cancel,
    /// Choose another model.
    ChooseModel,
    /// Go on from the last checkpoint without the box.
    ForceMove,
    /// Move without the files that cannot be collected.
    LeaveFilesBehind,
    /// Start a new session on the profile `argument`.
    StartOnProfile,
    /// As `StartOnProfile`, or move the session `subject` to the Gateway.
    StartOnProfileOrMove,
    /// Take the work out of the damaged session `subject`, and delete it.
    SalvageAndDelete,
    /// Take the work out of a damaged session, and go on in a new one.
    SalvageAndRestart,
    /// Choose a side of the divergence in the session `subject`.
    Resolve,
    /// Return the session `subject` to the checkpoint `argument`.
    Restore,
    /// Name a folder that exists.
    NameFolder,
    /// Name a folder of a checkout.
    NameCheckout,
    /// Say that the project of the session `subject` is now at `argument`.
    LocateProject,
    /// Name paths of the workspace.
    NamePaths,
    /// Apply the work instead.
    Apply,
    /// Apply the work, if the way out that the cause names does not suit.
    OrApply,
    /// Keep the user's side of the file `argument`.
    KeepMine,
    /// Name the remote to publish to.
    NameRemote,
    /// Repeat the publish.
    PublishAgain,
    /// Allow a publish to send the user's uncommitted work.
    SendMyChanges,
    /// Allow a publish to take commits off the remote's branch.
    DropCommits,
    /// Allow both of those.
    SendMyChangesAndDropCommits,
    /// Review what the project in the folder `subject` has to offer, and trust it.
    TrustProject,
    /// Look at what the project in the folder `subject` is given.
    ShowProject,
    /// Let the agents of the project in the folder `subject` reach the host `argument`.
    AllowHost,
    /// The same, for that project's set-up command.
    AllowSetUpHost,
    /// Let `doctor` try a box that may cost money.
    LeasePaidBox,
    /// Raise or end the cost limit of the session `subject`.
    RaiseMaxCost,
}

/// An error that may know its way out.
pub trait Advise: Error + 'static {
    /// The way out, if it depends on the front end.
    fn advice(&self) -> Option<Advice>;
}

impl Problem {
    /// A problem whose way out depends on the front end.
    pub fn new(cause: impl Into<String>, advice: impl Into<Advice>) -> Self {
        Self {
            cause: cause.into(),
            advice: Some(advice.into()),
        }
    }

    /// An error with all its causes, and its advice.
    pub fn of(error: &impl Advise) -> Self {
        Self {
            cause: gateway_text::chain(error),
            advice: error.advice(),
        }
    }

    /// The same advice after other words, which usually quote this problem.
    #[must_use]
    pub fn with_cause(&self, cause: String) -> Self {
        Self {
            cause,
            advice: self.advice.clone(),
        }
    }
}

impl Advice {
    /// Adds the further value that the remedy mentions.
    #[must_use]
    pub fn with_argument(self, argument: impl fmt::Display) -> Self {
        Self {
            argument: argument.to_string(),
            ..self
        }
    }

    /// Reads the control API's form. `None` for a remedy that this version does not know.
    pub fn from_proto(advice: &control::Advice) -> Option<Self> {
        Some(Self {
            remedy: advice.remedy.parse().ok()?,
            subject: advice.subject.clone(),
            argument: advice.argument.clone(),
        })
    }

    /// The control API's form.
    pub fn to_proto(&self) -> control::Advice {
        control::Advice {
            remedy: <&str>::from(self.remedy).into(),
            subject: self.subject.clone(),
            argument: self.argument.clone(),
        }
    }
}

impl Remedy {
    /// This remedy, for a session or a box.
    pub fn on(self, subject: impl fmt::Display) -> Advice {
        Advice {
            subject: subject.to_string(),
            ..self.into()
        }
    }
}

impl From<Remedy> for Advice {
    fn from(remedy: Remedy) -> Self {
        Self {
            remedy,
            subject: String::new(),
            argument: String::new(),
        }
    }
}

impl From<String> for Problem {
    fn from(cause: String) -> Self {
        Self {
            cause,
            advice: None,
        }
    }
}

impl From<&str> for Problem {
    fn from(cause: &str) -> Self {
        cause.to_owned().into()
    }
}

/// Writes only the cause, which is all that a log or a model needs.
impl fmt::Display for Problem {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.cause)
    }
}
