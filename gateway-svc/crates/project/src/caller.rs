//! The variables that say where a user's toolchains are.

use std::{collections::HashMap, env};

use gateway_domain::CallerEnvironment;
use gateway_lending::caller_environment;

use crate::Error;

/// Several times a long PATH. It bounds what each session stores.
const MAX_BYTES: usize = 128 << 10;

/// This process's own values of those variables, in the control API's form.
pub fn own_caller_environment() -> HashMap<String, String> {
    // The conversion is lossy, since one folder with an odd name must not cost the rest of the PATH.
    let all = env::vars_os().map(|(name, value)| {
        (
            name.to_string_lossy().into(),
            value.to_string_lossy().into(),
        )
    });
    caller_environment(all).variables.into_iter().collect()
}

/// Keeps the variables that discovery reads, without any credential in them.
pub(crate) fn filtered(given: HashMap<String, String>) -> Result<CallerEnvironment, Error> {
    let caller = caller_environment(given.into_iter());
    let mut bytes = 0;
    for (name, value) in &caller.variables {
        if value.contains('\0') {
            return Err(Error::Invalid(format!(
                "the caller's {name} holds a NUL character; take it out"
            )));
        }
        bytes += name.len() + value.len();
    }
    if bytes > MAX_BYTES {
        return Err(Error::Invalid(format!(
            "the caller's PATH and toolchain variables are over {MAX_BYTES} bytes; shorten them"
        )));
    }
    Ok(caller)
}
