//! A real project in its box: lending, project settings, snapshots and limits.

mod doctor;
mod facts;
mod lending;
mod limits;
mod mounts;
mod network;
mod ordinary_tools;
mod secrets;
mod settings;
mod snapshots;
mod times;
