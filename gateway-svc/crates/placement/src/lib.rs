//! Keeps each session where its stored placement says it should be.
//!
//! A session with anything to do has a *driver*, which runs the session's *duties* side by side.
//! Each duty rereads the stored state and acts on it. A restart starts the same drivers, so
//! recovery is the everyday path.
//!
//! A module uses only those below it:
//!
//! | Module | Job |
//! |---|---|
//! | `embedded` | Gives up an embedded Gateway's boxes when its command ends. |
//! | `placements` | [`Placements`]: starts a driver for each session that needs one. |
//! | `control` | [`SessionControl`]: what an operator can ask of one session's placement. |
//! | `driver` | Builds one session's duties, starts them, and stops them when it is idle. |
//! | `duties` | The mover, the checkpointer, the worker link, the idle reaper and the rest. |
//! | `facts` | Finds what the model is told of where it works. |
//! | `transfer` | Copies files between the anchor and a box. |
//! | `box_plan` | What a session's next box is to be made with. |
//! | `claims` | The boxes that one session holds. |
//! | `session_anchor` | One session's anchor, and the lock on moving its files. |
//! | `runner` | The agent loop on the Gateway itself. |
//! | `save_channel` | Lets a Gateway tool ask for a checkpoint. |
//! | `follow`, `patience` | How duties follow the state, and how long they wait for a box. |
//! | `sync_rules` | Whether a profile may be given a session's files. |

mod box_plan;
mod claims;
mod control;
mod deps;
mod driver;
mod duties;
mod embedded;
mod error;
mod facts;
mod follow;
mod loan_fit;
mod patience;
mod placements;
mod runner;
mod save_channel;
mod session_anchor;
mod sync_rules;
mod transfer;

pub use self::{
    control::SessionControl,
    deps::PlacementDeps,
    duties::checkpointer::require_complete,
    error::Error,
    placements::Placements,
    runner::LoopServices,
    save_channel::{SaveClient, SaveRequests, save_channel},
    sync_rules::check_sync_rules,
};
