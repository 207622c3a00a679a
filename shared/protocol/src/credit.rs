//! Credit windows: how many message bytes a stream may still send.
//!
//! Each end keeps one [`CreditAccounts`]. A receiver sends *grants* on `Attach`. A grant is a running
//! total, so a repeated one changes nothing, and a stream has at most one waiting to be sent. A
//! message costs its length and its five-byte gRPC header, so that none is free.
//!
//! A grant counts only from when it is taken for `Attach`. Until then the sender cannot know of it.

use std::{
    collections::{BTreeMap, HashMap, hash_map::Entry},
    sync::Arc,
};

use parking_lot::Mutex;
use prost::Message;
use tokio::sync::{Notify, watch};

use crate::worker::CreditGrant;

/// The request header in which a worker numbers a stream, for grants to name.
pub const STREAM_HEADER: &str = "outrigger-stream";
/// The length of the gRPC header before each message.
pub const HEADER_BYTES: usize = 5;
/// The most data to put in one message. With its envelope it is under half the smallest window,
/// which is what a sender is sure to get once its earlier messages are consumed.
pub const MAX_CHUNK_BYTES: usize = 24 << 10;

/// How many bytes of credit a message takes.
pub fn cost(message: &impl Message) -> u64 {
    (HEADER_BYTES + message.encoded_len()) as u64
}

/// One end's accounts of its open streams.
#[derive(Debug)]
pub struct CreditAccounts {
    /// The credit that each stream starts with, in each direction.
    window: u64,
    streams: Mutex<StreamTable>,
    /// Wakes [`Self::next_grant`].
    grant_due: Notify,
}

#[derive(Debug, Default)]
struct StreamTable {
    /// By stream number.
    open: HashMap<u64, StreamTotals>,
    /// The total of each grant that the other end has not been told of, by stream number.
    due: BTreeMap<u64, u64>,
}

/// The bytes that an open stream may carry over its whole life.
#[derive(Debug)]
struct StreamTotals {
    /// What this end may send, by the grants that it has received.
    allowed: watch::Sender<u64>,
    /// What the other end may send, by the grants that it has been sent.
    granted: u64,
}

/// The other end has sent more than it was granted.
#[derive(Debug, thiserror::Error, PartialEq)]
#[error(
    "the stream sent {sent} bytes with credit for {allowed}; wait for a grant before sending more"
)]
pub struct Overdrawn {
    /// The bytes that have arrived over the life of the stream.
    pub sent: u64,
    /// The bytes that were granted over the life of the stream.
    pub allowed: u64,
}

impl CreditAccounts {
    /// `window` is the credit that each stream starts with, in each direction.
    pub fn new(window: u64) -> Arc<Self> {
        Arc::new(Self {
            window,
            streams: Mutex::default(),
            grant_due: Notify::new(),
        })
    }

    /// Opens both directions of a stream, which stays open until both are dropped. `None` if the
    /// number is in use.
    pub fn open(self: &Arc<Self>, stream_id: u64) -> Option<(Outflow, Inflow)> {
        let (allowed_sender, allowed) = watch::channel(self.window);
        let totals = StreamTotals {
            allowed: allowed_sender,
            granted: self.window,
        };
        match self.streams.lock().open.entry(stream_id) {
            Entry::Occupied(_) => return None,
            Entry::Vacant(entry) => entry.insert(totals),
        };

        let account = Arc::new(StreamAccount {
            ledger: self.clone(),
            stream_id,
        });
        let outflow = Outflow {
            allowed,
            sent: 0,
            _account: account.clone(),
        };
        let inflow = Inflow {
            offered: self.window,
            arrived: 0,
            consumed: 0,
            account,
        };
        Some((outflow, inflow))
    }

    /// Takes a grant from the other end. One for a stream that has ended is dropped.
    pub fn accept(&self, grant: CreditGrant) {
        if let Some(totals) = self.streams.lock().open.get(&grant.stream_id) {
            totals
                .allowed
                .send_modify(|total| *total = grant.total_bytes.max(*total));
        }
    }

    /// Waits for a grant, which the caller must send to the other end at once. Cancel safe.
    pub async fn next_grant(&self) -> CreditGrant {
        loop {
            // Waiting starts before the check, so a grant that falls due after the check is not
            // missed.
            let woken = self.grant_due.notified();
            if let Some(grant) = self.take_grant() {
                return grant;
            }
            woken.await;
        }
    }

    fn take_grant(&self) -> Option<CreditGrant> {
        let mut streams = self.streams.lock();
        let (stream_id, total_bytes) = streams.due.pop_first()?;
        streams.open.get_mut(&stream_id)?.granted = total_bytes;
        Some(CreditGrant {
            stream_id,
            total_bytes,
        })
    }
}

/// Keeps a stream open. Its two directions share it.
#[derive(Debug)]
struct StreamAccount {
    ledger: Arc<CreditAccounts>,
    stream_id: u64,
}

impl Drop for StreamAccount {
    fn drop(&mut self) {
        let mut streams = self.ledger.streams.lock();
        streams.open.remove(&self.stream_id);
        streams.due.remove(&self.stream_id);
    }
}

/// The sending direction of a stream.
#[derive(Debug)]
pub struct Outflow {
    allowed: watch::Receiver<u64>,
    sent: u64,
    _account: Arc<StreamAccount>,
}

impl Outflow {
    /// Waits until there is credit for `cost`, and uses it. Cancel safe.
    pub async fn spend(&mut self, cost: u64) {
        let total = self.sent + cost;
        // This cannot fail, because the account keeps the sending half of the channel alive.
        self.allowed
            .wait_for(|&allowed| allowed >= total)
            .await
            .ok();
        self.sent = total;
    }
}

/// The receiving direction of a stream.
#[derive(Debug)]
pub struct Inflow {
    /// The total of the newest grant, which may still be waiting to be sent.
    offered: u64,
    /// The bytes that have come in.
    arrived: u64,
    /// The bytes that have come in and are no longer held.
    consumed: u64,
    account: Arc<StreamAccount>,
}

impl Inflow {
    /// Counts bytes that have come in. It fails if the sender had no credit for them.
    pub fn arrive(&mut self, cost: u64) -> Result<(), Overdrawn> {
        let StreamAccount { ledger, stream_id } = &*self.account;
        let granted = ledger.streams.lock().open[stream_id].granted;
        self.arrived += cost;
        if self.arrived > granted {
            return Err(Overdrawn {
                sent: self.arrived,
                allowed: granted,
            });
        }
        Ok(())
    }

    /// Counts bytes that are no longer held, and refills the window once half of it has gone.
    pub fn consume(&mut self, cost: u64) {
        let StreamAccount { ledger, stream_id } = &*self.account;
        self.consumed += cost;
        let credit_left = self.offered.saturating_sub(self.consumed);
        if credit_left <= ledger.window / 2 {
            self.offered = self.consumed + ledger.window;
            ledger.streams.lock().due.insert(*stream_id, self.offered);
            ledger.grant_due.notify_waiters();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{
        collections::VecDeque,
        pin::pin,
        task::{Context, Poll, Waker},
    };

    use super::*;

    /// Polls once. `None` if the future is not ready.
    fn now<T>(future: impl Future<Output = T>) -> Option<T> {
        match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(value) => Some(value),
            Poll::Pending => None,
        }
    }

    #[test]
    fn one_byte_over_the_window_is_an_overdraft() {
        let (_, mut inflow) = CreditAccounts::new(100).open(1).unwrap();
        assert_eq!(inflow.arrive(100), Ok(()));
        assert_eq!(
            inflow.arrive(1),
            Err(Overdrawn {
                sent: 101,
                allowed: 100
            })
        );
    }

    #[test]
    fn a_grant_counts_only_once_it_is_taken_to_be_sent() {
        let ledger = CreditAccounts::new(100);
        let (_, mut granted) = ledger.open(1).unwrap();
        let (_, mut waiting) = ledger.open(2).unwrap();
        for inflow in [&mut granted, &mut waiting] {
            inflow.arrive(100).unwrap();
            inflow.consume(100);
        }
        assert_eq!(
            now(ledger.next_grant()),
            Some(CreditGrant {
                stream_id: 1,
                total_bytes: 200
            })
        );
        assert_eq!(granted.arrive(100), Ok(()));
        assert_eq!(
            waiting.arrive(1),
            Err(Overdrawn {
                sent: 101,
                allowed: 100
            })
        );
    }

    #[test]
    fn a_stream_number_is_free_again_once_both_directions_end() {
        let ledger = CreditAccounts::new(100);
        let (outflow, mut inflow) = ledger.open(1).unwrap();
        inflow.consume(80);
        drop(inflow);
        assert!(ledger.open(1).is_none());
        drop(outflow);
        assert_eq!(now(ledger.next_grant()), None);
        assert!(ledger.open(1).is_some());
    }

    #[test]
    fn an_honest_sender_never_overdraws_or_sticks_however_grants_are_delayed_or_repeated() {
        const WINDOW: u64 = 1000;
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let near = CreditAccounts::new(WINDOW);
            let far = CreditAccounts::new(WINDOW);
            let (mut outflow, _) = near.open(7).unwrap();
            let (_, mut inflow) = far.open(7).unwrap();
            let mut held = VecDeque::new();
            let mut grants = Vec::new();
            for _ in 0..300 {
                let cost = rng.u64(1..=WINDOW / 2);
                match rng.u8(..4) {
                    0 | 1 if now(outflow.spend(cost)).is_some() => {
                        assert_eq!(inflow.arrive(cost), Ok(()), "seed {seed}");
                        held.push_back(cost);
                    }
                    2 => {
                        if let Some(cost) = held.pop_front() {
                            inflow.consume(cost);
                        }
                    }
                    _ => {
                        grants.extend(now(far.next_grant()));
                        if let Some(grant) = rng.choice(&grants) {
                            near.accept(*grant);
                        }
                    }
                }
                assert!(held.iter().sum::<u64>() <= WINDOW, "seed {seed}");
            }

            for cost in held {
                inflow.consume(cost);
            }
            grants.extend(now(far.next_grant()));
            for grant in grants {
                near.accept(grant);
            }
            assert_eq!(now(outflow.spend(WINDOW / 2)), Some(()), "seed {seed}");
        }
    }
}
