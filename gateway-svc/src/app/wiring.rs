//! Builds the Gateway's parts, each from those before it.
//!
//! Two parts must reach placements, which are built after them. Each is given a channel for that:
//! sessions queue themselves when they have work, and the tools ask for checkpoints.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::FutureExt;
use gateway_anchor::Anchors;
use gateway_config::{ConfigReloader, LiveConfig, home::Home};
use gateway_environment::{Environments, ServeTunnel, check_config};
use gateway_inference::Inference;
use gateway_ingress::Ingress;
use gateway_ops::{Ops, OpsParts};
use gateway_placement::{LoopServices, PlacementDeps, Placements, SaveClient, save_channel};
use gateway_project::Projects;
use gateway_session::{Caller, Session, Sessions, credentials::Credentials};
use gateway_store::Store;
use gateway_tools::{GatewayTools, SaveWorkspace, ToolServices};
use gateway_web::WebListener;
use outrigger_protocol::worker::{CallRequest, CallResponse, InferRequest, InferResult};
use tonic::Status;

use super::{error::Error, mode::GatewayMode};

/// The parts that the application itself resumes, stops or measures.
#[derive(Clone)]
pub(super) struct Components {
    pub ops: Arc<Ops>,
    pub placements: Arc<Placements>,
    pub inference: Arc<Inference>,
    pub tools: Arc<GatewayTools>,
    pub environments: Arc<Environments>,
}

/// Builds every part. No stored session or box is resumed yet.
pub(super) async fn wire(
    home: &Home,
    live_config: &LiveConfig,
    store: &Store,
    web: Option<&WebListener>,
    mode: GatewayMode,
) -> Result<Components, Error> {
    let config = &live_config.get();
    let is_embedded = mode == GatewayMode::Embedded;
    let (sessions, work) = Sessions::open(config, store.clone(), gateway_tools::tool_display);
    let credentials = Arc::new(Credentials::new(config.timing.credential_ttl));
    let anchors = Arc::new(Anchors::new(
        home.workspaces(),
        store.clone(),
        live_config.clone(),
    ));
    let inference = Arc::new(Inference::new(
        live_config.clone(),
        store.clone(),
        sessions.clone(),
    ));
    let environments = Environments::open(live_config.clone(), home.clone(), store.clone()).await?;

    let (save_client, saves) = save_channel();
    let projects = Arc::new(Projects::new(
        live_config.clone(),
        home.clone(),
        store.clone(),
    ));
    let tools = GatewayTools::new(ToolServices {
        config: live_config.clone(),
        sessions: sessions.clone(),
        environments: environments.clone(),
        projects: projects.clone(),
        save: save_through(save_client),
    });
    let ingress = Ingress::new(gateway_ingress::IngressDeps {
        config: config.clone(),
        store: store.clone(),
        sessions: sessions.clone(),
        credentials: credentials.clone(),
        inference: inference.clone(),
        tools: tools.clone(),
        environments: environments.clone(),
    });

    let loop_services = Arc::new(LocalLoopServices {
        inference: inference.clone(),
        tools: tools.clone(),
    });
    let placement_deps = PlacementDeps {
        config: live_config.clone(),
        projects: projects.clone(),
        store: store.clone(),
        sessions: sessions.clone(),
        credentials: credentials.clone(),
        environments: environments.clone(),
        anchors: anchors.clone(),
        serve_tunnel: serve_with(ingress.clone()),
        loop_services,
        local_state: home.data.join("loops"),
        is_embedded,
    };
    let placements = Placements::start(placement_deps, work, saves);

    let ops = Arc::new(Ops::new(OpsParts {
        config: live_config.clone(),
        reloader: Arc::new(ConfigReloader::new(live_config.clone(), check_config)),
        projects,
        store: store.clone(),
        sessions,
        credentials,
        environments: environments.clone(),
        anchors,
        inference: inference.clone(),
        placements: placements.clone(),
        is_embedded,
        is_shedding: Box::new(move || ingress.is_shedding()),
        make_login_url: web.map(WebListener::login_url_maker),
    }));
    Ok(Components {
        ops,
        placements,
        inference,
        tools,
        environments,
    })
}

/// Has ingress answer each connection that comes through a box's tunnel.
fn serve_with(ingress: Arc<Ingress>) -> ServeTunnel {
    Arc::new(move |environment, stream| ingress.clone().serve(environment, stream).boxed())
}

/// Has placements take the checkpoints that the tools need.
fn save_through(client: SaveClient) -> SaveWorkspace {
    Box::new(move |session| {
        let client = client.clone();
        Box::pin(async move {
            let saved = client.save(session).await;
            saved.map_err(|error| gateway_text::chain(&error))
        })
    })
}

/// Gives a local loop the functions that ingress gives a worker.
struct LocalLoopServices {
    inference: Arc<Inference>,
    tools: Arc<GatewayTools>,
}

#[async_trait]
impl LoopServices for LocalLoopServices {
    async fn infer(
        &self,
        session: &Arc<Session>,
        mut request: InferRequest,
    ) -> Result<InferResult, Status> {
        if let Some(result) = self
            .tools
            .prepare_model_call(session, Caller::Local, &mut request)
            .await?
        {
            return Ok(result);
        }
        let call = self
            .inference
            .infer(session, Caller::Local, request)
            .await?;
        call.result().await
    }

    async fn call_tool(
        &self,
        session: &Arc<Session>,
        request: CallRequest,
    ) -> Result<CallResponse, Status> {
        self.tools.call(session, Caller::Local, request).await
    }
}
