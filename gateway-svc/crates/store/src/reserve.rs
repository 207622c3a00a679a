//! The Gateway's reserve of disk space.
