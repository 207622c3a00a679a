//! The SSH client. It trusts only pinned host keys, never forwards an agent, and assumes nothing of
//! a login shell.
//!
//! A [`Dialer`] follows a route to a [`SshConnection`], on which each script runs as an [`Exec`].
//!
//! - `dialer`: dials a route, and keeps a finished connection briefly for reuse.
//! - `alias`: turns a host name into hops, with what `ssh_config` learns from the user's `ssh`.
//! - `transport` and `proxy`: the byte streams that SSH runs over.
//! - `trust` and `revocation`: which host keys are accepted.
//! - `auth`: logging in.
//! - `connection` and `handler`: one logged-in connection, and what its server may ask of us.
//! - `exec`: a running script, as a stream.
//! - `error`, `severable` and `stderr`: small parts that the others share.

mod alias;
mod auth;
mod connection;
mod dialer;
mod error;
mod exec;
mod handler;
mod proxy;
mod revocation;
mod severable;
mod ssh_config;
mod stderr;
mod transport;
mod trust;

pub use self::{
    connection::{Incoming, SshConnection},
    dialer::Dialer,
    error::Error,
    exec::Exec,
    transport::Duplex,
};
