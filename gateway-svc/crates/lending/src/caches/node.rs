//! The parts of npm's and Yarn's caches that their lock files name.

use std::path::Path;

use base64::{Engine, engine::general_purpose::STANDARD};

use super::Selection;

/// Selects each tarball by its hash. The cache's index stays home: it holds URLs and headers.
pub fn select_npm_tarballs(lock: &str, _package: &Path, selection: &mut Selection) {
    for after_key in lock.split("\"integrity\":").skip(1) {
        let hashes = after_key.split('"').nth(1).unwrap_or_default();
        let entry = hashes.split(' ').next_back().and_then(content_path);
        if let Some(entry) = entry {
            let is_found = selection.add(entry.clone());
            selection.count(entry, is_found);
        }
    }
}

/// Where npm keeps the content with a hash such as `sha512-BASE64`.
fn content_path(hash: &str) -> Option<String> {
    let (algorithm, digest) = hash.split_once('-')?;
    let digest = hex::encode(STANDARD.decode(digest).ok()?);
    // A short digest would name a whole folder of the cache.
    if !matches!((algorithm, digest.len()), ("sha512", 128) | ("sha1", 40)) {
        return None;
    }
    let (first, second, rest) = (&digest[..2], &digest[2..4], &digest[4..]);
    Some(format!("content-v2/{algorithm}/{first}/{second}/{rest}"))
}

/// Selects the archives from which Yarn's Plug'n'Play loads packages.
pub fn select_yarn_archives(lock: &str, _package: &Path, selection: &mut Selection) {
    for line in lock.lines() {
        let resolution = line.trim().strip_prefix("resolution: ");
        let Some(prefix) = resolution.and_then(|text| archive_prefix(text.trim_matches('"')))
        else {
            continue;
        };
        let names = selection.names_starting("", &prefix);
        let is_found = !names.is_empty();
        for name in names {
            selection.add(name);
        }
        selection.count(prefix, is_found);
    }
}

/// How the archive of a resolution such as `@scope/name@npm:1.2.3` starts. Hashes follow.
fn archive_prefix(resolution: &str) -> Option<String> {
    let at = 1 + resolution.get(1..)?.find('@')?;
    let name = resolution[..at].replace('/', "-");
    let (protocol, selector) = resolution[at + 1..].split_once(':')?;
    match protocol {
        "workspace" | "link" | "portal" => None,
        "npm" => {
            let version = selector.split("::").next()?;
            Some(format!("{name}-npm-{version}-"))
        }
        _ => Some(format!("{name}-{protocol}-")),
    }
}
