//! The scripts, styles and icon, built into the binary.
//!
//! Their URLs hold a hash of all of them, so browsers may keep them for good, and a tab can tell that the Gateway has
//! been upgraded under it.

use std::sync::LazyLock;

macro_rules! assets {
    ($($name:literal),+ $(,)?) => { &[$(($name, include_str!(concat!("assets/", $name)))),+] };
}

/// Styles are linked in this order.
const FILES: &[(&str, &str)] = assets![
    "base.css",
    "overlays.css",
    "layout.css",
    "top.css",
    "chat.css",
    "composer.css",
    "review.css",
    "icon.svg",
    "actions.js",
    "chrome.js",
    "composer.js",
    "dom.js",
    "elements.js",
    "images.js",
    "main.js",
    "morph.js",
    "navigation.js",
    "patches.js",
    "scroll.js",
    "socket.js",
    "storage.js",
    "theme.js",
    "unread.js",
];

pub static VERSION: LazyLock<String> = LazyLock::new(|| {
    let mut hasher = blake3::Hasher::new();
    for (_, content) in FILES {
        hasher.update(content.as_bytes());
    }
    hasher.finalize().to_hex()[..12].into()
});

pub fn url(name: &str) -> String {
    format!("/assets/{}/{name}", *VERSION)
}

pub fn names(extension: &'static str) -> impl Iterator<Item = &'static str> {
    FILES
        .iter()
        .map(|(name, _)| *name)
        .filter(move |name| name.ends_with(extension))
}

/// A file's media type and content.
pub fn get(version: &str, name: &str) -> Option<(&'static str, &'static str)> {
    let (_, content) = FILES
        .iter()
        .find(|(known, _)| *known == name && version == *VERSION)?;
    let media_type = match name.rsplit('.').next()? {
        "css" => "text/css; charset=utf-8",
        "js" => "text/javascript; charset=utf-8",
        _ => "image/svg+xml",
    };
    Some((media_type, content))
}
