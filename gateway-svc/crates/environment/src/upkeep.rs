//! The chores that concern more than one box: the queue, the warm pools and the sweep.

use std::{
    collections::HashSet,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::future::join_all;
use outrigger_protocol::reconnect::Backoff;

use super::{
    Environment, Environments, Error,
    fleet::{blank, look_up},
    reconcile::call,
};
use gateway_domain::environment::{Event, State};
use gateway_support::{clock::Deadline, task};

/// The first and longest waits after a chore has failed. A broken profile must not buy boxes in a tight loop.
const WAITS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_mins(10));

/// A task of which at most one runs. A name is a profile's.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Chore {
    Admit,
    Warm(String),
    Sweep(String),
}

impl Environments {
    pub(super) fn keep_doing(self: &Arc<Self>, chore: Chore) {
        if !self.chores.lock().insert(chore.clone()) {
            return;
        }
        let this = self.clone();
        self.core.spawn(async move {
            task::supervise("the upkeep of boxes", || this.repeat(&chore)).await
        });
    }

    async fn repeat(&self, chore: &Chore) {
        let mut changed = self.core.changed.subscribe();
        let mut retry = Backoff::new(WAITS.0, WAITS.1);
        loop {
            let done = match chore {
                Chore::Admit => self.admit().await,
                Chore::Warm(name) => self.warm(name).await,
                Chore::Sweep(name) => self.sweep(name).await,
            };
            if let Err(error) = &done {
                tracing::warn!(?chore, "{}", gateway_text::chain(error));
            }
            match (chore, done) {
                (Chore::Sweep(_), _) => {
                    Deadline::after(self.core.config.timing.sweep_interval)
                        .passed()
                        .await
                }
                (_, Err(_)) => retry.wait().await,
                (_, Ok(())) => {
                    retry.reset();
                    changed.changed().await.ok();
                }
            }
        }
    }

    /// Gives free places to requests in the order that they came. Boxes that nobody holds make way for the rest.
    async fn admit(&self) -> Result<(), Error> {
        let _turn = self.turn.lock().await;
        let live = self.live();
        let keeps = self.core.keeps_boxes();
        let in_state = |state| {
            live.iter()
                .filter(move |environment| environment.record().state == state)
        };
        let waiting: Vec<_> = in_state(State::Requested)
            .filter(|one| keeps || one.awaited.load(Relaxed))
            .collect();
        let limit = self.core.config.limits.max_workers;
        let workers = self.load().workers;
        for environment in waiting.iter().take(limit.saturating_sub(workers)) {
            environment
                .apply("environment.admit", Event::Admitted)
                .await?;
        }
        let leaving = in_state(State::Destroying)
            .filter(|one| one.trial.get().is_none_or(|it| it.is_cancelled()));
        let short = (workers + waiting.len()).saturating_sub(limit + leaving.count());
        let mut spare: Vec<_> = in_state(State::Idle)
            .chain(in_state(State::Ready))
            .collect();
        spare.sort_by_cached_key(|environment| {
            (environment.is_current(), environment.record().idle_since)
        });
        for (index, environment) in spare.into_iter().enumerate() {
            // A box of an edited profile will never be claimed.
            if index < short || keeps && !environment.is_current() {
                environment.release_unclaimed().await?;
            }
        }
        Ok(())
    }

    /// Keeps `warm` unused boxes, out of the places that nobody is waiting for.
    async fn warm(&self, name: &str) -> Result<(), Error> {
        let wanted = self
            .core
            .config
            .profiles
            .get(name)
            .map_or(0, |profile| profile.warm);
        if wanted == 0 {
            return Ok(());
        }
        let turn = self.turn.lock().await;
        let mut pool = self.live();
        pool.retain(|environment| {
            let record = environment.record();
            // One whose teardown is unproven still counts, so that a broken provider is not asked for ever more.
            record.pooled && record.profile_name == name && environment.is_current()
        });
        let load = self.load();
        let room = if load.queued > 0 {
            0
        } else {
            self.core
                .config
                .limits
                .max_workers
                .saturating_sub(load.workers)
        };
        let mut new = Vec::new();
        for _ in 0..wanted.saturating_sub(pool.len()).min(room) {
            new.push(self.request(name, |record| record.pooled = true).await?);
        }
        drop(turn);
        join_all(new.iter().map(|environment| environment.ready()))
            .await
            .into_iter()
            .collect()
    }

    /// Tears down the leases that carry this Gateway's id and belong to no live box.
    async fn sweep(&self, name: &str) -> Result<(), Error> {
        let (_, provider) = look_up(&self.core.config, name)?;
        // A box that ends while the list is being made may rightly be in it.
        let known: HashSet<_> = self
            .live()
            .iter()
            .map(|environment| environment.id())
            .collect();
        for id in call("list", provider.list(&self.core.context))
            .await
            .map_err(Error::Provider)?
        {
            let _turn = self.turn.lock().await;
            if known.contains(&id) || self.get(id).is_some() {
                continue;
            }
            let earlier = self
                .core
                .store
                .find_environments(&id.to_string())
                .await
                .map_err(Error::Store)?
                .pop();
            let stray = blank(&self.core.config, id, name)?.stray(earlier);
            tracing::warn!(environment = %id, profile = name, "found a lease that no box owns, and destroying it");
            self.add(
                "environment.stray",
                Environment::new(self.core.clone(), stray),
            )
            .await?;
        }
        Ok(())
    }
}
