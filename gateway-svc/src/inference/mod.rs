//! The `inference` module.
