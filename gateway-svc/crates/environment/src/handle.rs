//! One box, as the rest of the Gateway holds it. Every change to its record is stored before anyone can see it.

use std::{
    path::PathBuf,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use futures_util::future::BoxFuture;
use outrigger_protocol::{
    ids::{EnvironmentId, SessionId},
    transport::{self, Channel},
};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::{
    Duplex, Error,
    fleet::Core,
    link::{Link, Site},
    origin::Origin,
    reconcile,
};
use gateway_config::profile::Profile;
use gateway_domain::environment::{Event, Record, State};
use gateway_provider::{Operation, Provider};
use gateway_support::{
    clock::{self, Millis},
    failpoint, task,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Release {
    /// Keep it for the project's next session, until the profile's `idle_stop`. Only `serve` keeps boxes.
    Reuse,
    Destroy,
}

pub struct Environment {
    this: Weak<Self>,
    id: EnvironmentId,
    pub(super) core: Arc<Core>,
    pub(super) provider: Box<dyn Provider>,
    profile: Profile,
    profile_damage: Option<String>,
    record: watch::Sender<Arc<Record>>,
    changing: tokio::sync::Mutex<()>,
    pub(super) preparing: tokio::sync::Mutex<()>,
    link: OnceLock<Link>,
    egress: watch::Sender<Arc<[String]>>,
    socket: Mutex<Option<String>>,
    workspace: Mutex<Option<Channel>>,
    /// Asks the reconciler to `inspect`.
    pub(super) doubt: Notify,
    running: AtomicBool,
    /// Whether someone in this process is waiting for the box.
    pub(super) awaited: AtomicBool,
    /// Whether it is certain that no call to the provider has made anything.
    pub(super) untouched: AtomicBool,
    /// Holds back the teardown of a box that `doctor` is trying.
    pub(super) trial: OnceLock<CancellationToken>,
}

impl Environment {
    pub(super) fn new(core: Arc<Core>, record: Record) -> Arc<Self> {
        let Origin {
            profile,
            provider,
            damage,
        } = Origin::of(&record, &core.config);
        Arc::new_cyclic(|this| Self {
            this: this.clone(),
            id: record.id,
            core,
            provider,
            egress: watch::Sender::new(hosts(&profile, &record).into()),
            profile,
            profile_damage: damage,
            untouched: (record.state == State::Requested).into(),
            record: watch::Sender::new(Arc::new(record)),
            changing: Default::default(),
            preparing: Default::default(),
            link: OnceLock::new(),
            trial: OnceLock::new(),
            socket: Mutex::default(),
            workspace: Mutex::default(),
            doubt: Notify::new(),
            running: false.into(),
            awaited: false.into(),
        })
    }

    pub fn id(&self) -> EnvironmentId {
        self.id
    }

    pub fn record(&self) -> Arc<Record> {
        self.record.borrow().clone()
    }

    pub fn watch(&self) -> watch::Receiver<Arc<Record>> {
        self.record.subscribe()
    }

    /// The profile as it is configured now, or as it was if it has been removed.
    pub fn profile(&self) -> &Profile {
        self.core
            .config
            .profiles
            .get(&self.record().profile_name)
            .unwrap_or(&self.profile)
    }

    /// The profile as it was when the box was requested, which fixes its provider, network and checks.
    pub(super) fn made_from(&self) -> &Profile {
        &self.profile
    }

    /// What is wrong with its stored record or profile, if anything is.
    pub fn damage(&self) -> Option<String> {
        let record = self.record();
        if record.damaged {
            record.error.clone()
        } else {
            self.profile_damage.clone()
        }
    }

    /// Waits until the box is leased, has the bundle and has passed the first hygiene check. It fails, for
    /// good, only if the box never got that far.
    pub async fn ready(&self) -> Result<(), Error> {
        self.start();
        self.awaited.store(true, Relaxed);
        self.core.changed.send_replace(());
        let settled = |state: State| {
            state.is_condemned() || matches!(state, State::Ready | State::Attached | State::Idle)
        };
        if self.until(|record| settled(record.state)).await.was_ready {
            Ok(())
        } else {
            self.link().map(drop)
        }
    }

    /// Whether the box is proven gone, or is being torn down.
    pub fn is_lost(&self) -> bool {
        self.record().state.is_condemned()
    }

    /// Waits until it is.
    pub async fn lost(&self) {
        self.until(|record| record.state.is_condemned()).await;
    }

    /// Takes `doctor`'s word that its trial left no lease. False for any other box.
    pub fn end_trial(&self) -> bool {
        self.trial
            .get()
            .inspect(|_| self.untouched.store(true, Relaxed))
            .is_some()
    }

    /// Waits until the box is destroyed, failed or orphaned.
    pub async fn ended(&self) -> Arc<Record> {
        self.trial.get().inspect(|trial| trial.cancel());
        self.start();
        self.until(|record| record.state.has_ended() || record.state == State::Orphaned)
            .await
    }

    /// The box's workspace server. It lasts while the box is warm, and with it what it knows of the files.
    pub async fn workspace(&self) -> Result<Channel, Error> {
        if let Some(channel) = self
            .workspace
            .lock()
            .as_ref()
            .filter(|channel| !channel.is_closed())
        {
            return Ok(channel.clone());
        }
        failpoint!("environment.workspace.before");
        let open = async {
            self.link()?
                .start_worker("", r#"workspace --root "$D/workspace" --state "$D/sync""#)
                .await
        };
        let stream = self.noting(open).await?;
        let server = stream.server().to_owned();
        let broken = |status: Status| {
            Error::Ssh(gateway_ssh::Error::Broken {
                server,
                why: status.message().into(),
            })
        };
        let channel = transport::dial_bulk(stream).await.map_err(broken)?;
        failpoint!("environment.workspace.after");
        Ok(self.workspace.lock().insert(channel).clone())
    }

    /// Has the next transfer start a new server.
    pub fn forget_workspace(&self) {
        *self.workspace.lock() = None;
    }

    /// Drops every connection, so that the next call dials afresh.
    pub fn disconnect(&self) {
        self.forget_workspace();
        self.link.get().inspect(|link| link.disconnect());
    }

    /// The newest tunnel's socket: on the box, and as seen from this machine if it can be.
    pub fn tunnel_socket(&self) -> Option<(String, Option<PathBuf>)> {
        let socket = self.socket.lock().clone()?;
        let shared = self.link().ok()?.lease.sockets.as_ref();
        let here = shared
            .zip(socket.rsplit_once('/'))
            .map(|((_, folder), (_, name))| folder.join(name));
        Some((socket, here))
    }

    /// The hosts that the box may reach now: those of the set-up phase, and then the agent's.
    pub fn egress_hosts(&self) -> watch::Receiver<Arc<[String]>> {
        self.egress.subscribe()
    }

    /// Returns once the decision is stored. Destroying an orphan retries its teardown at once.
    pub async fn release(&self, how: Release) -> Result<(), Error> {
        self.release_if(how, |_| true).await
    }

    /// Like `release`, but does nothing unless the session holds the box. A kept box may have a new holder by now.
    pub async fn release_for(&self, session: SessionId, how: Release) -> Result<(), Error> {
        self.release_if(how, move |record| {
            record.claim.is_some_and(|claim| claim.session == session)
        })
        .await
    }

    /// Tears the box down unless a session holds it, and says whether it is now on its way out.
    pub async fn release_unclaimed(&self) -> Result<bool, Error> {
        self.release_if(Release::Destroy, |record| record.claim.is_none())
            .await?;
        Ok(self.record().state.is_condemned())
    }

    async fn release_if(
        &self,
        how: Release,
        applies: impl FnOnce(&Record) -> bool + Send + 'static,
    ) -> Result<(), Error> {
        let reuse = how == Release::Reuse && self.core.keeps_boxes() && self.is_current();
        let release = move |record: &mut Record, now| match (applies(record), reuse) {
            (false, _) => {}
            (true, true) => record.give_back(now),
            (true, false) => {
                record.claim = None;
                record.apply(Event::Condemned, now);
            }
        };
        self.start();
        self.change("environment.release", release).await
    }

    /// Whether the configuration still has the profile that this box was made from.
    pub(super) fn is_current(&self) -> bool {
        let configured = self.core.config.profiles.get(&self.record().profile_name);
        self.profile_damage.is_none() && configured == Some(&self.profile)
    }

    pub(super) fn shared(&self) -> Arc<Self> {
        self.this
            .upgrade()
            .expect("an environment lives only in an Arc")
    }

    /// Starts the reconciler, unless it runs already.
    pub(super) fn start(&self) {
        if !self.running.swap(true, Relaxed) {
            let this = self.shared();
            self.core.spawn(async move {
                let name = format!("the reconciler of box {}", this.id);
                task::supervise(&name, || reconcile::run(this.clone())).await;
            });
        }
    }

    pub(super) async fn until(&self, reached: impl Fn(&Record) -> bool) -> Arc<Record> {
        self.watch()
            .wait_for(|record| reached(record))
            .await
            .expect("the sender is in `self`")
            .clone()
    }

    /// Changes the record, stores it and publishes it. Dropping the future does not stop that halfway.
    pub(super) async fn change<T: Send + 'static>(
        &self,
        name: &'static str,
        change: impl FnOnce(&mut Record, Millis) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let this = self.shared();
        let changed = self.core.tasks.track_future(async move {
            let _turn = this.changing.lock().await;
            let before = this.record();
            let mut record = Record::clone(&before);
            let result = change(&mut record, clock::now());
            if record != *before {
                this.core
                    .store
                    .put_environment(name, &record)
                    .await
                    .map_err(Error::Store)?;
                this.publish(&before, record);
            }
            Ok(result)
        });
        task::run_to_end("a change to a box", changed).await?
    }

    fn publish(&self, before: &Record, record: Record) {
        if record.state != before.state {
            let profile = record.profile_name.as_str();
            let cause = record.error.as_deref();
            tracing::info!(environment = %self.id, profile, cause, "box is {}", record.state.word());
        }
        if record.set_up != before.set_up {
            self.egress
                .send_replace(hosts(&self.profile, &record).into());
        }
        let condemned = record.state.is_condemned();
        self.record.send_replace(Arc::new(record));
        if condemned {
            self.disconnect();
        }
        self.core.changed.send_replace(());
    }

    pub(super) async fn apply(&self, name: &'static str, event: Event) -> Result<(), Error> {
        self.change(name, move |record, now| record.apply(event, now))
            .await
            .map(drop)
    }

    pub(super) async fn condemn(&self, cause: String) -> Result<(), Error> {
        self.change("environment.condemn", |record, now| {
            record.condemn(cause, now)
        })
        .await
    }

    pub(super) fn operation(&self) -> Operation {
        let Record {
            seed, created_at, ..
        } = &*self.record();
        let gateway = self.core.context.gateway;
        let ttl = self.profile.ttl;
        Operation {
            gateway,
            environment: self.id,
            seed: seed.clone(),
            created_at: *created_at,
            ttl,
        }
    }

    pub(super) fn link(&self) -> Result<&Link, Error> {
        let record = self.record();
        let lost = |why: &str| {
            Err(Error::Lost {
                id: self.id,
                why: why.into(),
            })
        };
        match &record.lease {
            _ if record.state.is_condemned() => {
                lost(record.cause.as_deref().unwrap_or("it was released"))
            }
            None => lost("it has not been leased yet"),
            Some(lease) => {
                let link = || {
                    Link::new(
                        self.core.access.clone(),
                        lease.clone(),
                        self.operation().to_string(),
                    )
                };
                Ok(self.link.get_or_init(link))
            }
        }
    }

    /// Runs a call to the box. A failure makes the reconciler ask the provider whether the box still exists.
    pub(super) async fn noting<T>(
        &self,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        self.start();
        let error = match call.await {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        self.link.get().inspect(|link| link.learn_from(&error));
        match &error {
            Error::FolderGone(_) | Error::Hygiene(_) | Error::Setup(_) => {
                self.condemn(gateway_text::chain(&error)).await?
            }
            Error::Ssh(_) | Error::Install { .. } => self.doubt.notify_one(),
            _ => {}
        }
        Err(error)
    }

    pub(super) fn accept(&self, stream: Box<dyn Duplex>) -> BoxFuture<'static, ()> {
        (self.core.accept)(self.id, stream)
    }

    pub(super) fn set_tunnel_socket(&self, socket: String) {
        *self.socket.lock() = Some(socket);
    }

    pub(super) fn path_entries(&self, site: &Site) -> Vec<String> {
        let expand = |entry: &String| {
            entry
                .strip_prefix("~/")
                .map_or(entry.clone(), |rest| format!("{}/{rest}", site.home))
        };
        self.profile.path.iter().map(expand).collect()
    }
}

fn hosts<'a>(profile: &'a Profile, record: &Record) -> &'a [String] {
    if profile.setup.is_some() && !record.set_up {
        &profile.egress.setup
    } else {
        &profile.egress.agent
    }
}
