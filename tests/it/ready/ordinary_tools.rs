//! What ordinary tools expect of a Linux.
