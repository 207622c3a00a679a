//! The reconciler of one box. Each step reads only the stored record and is safe to repeat.

use std::{
    future::pending,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use outrigger_protocol::reconnect::Backoff;
use tokio::time::{Instant, sleep, timeout};

use super::{Environment, Error, hygiene};
use gateway_domain::environment::{Event, Record, State};
use gateway_provider::Presence;
use gateway_support::{
    clock::{self, Deadline},
    failpoint,
};

/// Tries of a provider call that fails in passing, before its failure stands.
const TRIES: u32 = 5;
/// A teardown that has been failing for this long is shown as orphaned, and retried as one.
const TEARDOWN_RETRY_TIME: Duration = Duration::from_secs(10);
/// A forced teardown that takes this long has its host tried, and that host then has this long to let us in.
const SLOW_TEARDOWN: Duration = Duration::from_secs(2);
const HOST_ANSWER_TIME: Duration = Duration::from_secs(8);
/// How long an unwanted `provision` may go on. Teardown is surer once its answer is known.
const PROVISION_GRACE: Duration = Duration::from_secs(5);
/// The first and longest waits between tries of a call or a step, of `inspect`, and of an orphan's teardown.
const STEP_WAITS: (Duration, Duration) = (Duration::from_millis(200), Duration::from_secs(5));
const INSPECT_WAITS: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(30));
const ORPHAN_WAITS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_mins(10));
/// A renewal gets two of its periods, and no less than this.
const LEAST_RENEWAL_TIME: Duration = Duration::from_secs(5);
/// After this, the `doctor` that was trying a box is taken to have died.
const TRIAL_TIME: Duration = Duration::from_mins(30);

fn backoff((first, longest): (Duration, Duration)) -> Backoff {
    Backoff::new(first, longest)
}

pub async fn run(environment: Arc<Environment>) {
    let attend = async {
        environment
            .until(|record| record.lease.is_some() || record.state.is_condemned())
            .await;
        tokio::select! {
            () = environment.lost() => {}
            _ = async { tokio::join!(renew(&environment), inspect_on_doubt(&environment)) } => {}
        }
    };
    tokio::join!(drive(&environment), attend);
}

async fn drive(environment: &Environment) {
    let mut retry = backoff(STEP_WAITS);
    let mut orphan_wait = backoff(ORPHAN_WAITS);
    loop {
        let record = environment.record();
        let step = async {
            match record.state {
                State::Requested | State::Attached => pending().await,
                State::Provisioning => provision(environment).await,
                State::Bootstrapping => bootstrap(environment).await,
                State::Ready | State::Idle => stand_by(environment, &record).await,
                State::Draining => drain(environment).await,
                State::Destroying => destroy(environment, &record).await,
                State::Orphaned if record.damaged => pending().await,
                State::Orphaned => {
                    orphan_wait.wait().await;
                    destroy(environment, &record).await
                }
                State::Destroyed | State::Failed => Ok(()),
            }
        };
        let moved_on = async {
            environment
                .until(|now| (now.state, now.idle_since) != (record.state, record.idle_since))
                .await;
            if record.state == State::Provisioning {
                sleep(PROVISION_GRACE).await;
            }
        };
        let stepped = tokio::select! {
            // A step's future is large, and most boxes are in none.
            stepped = Box::pin(step) => stepped,
            () = moved_on => Ok(()),
        };
        match stepped {
            Ok(()) if record.state.has_ended() => return,
            Ok(()) => retry.reset(),
            Err(error) => {
                tracing::warn!(environment = %environment.id(), "{}", gateway_text::chain(&error));
                retry.wait().await;
            }
        }
    }
}

/// Makes a provider call between its failpoints.
pub(super) async fn call<T>(name: &str, call: impl Future<Output = T>) -> T {
    failpoint!("provider.{name}.before");
    let result = call.await;
    failpoint!("provider.{name}.after");
    tracing::debug!("the provider answered {name}");
    result
}

/// Makes a provider call, again if it fails in passing.
pub(super) async fn insist<T, F>(
    name: &str,
    attempt: impl FnMut() -> F,
) -> Result<T, gateway_provider::Error>
where
    F: Future<Output = Result<T, gateway_provider::Error>>,
{
    retry_within(Duration::MAX, name, attempt).await
}

/// Like [`insist`], but a failure that comes after `time` stands.
async fn retry_within<T, F>(
    time: Duration,
    name: &str,
    mut attempt: impl FnMut() -> F,
) -> Result<T, gateway_provider::Error>
where
    F: Future<Output = Result<T, gateway_provider::Error>>,
{
    let began = Instant::now();
    let mut wait = backoff(STEP_WAITS);
    for _ in 1..TRIES {
        match call(name, attempt()).await {
            Err(error) if error.is_passing() && began.elapsed() < time => {
                tracing::warn!("{name} failed, and is tried again: {error}")
            }
            result => return result,
        }
        wait.wait().await;
    }
    call(name, attempt()).await
}

async fn provision(environment: &Environment) -> Result<(), Error> {
    let operation = environment.operation();
    let attempt = || async {
        if environment.record().state != State::Provisioning {
            return Err(gateway_provider::Error::Refused(
                "it is no longer wanted".into(),
            ));
        }
        let was_untouched = environment.untouched.swap(false, Relaxed);
        let result = environment
            .provider
            .provision(&environment.core.context, &operation)
            .await;
        environment.untouched.store(
            was_untouched && result.as_ref().is_err_and(|error| error.made_nothing()),
            Relaxed,
        );
        result
    };
    match insist("provision", attempt).await {
        Ok(lease) => {
            let leased = move |record: &mut Record, now| {
                record.lease_id = Some(gateway_text::one_line(&lease.id, 200));
                record.expires_at = lease.expires_at;
                record.lease = Some(lease);
                record.apply(Event::Leased, now);
            };
            environment.change("environment.leased", leased).await
        }
        Err(error) => environment.condemn(error.to_string()).await,
    }
}

async fn bootstrap(environment: &Environment) -> Result<(), Error> {
    let link = environment.link()?;
    let profile = environment.made_from();
    let doubt = |why: String| async move {
        environment.doubt.notify_one();
        let note = move |record: &mut Record, _| {
            if record.state == State::Bootstrapping {
                record.error = Some(format!("not answering yet: {why}"));
            }
        };
        // It is only for show, and the next try notes it again.
        environment.change("environment.booting", note).await.ok();
    };
    let site = link.bootstrap(doubt).await;
    let checked = site.and_then(|site| {
        hygiene::judge(
            hygiene::first(&site, &link.lease),
            profile,
            &*environment.provider,
        )
    });
    match checked {
        Ok(findings) => {
            environment.warn_of(findings).await?;
            environment
                .apply("environment.ready", Event::Bootstrapped)
                .await
        }
        Err(error) => environment.condemn(gateway_text::chain(&error)).await,
    }
}

/// Keeps a free box connected, which makes taking it quick and its death known, until its time is up.
async fn stand_by(environment: &Environment, record: &Record) -> Result<(), Error> {
    let profile = environment.made_from();
    let too_old_at = record.too_old_at(clock::millis(profile.ttl));
    let idle_until = record
        .idle_since
        .unwrap_or_default()
        .saturating_add(clock::millis(profile.idle_stop));
    let kept = record.pooled && environment.core.keeps_boxes();
    let stay_connected = async {
        let mut wait = backoff(INSPECT_WAITS);
        loop {
            if let Ok(connection) = environment
                .noting(async { environment.link()?.stand_by().await })
                .await
            {
                connection.closed().await;
                wait.reset();
            }
            wait.wait().await;
        }
    };
    tokio::select! {
        () = clock::sleep_until(if kept { too_old_at } else { too_old_at.min(idle_until) }) => {}
        () = stay_connected => {}
    }
    environment.release_unclaimed().await.map(drop)
}

/// Ends the last session's worker and processes. Its work has been collected, so a box that resists can go.
async fn drain(environment: &Environment) -> Result<(), Error> {
    failpoint!("environment.stop_worker.before");
    let stopped = environment
        .link()?
        .run_worker(r#"run --state "$D/state" --stop"#)
        .await;
    failpoint!("environment.stop_worker.after");
    match stopped {
        Ok(_) => {
            environment
                .apply("environment.drained", Event::Drained)
                .await
        }
        Err(error) => {
            environment
                .condemn(format!(
                    "cannot stop its worker: {}",
                    gateway_text::chain(&error)
                ))
                .await
        }
    }
}

async fn destroy(environment: &Environment, record: &Record) -> Result<(), Error> {
    if let Some(trial) = environment.trial.get() {
        timeout(TRIAL_TIME, trial.cancelled()).await.ok();
        trial.cancel();
    }
    if environment.untouched.load(Relaxed) {
        return environment
            .apply("environment.ended", Event::NeverLeased)
            .await;
    }
    let operation = environment.operation();
    let attempt = || {
        environment
            .provider
            .destroy(&environment.core.context, &operation, record.lease.as_ref())
    };
    let destroyed = match record.state {
        State::Orphaned => call("destroy", attempt()).await,
        _ => retry_within(TEARDOWN_RETRY_TIME, "destroy", attempt).await,
    };
    match destroyed {
        Ok(()) => {
            environment
                .apply("environment.ended", Event::TornDown)
                .await
        }
        Err(error) => orphan(environment, error.to_string()).await,
    }
}

async fn orphan(environment: &Environment, why: String) -> Result<(), Error> {
    let orphan = move |record: &mut Record, now| {
        if record.apply(Event::TeardownFailed, now) {
            record.error = Some(format!(
                "teardown is not proven, and is being retried: {why}"
            ));
        }
    };
    environment.change("environment.orphaned", orphan).await
}

impl Environment {
    /// Like `ended`, but shows the box as orphaned without waiting out a dial to a host that is silent.
    pub async fn ended_or_silent(&self) -> Result<Arc<Record>, Error> {
        tokio::select! {
            record = self.ended() => Ok(record),
            () = self.host_is_silent() => {
                let why = format!("its host has not answered for {} s", HOST_ANSWER_TIME.as_secs());
                orphan(self, why).await.map(|()| self.record())
            }
        }
    }

    /// Never resolves if the host answers, since removing a large box rightly takes long.
    async fn host_is_silent(&self) {
        let Some(host) = self.provider.host() else {
            return pending().await;
        };
        sleep(SLOW_TEARDOWN).await;
        if timeout(HOST_ANSWER_TIME, self.core.access.dialer.connect(&host))
            .await
            .is_ok()
        {
            pending().await
        }
    }
}

/// Renews for as long as the box is wanted, reachable or not.
async fn renew(environment: &Environment) {
    let Ok(link) = environment.link() else { return };
    let Some(every) = link.lease.renew_every else {
        return;
    };
    let operation = environment.operation();
    let mut retry = Backoff::new(every / 8, every);
    loop {
        let period_end = Deadline::after(every);
        let renewal = call(
            "renew",
            environment
                .provider
                .renew(&environment.core.context, &operation, &link.lease),
        );
        let late = |_| {
            Err(gateway_provider::Error::Unknown(
                "the provider did not answer in time".into(),
            ))
        };
        let renewed = timeout(every.saturating_mul(2).max(LEAST_RENEWAL_TIME), renewal)
            .await
            .unwrap_or_else(late);
        let next_renewal = match &renewed {
            Ok(_) => {
                retry.reset();
                period_end
            }
            Err(error) => {
                tracing::warn!(environment = %environment.id(), "cannot renew the lease: {error}");
                environment.doubt.notify_one();
                Deadline::after(retry.next_wait().min(every))
            }
        };
        let note = move |record: &mut Record, _| {
            record.renewal_error = renewed.as_ref().err().map(ToString::to_string);
            record.expires_at = renewed.ok().flatten().or(record.expires_at);
        };
        // The next renewal notes the same again, and must not wait on a full disk.
        environment.change("environment.renewed", note).await.ok();
        next_renewal.passed().await;
    }
}

async fn inspect_on_doubt(environment: &Environment) {
    let Ok(link) = environment.link() else { return };
    let operation = environment.operation();
    let mut wait = backoff(INSPECT_WAITS);
    loop {
        let calm_since = Instant::now();
        environment.doubt.notified().await;
        if calm_since.elapsed() > INSPECT_WAITS.1 {
            wait.reset();
        }
        match call(
            "inspect",
            environment
                .provider
                .inspect(&environment.core.context, &operation, &link.lease),
        )
        .await
        {
            Ok(Presence::Alive) => {}
            Ok(Presence::Gone) => {
                if environment
                    .condemn("its provider says that it is gone".into())
                    .await
                    .is_err()
                {
                    environment.doubt.notify_one();
                }
            }
            Err(error) => {
                tracing::debug!(environment = %environment.id(), "cannot inspect the lease: {error}")
            }
        }
        wait.wait().await;
    }
}
