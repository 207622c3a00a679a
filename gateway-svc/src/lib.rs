//! The Gateway. A module imports only from the groups below its own, which `tests/layers.rs` checks.

pub mod cli;

pub mod app;

pub mod control;
pub mod ingress;
pub mod web;

pub mod ops;

pub mod gateway_tools;
pub mod placement;

pub mod anchor;
pub mod environment;
pub mod inference;
pub mod runner;

pub mod model_api;
pub mod provider;
pub mod session;
pub mod ssh;

pub mod events;
pub mod store;

pub mod config;
pub mod domain;

pub mod clock;
pub mod failpoint;
pub mod metrics;
pub mod task;
pub mod text;
