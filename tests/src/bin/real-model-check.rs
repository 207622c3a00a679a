//! The opt-in check against a real model server: a tool call runs on a box, and its result comes back.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use clap::Parser;
use outrigger_protocol::control::CreateSessionRequest;
use outrigger_tests::{
    model::Api,
    rig::{MODEL_KEY_VARIABLE, Rig},
};

const PROMPT: &str = "Use the write tool to create hello.txt containing hi";
/// Small models repeat themselves, and paid ones should not be left to.
const MAX_STEPS: u32 = 4;

/// Asks a real model to write a file in a sandbox, once for each API. It uses a scratch home, and the gateway-svc and
/// worker-svc that were built beside it.
#[derive(Parser)]
struct Arguments {
    /// The server's base URL, usually ending in /v1
    url: String,
    /// The model's id
    #[arg(long, default_value = "default")]
    model: String,
    /// An API to check; all three if none is given
    #[arg(long, value_parser = Api::ALL.map(Api::word))]
    api: Vec<String>,
    /// The variable that holds the key, if the server needs one
    #[arg(long, value_name = "VARIABLE")]
    key_env: Option<String>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let Arguments {
        url,
        model,
        api: mut apis,
        key_env,
    } = Arguments::parse();
    if apis.is_empty() {
        apis = Api::ALL.map(|api| api.word().into()).into();
    }
    let rig = Rig::new().await;
    if let Some(name) = key_env {
        rig.scratch.set_variable(
            MODEL_KEY_VARIABLE,
            std::env::var_os(&name).context(format!("{name} is not set"))?,
        );
    }
    rig.configure(&format!(
        "agent = {{ max_steps = {MAX_STEPS}, turn_retries = 0 }}"
    ));
    let url = toml::Value::from(url);
    let id = toml::Value::from(model.as_str());
    for api in &apis {
        rig.configure(&format!(
            "[models.{api}]\napi = '{api}'\nbase_url = {url}\nmodels = [{id}]\napi_key_env = '{MODEL_KEY_VARIABLE}'\n\
             stall_deadline = '30m'\nmax_output_tokens = 2000"
        ));
    }
    rig.serve().await;
    let mut failed = Vec::new();
    for api in &apis {
        let started = Instant::now();
        match check(&rig, api, &model).await {
            Ok(()) => println!("{api}: passed in {:.0?}", started.elapsed()),
            Err(error) => {
                println!("{api}: FAILED: {error:#}");
                failed.push(api);
            }
        }
    }
    ensure!(failed.is_empty(), "the check failed for {failed:?}");
    Ok(())
}

async fn check(rig: &Rig, api: &str, model: &str) -> anyhow::Result<()> {
    let request = CreateSessionRequest {
        name: api.into(),
        dir: rig.git_project(api).dir().into(),
        model: format!("{api}/{model}"),
        prompt: PROMPT.into(),
        ..Default::default()
    };
    rig.sessions()
        .create_session(request)
        .await
        .map_err(|status| anyhow::anyhow!("{}", status.message()))?;
    while rig.session(api).await.messages_answered == 0 {
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    let session = rig.settled(api).await;
    let entries = rig.entries(api).await;
    for entry in &entries {
        let calls: Vec<_> = entry
            .calls
            .iter()
            .map(|call| format!("{} {}", call.name, call.arguments))
            .collect();
        println!(
            "  {}: {:?} {}",
            entry.kind,
            entry.text,
            calls.join(", ").escape_debug()
        );
    }
    let usage = session.usage.unwrap_or_default();
    println!(
        "  tokens: {} in, {} cached, {} out",
        usage.input_tokens, usage.cache_read_tokens, usage.output_tokens
    );
    ensure!(
        session.last_outcome == "completed",
        "the turn {}: {}",
        session.last_outcome,
        session.last_error
    );
    ensure!(
        entries
            .iter()
            .any(|entry| entry.kind == "tool_result" && entry.outcome == "ok"),
        "no tool call succeeded"
    );
    ensure!(
        rig.anchor(api).await.has("hello.txt"),
        "hello.txt did not come back"
    );
    Ok(())
}
