//! What the worker links.
