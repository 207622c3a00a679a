//! One-time codes, and the logins that they are exchanged for.
//!
//! A login is two secrets, and every request for data needs both:
//!
//! - The *token* is in a cookie, out of reach of scripts. But browsers send a cookie to every port
//!   of its host, so any other local server that the user visits sees it.
//! - The *key* is in the page's own storage, which no other port can read.

use std::{collections::VecDeque, time::Duration};

use gateway_store::Store;
use gateway_support::clock::{self, Deadline};
use http::{HeaderMap, header};
use outrigger_protocol::ids::random_bytes;
use parking_lot::Mutex;
use tokio::sync::watch;

/// `serve` prints a code once, and its user may come to it much later.
const CODE_LIFETIME: Duration = Duration::from_hours(24);
/// A further code replaces the oldest.
const MAX_UNUSED_CODES: usize = 64;
const LOGIN_LIFETIME: Duration = Duration::from_hours(30 * 24);

/// Codes are kept in memory and logins in the database, both only as hashes.
pub struct Logins {
    store: Store,
    /// The newest is first.
    unused_codes: Mutex<VecDeque<LoginCode>>,
    revoked: watch::Sender<()>,
}

struct LoginCode {
    hash: blake3::Hash,
    expiry: Deadline,
}

/// The hash of a token and a key together. [`Logins::is_valid`] says whether they are a login.
#[derive(Clone)]
pub struct Login(String);

/// A new login's secrets, for the browser.
pub struct LoginGrant {
    /// The value of the `Set-Cookie` header that holds the token.
    pub set_cookie: String,
    pub key: String,
}

impl Logins {
    pub fn new(store: Store) -> Self {
        Self {
            store,
            unused_codes: Mutex::default(),
            revoked: watch::Sender::new(()),
        }
    }

    pub fn new_code(&self) -> String {
        let code = new_secret();
        let mut codes = self.unused_codes.lock();
        codes.push_front(LoginCode {
            hash: blake3::hash(code.as_bytes()),
            expiry: Deadline::after(CODE_LIFETIME),
        });
        codes.truncate(MAX_UNUSED_CODES);
        code
    }

    /// Exchanges a code for a login. `None` if the code is unknown, used or too old.
    ///
    /// With `is_secure`, the browser sends the cookie only over TLS.
    pub async fn redeem(
        &self,
        code: &str,
        is_secure: bool,
    ) -> Result<Option<LoginGrant>, gateway_store::Error> {
        if self
            .take_code(code)
            .is_none_or(|code| code.expiry.has_passed())
        {
            return Ok(None);
        }
        let token = new_secret();
        let key = new_secret();
        let Login(hash) = Login::new(&token, &key);
        let expires_at = clock::now() + clock::millis(LOGIN_LIFETIME);
        self.store.add_login(hash, expires_at).await?;

        let name = self.cookie_name();
        let max_age = LOGIN_LIFETIME.as_secs();
        let mut set_cookie =
            format!("{name}={token}; Path=/; Max-Age={max_age}; HttpOnly; SameSite=Strict");
        if is_secure {
            set_cookie += "; Secure";
        }
        Ok(Some(LoginGrant { set_cookie, key }))
    }

    /// The token in this Gateway's cookie.
    pub fn token<'a>(&self, headers: &'a HeaderMap) -> Option<&'a str> {
        let prefix = self.cookie_name() + "=";
        // The cookies of the host's other servers come in the same header, and need not be UTF-8.
        let token = headers
            .get_all(header::COOKIE)
            .iter()
            .flat_map(|line| line.as_bytes().split(|&byte| byte == b';'))
            .find_map(|cookie| cookie.trim_ascii().strip_prefix(prefix.as_bytes()))?;
        str::from_utf8(token).ok()
    }

    pub async fn is_valid(&self, Login(hash): &Login) -> Result<bool, gateway_store::Error> {
        self.store.has_login(hash).await
    }

    pub async fn revoke(&self, Login(hash): Login) -> Result<(), gateway_store::Error> {
        self.store.remove_logins(Some(hash)).await?;
        self.revoked.send_replace(());
        Ok(())
    }

    pub async fn revoke_all(&self) -> Result<(), gateway_store::Error> {
        self.store.remove_logins(None).await?;
        self.revoked.send_replace(());
        Ok(())
    }

    /// A receiver that changes after any login is revoked.
    pub fn revocations(&self) -> watch::Receiver<()> {
        self.revoked.subscribe()
    }

    fn take_code(&self, code: &str) -> Option<LoginCode> {
        let hash = blake3::hash(code.as_bytes());
        let mut codes = self.unused_codes.lock();
        let index = codes.iter().position(|unused| unused.hash == hash)?;
        codes.remove(index)
    }

    /// Two Gateways on one host share a cookie jar, so each has a name of its own.
    fn cookie_name(&self) -> String {
        format!("outrigger-{}", self.store.gateway_id())
    }
}

impl Login {
    pub fn new(token: &str, key: &str) -> Self {
        Self(blake3::hash(format!("{token};{key}").as_bytes()).to_string())
    }
}

fn new_secret() -> String {
    hex::encode(random_bytes::<24>())
}
