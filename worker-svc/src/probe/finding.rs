//! The line in which the Gateway reads a finding.

use std::fmt::Display;

/// Says that the named check has failed, and why.
pub fn report(check: &str, detail: impl Display) {
    println!("found={check} {detail}");
}
