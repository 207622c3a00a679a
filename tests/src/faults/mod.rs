//! Faults, and the runs that inject them.
