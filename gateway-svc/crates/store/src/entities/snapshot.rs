//! The snapshots of set-up commands.
