//! Builds the parts, and injects what would otherwise point backwards.

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use futures_util::FutureExt;
use outrigger_protocol::worker::{CallRequest, CallResponse, InferRequest, InferResult};
use tonic::Status;

use super::{Error, Mode};
use gateway_anchor::{Anchors, Reason};
use gateway_config::{Config, home::Home};
use gateway_environment::{Accept, Environments};
use gateway_inference::Inference;
use gateway_ingress::Ingress;
use gateway_ops::Ops;
use gateway_placement::{Placements, runner::Services};
use gateway_session::{Caller, Session, Sessions, credentials::Credentials};
use gateway_store::Store;
use gateway_tools::{GatewayTools, Save};

pub async fn wire(
    home: &Home,
    config: Arc<Config>,
    store: Store,
    mode: Mode,
) -> Result<Arc<Ops>, Error> {
    // Both are set before anything runs that could call them.
    let late_ingress = Arc::new(OnceLock::<Arc<Ingress>>::new());
    let late_placements = Arc::new(OnceLock::<Arc<Placements>>::new());
    let ingress = late_ingress.clone();
    let accept: Accept = Arc::new(move |environment, stream| {
        ingress.wait().clone().serve(environment, stream).boxed()
    });
    let placements = late_placements.clone();
    let save: Save = Box::new(move |session| {
        let driver = placements.wait().drive(&session);
        let saved = async move {
            driver
                .save(Reason::Publish)
                .await
                .and(driver.anchor().await)
        };
        saved
            .map(|saved| saved.map_err(|error| gateway_text::chain(&error)))
            .boxed()
    });

    let hosted = mode == Mode::Hosted;
    let sessions = Sessions::new(&config, store.clone());
    let credentials = Arc::new(Credentials::new(config.timing.credential_ttl));
    let anchors = Arc::new(Anchors::new(
        home.workspaces(),
        store.clone(),
        config.publish.clone(),
        config.key_files(),
    ));
    let inference = Arc::new(Inference::new(config.clone(), store.clone()));
    let environments =
        Environments::open(config.clone(), home.clone(), store.clone(), accept).await?;
    let tools = GatewayTools::new(config.clone(), sessions.clone(), environments.clone(), save);
    let placements = Placements::new(gateway_placement::Parts {
        config: config.clone(),
        store: store.clone(),
        sessions: sessions.clone(),
        credentials: credentials.clone(),
        environments: environments.clone(),
        anchors: anchors.clone(),
        services: Arc::new(LocalServices {
            inference: inference.clone(),
            tools: tools.clone(),
        }),
        local_state: home.data.join("loops"),
        hosted,
    });
    let ingress = Ingress::new(gateway_ingress::Parts {
        config: config.clone(),
        store: store.clone(),
        sessions: sessions.clone(),
        credentials: credentials.clone(),
        inference: inference.clone(),
        tools,
        environments: environments.clone(),
    });
    late_placements.get_or_init(|| placements.clone());
    late_ingress.get_or_init(|| ingress.clone());
    Ok(Arc::new(Ops {
        config,
        store,
        sessions,
        credentials,
        environments,
        anchors,
        inference,
        placements,
        hosted,
        shedding: Box::new(move || ingress.shedding()),
        login_url: OnceLock::new(),
    }))
}

/// Gives a local loop the functions that ingress gives a worker.
struct LocalServices {
    inference: Arc<Inference>,
    tools: Arc<GatewayTools>,
}

#[async_trait]
impl Services for LocalServices {
    async fn infer(
        &self,
        session: &Arc<Session>,
        request: InferRequest,
    ) -> Result<InferResult, Status> {
        self.inference
            .infer(session, Caller::Local, request)
            .await?
            .result()
            .await
    }

    async fn call_tool(
        &self,
        session: &Arc<Session>,
        request: CallRequest,
    ) -> Result<CallResponse, Status> {
        self.tools.call(session, Caller::Local, request).await
    }
}
