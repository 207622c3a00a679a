//! A box's limits.
