//! The failpoints that the Gateway's source names, and those of them that the walk is excused from.

use std::{collections::BTreeSet, fs, path::Path};

use outrigger_tests::rig::tree;

/// Whether a scenario passes these depends on timing. The walk tries them whenever it has seen them.
const PASSED_BY_CHANCE: &[&str] = &[
    // A result that misses its ride on the next model call.
    "transcript.commit",
    // A box that is slow to answer, or whose silence is noticed before its provider says that it is gone.
    "box.reachability",
    "environment.booting",
    // What the Gateway does in the background, and may not have reached when the scenario ends.
    "environment.drained",
    "environment.stop_worker",
];

/// No scenario passes these. docs/reliability.md lists their kinds under what is not tested.
const NOT_WALKED: &[&str] = &[
    // Features that no scenario uses.
    "call.images",
    "call.window",
    "child.cost",
    "egress.dial",
    "egress.refused",
    "environment.admit",
    "environment.claim",
    "environment.trial",
    "helper.start",
    "login.add",
    "login.remove",
    "session.compact",
    "session.update",
    "snapshot.await",
    "snapshot.give_up",
    "snapshot.skipped",
    "publish.pull_request",
    "tool.fetch",
    "tool.list",
    "workspace.conflicts",
    "workspace.relocate",
    "workspace.set_up",
    // What follows another fault, so that reaching it takes two.
    "call.cancel",
    "checkpoint.failed",
    "child.forget",
    "child.missing",
    "environment.stray",
    "loop.failed",
    "loop.leftovers",
    "loop.restart",
    "move.abort",
    "move.claim",
    "move.interrupt",
    "session.recover",
    "snapshot.stays",
    "turn.end_cancelled",
    "turn.give_up",
    "workspace.archive",
    "workspace.mended",
    "workspace.told",
    // Upkeep that is not due in a short session, and writes that are left out when they change nothing.
    "anchor.unedited",
    "audit.prune",
    "environment.renewed",
    "snapshot.used",
    "workspace.compact",
    "workspace.prune",
];

/// What takes a failpoint's name as its first argument. Any write of the store has a failpoint on each side.
const TAKE_A_NAME: [&str; 7] = [
    "failpoint!(",
    "change(",
    "commit(",
    "change_unconditionally(",
    "commit_with_retry(",
    "commit_with_pauses(",
    "write(",
];

/// The name without its side: a write or a call has one failpoint before it, and one after.
pub fn stem(name: &str) -> &str {
    name.strip_suffix(".before")
        .or(name.strip_suffix(".after"))
        .unwrap_or(name)
}

pub fn is_excused(name: &str) -> bool {
    PASSED_BY_CHANCE.contains(&stem(name)) || NOT_WALKED.contains(&stem(name))
}

/// The names in the source that are neither among those `seen` nor excused.
///
/// Some names reach their failpoint through a variable, so a dotted literal also counts if a seen name starts alike.
pub fn unaccounted_for(seen: &BTreeSet<String>) -> BTreeSet<String> {
    let stems: BTreeSet<_> = seen.iter().map(|name| stem(name)).collect();
    let families: BTreeSet<_> = seen.iter().map(|name| family(name)).collect();
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../gateway-svc");
    let mut found = BTreeSet::new();
    for file in tree(&root)
        .into_keys()
        .filter(|file| file.extension().is_some_and(|it| it == "rs"))
        // That crate has no failpoint, and many file names that look like one.
        .filter(|file| !file.starts_with("crates/lending"))
    {
        let source = fs::read_to_string(root.join(file)).unwrap();
        let pieces: Vec<_> = source.split('"').collect();
        for pair in pieces.windows(2).filter(|pair| is_dotted_name(pair[1])) {
            let is_argument = TAKE_A_NAME
                .iter()
                .any(|call| pair[0].trim_end().ends_with(call));
            if is_argument || families.contains(family(pair[1])) {
                found.insert(stem(pair[1]).to_owned());
            }
        }
    }
    assert!(
        found.contains("call.admit"),
        "the search of the source finds no names"
    );
    found.retain(|name| !stems.contains(name.as_str()) && !is_excused(name));
    found
}

fn family(name: &str) -> &str {
    name.split('.').next().unwrap_or(name)
}

fn is_dotted_name(text: &str) -> bool {
    let is_word = |word: &str| {
        !word.is_empty()
            && word
                .bytes()
                .all(|byte| byte.is_ascii_lowercase() || byte == b'_')
    };
    text.contains('.')
        && text.split('.').all(is_word)
        && !text.ends_with(".js")
        && !text.ends_with(".css")
}
