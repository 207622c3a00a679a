//! Snapshots of set-up.
