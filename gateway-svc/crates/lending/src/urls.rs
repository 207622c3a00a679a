//! Finding the URLs in a setting, their hosts, and the credentials in them.

use std::ops::Range;

use outrigger_protocol::egress::HostRule;

/// A part of a path that is this long, and looks random, is taken for a token.
const MIN_TOKEN_LENGTH: usize = 16;
/// What ends a URL in the files and variables that are read.
const URL_ENDS: &str = "\"'<>,|";

/// The text with the `user:password@` of each URL removed. `None` if a URL has a query, or a part
/// that looks like a token, since the URL would be wrong without it.
pub fn without_credentials(text: &str) -> Option<String> {
    let mut cleaned = String::new();
    let mut copied = 0;
    for range in url_bodies(text) {
        let body = without_user(&text[range.clone()]);
        if body.contains('?') || body.split('/').skip(1).any(looks_like_token) {
            return None;
        }
        cleaned.push_str(&text[copied..range.start]);
        cleaned.push_str(body);
        copied = range.end;
    }
    cleaned.push_str(&text[copied..]);
    Some(cleaned)
}

/// The entry of a host list that each HTTP URL in the text needs.
pub fn hosts_in(text: &str) -> Vec<String> {
    let mut hosts = Vec::new();
    for range in url_bodies(text) {
        let before = &text[..range.start];
        if !before.ends_with("http://") && !before.ends_with("https://") {
            continue;
        }
        let body = &text[range];
        let authority = without_user(body.split(['/', '?', '#']).next().unwrap_or(body));
        let host = authority.trim_end_matches(":443").trim_end_matches(":80");
        // A lock file must not be able to propose a wildcard.
        if !host.contains('*') {
            hosts.extend(host.parse::<HostRule>().map(|rule| rule.to_string()));
        }
    }
    hosts
}

/// Where each URL is, from after its `://`.
fn url_bodies(text: &str) -> Vec<Range<usize>> {
    let mut bodies = Vec::new();
    let mut searched = 0;
    while let Some(found) = text[searched..].find("://") {
        let start = searched + found + "://".len();
        let rest = &text[start..];
        // A password may hold what would otherwise end the URL.
        let word = rest.split(char::is_whitespace).next().unwrap_or(rest);
        let before_path = word.split('/').next().unwrap_or(word);
        let user_length = before_path.rfind('@').unwrap_or(0);
        let end = word[user_length..].find(|letter| URL_ENDS.contains(letter));
        searched = start + end.map_or(word.len(), |end| user_length + end);
        bodies.push(start..searched);
    }
    bodies
}

fn without_user(body: &str) -> &str {
    // An `@` after a slash starts a scope of npm. Any other ends a password, which people often
    // paste with its slashes unescaped.
    let mut signs = body.rmatch_indices('@').map(|(at, _)| at);
    match signs.find(|at| !body[..*at].ends_with('/')) {
        Some(at) => &body[at + 1..],
        None => body,
    }
}

fn looks_like_token(part: &str) -> bool {
    let mut runs = part.split(['-', '_', '.']);
    let has_digit = part.bytes().any(|byte| byte.is_ascii_digit());
    let has_capital = part.bytes().any(|byte| byte.is_ascii_uppercase());
    let has_long_run = runs.any(|run| run.len() >= MIN_TOKEN_LENGTH);
    let is_hex_id = part
        .bytes()
        .all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
    part.len() >= MIN_TOKEN_LENGTH
        && ((has_digit && has_capital) || (has_long_run && (has_digit || has_capital)) || is_hex_id)
}
