//! A project's settings, and the user's trust in them.
//!
//! Nothing that a repository holds grants a box anything by itself. It becomes an *offer*, whose
//! token names exactly what the user is shown, and takes effect when that token is accepted.
//!
//! - `registry`: [`Projects`] opens a project, and is the one writer of its record.
//! - `project`: [`Project`], which is its `folder`, its `file` and its record at one moment.
//! - `layers`: the sources of its settings, in order.
//! - `inspection`: what a box of one profile would get, and `offers`: what more it could get.
//! - `plan`: the same for a box that is being claimed, with the `notices` for its user.
//! - `mcp`: its MCP servers, and its `.mcp.json`.
//! - `caller`: the variables that say where the user's toolchains are.

mod caller;
mod error;
mod file;
mod folder;
mod inspection;
mod layers;
mod mcp;
mod notices;
mod offers;
mod plan;
mod project;
mod registry;

pub use self::{
    caller::own_caller_environment,
    error::Error,
    file::FileState,
    inspection::{Inspection, Lending},
    layers::{Setting, SettingSource},
    offers::{Offer, OfferKind},
    plan::{PlanRequest, ProjectPlan},
    project::Project,
    registry::{Answers, HostChange, Projects},
};
