//! Workspace rows.
