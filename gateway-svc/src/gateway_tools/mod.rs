//! The `gateway_tools` module.
