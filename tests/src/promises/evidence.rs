//! What was seen of one rig, as plain data.

use std::{collections::BTreeMap, fmt, path::PathBuf};

use anyhow::Context;
use outrigger_protocol::control::{Checkpoint, Environment, Event, Session};
use serde::Deserialize;

use super::{Apply, Census, Deletion, Exit, Greed, Publish, RoundTrip, SetUp};
use crate::{
    model::Request,
    rig::{Lease, Process},
};

/// Each file of a checkout with its content's hash, and its index and HEAD.
pub type Checkout = BTreeMap<PathBuf, String>;
/// The new state of each path that has changed. `None` is a file that is gone.
pub type Differences = BTreeMap<PathBuf, Option<String>>;

pub(super) fn differences(before: &Checkout, after: &Checkout) -> Differences {
    let changed = before
        .keys()
        .chain(after.keys())
        .filter(|path| before.get(*path) != after.get(*path));
    changed
        .map(|path| (path.clone(), after.get(path).cloned()))
        .collect()
}

#[derive(Clone, Debug, Default)]
pub struct Evidence {
    pub sessions: Vec<History>,
    /// What SQLite's own check says of the database.
    pub integrity: String,
    /// What the model received, and why it refused any of it.
    pub requests: Vec<Request>,
    pub violations: Vec<String>,
    /// How many of the requests the audit puts down to sessions that are gone, with their entries and attempts.
    pub requests_of_deleted_sessions: usize,
    /// When all this was gathered, by the clock of [`Request`].
    pub gathered: u64,
    /// For the tag of each [`super::Witness::rework`], the files as it leaves them.
    pub reworks: BTreeMap<String, Differences>,
    /// The marks that ran, wherever they ran, in order.
    pub marks: Vec<Mark>,
    /// Each project's folder, with its checkout before and after.
    pub checkouts: Vec<(PathBuf, Checkout, Checkout)>,
    /// Each run of the set-up command, and the fingerprints of the user's own starting files.
    pub set_ups: Vec<SetUp>,
    pub own_files: Vec<String>,
    /// What the test did as a reviewer.
    pub applies: Vec<Apply>,
    pub publishes: Vec<Publish>,
    pub round_trips: Vec<RoundTrip>,
    pub deletions: Vec<Deletion>,
    /// Each command that tried to use up a box.
    pub greeds: Vec<Greed>,
    /// The state folder of each worker that was alive before the sessions came home.
    pub workers: Vec<String>,
    /// The boxes and leases once every session had come home, before any was destroyed by the operator's command.
    pub released: Census,
    /// The orphans among those whose teardown was not tried again.
    pub abandoned: Vec<String>,
    /// Every box, after that command.
    pub boxes: Vec<Environment>,
    /// The leases that still existed then, and the processes of boxes that were not orphaned.
    pub leases: Vec<Lease>,
    pub leftovers: Vec<Process>,
    /// Every lease that ever existed.
    pub leases_made: Vec<Lease>,
    /// Each secret, with its kind.
    pub secrets: BTreeMap<String, &'static str>,
    /// Places that no secret may reach, with their content.
    pub exposed: Vec<(String, String)>,
}

/// One session.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// As it was in the end.
    pub view: Session,
    /// From the database.
    pub prefix: Prefix,
    pub entries: Vec<Entry>,
    pub attempts: Vec<Attempt>,
    pub checkpoints: Vec<Checkpoint>,
    /// The messages that the Gateway acknowledged, by number.
    pub acknowledged: BTreeMap<u64, String>,
    pub exits: Vec<Exit>,
    /// What its watcher received over all its connections, if it had one.
    pub events: Option<Vec<Event>>,
    /// The marks in the anchor's file, and the subjects of the anchor's commits.
    pub kept: Vec<String>,
    pub commits: Vec<String>,
    /// The anchor's spare files, which reworks delete, rename and make executable.
    pub spares: Checkout,
    /// Whether the test killed one of its boxes or left one by force.
    pub may_lose_work: bool,
    /// Whether the test left it where no orderly move can work.
    pub may_need_force: bool,
    /// Why the orderly move to the Gateway failed, so that `--force` was used.
    pub forced: Option<String>,
    /// Why it could not be brought to the Gateway, or did not work there.
    pub stuck: Option<String>,
}

/// What each of a session's requests starts with.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Prefix {
    pub system: String,
    pub tools: Vec<Tool>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Tool {
    pub name: String,
}

/// A stored transcript entry.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Entry {
    pub id: u64,
    pub parent: u64,
    pub run: Option<String>,
    pub epoch: u64,
    pub at: i64,
    pub kind: String,
    pub text: String,
    pub images: Vec<serde_json::Value>,
    pub model: String,
    pub calls: Vec<Call>,
    pub call_id: String,
    pub outcome: String,
    pub advice: Option<serde_json::Value>,
}

impl Entry {
    /// Whether a client was shown this entry's text, followed only by the words for its advice.
    pub fn is_shown_as(&self, shown: &str) -> bool {
        match shown.strip_prefix(&self.text) {
            Some(rest) => rest.is_empty() != self.advice.is_some(),
            None => false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Call {
    pub id: String,
    pub arguments: String,
}

/// A provider request, as the Gateway recorded it before sending it.
#[derive(Clone, Debug, Deserialize)]
pub struct Attempt {
    pub run_id: String,
    /// The epoch that the calling loop claimed. An entry, by contrast, is stamped with the Gateway's own.
    pub owner_epoch: u64,
    pub seq: usize,
    /// Counts from 1 within the call.
    pub attempt: u32,
    pub purpose: String,
    pub at: i64,
}

/// One run of a marking tool call.
#[derive(Clone, Debug)]
pub struct Mark {
    pub tag: String,
    /// The process id of the loop that ran it, as its box numbers processes.
    pub process: String,
    /// The workspace that it ran in.
    pub place: String,
}

impl Evidence {
    pub fn session(&self, name: &str) -> &History {
        self.sessions
            .iter()
            .find(|session| session.view.name == name)
            .expect("a session of that name")
    }

    /// The tags of the marks that ran, in order.
    pub fn ran(&self) -> Vec<&str> {
        self.marks.iter().map(|mark| mark.tag.as_str()).collect()
    }

    pub(super) fn each_session(
        &self,
        check: impl Fn(&History) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        self.sessions
            .iter()
            .try_for_each(|session| check(session).with_context(|| session.view.name.clone()))
    }
}

impl Entry {
    /// Whether the Gateway itself wrote this result, as it fenced the loop that had the call.
    pub(super) fn stands_in_for_a_lost_loop(&self) -> bool {
        self.outcome == "unknown" || self.says_that_nothing_ran() && self.text.contains("was lost")
    }

    /// Whether this result says that its call never began.
    pub(super) fn says_that_nothing_ran(&self) -> bool {
        let says_so = ["Not run", "This did not run"]
            .iter()
            .any(|start| self.text.starts_with(start));
        self.outcome == "denied" || self.outcome != "ok" && says_so
    }

    /// Whether the model would be given the two alike.
    pub(super) fn says_the_same(&self, other: &Self) -> bool {
        (&self.kind, &self.text, &self.images) == (&other.kind, &other.text, &other.images)
            && (&self.model, &self.calls, &self.outcome)
                == (&other.model, &other.calls, &other.outcome)
    }
}

impl History {
    /// The replies of one run in one epoch. The Nth answers that loop's Nth model call.
    pub fn replies_of(&self, run: &str, epoch: u64) -> impl Iterator<Item = &Entry> {
        self.of_kind("assistant")
            .filter(move |reply| reply.run.as_deref() == Some(run) && reply.epoch == epoch)
    }

    pub fn of_kind(&self, kind: &str) -> impl DoubleEndedIterator<Item = &Entry> {
        self.entries.iter().filter(move |entry| entry.kind == kind)
    }

    /// The outcome of each tool call, in order.
    pub fn outcomes(&self) -> Vec<&str> {
        self.of_kind("tool_result")
            .map(|result| result.outcome.as_str())
            .collect()
    }

    /// Each tool call, between the reply that holds it and its first result.
    pub fn calls(&self) -> impl Iterator<Item = (&Entry, &Call, Option<&Entry>)> {
        self.entries
            .iter()
            .enumerate()
            .flat_map(move |(index, reply)| {
                let answers = self.entries[index + 1..]
                    .iter()
                    .take_while(|entry| entry.kind != "assistant");
                reply.calls.iter().map(move |call| {
                    (
                        reply,
                        call,
                        answers.clone().find(|entry| entry.call_id == call.id),
                    )
                })
            })
    }
}

/// The transcript, a line to an entry.
impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "--- {}", self.view.name)?;
        self.entries.iter().try_for_each(
            |Entry {
                 id,
                 epoch,
                 kind,
                 outcome,
                 text,
                 calls,
                 ..
             }| {
                let tags: Vec<_> = calls.iter().filter_map(Call::tag).collect();
                writeln!(
                    f,
                    "{id} e{epoch} {kind} {outcome}{} {:.200}",
                    tags.join(","),
                    text.lines().next().unwrap_or("")
                )
            },
        )
    }
}
