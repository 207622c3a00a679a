//! Compiles the protos with protox, so that building needs no protoc.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

/// Relative to this crate.
const PROTO_ROOT: &str = "../../proto";
const FILES: [&str; 6] = [
    "outrigger/control/v1/changes.proto",
    "outrigger/control/v1/gateway.proto",
    "outrigger/control/v1/projects.proto",
    "outrigger/control/v1/sessions.proto",
    "outrigger/worker/v1/worker.proto",
    "outrigger/workspace/v1/workspace.proto",
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed={PROTO_ROOT}");
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    let descriptors = protox::compile(FILES, [PROTO_ROOT])?;

    // Each package gets a set of its own, so that a server's reflection shows only what it serves.
    for package in ["control", "worker", "workspace"] {
        let mut set = descriptors.clone();
        set.file
            .retain(|file| file.package() == format!("outrigger.{package}.v1"));
        fs::write(out_dir.join(format!("{package}.bin")), set.encode_to_vec())?;
    }

    tonic_prost_build::configure()
        .bytes(".")
        .build_transport(false)
        // The CLI's `--json` prints the control messages as they are.
        .type_attribute(
            ".outrigger.control",
            "#[derive(serde::Serialize)] #[serde(rename_all = \"snake_case\")]",
        )
        // These are large, and would make every streamed token as large.
        .boxed(".outrigger.control.v1.Event.event.snapshot")
        .boxed(".outrigger.control.v1.Event.event.session")
        .boxed(".outrigger.control.v1.Event.event.entry")
        .compile_fds(descriptors)?;
    Ok(())
}
