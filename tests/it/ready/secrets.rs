//! A project's secrets.
