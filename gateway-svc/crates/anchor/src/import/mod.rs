//! Making an anchor from the user's folder or, for a child session, from its parent's anchor.
//!
//! - `survey`: [`Survey`] looks the folder over before anything is stored.
//! - `source_repo`: reading one of its repositories.
//! - `private`: leaving out the Gateway's own secrets.
//! - `create`: [`Importer`] makes the anchor. It runs the next two side by side.
//! - `copy_files`: copying the working files.
//! - `copy_history`: copying the recent history.

mod copy_files;
mod copy_history;
mod create;
mod private;
mod source_repo;
mod survey;

pub use self::{
    create::Importer,
    survey::{Survey, survey},
};
