//! What is kept for each project.
