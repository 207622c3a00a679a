//! Each checker passes on a real run, and fails on that run's evidence once it is tampered with.

use outrigger_protocol::control::{Event, event};
use outrigger_tests::{
    model::{Step, script},
    promises::{Entry, Evidence, History, PROMISES, Witness},
    rig::{MODEL_KEY, Rig},
};

type Tamper = fn(&mut Evidence);

fn session(evidence: &mut Evidence) -> &mut History {
    &mut evidence.sessions[0]
}

fn entry<'a>(evidence: &'a mut Evidence, kind: &str) -> &'a mut Entry {
    session(evidence).entries.iter_mut().find(|entry| entry.kind == kind).unwrap()
}

fn events(evidence: &mut Evidence) -> &mut Vec<Event> {
    session(evidence).events.as_mut().unwrap()
}

fn first_delta(evidence: &mut Evidence) -> usize {
    events(evidence).iter().position(|event| matches!(event.event, Some(event::Event::Delta(_)))).unwrap()
}

fn edit_requests(evidence: &mut Evidence, skip: usize, from: &str, to: &str) {
    for request in evidence.requests.iter_mut().skip(skip) {
        request.body = request.text().replace(from, to).into();
    }
}

/// A promise, what its checker should say, and what breaks it.
const BREAKS: &[(&str, &str, Tamper)] = &[
    ("one_owner", "two workers", |it| it.workers.push(it.workers[0].clone())),
    ("one_owner", "older epoch", |it| entry(it, "tool_result").epoch = 0),
    ("one_owner", "another epoch or run", |it| entry(it, "tool_result").run = None),
    ("one_owner", "ran tools in /", |it| it.marks[1].place = "/elsewhere".into()),
    ("one_owner", "two processes", |it| it.marks[1].process = "0".into()),
    ("transcript_is_whole", "damaged", |it| it.integrity = "page 7 is never used".into()),
    ("transcript_is_whole", "is missing", |it| drop(session(it).entries.remove(1))),
    ("transcript_is_whole", "does not follow", |it| entry(it, "tool_result").parent = 0),
    ("transcript_is_whole", "answers no open call", |it| entry(it, "tool_result").call_id.clear()),
    ("transcript_is_whole", "have no result", |it| entry(it, "tool_result").kind = "note".into()),
    ("transcript_is_whole", "lost or out of order", |it| drop(session(it).acknowledged.insert(9, "gone".into()))),
    ("transcript_is_whole", "lost or changed", |it| entry(it, "assistant").text.push('!')),
    ("transcript_is_whole", "refused a history", |it| it.violations.push("a result has no call".into())),
    ("nothing_runs_twice", "ran twice", |it| it.marks.push(it.marks[0].clone())),
    ("nothing_runs_twice", "in no transcript", |it| it.marks[0].tag = "unasked".into()),
    ("nothing_runs_twice", "wrote twice", |it| session(it).kept.push("a".into())),
    ("nothing_runs_twice", "no recorded attempt", |it| it.requests.push(it.requests[1].clone())),
    ("nothing_runs_twice", "no recorded attempt", |it| session(it).attempts.iter_mut().for_each(|one| one.at *= 2)),
    ("events_have_no_gaps", "does not follow", |it| {
        let index = first_delta(it);
        events(it).remove(index);
    }),
    ("events_have_no_gaps", "does not follow", |it| {
        let (index, events) = (first_delta(it), events(it));
        events.insert(index, events[index].clone());
    }),
    ("events_have_no_gaps", "streamed as", |it| {
        let index = first_delta(it);
        events(it)[index].event = Some(event::Event::Delta(Default::default()));
    }),
    ("events_have_no_gaps", "stop at", |it| events(it).truncate(3)),
    ("work_is_kept", "the change a is gone", |it| drop(session(it).kept.remove(0))),
    ("work_is_kept", "the commit b is gone", |it| session(it).commits.clear()),
    // Neither a box's death nor saying so excuses losing what a checkpoint had.
    ("work_is_kept", "the change a is gone", |it| {
        let text = "Changes made after the last checkpoint are lost.".into();
        session(it).entries.push(Entry { id: 99, at: i64::MAX, kind: "notice".into(), text, ..Entry::default() });
        (session(it).may_lose_work, session(it).kept) = (true, Vec::new());
    }),
    ("checkout_is_yours", "marks.txt has changed", |it| drop(it.checkouts[0].2.insert("marks.txt".into(), "a".into()))),
    ("checkout_is_yours", "HEAD has changed", |it| drop(it.checkouts[0].2.insert(".git/HEAD".into(), "b".into()))),
    ("no_lease_leaks", "is idle after", |it| it.boxes[0].state = "idle".into()),
    ("no_lease_leaks", "two boxes", |it| it.boxes.push(it.boxes[0].clone())),
    ("no_lease_leaks", "no box shows it", |it| it.leases.push(it.boxes[0].lease.clone())),
    ("no_lease_leaks", "stayed claimed", |it| it.unreleased.push(it.boxes[0].id.clone())),
    ("secrets_stay_home", "holds the secret", |it| it.exposed[0].1.push_str(MODEL_KEY)),
    ("same_request_bytes", "requests differ", |it| edit_requests(it, 1, r#""model":"#, r#""model": "#)),
    ("same_request_bytes", "stored entries", |it| edit_requests(it, 0, "marked:a", "marked:z")),
    ("always_a_way_out", "wedged", |it| session(it).stuck = Some("wedged".into())),
    ("always_a_way_out", "it is failed", |it| session(it).view.placement.as_mut().unwrap().state = "failed".into()),
];

#[tokio::test]
async fn every_checker_can_fail() {
    let rig = Rig::new().await;
    let witness = Witness::new(&rig);
    rig.serve().await;
    let steps = [witness.mark("a").saying("First this. "), witness.commit("b"), Step::say("All done.")];
    witness.create("s", &rig.git_project("app"), "sandbox", &script(steps)).await;
    witness.completed("s").await;
    let honest = witness.verify().await;
    assert_eq!(honest.ran(), ["a", "b"]);

    for (promise, says, tamper) in BREAKS {
        let mut evidence = honest.clone();
        tamper(&mut evidence);
        let broken = evidence.broken();
        assert!(
            broken.iter().any(|why| why.starts_with(promise) && why.contains(says)),
            "{promise}, {says}: {broken:?}"
        );
    }
    assert!(PROMISES.iter().all(|(promise, _)| BREAKS.iter().any(|(broken, ..)| broken == promise)));
    for place in ["environ", "workspace/README.md", "tools", "log", "transcript"] {
        let searched = honest.exposed.iter().any(|(name, content)| name.contains(place) && !content.is_empty());
        assert!(searched, "no secret was looked for in {place}");
    }
}

#[tokio::test]
async fn real_damage_shows_in_the_evidence() {
    let rig = Rig::new().await;
    let witness = Witness::new(&rig);
    rig.serve().await;
    let project = rig.git_project("app");
    let leak = Step::exec(format!("echo {MODEL_KEY} >key.txt"));
    let steps = [witness.mark("a"), witness.mark("a"), witness.mark_then("b", "sed -i /b/d marks.txt"), leak];
    witness.create("s", &project, "sandbox", &script(steps)).await;
    witness.completed("s").await;
    project.write("README.md", "edited");
    rig.scratch.make_dir(&rig.home().join("boxes/forgotten"));

    let broken = witness.gather().await.broken();
    let names: Vec<_> = broken.iter().map(|why| why.split(':').next().unwrap()).collect();
    let expected =
        "transcript_is_whole nothing_runs_twice work_is_kept checkout_is_yours no_lease_leaks secrets_stay_home";
    assert_eq!(names.join(" "), expected, "{broken:?}");
}
