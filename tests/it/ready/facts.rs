//! The note that tells the model the facts of its box.
