//! Signed copies of the session's commits, made in the user's repository with their signing settings.

use std::collections::BTreeMap;

use bstr::ByteSlice;
use outrigger_workspace::Error::Malformed;

use super::source::Source;
use crate::{Result, history, job::Job};

pub struct Signed {
    /// The copy of the head.
    pub tip: String,
    /// From each commit to its copy.
    pub copies: BTreeMap<String, String>,
}

impl Source {
    /// Puts the copies under a ref of their own. The `earlier` ones are reused.
    pub fn sign(&self, earlier: &BTreeMap<String, String>, job: &Job) -> Result<Signed> {
        let git = self.git();
        let log = "log -z --reverse --topo-order --date=raw --format=%H%x00%T%x00%P%x00%an%x00%ae%x00%ad%x00%B";
        let log = self
            .own_git
            .command(log)
            .arg(&self.head)
            .args(self.base.iter().map(|base| format!("^{base}")));
        let log = log.arg("--").output()?;
        let fields: Vec<_> = log
            .split_str("\0")
            .map(|field| field.to_str_lossy())
            .collect();
        let existing = history::sizes(&git, earlier.values())?;
        let mut copies: BTreeMap<String, String> = BTreeMap::new();
        for [id, tree, parents, name, email, date, message] in fields.as_chunks().0 {
            job.check()?;
            if let Some(copy) = earlier
                .get(&**id)
                .filter(|copy| existing.contains_key(*copy))
            {
                copies.insert(id.to_string(), copy.clone());
                continue;
            }
            let parents = parents
                .split_ascii_whitespace()
                .map(|parent| copies.get(parent).map_or(parent, String::as_str));
            let commit = git
                .command("commit-tree -S")
                .args(parents.flat_map(|parent| ["-p", parent]))
                .arg(&**tree);
            let commit = commit
                .env("GIT_AUTHOR_NAME", &**name)
                .env("GIT_AUTHOR_EMAIL", &**email);
            let copy = commit
                .env("GIT_AUTHOR_DATE", format!("@{date}"))
                .feed(message.as_bytes())?;
            copies.insert(id.to_string(), copy.trim_ascii().to_str_lossy().into());
        }
        let tip = copies
            .get(&self.head)
            .ok_or(Malformed("the history"))?
            .clone();
        let name = self
            .branch
            .strip_prefix("outrigger/")
            .unwrap_or(&self.branch);
        git.command("update-ref")
            .args([&format!("refs/outrigger/published/{name}"), &tip])
            .output()?;
        Ok(Signed { tip, copies })
    }
}
