//! Tests: placement.
