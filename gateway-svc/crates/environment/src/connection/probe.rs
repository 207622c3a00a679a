//! What `worker-svc probe` is asked, and what it answers.

use std::net::SocketAddr;

use gateway_config::profile::HygieneCheck;
use gateway_provider::shell;

/// More than an honest box reports.
const MAX_FINDINGS: usize = 32;
const MAX_DETAIL_CHARS: usize = 200;

/// Something that a sealed box should be unable to reach.
#[derive(Clone, Copy)]
pub(crate) enum ProbeTarget {
    /// An address, and the check that fails if the box can connect to it.
    Address(HygieneCheck, SocketAddr),
    /// The internet, by way of the box's own name servers.
    Resolvers,
}

/// A hygiene check that failed.
#[derive(Clone)]
pub(crate) struct HygieneFinding {
    pub check: HygieneCheck,
    /// What was seen, on one line that is safe to show.
    pub detail: String,
}

impl HygieneFinding {
    pub fn new(check: HygieneCheck, detail: &str) -> Self {
        Self {
            check,
            detail: gateway_text::one_line(detail, MAX_DETAIL_CHARS),
        }
    }

    /// Reads the lines `found=CHECK DETAIL` of a probe's output.
    pub fn all_in(output: &str) -> Vec<Self> {
        shell::values(output, "found")
            .filter_map(Self::parse)
            .take(MAX_FINDINGS)
            .collect()
    }

    fn parse(value: &str) -> Option<Self> {
        let (check, detail) = value.split_once(' ')?;
        Some(Self::new(check.parse().ok()?, detail))
    }
}
