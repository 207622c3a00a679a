//! Where the Gateway's things are on a box.

use super::probe::HygieneFinding;
use crate::origin::Origin;

/// What the Gateway learned of a box when it installed the worker there.
///
/// The box reported every path, so none is trusted: a path is only ever sent back to it, quoted.
pub(crate) struct BoxLayout {
    /// The box's system, as in `linux-x86_64`.
    pub runtime: String,
    pub bundle_hash: String,
    pub worker_path: String,
    /// The lease's folder, which holds the worker's state. Scripts call it `$D`.
    pub folder: String,
    /// The root of the workspace.
    pub workspace: String,
    /// The folder for tunnel sockets.
    pub socket_folder: String,
    /// The home of the account that the Gateway logs in to.
    pub home: String,
    /// What `probe look` found during the installation.
    pub findings: Vec<HygieneFinding>,
}

impl BoxLayout {
    /// The additions to `PATH`: the profile's, and then the loan's. A leading `~/` is turned into
    /// the home on the box.
    pub fn path_entries(&self, origin: &Origin) -> Vec<String> {
        let lent = origin
            .customization()
            .loan
            .iter()
            .flat_map(|loan| &loan.path);
        let entries = origin.profile().path.iter().chain(lent);
        entries.map(|entry| self.expand_home(entry)).collect()
    }

    fn expand_home(&self, path: &str) -> String {
        match path.strip_prefix("~/") {
            Some(rest) => format!("{}/{rest}", self.home),
            None => path.to_owned(),
        }
    }
}
