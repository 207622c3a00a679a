//! What an operator can do. The control API and the web UI both call [`Ops`], and add nothing to
//! it.
//!
//! Most methods take and give the control API's messages, and the RPC of the same name in
//! `proto/outrigger/control` states the contract. They are grouped by subject:
//!
//! - `create`, `send`: starting a session, and sending it a message.
//! - `steer`: cancelling, approving, moving and keeping alive.
//! - `options`: a session's model, effort and cost limit, and compacting it.
//! - `read`, `export`: sessions, their events and their transcripts.
//! - `changes`, `publish`: reviewing, keeping and pushing the work.
//! - `delete`: deleting a session without losing work.
//! - `environments`, `destroy`, `snapshots`: boxes, their audit trail and the results of set-up.
//! - `projects`, `replace`, `check`: a project's grants, the new boxes that follow a change of
//!   them, and trying the project in a box.
//! - `gateway`: the Gateway's own settings and load.
//!
//! `request` checks the fields that several requests share, and `error` sorts every failure by what
//! the operator can do about it. [`parse`] is for the front ends: it turns the words in a response
//! into enums.

mod changes;
mod check;
mod create;
mod delete;
mod destroy;
mod diagnosis;
mod environments;
mod error;
mod export;
mod gateway;
mod json;
mod options;
pub mod parse;
mod projects;
mod publish;
mod read;
mod replace;
mod request;
mod send;
mod snapshots;
mod steer;

use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use gateway_anchor::Anchors;
use gateway_config::{ConfigReloader, LiveConfig};
use gateway_environment::Environments;
use gateway_inference::Inference;
use gateway_placement::Placements;
use gateway_project::Projects;
pub use gateway_project::own_caller_environment;
use gateway_session::{Sessions, credentials::Credentials};
use gateway_store::Store;

pub use self::{error::Error, json::terminal_safe_json_line, read::SessionListWatcher};

/// A document, such as a patch, in chunks that each fit a gRPC message.
pub type ByteStream = BoxStream<'static, Result<Bytes, Error>>;

/// Makes a new one-time login URL for the web UI at each call.
pub type LoginUrlMaker = Box<dyn Fn() -> String + Send + Sync>;

/// What [`Ops`] is built from.
pub struct OpsParts {
    /// The configuration that is in force.
    pub config: LiveConfig,
    /// Puts edits of the config file in force.
    pub reloader: Arc<ConfigReloader>,
    /// Knows what each project's boxes get.
    pub projects: Arc<Projects>,
    /// The database.
    pub store: Store,
    /// Finds, creates and changes sessions.
    pub sessions: Arc<Sessions>,
    /// Mints the read-only credentials for a box's tunnel.
    pub credentials: Arc<Credentials>,
    /// Leases and destroys boxes.
    pub environments: Arc<Environments>,
    /// Opens the Gateway's copy of each session's workspace.
    pub anchors: Arc<Anchors>,
    /// Checks that a model can be called, before a box is leased for it.
    pub inference: Arc<Inference>,
    /// Runs sessions, and moves them.
    pub placements: Arc<Placements>,
    /// Whether this Gateway runs inside a command, and so ends with its last client.
    pub is_embedded: bool,
    /// Says whether ingress is putting new work off.
    pub is_shedding: Box<dyn Fn() -> bool + Send + Sync>,
    /// `None` when no web UI is served.
    pub make_login_url: Option<LoginUrlMaker>,
}

/// Every operation that an operator can ask for.
pub struct Ops {
    config: LiveConfig,
    reloader: Arc<ConfigReloader>,
    projects: Arc<Projects>,
    store: Store,
    sessions: Arc<Sessions>,
    credentials: Arc<Credentials>,
    environments: Arc<Environments>,
    anchors: Arc<Anchors>,
    inference: Arc<Inference>,
    placements: Arc<Placements>,
    is_embedded: bool,
    is_shedding: Box<dyn Fn() -> bool + Send + Sync>,
    make_login_url: Option<LoginUrlMaker>,
    trials: check::RunningTrials,
}

impl Ops {
    /// Starts nothing: work begins only when a method is called.
    pub fn new(parts: OpsParts) -> Self {
        Self {
            config: parts.config,
            reloader: parts.reloader,
            projects: parts.projects,
            store: parts.store,
            sessions: parts.sessions,
            credentials: parts.credentials,
            environments: parts.environments,
            anchors: parts.anchors,
            inference: parts.inference,
            placements: parts.placements,
            is_embedded: parts.is_embedded,
            is_shedding: parts.is_shedding,
            make_login_url: parts.make_login_url,
            trials: check::RunningTrials::default(),
        }
    }
}
