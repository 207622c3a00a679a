//! Sessions and entries as operators see them, in the control API's types.

mod entry;
mod session;

pub use self::{
    entry::{EntryKind, entry},
    session::{SessionStatus, WORK_LOST, advice, approval, cause, not_saved_yet, session},
};
