//! The direction of the dependencies between the Gateway's crates.
//!
//! Cargo refuses only a circle. This test also refuses a dependency on a higher or an equal layer.

use std::{fs, path::Path};

/// A crate may depend only on crates in later rows.
const LAYERS: &[&[&str]] = &[
    &["web", "control", "ingress"],
    &["ops"],
    &["placement", "tools"],
    &["project"],
    &["inference", "anchor", "environment"],
    &["session", "provider", "ssh", "model-api"],
    &["store", "events", "lending"],
    &["config", "support"],
    &["domain"],
    &["text"],
];

/// What the pure state machines must not depend on.
const IMPURE: &[&str] = &["tokio", "tonic", "sea-orm"];

fn layer(name: &str) -> usize {
    let layer = LAYERS.iter().position(|row| row.contains(&name));
    layer.unwrap_or_else(|| panic!("give the crate `{name}` a layer"))
}

fn is_allowed(name: &str, dependency: &str) -> bool {
    match dependency.strip_prefix("gateway-") {
        Some(ours) => layer(ours) > layer(name),
        None => name != "domain" || !IMPURE.contains(&dependency),
    }
}

fn forbidden_dependencies(name: &str, manifest: &str) -> Vec<String> {
    let manifest: toml::Table = manifest.parse().expect("a manifest is TOML");
    let dependencies = manifest.get("dependencies").and_then(toml::Value::as_table);
    dependencies
        .into_iter()
        .flat_map(toml::Table::keys)
        .filter(|dependency| !is_allowed(name, dependency))
        .map(|dependency| format!("{name} uses {dependency}"))
        .collect()
}

#[test]
fn crates_depend_only_on_lower_layers() {
    let crates = Path::new(env!("CARGO_MANIFEST_DIR")).join("crates");
    let mut found = Vec::new();
    for entry in fs::read_dir(crates).unwrap() {
        let entry = entry.unwrap();
        let name = entry.file_name().into_string().unwrap();
        let manifest = fs::read_to_string(entry.path().join("Cargo.toml")).unwrap();
        found.extend(forbidden_dependencies(&name, &manifest));
    }
    assert_eq!(found, [""; 0]);
}

#[test]
fn a_backward_sideways_or_impure_dependency_is_caught() {
    let manifest = "[dependencies]\ngateway-events = '1'\ngateway-ops = '1'\ngateway-text = '1'";
    assert_eq!(
        forbidden_dependencies("store", manifest),
        ["store uses gateway-events", "store uses gateway-ops"]
    );
    assert_eq!(
        forbidden_dependencies("domain", "[dependencies]\ntokio = '1'"),
        ["domain uses tokio"]
    );
}
