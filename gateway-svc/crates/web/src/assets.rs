//! The scripts, styles and icon, built into the binary.
//!
//! Their URLs hold a hash of all of them. So browsers may cache them for good, and a tab can tell
//! that the Gateway has been upgraded under it.

use std::sync::LazyLock;

pub struct Asset {
    name: &'static str,
    pub content: &'static str,
}

macro_rules! assets {
    ($($name:literal),+ $(,)?) => {
        &[$(Asset { name: $name, content: include_str!(concat!("assets/", $name)) }),+]
    };
}

/// Style sheets are linked in this order.
const ASSETS: &[Asset] = assets![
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

/// The start of the hash of all the assets.
pub static VERSION: LazyLock<String> = LazyLock::new(|| {
    let mut hasher = blake3::Hasher::new();
    for asset in ASSETS {
        hasher.update(asset.content.as_bytes());
    }
    hasher.finalize().to_hex()[..12].into()
});

pub fn url(name: &str) -> String {
    format!("/assets/{}/{name}", *VERSION)
}

pub fn names_ending_in(extension: &'static str) -> impl Iterator<Item = &'static str> {
    ASSETS
        .iter()
        .map(|asset| asset.name)
        .filter(move |name| name.ends_with(extension))
}

/// `None` for any version but the present one.
pub fn find(version: &str, name: &str) -> Option<&'static Asset> {
    if version != *VERSION {
        return None;
    }
    ASSETS.iter().find(|asset| asset.name == name)
}

impl Asset {
    pub fn media_type(&self) -> &'static str {
        match self.name.rsplit('.').next() {
            Some("css") => "text/css; charset=utf-8",
            Some("js") => "text/javascript; charset=utf-8",
            _ => "image/svg+xml",
        }
    }
}
