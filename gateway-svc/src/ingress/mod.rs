//! The `ingress` module.
