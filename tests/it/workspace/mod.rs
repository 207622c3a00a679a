//! Workspaces: out to a box and back, checkpoints, `diff`, `apply` and `publish`.
//!
//! Most tests drive the Gateway's anchor directly against a real `worker-svc workspace`, which lets them edit either
//! side at any moment. `through_the_gateway` and `publishing` use the real Gateway.

mod anchor_rig;
mod apply_conflicts;
mod apply_transaction;
mod applying;
mod checkouts;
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
