//! The addresses of git remotes, in all the forms that git takes.

/// A remote's address, cut before and after its host.
pub struct SplitUrl<'a> {
    pub before_host: &'a str,
    /// Empty for an absolute path.
    pub host: &'a str,
    pub after_host: &'a str,
}

impl<'a> SplitUrl<'a> {
    pub fn new(url: &'a str) -> Self {
        let scheme_length = url.find("://").map_or(0, |at| at + "://".len());
        let authority = url[scheme_length..].split('/').next().unwrap_or_default();
        let user_length = authority.rfind('@').map_or(0, |at| at + 1);
        let (before_host, rest) = url.split_at(scheme_length + user_length);
        let (host, after_host) = rest.split_at(rest.find([':', '/']).unwrap_or(rest.len()));
        Self {
            before_host,
            host,
            after_host,
        }
    }

    pub fn with_host(&self, host: &str) -> String {
        [self.before_host, host, self.after_host].concat()
    }
}

/// The text without the credentials of any URL in it. A user with no password stays, unless the URL
/// is for HTTP, where that may be a token.
pub fn without_credentials(text: &str) -> String {
    text.split_inclusive(char::is_whitespace)
        .map(|word| strip_credentials(word).unwrap_or_else(|| word.into()))
        .collect()
}

/// `None` unless the word is a URL with credentials.
fn strip_credentials(word: &str) -> Option<String> {
    let (scheme, rest) = word.split_once("://")?;
    let (user, _) = rest.split('/').next()?.rsplit_once('@')?;
    if !scheme.contains("http") && !user.contains(':') {
        return None;
    }
    Some(format!("{scheme}://{}", &rest[user.len() + 1..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_host_is_found_in_each_form_of_url() {
        let urls = [
            "git@work:o/r.git",
            "ssh://git@example.com:22/r",
            "https://example.com/a@b",
            "/srv/r",
        ];
        assert_eq!(
            urls.map(|url| SplitUrl::new(url).host),
            ["work", "example.com", "example.com", ""]
        );
    }

    #[test]
    fn a_token_in_a_url_is_never_shown() {
        let said = "no 'https://me:t@k@example.com/a@b' nor https://token@example.com, but \
                    ssh://git@example.com/x";
        let shown =
            "no 'https://example.com/a@b' nor https://example.com, but ssh://git@example.com/x";
        assert_eq!(without_credentials(said), shown);
    }
}
