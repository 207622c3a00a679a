//! The life of a box.
