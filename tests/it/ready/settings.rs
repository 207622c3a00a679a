//! Project settings, trust and reloading.
