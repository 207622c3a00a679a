//! Clocks, memory and a watcher that notes when each thing arrives.

use std::{fs, time::Instant};

use outrigger_protocol::control::{
    MoveRequest, SendResponse, Session, WatchRequest, WatchResponse, event::Event,
};
use outrigger_tests::{model::now_micros, rig::Rig};
use tonic::Streaming;

/// A watcher's record of one turn. Times are by `now_micros`.
#[derive(Default)]
pub struct Followed {
    /// For each token of `Step::tokens`: when it was sent, and when it arrived.
    pub tokens: Vec<(u64, u64)>,
    pub active_at: u64,
    pub saved_at: u64,
}

impl Followed {
    pub fn delays(&self) -> impl Iterator<Item = f64> {
        self.tokens
            .iter()
            .map(|&(sent, arrived)| millis(sent, arrived))
    }
}

/// Watches until the message's work is saved. Its turn must complete.
pub async fn follow(rig: &Rig, sent: SendResponse) -> Followed {
    let request = WatchRequest {
        session: sent.session.expect("a session").id,
        cursor: sent.cursor,
    };
    let stream = rig
        .sessions()
        .watch(request)
        .await
        .expect("a watch")
        .into_inner();
    // On a task beside its connection's, which spares each token a hop between threads.
    tokio::spawn(read_turn(stream, sent.message))
        .await
        .expect("the turn completes")
}

async fn read_turn(mut stream: Streaming<WatchResponse>, message: u64) -> Followed {
    let mut followed = Followed::default();
    let mut unfinished = String::new();
    while followed.saved_at == 0 {
        let events = stream
            .message()
            .await
            .expect("events")
            .expect("the watch lasts")
            .events;
        let now = now_micros();
        let mut view = |session: &Session| {
            if followed.active_at == 0 && session.turn.is_some() {
                followed.active_at = now;
            }
            if session.messages_saved >= message {
                assert_eq!(session.last_outcome, "completed", "{session:?}");
                followed.saved_at = now;
            }
        };
        for event in events.into_iter().filter_map(|event| event.event) {
            match event {
                Event::Delta(delta) => unfinished += &delta.text,
                Event::Session(session) => view(&session),
                Event::Snapshot(snapshot) => snapshot.session.iter().for_each(&mut view),
                _ => {}
            }
        }
        let whole = unfinished.rfind(' ').map_or(0, |at| at + 1);
        followed.tokens.extend(
            unfinished[..whole]
                .split(' ')
                .filter_map(|token| Some((token.parse().ok()?, now))),
        );
        unfinished.drain(..whole);
    }
    followed
}

pub async fn turn(rig: &Rig, session: &str, prompt: &str) -> Followed {
    follow(rig, rig.send(session, prompt).await).await
}

/// Moves a session, and gives the milliseconds that it took.
pub async fn move_to(rig: &Rig, session: &str, to: &str) -> f64 {
    let request = MoveRequest {
        session: session.into(),
        to: to.into(),
        force: false,
    };
    timed(async { rig.sessions().r#move(request).await.expect("the move") }).await
}

/// Moves a session, and gives the milliseconds of the two steps that carry its files.
pub async fn transfer_to(rig: &Rig, session: &str, to: &str) -> f64 {
    let request = WatchRequest {
        session: session.into(),
        cursor: String::new(),
    };
    let mut stream = rig
        .sessions()
        .watch(request)
        .await
        .expect("a watch")
        .into_inner();
    stream.message().await.expect("the snapshot");
    let carrying = async {
        let mut total = 0.0;
        let mut since = None;
        loop {
            for event in stream
                .message()
                .await
                .expect("events")
                .expect("the watch lasts")
                .events
            {
                let Some(Event::Session(view)) = event.event else {
                    continue;
                };
                let step = view.placement.expect("a placement").step;
                let now = now_micros();
                total += since.map_or(0.0, |since| millis(since, now));
                since = ["sync", "reconcile"].contains(&&*step).then_some(now);
                if step == "activate" {
                    return total;
                }
            }
        }
    };
    tokio::join!(carrying, move_to(rig, session, to)).0
}

pub async fn timed<T>(work: impl Future<Output = T>) -> f64 {
    let start = Instant::now();
    work.await;
    start.elapsed().as_secs_f64() * 1000.0
}

pub fn millis(from: u64, to: u64) -> f64 {
    to.saturating_sub(from) as f64 / 1000.0
}

/// Proportional set size, in MiB.
pub fn memory(pid: u32) -> f64 {
    kibibytes(pid, "smaps_rollup", "Pss:") / 1024.0
}

/// The most that was ever resident, in MiB.
pub fn peak_memory(pid: u32) -> f64 {
    kibibytes(pid, "status", "VmHWM:") / 1024.0
}

/// Seconds on a processor so far.
pub fn cpu_seconds(pid: u32) -> f64 {
    const TICKS_A_SECOND: f64 = 100.0;
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).expect("the process runs");
    // User and system time are the twelfth and thirteenth fields after the name.
    let times = stat
        .rsplit(')')
        .next()
        .unwrap_or_default()
        .split_whitespace()
        .skip(11)
        .take(2);
    times
        .map(|ticks| ticks.parse::<f64>().expect("a number"))
        .sum::<f64>()
        / TICKS_A_SECOND
}

fn kibibytes(pid: u32, file: &str, field: &str) -> f64 {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}")).expect("the process runs");
    let value = text.lines().find_map(|line| {
        line.strip_prefix(field)?
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    });
    value.expect("the kernel reports it")
}
