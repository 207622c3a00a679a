//! The connection to the Gateway.

pub mod host;
pub mod link;
