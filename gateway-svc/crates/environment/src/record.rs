//! One box's record, and the one way to change it. Every change is stored before anyone can see it.

use std::sync::Arc;

use gateway_domain::environment::{EnvironmentEvent, EnvironmentRecord};
use gateway_support::{
    clock::{self, Millis},
    task,
};
use outrigger_protocol::ids::EnvironmentId;
use tokio::sync::watch;

use crate::{
    Error, context::FleetContext, egress::EgressList, open_connections::OpenConnections,
    origin::Origin,
};

/// The only writer of one environment's row.
///
/// Three things must follow the record with no delay, so they are changed as it is published: a warm
/// box takes on its project's settings, the egress list narrows when set-up ends, and the
/// connections close when the box is condemned.
pub(crate) struct RecordHandle {
    id: EnvironmentId,
    context: Arc<FleetContext>,
    stored: watch::Sender<Arc<EnvironmentRecord>>,
    /// Held from reading the record until its change is published.
    writing: tokio::sync::Mutex<()>,
    origin: Arc<Origin>,
    egress: EgressList,
    connections: Arc<OpenConnections>,
}

impl RecordHandle {
    pub fn new(
        context: Arc<FleetContext>,
        record: EnvironmentRecord,
        origin: Arc<Origin>,
        connections: Arc<OpenConnections>,
    ) -> Self {
        Self {
            id: record.id,
            context,
            egress: EgressList::new(origin.profile(), record.preparation),
            origin,
            stored: watch::Sender::new(Arc::new(record)),
            writing: tokio::sync::Mutex::new(()),
            connections,
        }
    }

    pub fn id(&self) -> EnvironmentId {
        self.id
    }

    /// The record as it was last stored.
    pub fn get(&self) -> Arc<EnvironmentRecord> {
        self.stored.borrow().clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<Arc<EnvironmentRecord>> {
        self.stored.subscribe()
    }

    pub fn egress(&self) -> &EgressList {
        &self.egress
    }

    /// Waits for a record that passes `test`, and gives it.
    pub async fn until(&self, test: impl Fn(&EnvironmentRecord) -> bool) -> Arc<EnvironmentRecord> {
        self.subscribe()
            .wait_for(|record| test(record))
            .await
            .expect("the sender is in `self`")
            .clone()
    }

    pub async fn until_condemned(&self) {
        self.until(|record| record.state.is_condemned()).await;
    }

    /// Edits the record, stores it and publishes it. Dropping the future does not stop that halfway.
    ///
    /// `edit` is given the time. `name` gives the failpoints `NAME.before` and `NAME.after`.
    pub async fn change<T: Send + 'static>(
        self: &Arc<Self>,
        name: &'static str,
        edit: impl FnOnce(&mut EnvironmentRecord, Millis) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let this = self.clone();
        let change = async move {
            let _writing = this.writing.lock().await;
            let before = this.get();
            let mut record = EnvironmentRecord::clone(&before);
            let output = edit(&mut record, clock::now());

            if record != *before {
                let stored = this.context.store.put_environment(name, &record).await;
                stored.map_err(Error::Store)?;
                this.publish(&before, record);
            }
            Ok(output)
        };
        task::run_to_end("a change to a box", self.context.tasks.track_future(change)).await?
    }

    /// Follows an event. One that means nothing in the present state is ignored.
    pub async fn apply(
        self: &Arc<Self>,
        name: &'static str,
        event: EnvironmentEvent,
    ) -> Result<(), Error> {
        self.change(name, move |record, now| record.apply(event, now))
            .await?;
        Ok(())
    }

    /// Starts teardown because something went wrong.
    pub async fn condemn(self: &Arc<Self>, cause: String) -> Result<(), Error> {
        self.change("environment.condemn", |record, now| {
            record.condemn(cause, now);
        })
        .await
    }

    /// Starts teardown unless a session holds the box.
    pub async fn release_unclaimed(self: &Arc<Self>) -> Result<(), Error> {
        self.change("environment.release", |record, now| {
            if record.claim.is_none() {
                record.discard(now);
            }
        })
        .await
    }

    /// Logs what a hygiene check found, and keeps it in the record, where the user sees it.
    pub async fn add_findings(self: &Arc<Self>, findings: Vec<String>) -> Result<(), Error> {
        if !findings.is_empty() {
            tracing::warn!(environment = %self.id, "box is not isolated: {}", findings.join(", "));
        }
        self.change("environment.findings", |record, _| {
            record.findings.extend(findings);
        })
        .await
    }

    fn publish(&self, before: &EnvironmentRecord, record: EnvironmentRecord) {
        if record.state != before.state {
            let profile = record.profile_name.as_str();
            let cause = record.error.as_deref();
            let state = record.state.word();
            tracing::info!(environment = %self.id, profile, cause, "box is {state}");
        }
        let has_ended_set_up = record.preparation.has_set_up() && !before.preparation.has_set_up();
        if has_ended_set_up || record.customization != before.customization {
            self.origin.follow(&record);
            self.egress
                .begin_phase(self.origin.profile(), record.preparation);
        }

        let is_condemned = record.state.is_condemned();
        self.stored.send_replace(Arc::new(record));
        if is_condemned {
            self.connections.close_all();
        }
        self.context.announce_change();
    }
}
