//! Serves the scripted model on loopback. A prompt that holds no script gets the tour.

use std::path::PathBuf;

use anyhow::Context;
use clap::Parser;
use outrigger_tests::model::{ScriptedModel, tour};

/// A stand-in for a model provider, with fixed replies. Prints its base URL, then serves until it is stopped.
#[derive(Parser)]
struct Arguments {
    /// The port to listen on; 0 picks a free one
    #[arg(long, default_value_t = 0)]
    port: u16,
    /// First write the tour's sample project into this folder
    #[arg(long, value_name = "DIR")]
    sample: Option<PathBuf>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let Arguments { port, sample } = Arguments::parse();
    if let Some(dir) = sample {
        tour::write_sample(&dir)
            .with_context(|| format!("cannot write the sample to {}", dir.display()))?;
    }
    let model = ScriptedModel::start_on(port)
        .await
        .with_context(|| format!("cannot listen on port {port}"))?;
    model.forget_bodies();
    model.set_default_script(tour::steps());
    println!("{}", model.base_url());
    std::future::pending().await
}
