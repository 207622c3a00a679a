//! Changes to honest evidence, each of which breaks one promise.

use std::path::Path;

use outrigger_protocol::control::{Event, Session, event};
use outrigger_tests::{
    promises::{Attempt, Entry, Evidence, History},
    rig::Lease,
};

pub type Tamper = fn(&mut Evidence);

fn session(evidence: &mut Evidence) -> &mut History {
    &mut evidence.sessions[0]
}

fn entry<'a>(evidence: &'a mut Evidence, kind: &str) -> &'a mut Entry {
    session(evidence)
        .entries
        .iter_mut()
        .find(|entry| entry.kind == kind)
        .unwrap()
}

fn events(evidence: &mut Evidence) -> &mut Vec<Event> {
    session(evidence).events.as_mut().unwrap()
}

fn first_delta(evidence: &mut Evidence) -> usize {
    events(evidence)
        .iter()
        .position(|event| matches!(event.event, Some(event::Event::Delta(_))))
        .unwrap()
}

fn edit_requests(evidence: &mut Evidence, skip: usize, from: &str, to: &str) {
    for request in evidence.requests.iter_mut().skip(skip) {
        request.body = request.text().replace(from, to).into();
    }
}

fn views(evidence: &mut Evidence) -> impl Iterator<Item = &mut Session> {
    events(evidence)
        .iter_mut()
        .filter_map(|event| match &mut event.event {
            Some(event::Event::Session(view)) => Some(&mut **view),
            _ => None,
        })
}

fn tell_of_a_loss(evidence: &mut Evidence, id: u64) {
    let text = "Changes made after the last checkpoint are lost.".into();
    session(evidence).entries.push(Entry {
        id,
        at: i64::MAX,
        kind: "notice".into(),
        text,
        ..Entry::default()
    });
}

fn spare(evidence: &mut Evidence, name: &str, state: &str) {
    session(evidence).spares.insert(name.into(), state.into());
}

/// Puts the secret of this kind in the place with this name.
fn leak(evidence: &mut Evidence, kind: &str, place: &str) {
    let (secret, _) = evidence
        .secrets
        .iter()
        .find(|(_, its_kind)| its_kind.contains(kind))
        .unwrap();
    evidence
        .exposed
        .iter_mut()
        .find(|(name, _)| name.contains(place))
        .unwrap()
        .1
        .push_str(secret);
}

/// A promise, what its checker should say, and what breaks it.
pub const BREAKS: &[(&str, &str, Tamper)] = &[
    ("one_owner", "two workers", |it| {
        it.workers.push(it.workers[0].clone())
    }),
    ("one_owner", "the epoch goes back", |it| {
        entry(it, "tool_result").epoch = 0
    }),
    // A fenced loop's call is let in. What it stores bears the present epoch, like any other entry.
    ("one_owner", "made a model call after", |it| {
        let stale = session(it)
            .attempts
            .iter()
            .min_by_key(|attempt| attempt.at)
            .unwrap()
            .clone();
        session(it).attempts.push(Attempt {
            at: i64::MAX / 1000,
            ..stale
        });
    }),
    ("one_owner", "no model call of its own epoch", |it| {
        session(it)
            .attempts
            .iter_mut()
            .min_by_key(|attempt| attempt.at)
            .unwrap()
            .owner_epoch -= 1;
    }),
    ("one_owner", "another epoch or run", |it| {
        entry(it, "tool_result").run = None
    }),
    ("one_owner", "ran tools in /", |it| {
        it.marks[1].place = "/elsewhere".into()
    }),
    ("one_owner", "two processes", |it| {
        it.marks[1].process = "0".into()
    }),
    ("transcript_is_whole", "damaged", |it| {
        it.integrity = "page 7 is never used".into()
    }),
    ("transcript_is_whole", "is missing", |it| {
        drop(session(it).entries.remove(1))
    }),
    ("transcript_is_whole", "does not follow", |it| {
        entry(it, "tool_result").parent = 0
    }),
    ("transcript_is_whole", "answers no open call", |it| {
        entry(it, "tool_result").call_id.clear()
    }),
    ("transcript_is_whole", "have no result", |it| {
        entry(it, "tool_result").kind = "note".into()
    }),
    ("transcript_is_whole", "lost or out of order", |it| {
        drop(session(it).acknowledged.insert(9, "gone".into()))
    }),
    ("transcript_is_whole", "lost or changed", |it| {
        entry(it, "assistant").text.push('!')
    }),
    ("transcript_is_whole", "refused a history", |it| {
        it.violations.push("a result has no call".into())
    }),
    ("nothing_runs_twice", "ran twice", |it| {
        it.marks.push(it.marks[0].clone())
    }),
    ("nothing_runs_twice", "in no transcript", |it| {
        it.marks[0].tag = "unasked".into()
    }),
    ("nothing_runs_twice", "wrote twice", |it| {
        session(it).kept.push("a".into())
    }),
    ("nothing_runs_twice", "no recorded attempt", |it| {
        it.requests.push(it.requests[1].clone())
    }),
    ("nothing_runs_twice", "no recorded attempt", |it| {
        it.requests[1].arrived = 0
    }),
    // Another session's spare attempt, for the same step of its own script, does not cover a repeat.
    ("nothing_runs_twice", "no recorded attempt", |it| {
        let mut other = session(it).clone();
        other.entries[0].text.insert_str(0, "Another task. ");
        it.sessions.push(other);
        it.requests.push(it.requests[1].clone());
    }),
    ("events_have_no_gaps", "does not follow", |it| {
        let index = first_delta(it);
        events(it).remove(index);
    }),
    ("events_have_no_gaps", "does not follow", |it| {
        let index = first_delta(it);
        let events = events(it);
        events.insert(index, events[index].clone());
    }),
    ("events_have_no_gaps", "streamed as", |it| {
        let index = first_delta(it);
        events(it)[index].event = Some(event::Event::Delta(Default::default()));
    }),
    ("events_have_no_gaps", "stop at", |it| {
        events(it).truncate(3)
    }),
    ("work_is_kept", "the change a is gone", |it| {
        drop(session(it).kept.remove(0))
    }),
    ("work_is_kept", "the commit b is gone", |it| {
        session(it).commits.clear()
    }),
    ("work_is_kept", "c left 0.deleted as None", |it| {
        spare(it, "0.deleted", "file")
    }),
    ("work_is_kept", "c left 0.old-name as None", |it| {
        spare(it, "0.old-name", "file")
    }),
    ("work_is_kept", "c left 0.new-name", |it| {
        drop(session(it).spares.remove(Path::new("0.new-name")))
    }),
    ("work_is_kept", "c left 0.script", |it| {
        let plain = session(it).spares[Path::new("0.script")].replace("program", "file");
        spare(it, "0.script", &plain);
    }),
    // Neither a box's death nor saying so excuses losing what a checkpoint had.
    ("work_is_kept", "the change a is gone", |it| {
        tell_of_a_loss(it, 99);
        session(it).may_lose_work = true;
        session(it).kept.clear();
    }),
    ("checkout_is_yours", "marks.txt has changed", |it| {
        drop(it.checkouts[0].2.insert("marks.txt".into(), "a".into()))
    }),
    ("checkout_is_yours", "HEAD has changed", |it| {
        drop(it.checkouts[0].2.insert(".git/HEAD".into(), "b".into()))
    }),
    ("no_lease_leaks", "is idle after", |it| {
        it.boxes[0].state = "idle".into()
    }),
    ("no_lease_leaks", "two boxes", |it| {
        it.boxes.push(it.boxes[0].clone())
    }),
    ("no_lease_leaks", "was leased 2 times", |it| {
        it.leases_made.push(Lease {
            inode: 0,
            ..it.leases_made[0].clone()
        })
    }),
    ("no_lease_leaks", "no box shows it", |it| {
        it.leases.push(it.leases_made[0].clone())
    }),
    ("no_lease_leaks", "before `env destroy`", |it| {
        it.released.boxes[0].state = "destroyed".into();
        it.released.leases = it.leases_made.clone();
    }),
    ("no_lease_leaks", "stayed attached", |it| {
        it.released.boxes[0].state = "attached".into()
    }),
    ("no_lease_leaks", "does not say why", |it| {
        it.boxes[0].state = "orphaned".into()
    }),
    ("no_lease_leaks", "is not retried", |it| {
        it.abandoned.push(it.boxes[0].id.clone())
    }),
    ("secrets_stay_home", "README.md holds the model key", |it| {
        leak(it, "model key", "workspace/README.md")
    }),
    ("secrets_stay_home", "tools holds the forge token", |it| {
        leak(it, "forge token", "tools")
    }),
    ("secrets_stay_home", "environ holds the seed", |it| {
        leak(it, "seed", "environ")
    }),
    ("secrets_stay_home", "a trace holds a login cookie", |it| {
        leak(it, "cookie", "a trace")
    }),
    ("secrets_stay_home", "log holds a login code", |it| {
        leak(it, "code", "Gateway's log")
    }),
    ("secrets_stay_home", "row holds a login key", |it| {
        leak(it, "login key", "a transcript")
    }),
    ("same_request_bytes", "requests differ", |it| {
        edit_requests(it, 1, r#""model":"#, r#""model": "#)
    }),
    ("same_request_bytes", "stored entries", |it| {
        edit_requests(it, 0, "marked:a", "marked:z")
    }),
    // Each request still extends the one before, and holds every entry.
    ("same_request_bytes", "stored entries", |it| {
        let task = r#"{"role":"user","content":"Follow"#;
        edit_requests(
            it,
            0,
            task,
            &format!(r#"{{"role":"user","content":"It is noon."}},{task}"#),
        );
    }),
    ("same_request_bytes", "prefix", |it| {
        session(it).prefix.system.push('!')
    }),
    ("always_a_way_out", "an orderly move should have", |it| {
        session(it).forced = Some("it timed out".into())
    }),
    ("always_a_way_out", "wedged", |it| {
        session(it).stuck = Some("wedged".into())
    }),
    ("always_a_way_out", "it is failed", |it| {
        session(it).view.placement.as_mut().unwrap().state = "failed".into()
    }),
    ("review_is_what_ships", "the diff showed", |it| {
        drop(it.applies[0].written.insert("extra".into(), None))
    }),
    ("review_is_what_ships", "the diff showed", |it| {
        drop(it.applies[0].written.insert("marks.txt".into(), None))
    }),
    ("review_is_what_ships", "the dry run listed", |it| {
        drop(it.applies[0].listed.pop_first())
    }),
    ("review_is_what_ships", "asked again", |it| {
        it.applies[0].written_unconfirmed = Some(it.applies[0].shown.clone())
    }),
    ("review_is_what_ships", "apply named checkpoint", |it| {
        it.applies[0].applied_checkpoint += 1
    }),
    ("review_is_what_ships", "showed the commits", |it| {
        it.publishes[0].shown.ids.clear()
    }),
    ("review_is_what_ships", "showed the paths", |it| {
        drop(it.publishes[0].shown.paths.pop_first())
    }),
    ("review_is_what_ships", "did not show", |it| {
        it.publishes[0].shown.patch.clear()
    }),
    ("review_is_what_ships", "publish named checkpoint", |it| {
        it.publishes[0].published_checkpoint += 1
    }),
    ("every_step_has_a_way_back", "taking back an apply", |it| {
        drop(it.round_trips[0].after.pop_last())
    }),
    (
        "every_step_has_a_way_back",
        "taking back the restore",
        |it| drop(it.round_trips[1].after.pop_last()),
    ),
    ("every_step_has_a_way_back", "deleted unasked", |it| {
        it.deletions[0].deleted = true
    }),
    ("every_step_has_a_way_back", "did not name", |it| {
        it.deletions[0].named.clear()
    }),
    ("setup_runs_only_your_code", "not the user's", |it| {
        it.set_ups[0].fingerprint.push('0')
    }),
    ("a_box_harms_only_itself", "starved", |it| {
        it.greeds[0].starved.push(("s".into(), String::new()))
    }),
    ("reports_are_true", "its turn completed", |it| {
        session(it).exits[0].succeeded = false
    }),
    ("reports_are_true", "exited with 0", |it| {
        session(it).exits[1].succeeded = true
    }),
    ("reports_are_true", "shown as completed", |it| {
        views(it)
            .filter(|view| view.last_outcome == "failed")
            .for_each(|view| view.last_outcome = "completed".into());
    }),
    ("reports_are_true", "did not run, and it did", |it| {
        entry(it, "tool_result").outcome = "denied".into()
    }),
    ("reports_are_true", "it was shown as", |it| {
        it.marks[0].place = "/elsewhere".into()
    }),
    ("reports_are_true", "said to be saved", |it| {
        session(it).kept.clear()
    }),
    ("reports_are_true", "the model was not told", |it| {
        tell_of_a_loss(it, 1)
    }),
    ("reports_are_true", "shown as saved after", |it| {
        views(it)
            .filter(|view| view.messages_saved == 0)
            .for_each(|view| view.messages_answered = 1);
        views(it)
            .filter(|view| view.messages_saved > 0)
            .for_each(|view| view.last_entry += 100);
        tell_of_a_loss(it, 99);
    }),
];
