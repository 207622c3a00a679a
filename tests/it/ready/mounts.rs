//! How lent files behave in a box.
