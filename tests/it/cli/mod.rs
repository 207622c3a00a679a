//! The whole job, as a user at a shell sees it.

mod rig;
