//! Faults, and the seeded run that mixes them. Each touches only processes and listeners of its own rig.

mod failpoints;
mod lanes;
mod round;
mod run;
mod targets;

pub use self::{
    failpoints::{Failpoints, restarting},
    lanes::side_by_side,
    run::{Kind, Plan, Report},
    targets::{Remote, environment_of, kill_box, reboot_box, worker_on},
};
