//! The import direction between the Gateway's modules.

use std::{fs, path::Path};

/// A module may import only from later rows.
const LAYERS: &[&[&str]] = &[
    &["cli"],
    &["app"],
    &["web", "control", "ingress"],
    &["ops"],
    &["placement", "gateway_tools"],
    &["runner", "inference", "anchor", "environment"],
    &["session", "provider", "ssh", "model_api"],
    &["store", "events"],
    &["config"],
    &["domain"],
    &["clock", "failpoint", "metrics", "task", "text"],
];

/// What the pure state machines must not know of.
const IMPURE: &[&str] = &["tokio::", "tonic::", "sea_orm::", "std::fs", "clock::now"];

fn layer(module: &str) -> Option<usize> {
    LAYERS.iter().position(|row| row.contains(&module))
}

/// The first name of every path after `crate::`, looking inside braces too.
fn imports(source: &str) -> Vec<&str> {
    let mut found = Vec::new();
    for (at, prefix) in source.match_indices("crate::") {
        let rest = &source[at + prefix.len()..];
        let mut starts = vec![0];
        let mut depth = 0;
        for (index, c) in rest.char_indices() {
            depth += i32::from(c == '{') - i32::from(c == '}');
            match (depth, c) {
                (0, _) => break,
                (1, '{' | ',') => starts.push(index + 1),
                _ => {}
            }
        }
        let word = |start: usize| {
            rest[start..]
                .trim_start()
                .split(|c: char| !c.is_alphanumeric() && c != '_')
                .next()
        };
        found.extend(
            starts
                .into_iter()
                .filter_map(word)
                .filter(|name| !name.is_empty()),
        );
    }
    found
}

fn violations(module: &str, source: &str) -> Vec<String> {
    let own = layer(module).unwrap_or_else(|| panic!("give the module `{module}` a layer"));
    let backwards = imports(source)
        .into_iter()
        .filter(|&name| name != module && layer(name).is_some_and(|l| l <= own));
    let impure = IMPURE
        .iter()
        .copied()
        .filter(|name| module == "domain" && source.contains(name));
    backwards
        .chain(impure)
        .map(|name| format!("{module} uses {name}"))
        .collect()
}

fn check(module: &str, path: &Path, found: &mut Vec<String>) {
    if path.is_dir() {
        fs::read_dir(path)
            .expect("folder")
            .for_each(|entry| check(module, &entry.expect("entry").path(), found));
    } else if path.extension().is_some_and(|extension| extension == "rs") {
        let source = fs::read_to_string(path).expect("source");
        found.extend(
            violations(module, &source)
                .iter()
                .map(|problem| format!("{}: {problem}", path.display())),
        );
    }
}

#[test]
fn modules_import_only_from_lower_layers() {
    let mut found = Vec::new();
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src")).unwrap() {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap();
        if !["lib", "main"].contains(&module) {
            check(module, &path, &mut found);
        }
    }
    assert_eq!(found, [""; 0]);
}

#[test]
fn a_backward_or_sideways_import_is_caught() {
    let source = "use crate::{domain::{ops, x}, events::Hub};\nfn f() { crate::ops::g(); }";
    assert_eq!(
        violations("store", source),
        ["store uses events", "store uses ops"]
    );
}
