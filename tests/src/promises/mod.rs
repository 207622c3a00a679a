//! The ten promises.
