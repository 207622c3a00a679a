//! Compiles the protos with protox, so that building needs no protoc.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

const ROOT: &str = "../../proto";
const FILES: [&str; 5] = [
    "outrigger/control/v1/changes.proto",
    "outrigger/control/v1/gateway.proto",
    "outrigger/control/v1/sessions.proto",
    "outrigger/worker/v1/worker.proto",
    "outrigger/workspace/v1/workspace.proto",
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed={ROOT}");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let all = protox::compile(FILES, [ROOT])?;
    // One set for each package, so that a server's reflection shows only what it serves.
    for package in ["control", "worker", "workspace"] {
        let mut set = all.clone();
        set.file
            .retain(|file| file.package() == format!("outrigger.{package}.v1"));
        fs::write(out.join(format!("{package}.bin")), set.encode_to_vec())?;
    }
    tonic_prost_build::configure()
        .bytes(".")
        .build_transport(false)
        .type_attribute(
            ".outrigger.control",
            "#[derive(serde::Serialize)] #[serde(rename_all = \"snake_case\")]",
        )
        .boxed(".outrigger.control.v1.Event.event.snapshot")
        .boxed(".outrigger.control.v1.Event.event.session")
        .boxed(".outrigger.control.v1.Event.event.entry")
        .compile_fds(all)?;
    Ok(())
}
