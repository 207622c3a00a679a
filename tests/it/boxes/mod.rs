//! Tests: boxes.
