//! What a user can do, as data. `perform` carries it out.
//!
//! A template writes an action as JSON into a `data-action` attribute. The script sends it back as
//! it is, with the fields of the enclosing form laid over it. So the names of the fields here are
//! also the names of the forms' inputs.

use maud::Render;
use outrigger_protocol::control::{ProjectRef, Session};
use serde::{Deserialize, Serialize};

/// Any action. One whose name starts with `Ask` only shows the dialog that leads to another.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(tag = "do", rename_all = "snake_case")]
pub enum UiAction {
    Create(NewSessionForm),
    Session {
        session: String,
        #[serde(flatten)]
        action: SessionAction,
    },
    Project {
        /// Any folder of the project.
        dir: String,
        /// Empty takes the project's own, or the default.
        placement: String,
        #[serde(flatten)]
        action: ProjectAction,
    },
    CreateEnvironment {
        profile: String,
    },
    AskDestroy {
        environment: String,
    },
    Destroy {
        environment: String,
        force: bool,
    },
    DropSnapshot {
        snapshot: String,
    },
    Load {
        fragment: LazyFragment,
    },
    SignOut {
        everywhere: bool,
    },
}

/// What can be done to a session.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(tag = "verb", rename_all = "snake_case")]
pub enum SessionAction {
    Send(MessageForm),
    Cancel,
    Decide { approval_id: String, approve: bool },
    Move { to: String, force: bool },
    AskForcedMove { to: String },
    KeepAlive { hours: u32 },
    AskSettings,
    Settings(SettingsForm),
    Compact,
    AskDelete,
    Delete { discard: bool, force: bool },
    Checkpoint,
    AskRestore { checkpoint: u64 },
    Restore { checkpoint: u64 },
    Resolve { take: String },
    Apply(ApplyForm),
    AskPublish,
    Publish(PublishForm),
    StopPublish,
}

/// What can be done to a project.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(tag = "verb", rename_all = "snake_case")]
pub enum ProjectAction {
    Show,
    AskTrust { kind: String },
    Trust { token: String },
    AskAllow(HostForm),
    Allow(HostForm),
    AskRevoke,
    Revoke,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct HostForm {
    pub host: String,
    /// Whether the host is for the set-up command, and not for the agent.
    pub setup: bool,
    pub remove: bool,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct NewSessionForm {
    /// The project's folder, as typed.
    pub dir: String,
    pub name: String,
    pub placement: String,
    #[serde(flatten)]
    pub settings: SettingsForm,
    #[serde(flatten)]
    pub message: MessageForm,
}

/// A session's effort and cost limit, as typed. An empty field means that there is none.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct SettingsForm {
    pub effort: String,
    pub max_cost: String,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct MessageForm {
    pub text: String,
    /// The idempotency key, which lets a tab repeat a message whose answer was lost.
    pub key: String,
    pub model: String,
    /// The script sends each image as a pair: its media type, and its content in base64.
    pub images: Vec<(String, String)>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct ApplyForm {
    pub undo: bool,
    pub markers: bool,
    /// Whether the user's side stands in every conflict.
    pub keep_mine: bool,
    pub allow_flagged: bool,
    /// Where the project has moved, as typed.
    pub dir: String,
    /// The token of the plan that the user confirms. Empty only asks for a plan.
    pub token: String,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct PublishForm {
    pub remote: String,
    pub pull_request: bool,
    pub title: String,
    pub body: String,
    pub with_my_changes: bool,
    pub drop_commits: bool,
    /// Where the project has moved, as typed.
    pub dir: String,
    /// The token of the plan that the user confirms. Empty only asks for a plan.
    pub token: String,
}

/// A part of a page that is loaded only when it comes into view, so that any page opens quickly.
///
/// `checkpoint` and `live` do not choose what is loaded. They make the element differ, and so load
/// again, when its content is out of date.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum LazyFragment {
    /// The transcript before the entry with this id.
    Earlier { session: String, before: u64 },
    /// The rows of the changed files, from this index on.
    Files {
        session: String,
        from: usize,
        checkpoint: u64,
    },
    /// One file's diff. `paths` holds its path, and then its old path if it was renamed.
    Diff {
        session: String,
        paths: Vec<String>,
        checkpoint: u64,
    },
    /// The boxes that have ended. `live` counts those that have not.
    EndedEnvironments { live: usize },
}

impl SessionAction {
    /// A move that collects the work first.
    pub fn move_to(destination: &str) -> Self {
        Self::Move {
            to: destination.into(),
            force: false,
        }
    }

    pub fn on(self, session: &Session) -> UiAction {
        UiAction::Session {
            session: session.id.clone(),
            action: self,
        }
    }
}

impl ProjectAction {
    /// Opens the form for a host, filled in.
    pub fn ask_allow(host: &str, setup: bool) -> Self {
        Self::AskAllow(HostForm {
            host: host.into(),
            setup,
            remove: false,
        })
    }

    pub fn on(self, project: &ProjectRef) -> UiAction {
        UiAction::Project {
            dir: project.dir.clone(),
            placement: project.placement.clone(),
            action: self,
        }
    }

    /// The action on the project of a folder, for whichever profile that uses by default.
    pub fn in_folder(self, dir: &str) -> UiAction {
        UiAction::Project {
            dir: dir.into(),
            placement: String::new(),
            action: self,
        }
    }
}

impl Render for UiAction {
    fn render_to(&self, buffer: &mut String) {
        serde_json::to_string(self)
            .expect("an action has only string keys")
            .render_to(buffer);
    }
}
