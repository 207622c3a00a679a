//! The environment of the command that made a session.

use std::collections::BTreeMap;

/// The variables that say where a user's toolchains are, such as `PATH` and `HOME`. None holds a
/// secret. They are kept with the session, because `serve` may have been started with other ones.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CallerEnvironment {
    /// By name. Empty for a session whose caller gave none.
    pub variables: BTreeMap<String, String>,
}
