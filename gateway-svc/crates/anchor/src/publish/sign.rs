//! Signed copies of the session's commits, made in the user's repository with their signing
//! settings.

use std::borrow::Cow;

use bstr::ByteSlice;
use outrigger_workspace::{Error::Malformed, git::Git};

use super::source::{PublishSource, SignedCopies};
use crate::{
    Result,
    git::{ObjectId, history},
    job::AnchorJob,
};

/// The signed counterpart of the session's commits.
pub struct SignedHistory {
    /// The copy of the head.
    pub tip: ObjectId,
    pub copies: SignedCopies,
}

/// Signs the session's commits, and puts the copies under a ref of their own. Those of the
/// `earlier` copies that still exist are used again.
pub fn sign(
    source: &PublishSource,
    earlier: &SignedCopies,
    job: &AnchorJob,
) -> Result<SignedHistory> {
    let log = source.anchor_git.command(
        "log -z --reverse --topo-order --date=raw \
         --format=%H%x00%T%x00%P%x00%an%x00%ae%x00%ad%x00%B",
    );
    let printed = log.args(source.range.revisions()).arg("--").output()?;
    let fields: Vec<_> = printed
        .split_str("\0")
        .map(|field| field.to_str_lossy())
        .collect();
    let (commits, _) = fields.as_chunks::<7>();

    let git = source.users_git();
    let existing = history::sizes(&git, earlier.values())?;
    let mut copies = SignedCopies::new();
    for commit @ [id, ..] in commits {
        job.check_cancelled()?;
        let id = ObjectId::trusted(id.as_bytes());
        let copy = match earlier.get(&id) {
            Some(copy) if existing.contains_key(copy) => copy.clone(),
            _ => sign_commit(&git, commit, &copies)?,
        };
        copies.insert(id, copy);
    }

    let tip = copies
        .get(&source.range.head)
        .ok_or(Malformed("the history"))?
        .clone();
    let name = source
        .branch
        .strip_prefix("outrigger/")
        .unwrap_or(&source.branch);
    git.command("update-ref")
        .arg(format!("refs/outrigger/published/{name}"))
        .arg(&tip)
        .output()?;
    Ok(SignedHistory { tip, copies })
}

/// Makes a copy of one commit of the log, on top of the copies of its parents.
fn sign_commit(git: &Git, commit: &[Cow<'_, str>; 7], copies: &SignedCopies) -> Result<ObjectId> {
    let [_id, tree, parents, name, email, date, message] = commit;
    let mut create = git.command("commit-tree -S");
    for parent in parents.split_ascii_whitespace() {
        create = create.args(["-p", copies.get(parent).map_or(parent, ObjectId::as_str)]);
    }
    let printed = create
        .arg(&**tree)
        .env("GIT_AUTHOR_NAME", &**name)
        .env("GIT_AUTHOR_EMAIL", &**email)
        .env("GIT_AUTHOR_DATE", format!("@{date}"))
        .feed(message.as_bytes())?;
    Ok(ObjectId::trusted(printed.trim_ascii()))
}
