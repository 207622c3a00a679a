//! Plays one step as a stream, with its pauses, gates and faults.

use std::{io, sync::Arc, time::Duration};

use bytes::Bytes;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, sleep_until},
};

use super::{Ending, Fault, Shared, Step, history::call_id, now_micros, rules::PAUSED, wire::Wire};

/// An instant reply leaves in pieces of about this size, as it would from a TLS server.
const PIECE: usize = 16 << 10;
const PING_INTERVAL: Duration = Duration::from_millis(20);

pub struct Player {
    pub shared: Arc<Shared>,
    pub wire: Wire,
    pub step: Step,
    pub index: usize,
    pub fault: Option<Fault>,
    /// The request's place in the record.
    pub request: usize,
    pub body: mpsc::Sender<io::Result<Bytes>>,
}

impl Player {
    /// Ends early when the client hangs up.
    pub async fn run(mut self) {
        let body = self.body.clone();
        tokio::select! {
            () = self.play() => {}
            () = body.closed() => {}
        }
        self.shared
            .streaming
            .send_modify(|streaming| *streaming -= 1);
    }

    async fn play(&mut self) {
        let step = self.step.clone();
        self.wire.start();
        self.pass(step.gate.as_deref()).await;
        if self.fault != Some(Fault::EarlyError) {
            step.thinking
                .iter()
                .for_each(|text| self.wire.thinking(text));
            self.speak(&step).await;
            self.pass(step.gate_midway.as_deref()).await;
            for (index, (name, arguments)) in step.calls.iter().flatten().enumerate() {
                let id = call_id(self.index, index, step.thinking.is_some(), &self.wire.mark);
                self.wire.call(&id, name, &step.fill(arguments));
            }
        }
        match self.fault {
            None => {
                self.wire.finish(step.ending, step.reason.as_deref());
                self.shared
                    .requests
                    .send_modify(|requests| requests[self.request].answered = Some(now_micros()));
            }
            Some(Fault::EarlyError | Fault::ErrorEvent) => self.wire.overloaded(),
            Some(Fault::Garbage) => self.wire.out.push_str("data: {\"type\":\"content_bl\n\n"),
            Some(_) => {}
        }
        self.flush().await;
        match self.fault {
            Some(Fault::Cut) => {
                // The server drops what it has not yet written when the body fails.
                sleep(PING_INTERVAL).await;
                self.body
                    .send(Err(io::ErrorKind::ConnectionReset.into()))
                    .await
                    .ok();
            }
            Some(Fault::Stall) => std::future::pending().await,
            Some(Fault::Pings) => loop {
                sleep(PING_INTERVAL).await;
                self.wire.ping();
                self.flush().await;
            },
            _ => {}
        }
    }

    async fn speak(&mut self, step: &Step) {
        let paused = (step.ending == Some(Ending::Pause)).then_some(PAUSED);
        let mut text = step.fill(paused.or(step.text.as_deref()).unwrap_or_default());
        if step.text.is_none() && step.tokens.is_none() && paused.is_none() {
            return;
        }
        self.wire.open_text();
        for word in text.split_inclusive(' ') {
            self.wire.token(word);
            if let Some(pause) = step.pause_ms {
                self.flush().await;
                sleep(Duration::from_millis(pause)).await;
            }
        }
        let (count, per_second) = step.tokens.unwrap_or_default();
        let start = Instant::now();
        for index in 0..count {
            if let Some(rate) = per_second {
                sleep_until(start + Duration::from_secs(index as u64) / rate).await;
            }
            let token = format!("{} ", now_micros());
            self.wire.token(&token);
            text.push_str(&token);
            if per_second.is_some() || self.wire.out.len() >= PIECE {
                self.flush().await;
            }
        }
        self.wire.close_text(&text);
    }

    async fn pass(&mut self, gate: Option<&str>) {
        let Some(gate) = gate else { return };
        self.flush().await;
        self.shared
            .reached_gates
            .send_modify(|reached| reached.push(gate.into()));
        self.shared
            .open_gates
            .subscribe()
            .wait_for(|open| open.contains(gate))
            .await
            .ok();
    }

    async fn flush(&mut self) {
        let mut out = Bytes::from(std::mem::take(&mut self.wire.out));
        let mut random = self.step.split_seed.map(fastrand::Rng::with_seed);
        while !out.is_empty() {
            let size = random
                .as_mut()
                .map_or(out.len(), |random| random.usize(1..40).min(out.len()));
            self.body.send(Ok(out.split_to(size))).await.ok();
        }
    }
}
