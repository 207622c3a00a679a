//! All of this Gateway's boxes, and the handing out of them.

use std::{
    collections::{HashMap, HashSet},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::future::join_all;
use outrigger_protocol::ids::{EnvironmentId, SessionId, random_bytes};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{Accept, Claim, Environment, Error, access::Access, not_isolated, upkeep};
use gateway_config::{Config, home::Home, profile::Profile};
use gateway_domain::environment::{Event, Record, Secret, State};
use gateway_provider::{Context, Provider};
use gateway_store::Store;
use gateway_support::{clock, task};

/// How long stopping waits for teardowns that are under way. The next start finishes the rest.
const TEARDOWN_GRACE: Duration = Duration::from_secs(5);

/// Whether this Gateway stays, and so can keep boxes that no session holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pool {
    Keep,
    None,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub workers: usize,
    pub queued: usize,
}

pub struct Environments {
    pub(super) core: Arc<Core>,
    /// Each box, with its place in the order of requests.
    boxes: Mutex<HashMap<EnvironmentId, (u64, Arc<Environment>)>>,
    requests: AtomicU64,
    /// Held while boxes are counted and then added, admitted or claimed.
    pub(super) turn: tokio::sync::Mutex<()>,
    preflown: Mutex<HashSet<String>>,
    pub(super) chores: Mutex<HashSet<upkeep::Chore>>,
}

/// What every box shares.
pub(super) struct Core {
    pub config: Arc<Config>,
    pub store: Store,
    pub access: Arc<Access>,
    pub context: Context,
    pub accept: Accept,
    /// Marked whenever any box changes.
    pub changed: watch::Sender<()>,
    pub tasks: TaskTracker,
    stop: CancellationToken,
    keeps_boxes: AtomicBool,
}

impl Core {
    /// Runs a task until it ends or the Gateway stops.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks
            .spawn(self.stop.clone().run_until_cancelled_owned(task));
    }

    pub fn keeps_boxes(&self) -> bool {
        self.keeps_boxes.load(Relaxed)
    }
}

/// A configured profile, and its provider.
pub(super) fn look_up<'a>(
    config: &'a Config,
    name: &str,
) -> Result<(&'a Profile, Box<dyn Provider>), Error> {
    let profile = config.placement(name).map_err(Error::Profile)?;
    let profile = profile
        .ok_or_else(|| Error::Profile(format!("{name:?} is the Gateway itself; name a profile")))?;
    Ok((
        profile,
        gateway_provider::of(name, profile).map_err(|invalid| Error::Profile(invalid.message))?,
    ))
}

pub(super) fn blank(config: &Config, id: EnvironmentId, name: &str) -> Result<Record, Error> {
    let (profile, _) = look_up(config, name)?;
    let stored =
        serde_json::to_string(profile).map_err(|error| Error::Profile(error.to_string()))?;
    Ok(Record {
        seed: Secret(hex::encode(random_bytes::<32>())),
        not_isolated: not_isolated(profile),
        ..Record::requested(id, name, &profile.provider, stored, clock::now())
    })
}

impl Environments {
    /// Loads the rows, and starts nothing.
    pub async fn open(
        config: Arc<Config>,
        home: Home,
        store: Store,
        accept: Accept,
    ) -> Result<Arc<Self>, Error> {
        let records = store.environments(false).await.map_err(Error::Store)?;
        let access = Access::new(&config);
        let context = access.context(store.gateway_id(), home, &config);
        let (changed, tasks, stop, keeps_boxes) = Default::default();
        let core = Arc::new(Core {
            config,
            store,
            access,
            context,
            accept,
            changed,
            tasks,
            stop,
            keeps_boxes,
        });
        let (boxes, requests, turn, preflown, chores) = Default::default();
        let this = Self {
            core,
            boxes,
            requests,
            turn,
            preflown,
            chores,
        };
        for record in records.into_iter().rev() {
            let environment = Environment::new(this.core.clone(), record);
            if let Some(damage) = environment.damage() {
                tracing::error!(environment = %environment.id(), "{damage}");
            }
            this.insert(environment);
        }
        Ok(Arc::new(this))
    }

    /// Starts the reconcilers, and with `Pool::Keep` the sweepers and warm pools of all profiles.
    pub fn resume(self: &Arc<Self>, pool: Pool) {
        self.core.keeps_boxes.fetch_or(pool == Pool::Keep, Relaxed);
        self.live()
            .iter()
            .for_each(|environment| environment.start());
        self.keep_doing(upkeep::Chore::Admit);
        for name in self
            .core
            .config
            .profiles
            .keys()
            .filter(|_| pool == Pool::Keep)
        {
            self.keep_doing(upkeep::Chore::Sweep(name.clone()));
            self.keep_doing(upkeep::Chore::Warm(name.clone()));
        }
    }

    /// Finds what would make a box of this profile fail, before anything is leased.
    pub async fn preflight(&self, profile: &str) -> Result<(), Error> {
        if !self.preflown.lock().contains(profile) {
            let (_, provider) = look_up(&self.core.config, profile)?;
            let (bundles, checked) = tokio::join!(
                self.core.access.bundles.all(),
                provider.preflight(&self.core.context)
            );
            bundles.and(checked.map_err(Error::Provider))?;
            self.preflown.lock().insert(profile.into());
        }
        Ok(())
    }

    /// Gives the claim a box: the one it has, a free one that fits, or a new one, which may have to wait its turn.
    /// `guard` is held until the claim is stored, even if the caller gives up.
    pub async fn acquire(
        self: &Arc<Self>,
        claim: Claim,
        profile: &str,
        project: &str,
        guard: impl Send + 'static,
    ) -> Result<Arc<Environment>, Error> {
        let this = self.clone();
        let name = profile.to_owned();
        let project = project.to_owned();
        self.whole(async move {
            let _guard = guard;
            let _turn = this.turn.lock().await;
            let mut live = this.live();
            if let Some(held) = live
                .iter()
                .find(|environment| environment.record().claim == Some(claim))
            {
                return Ok(held.clone());
            }
            live.retain(|environment| {
                let record = environment.record();
                let young =
                    clock::now() < record.too_old_at(clock::millis(environment.made_from().ttl));
                record.profile_name == name && record.is_free() && young && environment.is_current()
            });
            // The project's own box has most of its files already; after that, the further along the better.
            live.sort_by_cached_key(|environment| {
                let record = environment.record();
                (record.project.is_none(), !record.was_ready)
            });
            for environment in live {
                let project = project.clone();
                if environment
                    .change("environment.claim", move |record, now| {
                        record.take(claim, &project, now)
                    })
                    .await?
                {
                    return Ok(environment);
                }
            }
            this.request(&name, |record| {
                (record.claim, record.project) = (Some(claim), Some(project))
            })
            .await
        })
        .await
    }

    /// A box for no session yet. It stops after the profile's `idle_stop` unless one takes it.
    pub async fn create(self: &Arc<Self>, profile: &str) -> Result<Arc<Environment>, Error> {
        let this = self.clone();
        let name = profile.to_owned();
        self.whole(async move {
            let _turn = this.turn.lock().await;
            this.request(&name, |_| {}).await
        })
        .await
    }

    /// A row for a box that `doctor` is about to lease. It is condemned from the start, so that any restart ends it.
    pub async fn begin_trial(self: &Arc<Self>, profile: &str) -> Result<Arc<Environment>, Error> {
        let config = Config::load(&self.core.context.home.config_file);
        let config = config.map_err(|error| Error::Profile(gateway_text::chain(&error)))?;
        let record = blank(&config, EnvironmentId::random(), profile)?;
        let error = Some("doctor is trying it".into());
        let environment = Environment::new(
            self.core.clone(),
            Record {
                state: State::Destroying,
                error,
                ..record
            },
        );
        environment.trial.get_or_init(CancellationToken::new);
        let this = self.clone();
        let added = self
            .core
            .tasks
            .track_future(async move { this.add("environment.trial", environment).await });
        task::run_to_end("a request for a box", added).await?
    }

    /// `None` once the box is destroyed or has failed.
    pub fn get(&self, id: EnvironmentId) -> Option<Arc<Environment>> {
        let environment = self.boxes.lock().get(&id)?.1.clone();
        (!environment.record().state.has_ended()).then_some(environment)
    }

    /// Oldest first.
    pub fn live(&self) -> Vec<Arc<Environment>> {
        let mut boxes = self.boxes.lock();
        boxes.retain(|_, (_, environment)| !environment.record().state.has_ended());
        let mut live: Vec<_> = boxes.values().collect();
        live.sort_unstable_by_key(|(order, _)| order);
        live.into_iter()
            .map(|(_, environment)| environment.clone())
            .collect()
    }

    /// The boxes that a session has claimed and not released.
    pub fn held_by(&self, session: SessionId) -> Vec<Arc<Environment>> {
        let mut live = self.live();
        live.retain(|environment| {
            environment
                .record()
                .claim
                .is_some_and(|claim| claim.session == session)
        });
        live
    }

    pub fn load(&self) -> Load {
        let mut load = Load::default();
        for (_, environment) in self.boxes.lock().values() {
            let state = environment.record().state;
            load.workers += usize::from(state.takes_a_place());
            load.queued += usize::from(state == State::Requested);
        }
        load
    }

    /// Stops every task and connection. The boxes live on.
    pub async fn shutdown(&self) {
        let live = self.live();
        let torn_down = live
            .iter()
            .map(|environment| environment.until(|record| record.state != State::Destroying));
        if !self.core.tasks.is_empty() {
            tokio::time::timeout(TEARDOWN_GRACE, join_all(torn_down))
                .await
                .ok();
        }
        self.core.stop.cancel();
        self.core.tasks.close();
        self.core.tasks.wait().await;
        self.live()
            .iter()
            .for_each(|environment| environment.disconnect());
    }

    /// Runs a request on a task of its own, so that a caller who gives up cannot leave a row without its reconciler.
    async fn whole(
        self: &Arc<Self>,
        request: impl Future<Output = Result<Arc<Environment>, Error>> + Send + 'static,
    ) -> Result<Arc<Environment>, Error> {
        if self.core.stop.is_cancelled() {
            return Err(task::Error::Stopping.into());
        }
        let environment =
            task::run_to_end("a request for a box", self.core.tasks.track_future(request))
                .await??;
        environment.start();
        self.keep_doing(upkeep::Chore::Admit);
        self.keep_doing(upkeep::Chore::Sweep(
            environment.record().profile_name.clone(),
        ));
        Ok(environment)
    }

    /// Stores the intent to lease a box. The caller holds the turn.
    pub(super) async fn request(
        &self,
        name: &str,
        fill: impl FnOnce(&mut Record),
    ) -> Result<Arc<Environment>, Error> {
        let mut record = blank(&self.core.config, EnvironmentId::random(), name)?;
        fill(&mut record);
        let load = self.load();
        let limits = self.core.config.limits;
        // A box that replaces another would otherwise wait for the very place that it is about to free.
        let replaces = record
            .claim
            .is_some_and(|claim| !self.held_by(claim.session).is_empty());
        if replaces || load.queued == 0 && load.workers < limits.max_workers {
            record.apply(Event::Admitted, clock::now());
        } else if load.queued >= limits.max_queued {
            return Err(Error::QueueFull(load.queued));
        }
        let environment = Environment::new(self.core.clone(), record);
        environment.untouched.store(true, Relaxed);
        environment.awaited.store(true, Relaxed);
        self.add("environment.request", environment).await
    }

    pub(super) async fn add(
        &self,
        name: &'static str,
        environment: Arc<Environment>,
    ) -> Result<Arc<Environment>, Error> {
        self.core
            .store
            .put_environment(name, &environment.record())
            .await
            .map_err(Error::Store)?;
        self.insert(environment.clone());
        environment.start();
        self.core.changed.send_replace(());
        Ok(environment)
    }

    fn insert(&self, environment: Arc<Environment>) {
        self.boxes.lock().insert(
            environment.id(),
            (self.requests.fetch_add(1, Relaxed), environment),
        );
    }
}
