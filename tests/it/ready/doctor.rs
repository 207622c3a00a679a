//! `doctor` on the current project.
