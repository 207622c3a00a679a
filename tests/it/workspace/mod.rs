//! Workspaces: out to a box and back, checkpoints, `diff`, `apply` and `publish`.
//!
//! Three modules are support, and the rest are tests:
//! - `anchor_rig`: an anchor and a real `worker-svc workspace`, with no Gateway around them. Most
//!   tests use it, since it lets them edit either side at any moment.
//! - `session`: a session on a real Gateway, driven as a user would.
//! - `random`: seeded random edits to a tree.

mod anchor_rig;
mod apply_conflicts;
mod apply_transaction;
mod applying;
mod checkouts;
mod checkpoints;
mod children;
mod damage;
mod deleting;
mod divergence;
mod history;
mod misbehaving;
mod moved_project;
mod publish_guards;
mod publishing;
mod random;
mod restoring;
mod round_trip;
mod rules;
mod session;
mod through_the_gateway;
mod transfer;
