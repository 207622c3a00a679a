//! The names of half-written files. The writer makes them, and a walk passes over them.

const TEMPORARY_PREFIX: &str = ".outrigger-partial-";
const SHORT_HASH_DIGITS: usize = 16;

/// The name of a file while it is half written. It follows from the real name, so the next attempt
/// replaces whatever an interrupted attempt left behind.
pub fn temporary_name(name: &[u8]) -> Vec<u8> {
    format!("{TEMPORARY_PREFIX}{}", short_hash(name)).into_bytes()
}

/// Whether a name has the form that [`temporary_name`] gives.
pub(crate) fn is_temporary(name: &[u8]) -> bool {
    name.strip_prefix(TEMPORARY_PREFIX.as_bytes())
        .is_some_and(|hash| hash.len() == SHORT_HASH_DIGITS)
}

/// A short hash of any bytes, which is safe to use as a file name.
pub fn short_hash(bytes: &[u8]) -> String {
    blake3::hash(bytes).to_hex()[..SHORT_HASH_DIGITS].into()
}
